"""`store-pieces`: a 32-bit operand that many cores would each cut for the FPU is cut once."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from tkc.base.formats import TILE, DType, ceil_div
from tkc.base.schedule import Choices, Kind
from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import Names, label_of, ops_in, set_label, tensor_of
from tkc.dialects.records import Tensor
from tkc.passes.base import (
    GENERATED,
    ORDINARY,
    PIECE,
    WORTH_STORING,
    KernelPass,
    block_around,
    inherit,
    producer,
    remark,
    remove_dead_values,
    schedule_of,
)
from tkc.passes.tensor.rewriting import labels_in, moves_whole_tiles
from tkc.passes.tensor.scores import unstored_scores
from tkc.passes.tensor.view_costs import MEMORY_CYCLES, WINDOW_CYCLES

_CUTTING_CYCLES = 250
"""For each piece of a tile."""
_BLOCK = 6
"""Tiles of the result that usually share one reading of an operand."""
_L1_SHARE = 0.15


@dataclass(frozen=True)
class StorePieces(KernelPass):
    """The pieces that `choose-forms` asks for become bf16 tensors, from which the product only reads. Their
    difference stands in for the operand."""

    name = "store-pieces"

    def rewrite(self, kernel: tile.KernelOp) -> None:
        products = [
            op for op in ops_in(kernel, tile.MatmulOp) if op.pieces and op.parent is kernel.body.block
        ]
        scores = {op for each in unstored_scores(kernel) for op in each.ops | each.takers} if products else ()
        pins, labels, known = schedule_of(kernel), labels_in(kernel), dict[tuple[SSAValue, int], SSAValue]()
        named = {name for key in pins.answers for name in (key.stage, key.name)}
        has_stages = any(key.stage for key in pins.answers)
        grid = Choices(pins).peek(Kind.GRID, "", kernel.target.grid)
        for op in (op for op in products if op not in scores and op.fast_operand is None):
            for n, count in enumerate(op.pieces.data if op.pieces else ()):
                source, views = _behind_whole_tiles(op.operands[n])
                if count == 1 or (maker := producer(source)) is None or isinstance(maker, GENERATED):
                    continue
                # A schedule that was made without these stages stays as it is.
                is_allowed = not has_stages or any(
                    each.startswith(f"{label_of(maker)}.bits") for each in named
                )
                if (source, count) not in known and is_allowed and _pays(op, n, source, count, grid):
                    remark(op, f"the pieces of `{label_of(maker)}` are cut once")
                    known[source, count] = _cut(source, count, op, labels)
                if (value := known.get((source, count))) is not None:
                    for view in views:
                        copy = inherit(tile.ViewOp(value, view.index.data, tensor_of(view.result)), view)
                        set_label(copy, labels.fresh(f"{label_of(view)}.pieces"))
                        block_around(op).insert_op_before(copy, op)
                        value = copy.results[0]
                    op.operands[n] = value
        if known:
            remove_dead_values(kernel)


def _behind_whole_tiles(value: SSAValue) -> tuple[SSAValue, list[tile.ViewOp]]:
    op = producer(value)
    if not isinstance(op, tile.ViewOp) or WORTH_STORING in op.attributes or not moves_whole_tiles(op):
        return value, []
    if 2 * tensor_of(value).tiles <= tensor_of(op.input).tiles:
        return value, []
    source, views = _behind_whole_tiles(op.input)
    return source, [*views, op]


def _pays(product: tile.MatmulOp, n: int, source: SSAValue, count: int, grid: tuple[int, int]) -> bool:
    target, result, cores = tile.kernel_of(product).target, tensor_of(product.result), math.prod(grid)
    tiles, depth = tensor_of(source).tiles, ceil_div(product.reduced[0].size, TILE)
    uses = result.tiles * depth / tiles
    across = ceil_div(result.shape[-1 - n], TILE)
    sharers = max(1, min(uses, math.sqrt(cores) * max(1, uses / across)), uses / _BLOCK)
    cutting = _CUTTING_CYCLES * count
    if (maker := producer(source)) is not None and WORTH_STORING in maker.attributes:
        return True
    fits = tiles * count * DType.BF16.tile_bytes <= _L1_SHARE * target.l1_bytes * cores
    storing = cutting + count * (WINDOW_CYCLES // 2 if fits else 2 * MEMORY_CYCLES)
    return tiles * (sharers * cutting - storing) / cores > 2 * target.compute.launch_cycles


def _cut(source: SSAValue, count: int, before: tile.MatmulOp, labels: Names) -> SSAValue:
    """The first piece less the others."""
    maker, dims = source.owner, tensor_of(source).dims
    assert isinstance(maker, tile.MathOp | tile.LoadOp | tile.LoopOp)
    maker.attributes.pop(WORTH_STORING, None)

    def add(function: str, *inputs: SSAValue, is_piece: bool = False) -> SSAValue:
        type = TensorType(Tensor(DType.BF16 if is_piece else DType.F32, dims))
        op = tile.MapOp(function, inputs, type).at(before)
        set_label(op, labels.fresh(f"{label_of(maker)}.{'bits' if is_piece else 'rest'}"))
        op.attributes |= dict.fromkeys([ORDINARY, *[WORTH_STORING, PIECE] * is_piece], UnitAttr())
        block_around(before).insert_op_before(op, before)
        return op.result

    pieces, rest = list[SSAValue](), source
    for n in range(count - 1):
        pieces.append(head := add("truncate.unguarded", rest, is_piece=True))
        rest = add("sub", rest, head) if n else add("sub", head, rest)
    whole, *others = *pieces, add("round_bf16", rest, is_piece=True)
    for piece in others:
        whole = add("sub", whole, piece)
    return whole
