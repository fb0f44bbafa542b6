"""The conditions of the proof that can be read off the IR: which op stands where, and who owns a buffer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from xdsl.ir import Operation

from tkc.base.diagnostics import Diagnostic, KernelError, error
from tkc.base.formats import DType
from tkc.base.placement import Thread
from tkc.dialects import cb, dst, noc, semaphore, tile
from tkc.dialects.attributes import CountAttr, ShapeAttr
from tkc.dialects.base import Op, accesses_of, expressions_of, ops_in, span_of
from tkc.dialects.dst import Touch
from tkc.dialects.index import RESERVED_VARIABLES, Apply, Expr, Ranges
from tkc.dialects.records import Role

_MOST_TRIPS = 1 << 24
_MOST_TILES = 1 << 22  # in one op: far more than L1 holds
_LARGEST_INDEX = 1 << 60

_DECLARATIONS = cb.BufferOp | semaphore.DeclareOp
_MOVER_OPS = (
    noc.TransferOp
    | noc.GatherOp
    | noc.ShuffleOp
    | noc.RectangleOp
    | noc.BarrierOp
    | cb.ZeroPaddingOp
    | semaphore.IncrementOp
    | semaphore.WaitOp
)
_COMPUTE_OPS = dst.ComputeOp | dst.StepOp | dst.StateOp
_ANY_THREAD_OPS = _DECLARATIONS | cb.QueueOp | tile.ThreadOp | tile.ForOp | tile.IfOp | tile.YieldOp


def check_form(kernel: tile.KernelOp) -> None:
    for op in kernel.body.ops:
        if not isinstance(op, tile.TensorOp | tile.ParameterOp | tile.ProgramOp | tile.LaunchOp):
            raise _not_device_code(op)
    for program in kernel.programs:
        _check_threads(program)
        for op in ops_in(program, Op)[1:]:
            _check_place(op)
            _check_sizes(op)
        _check_owners(program)
        tensors, buffers = kernel.tensors, cb.buffers_of(program)
        for op in program.walk():
            _check_operands(op, tensors, buffers)
        for compute in ops_in(program, dst.ComputeOp):
            _check_registers(compute)


def _not_device_code(op: Operation) -> KernelError:
    return error(f"`{op.name}` is not device code", span_of(op), "only the final IR can be proved")


def _check_threads(program: tile.ProgramOp) -> None:
    for op in program.body.ops if program.threaded else ():
        if not isinstance(op, tile.ThreadOp | _DECLARATIONS):
            raise error(f"`{op.name}` must be inside a thread of a threaded program", span_of(op))
        if isinstance(op, tile.ThreadOp) and program.threads[op.thread.data] is not op:
            raise error(f"a core has only one {op.thread.data} thread", span_of(op))


def _check_place(op: Op) -> None:
    thread = tile.thread_of(op)
    if isinstance(op, _MOVER_OPS | _COMPUTE_OPS):
        if isinstance(op, _COMPUTE_OPS) != (thread is Thread.COMPUTE):
            raise error(f"`{op.name}` cannot run on the {thread} thread", span_of(op))
    elif not isinstance(op, _ANY_THREAD_OPS) and not isinstance(op.parent_op(), dst.SfpuOp):
        raise _not_device_code(op)
    if any(len(region.blocks) > 1 for region in op.regions):
        raise error(f"each region of `{op.name}` is one block", span_of(op))
    if op.inner_variables() & RESERVED_VARIABLES:
        raise error(f"`{min(op.inner_variables())}` cannot be a loop's variable", span_of(op))


def _check_sizes(op: Op) -> None:
    tiles = 1
    for name in ("shape", "depth", "tiles"):
        size = op.properties.get(name)
        if isinstance(size, ShapeAttr | CountAttr) and not isinstance(op, cb.BufferOp):
            tiles *= size.data if isinstance(size, CountAttr) else size.data.tiles
    if not 0 < tiles <= _MOST_TILES:
        raise error(f"`{op.name}` must work on 1 to {_MOST_TILES:,} tiles", span_of(op))
    if expressions := list(expressions_of(op)):
        ranges = tile.ranges_at(op) | dict.fromkeys(op.own_variables(), (0, _MOST_TILES))
        if not all(_is_small(expr, ranges) for expr in expressions):
            raise error(f"an index of `{op.name}` is too large", span_of(op))
        if isinstance(op, tile.ForOp) and op.count.data.bounds(ranges)[1] > _MOST_TRIPS:
            raise error(f"a loop runs at most {_MOST_TRIPS:,} times", span_of(op))


def _is_small(expr: Expr, ranges: Ranges) -> bool:
    parts = [side for atom, _ in expr.terms if isinstance(atom, Apply) for side in (atom.lhs, atom.rhs)]
    numbers = [*expr.bounds(ranges), expr.offset, *(scale for _, scale in expr.terms)]
    return max(map(abs, numbers)) < _LARGEST_INDEX and all(_is_small(part, ranges) for part in parts)


def _roles(op: Operation) -> Iterator[tuple[str, str]]:
    """The buffers that an op uses, each with what its thread must be to that buffer."""
    if isinstance(op, noc.TransferOp) and op.scratch is not None:
        yield op.scratch.data, "gatherer"
    match op:
        case cb.ReserveOp() | cb.PushOp():
            yield op.buffer.data, "pusher"
        case cb.WaitOp() | cb.PopOp():
            yield op.buffer.data, "popper"
        case noc.ReadOp() | noc.MulticastOp() | cb.ZeroPaddingOp() | dst.PackOp():
            yield op.window.data.symbol, "pusher"
        case noc.GatherOp():
            yield op.window.data.symbol, "pusher"
            yield from ((lookup.symbol, "popper") for lookup in op.lookup_windows)
            if op.scratch is not None:
                yield op.scratch.data, "gatherer"
            if op.table is not None:
                yield op.table.data.symbol, "popper"
        case noc.ShuffleOp():
            yield from ((op.window.data.symbol, "pusher"), (op.panel.data.symbol, "popper"))
        case noc.WriteOp():
            yield op.window.data.symbol, "popper"
        case _:
            yield from ((access.symbol, "popper") for access in accesses_of(op))


def _check_owners(program: tile.ProgramOp) -> None:
    owners: dict[tuple[str, str], Operation] = {}
    for op in program.walk():
        for buffer, role in _roles(op):
            first = owners.setdefault((buffer, role), op)
            if (thread := tile.thread_of(first)) is not tile.thread_of(op):
                message = (
                    f"`{buffer}` has more than one {role}: the {thread} and {tile.thread_of(op)} threads"
                )
                note = Diagnostic(f"the {thread} thread uses it here", span_of(first))
                raise KernelError(Diagnostic(message, span_of(op), "give each thread a buffer", (note,)))
    for (buffer, role), op in owners.items():
        if role != "gatherer" and (buffer, "gatherer") in owners:
            raise error(f"`{buffer}` is a gather's scratch, so it cannot be a queue too", span_of(op))


def _check_operands(
    op: Operation, tensors: Mapping[str, tile.TensorOp], buffers: Mapping[str, cb.BufferOp]
) -> None:
    match op:
        case noc.TransferOp():
            name, buffer = op.tensor.data.symbol, op.window.data.symbol
            stored, held = tensors[name].type.data.dtype, buffers[buffer].dtype.data
            if stored is not held:
                raise error(f"`{name}` holds {stored} and `{buffer}` holds {held}", span_of(op))
            if isinstance(op, noc.ReadOp) and op.pieces is not None:
                _check_pieces(op, op.pieces.data, stored)
            room = 0 if op.scratch is None else buffers[op.scratch.data].bytes
            if tensors[name].row_major is not None and room < noc.ROWS_SCRATCH_BYTES:
                help = f"move it `through` a buffer of {noc.ROWS_SCRATCH_BYTES} bytes"
                raise error(f"`{name}` is row-major, so its tiles need scratch", span_of(op), help)
            if isinstance(op, noc.WriteOp) and tensors[name].role.data is Role.INPUT:
                raise error(
                    f"`{name}` is an input, so it cannot be written", span_of(op), "declare it `inout`"
                )
        case noc.GatherOp():
            if op.scratch is not None and buffers[op.scratch.data].bytes < noc.GATHER_SCRATCH_BYTES:
                raise error(f"a gather's scratch needs {noc.GATHER_SCRATCH_BYTES} bytes", span_of(op))
            for lookup in op.lookup_windows:
                if buffers[lookup.symbol].dtype.data is not DType.I32:
                    raise error(f"`{lookup.symbol}` must hold i32 to be a gather's index", span_of(op))
        case noc.ShuffleOp():
            source, target = (buffers[each.data.symbol].dtype.data for each in (op.panel, op.window))
            if source is not target or source.is_block_float:
                raise error("a shuffle's buffers must both hold bf16, f32 or i32", span_of(op))
        case dst.MatmulOp():
            for operand in (op.lhs.data.symbol, op.rhs.data.symbol):
                if buffers[operand].direct is not None:
                    raise error(f"`{operand}` is unpacked directly, so it cannot feed a matmul", span_of(op))
        case dst.PairwiseOp() | dst.PoolOp():
            for access in accesses_of(op):
                if buffers[access.symbol].dtype.data.is_32_bit:
                    raise error(
                        f"`{access.symbol}` holds 32-bit data, which `{op.name}` cannot take", span_of(op)
                    )
        case _:
            pass


def _check_pieces(op: noc.ReadOp, starts: tuple[int, ...], dtype: DType) -> None:
    alignment, (_, length) = tile.kernel_of(op).target.dram_read_alignment, op.packets(dtype)
    if dtype.is_block_float or not starts or not 0 < length <= dtype.tile_bytes - max(starts):
        raise error("a read's pieces must lie within a tile of bf16, f32 or i32", span_of(op))
    if any(size % alignment for size in (*starts, length)):
        raise error(f"a read's pieces must start and end at multiples of {alignment} bytes", span_of(op))


def _check_registers(compute: dst.ComputeOp) -> None:
    holders: dict[int, range | None] = {}  # the register that each written slot is part of
    verbatim: set[int] = set()
    for op, touch, register in compute.touches():
        slots = compute.slots(op, register)
        if touch in (Touch.READS, Touch.READS_VERBATIM, Touch.ZEROES):
            if any(holders.get(slot) != slots for slot in slots):
                raise error(f"`{op.name}` reads d{register}, which holds no value", span_of(op))
        elif touch is Touch.ADDS_TO and any(holders.get(slot, slots) != slots for slot in slots):
            message = f"`{op.name}` adds to d{register}, which has been a spare or a shared register"
            raise error(message, span_of(op), "give the product a fresh register")
        elif touch is Touch.NEEDS_CLEARED and any(slot in holders for slot in slots):
            raise error(f"`{op.name}` needs d{register} cleared", span_of(op), "give it a fresh register")
        else:
            holders |= dict.fromkeys(slots, None if touch is Touch.SPOILS else slots)
        if touch in (Touch.WRITES, Touch.WRITES_VERBATIM):
            (verbatim.update if touch is Touch.WRITES_VERBATIM else verbatim.difference_update)(slots)
        elif touch not in (Touch.ZEROES, Touch.SPOILS) and (slots[0] in verbatim) != (
            touch is Touch.READS_VERBATIM
        ):
            help = "a `verbatim` store is for a `verbatim` pack, and for nothing else"
            raise error(f"`{op.name}` takes d{register} in another layout than it has", span_of(op), help)
