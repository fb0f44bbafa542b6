"""Takes apart scores that were concatenated, as with a sink's column, so that each piece has its own pass."""

from __future__ import annotations

from functools import reduce

from xdsl.ir import Operation, SSAValue

from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import Names, dtype_of, tensor_of
from tkc.dialects.index import along
from tkc.dialects.records import Dim, Tensor
from tkc.dialects.tile.values import aligned
from tkc.passes.base import producer
from tkc.passes.tensor.rewriting import Rewrite
from tkc.passes.tensor.scores import Scores, scores_around
from tkc.passes.tiling.running import sweeps_alike

_MOST_PIECES = 3


def take_apart(peak: tile.ReduceOp, labels: Names) -> None:
    rank = len(tensor_of(peak.input).dims)
    if peak.axes.data != (rank - 1,) or not (pieces := _pieces(peak.input)):
        return
    scores = scores_around(peak.input)
    if scores.products and scores.is_reduced_away:
        _Pieces(peak, pieces, scores, labels).replace_users()


def _pieces(value: SSAValue) -> dict[int, SSAValue]:
    """By their starts, if they follow each other along the last axis and fill it."""
    *rows, end = tensor_of(value).shape
    pieces: dict[int, SSAValue] = {}
    while end and len(pieces) < _MOST_PIECES and isinstance(op := producer(value), tile.InsertOp):
        start = op.starts.data[-1]
        if tensor_of(op.piece).shape != (*rows, end - start):
            break
        pieces[start], value, end = op.piece, op.base, start
    return {} if end else dict(sorted(pieces.items()))


class _Pieces:
    def __init__(
        self, peak: tile.ReduceOp, pieces: dict[int, SSAValue], scores: Scores, labels: Names
    ) -> None:
        self.peak, self.pieces, self.scores, self.labels = peak, pieces, scores, labels
        self.whole = tensor_of(peak.input).shape
        self.known = {(peak.input, start): piece for start, piece in pieces.items()}

    def replace_users(self) -> None:
        views = {op for op in self.scores.ops if isinstance(op, tile.ViewOp)}
        for op in self.scores.in_order(self.scores.takers | views):
            new = Rewrite(op, self.labels)
            new.finish(
                self.in_pieces(op, new)
                if op.parent and tensor_of(op.operands[0]).shape == self.whole
                else None
            )

    def in_pieces(self, op: Operation, new: Rewrite) -> SSAValue | None:
        value = op.operands[0]
        if isinstance(op, tile.ViewOp):
            *rows, last = aligned(dims := tensor_of(op.result).dims, len(dims))
            for start, piece in self.pieces.items():
                if (
                    op.index.data == (*rows, last + start)
                    and tensor_of(piece).shape == tensor_of(op.result).shape
                ):
                    return self.piece(value, start)
        if not isinstance(op, tile.ReduceOp | tile.MatmulOp) or not sweeps_alike(op, 0, self.peak):
            return None
        parts: list[SSAValue] = []
        for start in self.pieces:
            own = {value: self.piece(value, start)}
            own |= {op.rhs: self.cut(op.rhs, start, -2, new)} if isinstance(op, tile.MatmulOp) else {}
            is_single = isinstance(op, tile.ReduceOp) and tensor_of(own[value]).shape[-1] == 1
            parts.append(own[value] if is_single else new.add(op.clone(own), "piece"))
        return reduce(lambda a, b: new.map(op.reducer, a, b), parts)

    def piece(self, value: SSAValue, start: int) -> SSAValue:
        op = producer(value)
        if op is None or tensor_of(value).shape[-1:] != self.whole[-1:]:
            return value
        if (value, start) not in self.known:
            new = Rewrite(op, self.labels)
            if isinstance(op, tile.MapOp) and op in self.scores.ops:
                inputs = [self.piece(each, start) for each in op.inputs]
                type = TensorType(Tensor(dtype_of(value), self.dims(value, start, -1)))
                self.known[value, start] = new.add(tile.MapOp(op.function_name.data, inputs, type), "piece")
            else:
                self.known[value, start] = self.cut(value, start, -1, new)
        return self.known[value, start]

    def dims(self, value: SSAValue, start: int, n: int) -> tuple[Dim, ...]:
        dims = list(tensor_of(value).dims)
        dims[n] = tensor_of(self.pieces[start]).dims[-1]
        return tuple(dims)

    def cut(self, value: SSAValue, start: int, n: int, new: Rewrite) -> SSAValue:
        index = list(map(along, range(len(tensor_of(value).dims))))
        index[n] += start
        return new.view(value, index, self.dims(value, start, n), "piece")
