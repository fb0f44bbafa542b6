"""How a kernel's results lie on a mesh of chips, each of which has run it on its own shards."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from xdsl.ir import Operation, SSAValue

from tkc.backends.tensix.launch import load_ttnn
from tkc.dialects import tile
from tkc.dialects.base import looked_up_in, tensor_of
from tkc.dialects.index import Expr, axis
from tkc.dialects.records import Role

Cut = str | None
"""The axis or loop variable along which a value is cut among chips. None if they all hold the same."""
_UNPLACED = ""
"""The chips hold different values that are no parts of one tensor, such as partial sums."""


class OnMesh(NamedTuple):
    topology: Any
    extra_axes: int


def topologies_of(
    kernel: tile.KernelOp, inputs: Mapping[str, OnMesh], extra: Mapping[str, int]
) -> dict[str, Any]:
    """For each result, which has `extra` leading axes. Partial sums are stacked along the first axis."""
    ttnn, ranks = load_ttnn(), {name: len(op.type.data.dims) for name, op in kernel.tensors.items()}

    def placements(each: OnMesh) -> list[tuple[int, int | None]]:
        pairs = zip(each.topology.distribution_shape(), each.topology.placements(), strict=True)
        return [(chips, getattr(placement, "dim", None)) for chips, placement in pairs if chips > 1]

    given = {name: placements(each) for name, each in inputs.items()}
    sharded = [name for name in given if any(dim is not None for _, dim in given[name])]
    if not inputs:
        return {}
    model = inputs[max(sharded or inputs, key=lambda name: len(given[name]))].topology
    sides = [chips for chips in model.distribution_shape() if chips > 1]
    found: dict[str, list[Any]] = {name: [] for name in extra}
    for n in range(len(sides)):
        cuts: dict[str, Cut] = {}
        leading = 0
        for name in sharded:
            if [chips for chips, _ in given[name]] != sides:
                cuts[name] = _UNPLACED
            elif (dim := given[name][n][1]) is not None:
                dim %= ranks[name] + (own := inputs[name].extra_axes)
                cuts[name], leading = (axis(dim - own), leading) if dim >= own else (_UNPLACED, dim)
        cuts = _Tracker(kernel, cuts).tensors
        for name, count in extra.items():
            dims = {axis(k): count + k for k in range(ranks[name])} | {_UNPLACED: leading * (leading < count)}
            cut = cuts.get(name)
            found[name].append(ttnn.PlacementReplicate() if cut is None else ttnn.PlacementShard(dims[cut]))

    def topology(wide: list[Any]) -> Any:
        every = [
            wide.pop(0) if chips > 1 else ttnn.PlacementReplicate() for chips in model.distribution_shape()
        ]
        return ttnn.TensorTopology(model.distribution_shape(), every, model.mesh_coords())

    return {name: topology(each) for name, each in found.items()}


class _Tracker:
    """Follows the inputs' cuts through a kernel on whole tensors."""

    def __init__(self, kernel: tile.KernelOp, inputs: Mapping[str, Cut]) -> None:
        self._kernel, self.tensors = kernel, dict(inputs)
        self._cuts: dict[SSAValue, Cut] = {}
        self._visit(kernel.body.ops, None)

    def _visit(self, ops: Iterable[Operation], around: Cut) -> None:
        """`around` is set within a loop whose length differs from chip to chip."""
        for op in ops:
            is_chosen = any(self.tensors.get(name) is not None for name in looked_up_in(op))
            chosen = _UNPLACED if is_chosen else around
            given = [self._cuts.get(operand) for operand in op.operands]
            if isinstance(op, tile.LoadOp):
                self._cuts[op.result] = self.tensors.get(op.tensor.data)
            elif isinstance(op, tile.StoreOp):
                self._store(op, _joined([given[0], chosen]))
            elif isinstance(op, tile.LoopOp):
                for _ in range(len(given) + 1):
                    self._cuts |= dict(zip(op.body.block.args, given, strict=True))
                    self._visit(op.body.ops, chosen)
                    pairs = zip(given, map(self._cuts.get, tile.yielded(op.body)), strict=True)
                    if given == (given := [_joined([*pair, chosen]) for pair in pairs]):
                        break
                ended = (_UNPLACED if cut == op.variable.data else cut for cut in given)
                self._cuts |= dict(zip(op.outputs, ended, strict=True))
            elif isinstance(op, tile.MathOp):
                moved = (_through(op, cut, index) for cut, index in zip(given, op.reads, strict=True))
                self._cuts[op.result] = _joined([*moved, chosen])
            elif isinstance(op, tile.ScatterOp):
                others = (None if cut is None else _UNPLACED for cut in given)
                self._cuts[op.result] = _joined([self._cuts.get(op.base), *others, chosen])
            else:
                differs = _UNPLACED if any(cut is not None for cut in given) else chosen
                self._cuts |= dict.fromkeys(op.results, differs)

    def _store(self, op: tile.StoreOp, cut: Cut) -> None:
        name, starts = op.destination.data.symbol, op.destination.data.index
        skipped = len(starts) - len(tensor_of(op.value).dims)
        places = {axis(n - skipped): axis(n) for n in range(skipped, len(starts))}
        places |= {variable: axis(n) for n, start in enumerate(starts) for variable in start.variables}
        before = self.tensors.get(name) if self._kernel.tensors[name].role.data is not Role.OUTPUT else None
        self.tensors[name] = _joined([cut and places.get(cut, _UNPLACED), before])


def _through(op: tile.MathOp, cut: Cut, index: tuple[Expr, ...]) -> Cut:
    """The cut of a result, from that of an operand which is read at `index`."""
    read = {axis(n): each for n, each in enumerate(index)}.get(cut or "")
    if read is None:
        return cut
    own = [axis(n) for n in range(len(tensor_of(op.result).dims))]
    reduced = {axis(len(own) + n) for n in range(len(op.reduced))}
    loops = sorted(read.variables - reduced - set(own))
    if not read.variables and len(tensor_of(op.result).dims) >= len(index):
        # An axis of size 1, such as one head to a chip, has no variable. It stays as far from the end.
        return own[len(own) - len(index) + [axis(n) for n in range(len(index))].index(cut or "")]
    return next((name for name in (*own, *loops) if name in read.variables), _UNPLACED)


def _joined(cuts: Iterable[Cut]) -> Cut:
    known = [cut for cut in cuts if cut is not None]
    return next(filter(None, known), _UNPLACED if known else None)
