"""`insert-inits`: sets up the unpacker, the FPU, the SFPU and the packer for each step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from xdsl.ir import Block, Operation

from tkc.dialects import cb, dst, tile
from tkc.dialects.base import ops_in
from tkc.dialects.dst.state import State, effect, missing
from tkc.passes.base import ProgramPass

Buffers = Mapping[str, cb.BufferOp]


@dataclass(frozen=True)
class InsertInits(ProgramPass):
    """A setting is made only where it changes, and outside every loop in which it does not."""

    name = "insert-inits"

    def rewrite(self, program: tile.ProgramOp) -> None:
        steps = ops_in(program, dst.StepOp)
        if not steps or ops_in(program, dst.StartupOp):
            return
        threads = [op for op in program.threads.values() if op.is_ancestor(steps[0])]
        body, buffers = (threads[0] if threads else program).body.block, cb.buffers_of(program)
        # Later on, the SFPU would have to be reclaimed for its init.
        lends = any(step.uses_sfpu and step.is_on_pack_thread for step in steps)
        first = [op.at(program) for op in (_startup(steps), *[dst.InitSfpuOp()] * lends)]
        body.insert_ops_before(first, next(op for op in body.ops if "symbol" not in op.properties))
        _set_up(body, {}, buffers)


def _startup(steps: list[dst.StepOp]) -> dst.StartupOp:
    """Start in the formats that are needed first."""
    first: dict[str, str] = {}
    for op in (op for step in steps for op in step.set_up() if isinstance(op, dst.FormatOp)):
        first.setdefault(op.unit.data, op.buffer.data)
    srca = first.get("srca", first["pack"])
    return dst.StartupOp(srca, first.get("srcb", srca), first["pack"])


def _set_up(block: Block, state: State, buffers: Buffers) -> State:
    """Returns the state at the end of the block."""
    for op in list(block.ops):
        if isinstance(op, tile.ForOp | dst.ComputeOp):
            state = _set_up_loop(op, state, buffers)
            continue
        if isinstance(op, tile.IfOp):
            end = _set_up(op.then.block, state, buffers)
            state = dict(end.items() & state.items()) if op.conditions.data else end
            continue
        for setting in missing(op, state, buffers):
            block.insert_op_before(setting.at(op), op)
            state = state | effect(setting, buffers)
        state = state | effect(op, buffers)
    return state


def _set_up_loop(loop: tile.ForOp | dst.ComputeOp, state: State, buffers: Buffers) -> State:
    if isinstance(loop, dst.ComputeOp) and loop.shape == loop.subblock:
        return _set_up(loop.body.block, state, buffers)
    steps = ops_in(loop, dst.StepOp)
    settings = [setting for step in steps for setting in step.set_up()]
    values = defaultdict[str, set[Hashable]](set)
    for op in (*settings, *steps):
        for unit, value in effect(op, buffers).items():
            values[unit].add(value)
    varying = {unit for unit, seen in values.items() if len(seen) > 1 or None in seen}
    # An init is made for the formats of its moment, so it leaves the loop only if they do.
    if varying & {"srca", "srcb"}:
        varying.add("fpu")
    for setting in settings:
        changes = effect(setting, buffers)
        if not varying & changes.keys() and changes.items() - state.items():
            _insert_before(loop, setting.at(loop))
            state = state | changes
    entry = {unit: value for unit, value in state.items() if unit not in varying}
    end = _set_up(loop.body.block, entry, buffers)
    may_skip = isinstance(loop, tile.ForOp) and loop.count.data.bounds(tile.ranges_at(loop))[0] < 1
    return dict(entry.items() & end.items()) if may_skip else end


def _insert_before(op: Operation, setting: Operation) -> None:
    assert op.parent is not None
    op.parent.insert_op_before(setting, op)
