"""What a program uses of the chip, and whether it fits. All of it is read off the IR, without a run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

from xdsl.ir import Operation

from tkc.backends.machine.engine.memory import (
    TensorUse,
    l1_map_of,
    live_tensors,
    tensor_dram_bytes,
    tensor_l1_bytes,
)
from tkc.base.diagnostics import Diagnostic, KernelError, error
from tkc.base.formats import DType
from tkc.base.placement import Thread
from tkc.base.targets import Target
from tkc.dialects import cb, dst, noc, semaphore
from tkc.dialects.attributes import RegisterAttr
from tkc.dialects.base import looked_up_in, ops_in, span_of
from tkc.dialects.dst.vector_loop import VECTOR_REGISTERS, vector_registers
from tkc.dialects.records import Storage
from tkc.dialects.tile import KernelOp, ProgramOp, ScalarOp, TensorOp, kernel_of, launches_of, thread_of
from tkc.dialects.tile.integers import table_of

_MOST_NOTES = 5


def buffer_bytes(program: ProgramOp) -> int:
    """The L1 that a core's buffers span."""
    buffers = cb.buffers_of(program).values()
    placed = max((op.offset.data + op.bytes for op in buffers if op.offset is not None), default=0)
    tables = sum(each.bytes for each in tables_to_fetch(program).values())
    return placed + tables + sum(op.bytes for op in buffers if op.offset is None)


def tables_to_fetch(program: ProgramOp) -> dict[str, Storage]:
    """The copy of each tensor that it looks up, and has no buffer for yet."""
    tensors = {name: op.type.data for name, op in kernel_of(program).tensors.items()}
    if not any(tensor.dtype is DType.I32 for tensor in tensors.values()):
        return {}
    wanted = looked_up_in(program) - {op.tensor.data for op in ops_in(program, cb.IntegersOp)}
    return {name: table_of(tensor) for name, tensor in tensors.items() if name in wanted}


def l1_bytes(program: ProgramOp) -> int:
    """A core's buffers, and all of L1 from the lowest tensor up, at the launch where that is most."""
    kernel = kernel_of(program)
    launches = zip(launches_of(kernel), l1_map_of(kernel).held, strict=True)
    return buffer_bytes(program) + max(held for launch, held in launches if launch.program is program)


def dst_slots(op: dst.ComputeOp) -> int:
    named = (
        (step, p.data) for step in op.walk() for p in step.properties.values() if isinstance(p, RegisterAttr)
    )
    touched = ((step, register) for step, _, register in op.touches())
    return max((op.slots(step, register).stop for step, register in (*named, *touched)), default=0)


def runtime_arguments(program: ProgramOp, thread: Thread) -> int:
    """One word for each tensor and scalar, and one for each row and column of a grid that it signals."""
    users = TensorUse | ScalarOp | noc.RectangleOp | semaphore.IncrementOp
    ops = [op for op in program.walk() if isinstance(op, users) and thread_of(op) is thread]
    tensors = {op.tensor.data.symbol for op in ops if isinstance(op, TensorUse)}
    scalars = {(op.formula.data, op.result.type) for op in ops if isinstance(op, ScalarOp)}
    signals = any(isinstance(op, noc.RectangleOp | semaphore.IncrementOp) for op in ops)
    integers = looked_up_in(program.threads.get(thread, program)) & kernel_of(program).parameters.keys()
    return len(tensors) + len(scalars) + len(integers) + signals * sum(program.grid.data)


def check_limits(kernel: KernelOp) -> None:
    for tensor in kernel.tensors.values():
        _check_shards(tensor, kernel.target)
    for program in kernel.programs:
        for subject, used, allowed, what, help in _demands(program, kernel.target):
            if used > allowed:
                message = f"`{program.symbol.data}` needs {used:,} {what}, and there are {allowed:,}"
                raise error(message, span_of(subject), help)
        _check_allocation(program, kernel.target)
    dram = {op: tensor_dram_bytes(op.storage, kernel.target) for op in kernel.tensors.values()}
    lives = zip(launches_of(kernel), live_tensors(kernel).values(), l1_map_of(kernel).held, strict=True)
    for launch, tensors, held in lives:
        _check_memory(launch.program, {op: dram[op] for op in tensors}, held, kernel.target)


def _demands(program: ProgramOp, target: Target) -> Iterator[tuple[Operation, int, int, str, str]]:
    for used, allowed, what in zip(program.grid.data, target.max_grid, ("columns", "rows"), strict=True):
        yield program, used, allowed, f"{what} of cores", "use a smaller grid"
    split = "`spill` a value to make two stages of it; in a local loop, move work out or pin it `unrolled`"
    yield program, len(cb.buffers_of(program)), target.max_buffers, "buffers", split
    yield program, len(semaphore.semaphores_of(program)), target.max_semaphores, "semaphores", split
    for thread in Thread:
        arguments = runtime_arguments(program, thread)
        yield program, arguments, target.max_runtime_args, f"runtime arguments on the {thread} thread", split
    for op in ops_in(program, dst.ComputeOp):
        yield op, dst_slots(op), program.dst_slots, f"{program.dst.data} DST slots", "use a smaller subblock"
    for op in ops_in(program, dst.SfpuOp):
        used = vector_registers(op.body.ops)
        yield op, used, VECTOR_REGISTERS, "vector registers", "keep some of the values in DST"


def _check_shards(tensor: TensorOp, target: Target) -> None:
    storage, name = tensor.storage, tensor.symbol.data
    if (shards := storage.memory.shards) is None:
        return
    if any(used > allowed for used, allowed in zip(shards.grid, target.max_grid, strict=True)):
        raise error(f"`{name}` is sharded over cores that {target.name} does not have", span_of(tensor))
    if 0 in (*shards.tiles, *shards.grid) or storage.owner(storage.pages - 1)[1] >= shards.grid[1]:
        raise error(f"the shards of `{name}` do not hold all of it", span_of(tensor), "use larger shards")


def _check_memory(program: ProgramOp, tensors: Mapping[TensorOp, int], held: int, target: Target) -> None:
    """`tensors` are the live ones, with their bytes of DRAM."""
    if (used := buffer_bytes(program) + held) > target.l1_bytes:
        in_l1 = [(op, tensor_l1_bytes(op.storage, target)) for op in tensors]
        buffers = [(op, op.bytes) for op in cb.buffers_of(program).values()]
        help = "use smaller blocks or shallower buffers, or keep fewer tensors in L1"
        if holes := held - sum(size for _, size in in_l1):
            help = f"{holes:,} are holes that earlier temporaries left, which buffers cannot use; {help}"
        raise _too_big(program, "L1", used, target.l1_bytes, [*buffers, *in_l1], help)
    if (used := sum(tensors.values())) > (allowed := target.dram_banks * target.dram_bank_bytes):
        raise _too_big(
            program, "DRAM", used, allowed, tensors.items(), "use smaller tensors or narrower formats"
        )


def _too_big(
    program: ProgramOp,
    memory: str,
    used: int,
    allowed: int,
    parts: Iterable[tuple[cb.BufferOp | TensorOp, int]],
    help: str,
) -> KernelError:
    largest = sorted(parts, key=lambda part: -part[1])[:_MOST_NOTES]
    notes = [Diagnostic(f"`{op.symbol.data}` takes {size:,}", span_of(op)) for op, size in largest if size]
    message = f"`{program.symbol.data}` needs {used:,} bytes of {memory}, and there are {allowed:,}"
    return KernelError(Diagnostic(message, span_of(program), help, tuple(notes)))


def _check_allocation(program: ProgramOp, target: Target) -> None:
    buffers = cb.buffers_of(program).values()
    _check_numbers(buffers, target.max_buffers)
    _check_numbers(semaphore.semaphores_of(program).values(), target.max_semaphores)
    placed = sorted(
        ((op.offset.data, op) for op in buffers if op.offset is not None), key=lambda pair: pair[0]
    )
    for offset, op in placed:
        if offset % target.dram_read_alignment:
            message = f"the offset of `{op.symbol.data}` is not a multiple of {target.dram_read_alignment}"
            raise error(message, span_of(op))
    for (start, first), (offset, second) in pairwise(placed):
        if offset < start + first.bytes:
            message = f"`{second.symbol.data}` overlaps `{first.symbol.data}` in L1"
            raise error(message, span_of(second), f"its offset must be at least {start + first.bytes}")


def _check_numbers(declarations: Iterable[cb.BufferOp | semaphore.DeclareOp], available: int) -> None:
    owners: dict[int, str] = {}
    for op in declarations:
        if op.number is None:
            continue
        name, number = op.symbol.data, op.number.data
        if number >= available:
            raise error(f"`{name}` has the number {number}, and the last is {available - 1}", span_of(op))
        if owners.setdefault(number, name) != name:
            raise error(f"`{name}` has the same number as `{owners[number]}`", span_of(op))
