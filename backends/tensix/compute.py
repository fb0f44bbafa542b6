"""The C++ of the compute thread's ops."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import contextmanager

from tkc.backends.tensix import control
from tkc.backends.tensix.kernel_file import KernelFile, Spellings, cutting, lane_limit
from tkc.backends.tensix.scans import print_scan
from tkc.backends.tensix.vectors import LoopPrinter, bits_literal, call_routine
from tkc.base.formats import TILE, DType, Fidelity
from tkc.dialects import dst, tile
from tkc.dialects.attributes import WordAttr
from tkc.dialects.base import dtype_of
from tkc.dialects.index import TILE_COL, TILE_K, TILE_ROW, Condition, Expr
from tkc.dialects.records import Axis

HEADER = "api/compute/common.h"

_SUB_ROW, _SUB_COL, _ROUND = "own.sub_r", "own.sub_c", "own.round"


def _compute(op: dst.ComputeOp, out: KernelFile) -> None:
    shape, subblock, body = op.shape.data, op.subblock.data, list(op.body.ops)
    packing = [step for step in op.steps if step.is_on_pack_thread]
    handover = body.index(packing[0]) if packing else len(body)
    last_on_sfpu = [step for step in packing if step.unit is dst.Unit.SFPU][-1:]
    with (
        out.loop(_SUB_ROW, shape.rows // subblock.rows, name="sub_r"),
        out.loop(_SUB_COL, shape.cols // subblock.cols, name="sub_c"),
    ):
        out.call("tile_regs_acquire")
        for step in body[:handover]:
            out.print(step)
        out.call("tile_regs_commit")
        out.call("tile_regs_wait")
        for step in body[handover:]:
            out.print(step)
            if step in last_on_sfpu:
                out.call("tk::finish_sfpu")
        if op.preloads or op.preloaded:
            out.includes.add("tk_dst.h")
            visit = Expr.of(_SUB_ROW) * (shape.cols // subblock.cols) + Expr.of(_SUB_COL)
            clears = out.test([Condition(Expr.of(op.visits - 3), "<", visit)]) if op.preloaded else "false"
            out.call("tk::release", f"/*clears=*/{clears}")
        else:
            out.call("tile_regs_release")


def _in_subblock(step: dst.StepOp, index: Expr) -> Expr:
    """An index with `tr` and `tc` counted from the corner of the current subblock."""
    rows, cols = step.compute.subblock.data
    row, col = Expr.of(_SUB_ROW) * rows + Expr.of(TILE_ROW), Expr.of(_SUB_COL) * cols + Expr.of(TILE_COL)
    return index.substitute({TILE_ROW: row, TILE_COL: col})


def _corner(step: dst.StepOp, index: Expr) -> Expr:
    return _in_subblock(step, index).substitute({TILE_ROW: 0, TILE_COL: 0})


@contextmanager
def _each_slot(
    step: dst.StepOp, register: int, out: KernelFile, indices: Sequence[Expr] = ()
) -> Generator[list[Expr]]:
    """Loops over the subblock. Gives the tile's slot in a register, then each index at that tile."""
    subblock = step.compute.subblock.data
    slot = Expr.of(TILE_ROW) * subblock.cols + Expr.of(TILE_COL) + register * subblock.tiles
    wanted = [slot, *(_in_subblock(step, index) for index in indices)]
    with out.each_tile(subblock, wanted) as place:
        yield [index.substitute(place) for index in wanted]


def _as_a_whole(step: dst.UnpackOp | dst.PackOp, out: KernelFile) -> bool:
    """Prints one call in place of loops, if the subblock is rows of adjacent tiles."""
    window, (rows, cols) = step.window.data, step.compute.subblock.data
    position = _in_subblock(step, window.position)
    down = cols if rows == 1 else position.stride(TILE_ROW)
    if rows * cols == 1 or down is None or down < 0 or (cols > 1 and position.stride(TILE_COL) != 1):
        return False
    out.includes.add("tk_dst.h")
    slot, place = (
        step.register.data * rows * cols,
        [out.buffer(window.symbol), _corner(step, window.position)],
    )
    name, ends = ("pack", [slot, *place]) if isinstance(step, dst.PackOp) else ("copy", [*place, slot])
    out.call(f"tk::{name}_tiles<{rows}, {cols}>", *ends, *[f"/*row_stride=*/{down}"] * (down != cols))
    return True


def _unpacker(flipped: bool, out: KernelFile) -> str:
    out.includes.add("tk_dst.h")
    return "tk::transpose" if flipped else "tk::copy"


def _unpack(op: dst.UnpackOp, out: KernelFile) -> None:
    window, copy = op.window.data, f"{_unpacker(op.flipped is not None, out)}_tile"
    if op.shared is not None:
        out.call(copy, out.buffer(window.symbol), _corner(op, window.position), op.register.data)
    elif op.flipped is not None or not _as_a_whole(op, out):
        with _each_slot(op, op.register.data, out, [window.position]) as (slot, position):
            out.call(copy, out.buffer(window.symbol), position, slot)


def _matmul_shape(op: dst.MatmulOp | dst.InitMatmulOp, out: KernelFile) -> str:
    out.includes.add("tk_dst.h")
    is_step = isinstance(op, dst.MatmulOp)
    rows, cols = op.compute.subblock.data if is_step else op.subblock.data
    stride = op.row_stride if is_step else op.row_stride.data
    transpose = str(op.flipped is not None).lower()
    if is_step:
        return f"{transpose}, {cols}, {rows}, {stride}"
    return f"/*transpose=*/{transpose}, /*cols=*/{cols}, /*rows=*/{rows}, /*stride=*/{stride}"


def _matmul(op: dst.MatmulOp, out: KernelFile) -> None:
    operands = op.lhs.data, op.rhs.data
    corners = [_corner(op, access.position) for access in operands]
    slot = op.register.data * op.compute.subblock.data.tiles
    with out.loop(TILE_K, op.depth.data, name="kt"):
        buffers = [out.buffer(access.symbol) for access in operands]
        out.call("matmul_block", *buffers, *corners, slot, _matmul_shape(op, out))


_SPREADS: dict[tuple[Axis, ...], str] = {
    (Axis.ROWS,): "ROW",
    (Axis.COLS,): "COL",
    (Axis.ROWS, Axis.COLS): "SCALAR",
}


def _pairwise_class(op: dst.PairwiseOp | dst.InitPairwiseOp, out: KernelFile) -> str:
    out.includes.add("tk_fpu.h")
    fidelity = next(each for each in Fidelity if each.phases == op.phases.data)
    options = [f"MathFidelity::{fidelity}"] * (op.function.data == "mul")
    options += [f"BroadcastType::{_SPREADS[op.spreads]}"] if op.spreads else []
    return f"tk::{op.function.data.capitalize()}<{', '.join(options)}>"


def _pairwise(op: dst.PairwiseOp, out: KernelFile) -> None:
    operands = op.lhs.data, op.rhs.data
    with _each_slot(op, op.register.data, out, [each.position for each in operands]) as (slot, *positions):
        buffers = [out.buffer(each.symbol) for each in operands]
        out.call(f"{_pairwise_class(op, out)}::tile", *buffers, *positions, slot)


def _pool_class(op: dst.PoolOp | dst.InitPoolOp, out: KernelFile) -> str:
    out.includes.add("tk_fpu.h")
    return f"tk::Pool{op.axis.data.capitalize()}"


def _pool(op: dst.PoolOp, out: KernelFile) -> None:
    window, ones, last = op.window.data, op.ones.data, op.depth.data - 1
    pool, buffers = _pool_class(op, out), [out.buffer(each.symbol) for each in (window, ones)]
    with _each_slot(op, op.register.data, out, [window.position]) as (slot, position):
        if last:
            with out.loop(TILE_K, last, name="kt"):
                out.call(f"{pool}::tile", *buffers, position, ones.position, slot)
        out.call(f"{pool}::last_tile", *buffers, position.substitute({TILE_K: last}), ones.position, slot)


def _reducer(function: WordAttr) -> str:
    return f"tk::op::{function.data.replace('.', '_')}"


def _combine(op: dst.CombineOp, out: KernelFile) -> None:
    window, copy, at_once = op.window.data, f"{_unpacker(False, out)}_tile", len(op.spares)
    offsets = [(spare - op.register.data) * op.compute.subblock.data.tiles for spare in op.spares]
    rounds, rest = divmod(op.depth.data - 1, at_once)
    if op.is_folded and not rest:
        rounds, rest = rounds - 1, at_once
    with _each_slot(op, op.register.data, out, [window.position]) as (slot, position):

        def merge(first: Expr, offsets: Sequence[int], folds: bool = False) -> None:
            for n, offset in enumerate(offsets):
                out.call(
                    copy, out.buffer(window.symbol), position.substitute({TILE_K: first + n}), slot + offset
                )
            name, lanes = ("combine", ()) if op.lanes is None else ("combine_lanes", op.lanes.data)
            arguments = [
                *map(str, lanes),
                _reducer(op.function),
                *["/*Rows=*/32"] * folds,
                *map(str, offsets),
            ]
            call_routine(op, out, f"{'fold_cols' if folds else name}<{', '.join(arguments)}>", slot)

        out.call(copy, out.buffer(window.symbol), position.substitute({TILE_K: 0}), slot)
        if rounds:
            with out.loop(_ROUND, rounds, name="step"):
                merge(Expr.of(_ROUND) * at_once + 1, offsets)
        if rest:
            merge(Expr.of(rounds * at_once + 1), offsets[:rest], op.is_folded)


def _fold(op: dst.FoldOp, out: KernelFile) -> None:
    if isinstance(op.prev_op, dst.CombineOp) and op.prev_op.is_folded:
        return
    with _each_slot(op, op.register.data, out) as (slot,):
        rows = "" if op.lanes is None else f", /*Rows=*/{op.lanes.data.rows}"
        call_routine(op, out, f"fold_{op.axis.data}<{_reducer(op.function)}{rows}>", slot)


def _spread(op: dst.SpreadOp, out: KernelFile) -> None:
    with _each_slot(op, op.register.data, out) as (slot,):
        rows = "" if op.lanes is None else f"</*Rows=*/{op.lanes.data.rows}>"
        call_routine(op, out, f"spread_{op.axis.data}{rows}", slot)


def _from_and_into(op: dst.StepOp, source: int, into: int) -> tuple[int, str]:
    """The lower of two registers, and how many slots on from that each is. The SFPU only reaches forwards."""
    lowest = min(source, into)
    return lowest, f"/*From=*/{(source - lowest) * op.tiles}, /*Into=*/{(into - lowest) * op.tiles}"


def _take_rows(op: dst.TakeRowsOp, out: KernelFile) -> None:
    out.includes.add("tk_rearrange.h")
    (lowest, slots), step = _from_and_into(op, op.source.data, op.register.data), f"/*Step=*/{op.step.data}"
    with _each_slot(op, lowest, out, [op.start.data]) as (slot, start):
        if op.step.data == Expr():
            call_routine(op, out, f"spread_row<{slots}>", slot, start)
            return
        if op.repeat is not None:
            call_routine(op, out, f"repeat_rows<{slots}, /*Times=*/{op.repeat.data}>", slot, start // TILE)
        elif start.constant is None:
            call_routine(op, out, f"take_rows<{slots}, {step}>", slot, start)
        else:
            call_routine(op, out, f"take_rows<{slots}, {step}, /*Start=*/{start}>", slot)
        if op.last is not None:
            join = "join_rows" if op.verbatim is None else "join_rows_verbatim"
            call_routine(op, out, join, slot + (op.register.data - lowest) * op.tiles)


def _scan_rows(op: dst.ScanRowsOp, out: KernelFile) -> None:
    with _each_slot(op, 0, out) as (slot,):
        print_scan(op, slot, out)


def _keep_largest(op: dst.KeepLargestOp, out: KernelFile) -> None:
    out.includes.add("tk_largest.h")
    kept, new = (register.data * op.tiles for register in (op.register, op.new))
    options = f"/*Kept=*/{kept}, /*New=*/{new}, /*Signed=*/{str(op.signed is not None).lower()}"
    with _each_slot(op, 0, out) as (slot,):
        call_routine(op, out, f"keep_largest<{options}>", slot)


def _butterflies(op: dst.ButterfliesOp, out: KernelFile) -> None:
    out.includes.add("tk_rearrange.h")
    tiles, radix = op.compute.subblock.data.tiles, op.radix.data
    with out.loop("own.tile", tiles // radix, name="tile"):
        call_routine(op, out, f"butterflies<{radix}>", Expr.of("own.tile") * radix + op.register.data * tiles)


def _multiply(op: dst.MultiplyOp, out: KernelFile) -> None:
    out.includes.add("tk_product.h")
    into, lhs, rhs = (register.data * op.tiles for register in (op.register, op.lhs, op.rhs))
    with _each_slot(op, 0, out) as (slot,):
        call_routine(op, out, f"multiply</*Into=*/{into}, /*Lhs=*/{lhs}, /*Rhs=*/{rhs}>", slot, op.terms.data)


def _mask(op: dst.MaskOp, out: KernelFile) -> None:
    fill = bits_literal(op.fill.data, op.integers is not None)
    for steps, limit in map(lane_limit, cutting(op.keep.data, op.compute.shape.data, out)):
        with _each_slot(op, op.register.data, out, [limit]) as (slot, tile_limit):
            call_routine(op, out, f"mask<{steps}>", slot, tile_limit, fill)


def _choose(op: dst.ChooseOp, out: KernelFile) -> None:
    lowest, slots = _from_and_into(op, op.other.data, op.register.data)
    for steps, limit in map(lane_limit, cutting(op.keep.data, op.compute.shape.data, out)):
        with _each_slot(op, lowest, out, [limit]) as (slot, tile_limit):
            call_routine(op, out, f"choose<{steps}, {slots}>", slot, tile_limit)


def _sfpu(op: dst.SfpuOp, out: KernelFile) -> None:
    if op.fill is not None:
        (store,) = (each for each in op.body.ops if isinstance(each, dst.StoreOp))
        with _each_slot(op, store.register.data, out, []) as (slot,):
            return call_routine(
                op, out, "fill", slot, bits_literal(op.fill, dtype_of(store.value) is DType.I32)
            )
    if op.loop.tiles > 1:
        return LoopPrinter(op, Expr(), {}, out).print()
    iotas = [inner for inner in op.body.ops if isinstance(inner, tile.IotaOp)]
    margins = [each.rhs - each.lhs for each in (op.only_if.data if op.only_if else ())]
    with _each_slot(op, 0, out, [*(iota.value.data for iota in iotas), *margins]) as (slot, *indices):
        conditions = out.undecided([Condition(Expr(), "<", margin) for margin in indices[len(iotas) :]])
        with out.when(conditions):
            LoopPrinter(op, slot, dict(zip(iotas, indices, strict=False)), out).print()
            if conditions:
                out.otherwise()
                (store,) = (each for each in op.body.ops if isinstance(each, dst.StoreOp))
                call_routine(op, out, "fill", slot + store.register.data * op.tiles, 0)


def _pack_merged(op: dst.PackOp, function: WordAttr, out: KernelFile) -> None:
    window, (rows, cols) = op.window.data, op.compute.subblock.data
    combine = f"combine<{', '.join([_reducer(function), *map(str, range(1, cols))])}>"
    with out.loop(TILE_ROW, rows, name="tr"):
        slot = Expr.of(TILE_ROW) * cols + op.register.data * op.tiles
        out.call("tk::finish_packs")
        call_routine(op, out, combine, slot)
        out.call("tk::finish_sfpu")
        position = _in_subblock(op, window.position).substitute({TILE_COL: 0})
        out.call("pack_tile<true>", slot, out.buffer(window.symbol), position)


def _pack(op: dst.PackOp, out: KernelFile) -> None:
    if op.merged is not None:
        return _pack_merged(op, op.merged, out)
    if op.summed is None and _as_a_whole(op, out):
        return
    window, col = op.window.data, [Expr.of(TILE_COL)] * (op.summed is not None)
    with _each_slot(op, op.register.data, out, [window.position, *col]) as (slot, position, *col):
        if col:
            out.call("pack_reconfig_l1_acc", out.test([Condition(Expr(), "<", col[0])]))
        out.call("pack_tile<true>", slot, out.buffer(window.symbol), position)
    if col:
        out.call("pack_reconfig_l1_acc", "false")


def _accumulate(op: dst.AccumulateOp, out: KernelFile) -> None:
    out.call("pack_reconfig_l1_acc", out.test(op.conditions.data))


def _overwrite(op: dst.OverwriteOp, out: KernelFile) -> None:
    out.call("pack_reconfig_l1_acc", "false")


def _startup(op: dst.StartupOp, out: KernelFile) -> None:
    out.call(
        "compute_kernel_hw_startup", *(out.buffer(symbol.data) for symbol in (op.srca, op.srcb, op.pack))
    )


def _format(op: dst.FormatOp, out: KernelFile) -> None:
    function = (
        "pack_reconfig_data_format" if op.unit.data == "pack" else f"reconfig_data_format_{op.unit.data}"
    )
    if op.verbatim is not None:
        out.includes.add("tk_dst.h")
        function = "tk::pack_verbatim"
    out.call(function, out.buffer(op.buffer.data))


def _init_unpack(op: dst.InitUnpackOp, out: KernelFile) -> None:
    out.call(f"{_unpacker(op.flipped is not None, out)}_init", out.buffer(op.buffer.data))


def _init_matmul(op: dst.InitMatmulOp, out: KernelFile) -> None:
    out.call("tk::matmul_init", out.buffer(op.lhs.data), out.buffer(op.rhs.data), _matmul_shape(op, out))


def _init_pairwise(op: dst.InitPairwiseOp, out: KernelFile) -> None:
    out.call(f"{_pairwise_class(op, out)}::init", out.buffer(op.lhs.data), out.buffer(op.rhs.data))


def _init_pool(op: dst.InitPoolOp, out: KernelFile) -> None:
    out.call(f"{_pool_class(op, out)}::init", out.buffer(op.buffer.data), out.buffer(op.ones.data))


def _rectify(op: dst.RectifyOp, out: KernelFile) -> None:
    out.call("pack_relu_config", f"ReluConfig::{'none' if op.on is None else 'zero'}()")


def _init_sfpu(op: dst.InitSfpuOp, out: KernelFile) -> None:
    out.includes.add("tk_sfpu.h")
    out.call("tk::sfpu_init")


def _reclaim_sfpu(op: dst.ReclaimSfpuOp, out: KernelFile) -> None:
    out.includes.add("tk_sfpu.h")
    out.call("tk::reclaim_sfpu")


SPELLINGS: Spellings = {
    **control.SPELLINGS,
    dst.ComputeOp: _compute,
    dst.UnpackOp: _unpack,
    dst.MatmulOp: _matmul,
    dst.PairwiseOp: _pairwise,
    dst.PoolOp: _pool,
    dst.CombineOp: _combine,
    dst.FoldOp: _fold,
    dst.SpreadOp: _spread,
    dst.TakeRowsOp: _take_rows,
    dst.ButterfliesOp: _butterflies,
    dst.MultiplyOp: _multiply,
    dst.ScanRowsOp: _scan_rows,
    dst.KeepLargestOp: _keep_largest,
    dst.MaskOp: _mask,
    dst.ChooseOp: _choose,
    dst.SfpuOp: _sfpu,
    dst.PackOp: _pack,
    dst.AccumulateOp: _accumulate,
    dst.OverwriteOp: _overwrite,
    dst.StartupOp: _startup,
    dst.FormatOp: _format,
    dst.InitUnpackOp: _init_unpack,
    dst.InitMatmulOp: _init_matmul,
    dst.InitPairwiseOp: _init_pairwise,
    dst.InitPoolOp: _init_pool,
    dst.InitSfpuOp: _init_sfpu,
    dst.ReclaimSfpuOp: _reclaim_sfpu,
    dst.RectifyOp: _rectify,
}
