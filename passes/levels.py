"""How far down the pipeline some IR is, judged by what it holds."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tkc.dialects import cb, dst, tile
from tkc.dialects.attributes import BlockType
from tkc.dialects.base import ops_in
from tkc.passes.block.dst_steps import COMPUTED
from tkc.passes.device.check import Check
from tkc.passes.pipeline import PASSES

_LOWERINGS = "partition", "tile", "assign-dst", "bufferize", "split-threads"
"""The passes that take the IR down a level, and so make what all later ones work on."""


def is_device_code(module: ModuleOp) -> bool:
    return _is_all_programs(module) and not any(
        isinstance(result.type, BlockType) for op in module.walk() for result in op.results
    )


def is_finished(module: ModuleOp) -> bool:
    return _last_pass(module) == "allocate"


def lacks_inits(module: ModuleOp) -> bool:
    return bool(ops_in(module, dst.ComputeOp)) and not ops_in(module, dst.StartupOp)


def passes_left(module: ModuleOp, passes: Sequence[ModulePass]) -> list[ModulePass]:
    done = _passes_done(module)
    return [each for each in passes if each.name not in done]


def missing_lowerings(module: ModuleOp, passes: Sequence[ModulePass]) -> dict[str, list[str]]:
    """For each pass that would run too early, the passes that it needs before it."""
    order, done = list(PASSES), set(_passes_done(module))
    if "tile" in done and not any(isinstance(op, COMPUTED) for op in module.walk()):
        done.add("assign-dst")
    missing: dict[str, list[str]] = {}
    for each in (each for each in passes if each.name in PASSES):
        # The proof takes device code with threads or without.
        before = order[: order.index("split-threads" if isinstance(each, Check) else each.name)]
        if needed := [name for name in _LOWERINGS if name in before and name not in done]:
            missing[each.name] = needed
        else:
            done.add(each.name)
    return missing


def _passes_done(module: ModuleOp) -> list[str]:
    order = list(PASSES)
    return order[: order.index(last) + 1] if (last := _last_pass(module)) else []


def _is_all_programs(module: ModuleOp) -> bool:
    ops = tile.kernel_of(module).body.ops
    return all(
        isinstance(op, tile.TensorOp | tile.ParameterOp | tile.ProgramOp | tile.LaunchOp) for op in ops
    )


def _last_pass(module: ModuleOp) -> str | None:
    """The latest pass that has left its mark. Those that leave none do no harm a second time."""
    if not _is_all_programs(module):
        return "partition" if ops_in(module, tile.StageOp) else None
    if not is_device_code(module):
        return "assign-dst" if ops_in(module, tile.GroupOp) else "tile"
    if not all(program.threaded for program in tile.kernel_of(module).programs):
        return "bufferize"
    if lacks_inits(module):
        return "split-threads"
    is_allocated = all(buffer.number is not None for buffer in ops_in(module, cb.BufferOp))
    return "allocate" if is_allocated else "insert-inits"
