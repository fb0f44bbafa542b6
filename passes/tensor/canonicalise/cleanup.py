"""Common subexpressions, dead code, and the labels by which schedules know the values."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern
from xdsl.rewriter import Rewriter

from tkc.dialects import tile
from tkc.dialects.attributes import TensorType
from tkc.dialects.base import Names, Op, looked_up_in, ops_in, reached, set_label, tensor_of
from tkc.dialects.builder import Value
from tkc.dialects.records import Role


@dataclass
class Merge:
    """The rule that finds the same value computed earlier. xDSL's own would tell them apart by name."""

    as_written: bool = False
    """Whether the two must also be printed alike."""
    _known: dict[Hashable, Operation] = field(default_factory=dict[Hashable, Operation])

    def __call__(self, x: Value) -> Value | None:
        op = x.op
        assert op is not None
        # Text tells 0.0 from -0.0, and takes NaN for itself.
        details = [repr(each) if x.is_on_host else each for each in op.properties.values()]
        details += [repr(tile.written_of(op)[2:4]), str(x.kind)] if self.as_written else []
        sizes = [dim if dim.is_block else dim.number for dim in x.dims]
        key = type(op), x.type.dtype, (*op.operands,), (*details,), (*sizes,)
        known = self._known.get(key)
        if known is not None and known.parent is not None and known.parent.is_ancestor(op):
            return x.builder.value(known.results[0])
        self._known[key] = op
        return None


def remove_dead(kernel: tile.KernelOp) -> None:
    """Also the carried values and the temporaries that only feed themselves, which xDSL's own would keep."""
    stores = {op.destination.data.symbol: op for op in ops_in(kernel, tile.StoreOp)}
    tensors = kernel.tensors

    def sources(node: SSAValue | Operation) -> Iterable[SSAValue | Operation]:
        if isinstance(node, Operation):
            return node.operands
        op = node.owner.parent_op() if isinstance(node.owner, Block) else node.owner
        if isinstance(op, tile.LoopOp):
            return next(group for group in _carried(op) if node in (group[1], group[3]))
        if isinstance(op, tile.LoadOp) and tensors[name := op.tensor.data].role.data is Role.TEMPORARY:
            return stores[name], tensors[name]
        return op.operands if op else ()

    results = [
        op for name, op in stores.items() if name in tensors and tensors[name].role.data is not Role.TEMPORARY
    ]
    tables = [each[name] for name in looked_up_in(kernel) & stores.keys() for each in (stores, tensors)]
    pattern = _RemoveDead(reached([*results, *tables], sources))
    walker = PatternRewriteWalker(
        pattern, walk_regions_first=True, apply_recursively=False, walk_reverse=True
    )
    walker.rewrite_region(kernel.body)


def _carried(loop: tile.LoopOp) -> list[tuple[SSAValue, ...]]:
    return list(zip(loop.initial, loop.body.block.args, tile.yielded(loop.body), loop.outputs, strict=True))


@dataclass
class _RemoveDead(RewritePattern):
    live: set[SSAValue | Operation]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if isinstance(op, tile.LoopOp):
            self._loop(op, rewriter)
        elif isinstance(op, tile.YieldOp) and op.parent is not None:
            op.operands = [
                value for value, own in zip(op.values, op.parent.args, strict=True) if own in self.live
            ]
        elif not (op in self.live or self.live.intersection(op.results) or _is_argument(op)):
            rewriter.erase(op)

    def _loop(self, loop: tile.LoopOp, rewriter: PatternRewriter) -> None:
        body = loop.body.block
        kept = [argument.index for argument in body.args if argument in self.live]
        if not kept and all(isinstance(op, tile.YieldOp) for op in body.ops):
            rewriter.erase(loop)
        elif len(kept) < len(body.args):
            for argument in [each for each in body.args if each not in self.live]:
                rewriter.erase_block_argument(argument)
            new = tile.LoopOp.create(
                operands=[loop.initial[n] for n in kept],
                result_types=body.arg_types,
                properties=loop.properties,
                attributes=loop.attributes,
                regions=[loop.detach_region(0)],
            )
            results = dict(zip(kept, new.results, strict=True))
            rewriter.replace(loop, new, [results.get(n) for n in range(len(loop.results))])


def _is_argument(op: Operation) -> bool:
    return isinstance(op, tile.ParameterOp) or (
        isinstance(op, tile.TensorOp) and op.role.data is not Role.TEMPORARY
    )


def drop_notes(kernel: tile.KernelOp) -> None:
    """Leaves each op its place, and a label: its variable, or else its owner and what it does."""
    notes = [(op, tile.written_of(op)) for op in ops_in(kernel, Op) if "written" in op.attributes]
    wishes: list[tuple[float, str, Operation]] = []
    for op, note in notes:
        # A schedule cannot name a scalar, so a scalar must not take a name from a tensor.
        if isinstance(op, tile.ScalarOp) or not note.variable:
            wishes.append(
                (float("inf"), f"{note.owner}.{'view' if isinstance(op, tile.ViewOp) else note.what}", op)
            )
        else:
            wishes.append((note.depth, note.variable, op))
        del op.at(note.span).attributes["written"]
        for value in (*op.results, *(each for region in op.regions for each in region.block.args)):
            if tensor_of(value).kind is not None:
                Rewriter.replace_value_with_new_type(value, TensorType(replace(tensor_of(value), kind=None)))
    wishes.sort(key=lambda wish: wish[0])
    firsts = {label: op for _, label, op in reversed(wishes)}
    names = Names(firsts)
    for _, label, op in wishes:
        set_label(op, label if firsts[label] is op else names.fresh(label))
