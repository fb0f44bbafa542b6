"""The `tile` ops on whole tensors, which the front end writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import MemoryReadEffect, NoTerminator

from tkc.base.formats import TILE, DType
from tkc.dialects.attributes import (
    AccessAttr,
    CountsAttr,
    ExprAttr,
    IndexAttr,
    SymbolAttr,
    TensorType,
    WordAttr,
)
from tkc.dialects.base import Op, dtype_of, flag, require, tensor_of
from tkc.dialects.functions import FORMS, REDUCERS
from tkc.dialects.index import Expr, along, lookup, stop_of
from tkc.dialects.records import Access, Dim, Tensor
from tkc.dialects.tile.structure import yielded
from tkc.dialects.tile.values import GeneratorOp, Index, MathOp, aligned, axes_of, broadcasts_to, rank_of
from tkc.dialects.tile.written import written_of

if TYPE_CHECKING:
    from tkc.dialects.builder import Builder, Value


@irdl_op_definition
class LoadOp(Op):
    """The value that a tensor holds at this point. In a stage, it is `changing` if each of the innermost
    rounds writes the tensor."""

    name = "tile.load"
    tensor = prop_def(SymbolAttr)
    changing = opt_prop_def(UnitAttr)
    result = result_def()
    traits = traits_def(MemoryReadEffect())
    assembly_format = "(`changing` $changing^)? $tensor attr-dict `:` type($result)"

    def __init__(self, tensor: str, type: Tensor) -> None:
        self.assemble(results=[TensorType(type)], tensor=SymbolAttr(tensor))


@irdl_op_definition
class StoreOp(Op):
    """Rounds a value to a tensor's format and writes it, from the given start along each axis.

    The value's axes are the tensor's last ones. A start is 0 or a loop's variable; where the value has no
    axis it is the variable of a loop without blocks, and then the value has rank 2 or more.
    """

    name = "tile.store"
    value = operand_def()
    destination = prop_def(AccessAttr)
    assembly_format = "$value `->` $destination attr-dict `:` type($value)"

    def __init__(self, value: SSAValue, tensor: str, starts: Sequence[Expr] | None = None) -> None:
        starts = [Expr()] * len(tensor_of(value).dims) if starts is None else starts
        self.assemble([value], destination=AccessAttr(Access(tensor, tuple(starts))))

    def verify_(self) -> None:
        rank, starts = len(tensor_of(self.value).dims), self.destination.data.index
        require(rank == len(starts) or 2 <= rank < len(starts), "the value does not fit the index")


class MoveOp(MathOp):
    """Only moves elements."""

    @property
    def selected(self) -> range:
        return range(1)

    @property
    def is_exact(self) -> bool:
        return True


@irdl_op_definition
class ViewOp(MoveOp):
    """Element `[d.0, d.1, ...]` of the result is element `index` of the input.

    Every transpose, reshape, slice and broadcast is one of these.
    """

    name = "tile.view"
    input = operand_def()
    index = prop_def(IndexAttr)
    assembly_format = "$input `` $index attr-dict `:` type($input) `->` type($result)"

    def __init__(self, input: SSAValue, index: Sequence[Expr], type: Tensor) -> None:
        self.assemble([input], [TensorType(type)], index=IndexAttr(tuple(index)))

    def own_variables(self) -> frozenset[str]:
        return axes_of(self.result)

    @property
    def reads(self) -> Sequence[Index]:
        return [self.index.data]

    @property
    def has_fast_product(self) -> bool:
        source, shape = self.input.owner, tensor_of(self.result).shape
        if not (isinstance(source, MathOp) and shape[-2:] == tensor_of(self.input).shape[-2:]):
            return False
        is_whole = set(self.index.data[-2:]) == {along(len(shape) - n) for n in (1, 2)}
        return is_whole and source.has_fast_product

    def derivative(self, b: Builder, g: Value, n: int) -> Value:
        written, own, dims = written_of(self), tensor_of(self.result).dims, tensor_of(self.input).dims
        match written.what:
            case "index":
                return b.scattered(g, written.form, dims)
            case "transpose":
                return b.permute(b.broadcast(g, own), [written.form.index(k) for k in range(len(own))])
            case "reshape":
                return b.reshape(b.broadcast(g, own), dims)
            case "full":
                return b.summed_to(g, own, dims)
            case "windows":
                return b.summed_over_windows(b.broadcast(g, own), written.form[1])
            case _:
                return g  # It is a piece, and its insert has undone it.

    def verify_(self) -> None:
        require(len(self.index.data) == len(tensor_of(self.input).dims), "each axis needs one index")
        require(dtype_of(self.input) is dtype_of(self.result), "a view keeps the dtype")


@irdl_op_definition
class InsertOp(MoveOp):
    """`base`, with `piece` in place of its slice from `starts` in `steps`."""

    name = "tile.insert"
    piece = operand_def()
    base = operand_def()
    starts = prop_def(CountsAttr)
    steps = prop_def(CountsAttr)
    assembly_format = (
        "$piece `into` $base `at` $starts `step` $steps "
        "attr-dict `:` type($piece) `,` type($base) `->` type($result)"
    )

    def __init__(
        self, piece: SSAValue, base: SSAValue, starts: Sequence[int], steps: Sequence[int], type: Tensor
    ) -> None:
        self.assemble(
            [piece, base],
            [TensorType(type)],
            starts=CountsAttr(tuple(starts)),
            steps=CountsAttr(tuple(steps)),
        )

    @property
    def selected(self) -> range:
        return range(2)

    @property
    def uses_integers(self) -> bool:
        return True

    def behind_axes(self, count: int) -> dict[str, Attribute]:
        starts, steps = (0,) * count + self.starts.data, (1,) * count + self.steps.data
        return {"starts": CountsAttr(starts), "steps": CountsAttr(steps)}

    @property
    def reads(self) -> Sequence[Index]:
        """The piece's index holds only where the piece is."""
        own = tuple(map(along, range(rank_of(self.result))))
        places = zip(own, self.starts.data, self.steps.data, strict=True)
        return tuple((at - start) // step for at, start, step in places), own

    @property
    def stored(self) -> SSAValue:
        """As it was written, the `value` of `base[...] = value`, before a view made it the piece."""
        view = self.piece.owner
        return view.input if isinstance(view, ViewOp) and written_of(view).what == "piece" else self.piece

    def derivative(self, b: Builder, g: Value, n: int) -> Value:
        g = b.broadcast(g, tensor_of(self.result).dims)
        place = b.select(g.dims, written_of(self).form)
        if n == 0:
            return b.summed_to(b.read(g, place), place.dims, tensor_of(self.stored).dims)
        return b.update(g, place, b.tensor(0.0))

    def verify_(self) -> None:
        piece, base = tensor_of(self.piece).dims, tensor_of(self.base).dims
        require(tensor_of(self.base).shape == tensor_of(self.result).shape, "the result has the base's shape")
        require(len(piece) == len(base) == len(self.starts.data) == len(self.steps.data), "the ranks differ")
        for part, whole, start, step in zip(piece, base, self.starts.data, self.steps.data, strict=True):
            require(step > 0 and start + (part.size - 1) * step < whole.size, "the piece does not fit")
            require(part == whole or not (part.is_block or whole.is_block), "a block axis is taken whole")


@irdl_op_definition
class ReduceOp(MathOp):
    """Combines the elements along `axes`, which stay in the result with size 1."""

    name = "tile.reduce"
    function = prop_def(WordAttr)
    input = operand_def()
    axes = prop_def(CountsAttr)
    assembly_format = "$function `(` $input `)` `over` $axes attr-dict `:` type($input) `->` type($result)"

    def __init__(self, function: str, input: SSAValue, axes: Sequence[int], type: Tensor) -> None:
        self.assemble([input], [TensorType(type)], function=WordAttr(function), axes=CountsAttr(tuple(axes)))

    @property
    def reduced(self) -> tuple[Dim, ...]:
        return tuple(tensor_of(self.input).dims[n] for n in self.axes.data)

    @property
    def reducer(self) -> str:
        return self.function.data

    @property
    def selected(self) -> range:
        return range("add" not in self.reducer)

    def behind_axes(self, count: int) -> dict[str, Attribute]:
        return {"axes": CountsAttr(tuple(count + n for n in self.axes.data))}

    @property
    def reads(self) -> Sequence[Index]:
        rank, axes = rank_of(self.result), self.axes.data
        return [tuple(along(rank + axes.index(n) if n in axes else n) for n in range(rank))]

    @property
    def is_exact(self) -> bool:
        return FORMS[self.reducer].function.is_exact

    def derivative(self, b: Builder, g: Value, n: int) -> Value:
        if not self.selected:
            return g
        # As in PyTorch and JAX, the elements that tie share the gradient equally.
        is_chosen = b.map("eq", b.value(self.input), b.value(self.result))
        return b.map("where", is_chosen, g / b.reduce("add", is_chosen, self.axes.data, keepdims=True), 0)

    def verify_(self) -> None:
        require(self.function.data in REDUCERS, f"a reduction takes one of {', '.join(REDUCERS)}")
        shape, axes = tensor_of(self.input).shape, self.axes.data
        require(len(set(axes)) == len(axes) and all(n < len(shape) for n in axes), "the axes are not valid")
        wanted = tuple(1 if n in axes else size for n, size in enumerate(shape))
        require(tensor_of(self.result).shape == wanted, "reduced axes stay, with size 1")


@irdl_op_definition
class GatherOp(MoveOp):
    """`table[indices]` as in numpy: the indices broadcast together and address the table's first axes."""

    name = "tile.gather"
    table = operand_def()
    indices = var_operand_def()
    assembly_format = (
        "$table `[` $indices `]` attr-dict `:` type($table) `,` type($indices) `->` type($result)"
    )

    def __init__(self, table: SSAValue, indices: Sequence[SSAValue], type: Tensor) -> None:
        self.assemble([table, *indices], [TensorType(type)])

    @property
    def sizes(self) -> list[int]:
        """Of the axis that each of the indices goes into."""
        return list(tensor_of(self.table).shape[: len(self.indices)])

    @property
    def index_rank(self) -> int:
        """How many of the result's axes come from the indices."""
        return rank_of(self.result) - rank_of(self.table) + len(self.indices)

    @property
    def reads(self) -> Sequence[Index]:
        found = tuple(Expr.of(lookup(n)) for n in range(len(self.indices)))
        table = found + tuple(map(along, range(self.index_rank, rank_of(self.result))))
        return [table, *(aligned(tensor_of(index).dims, self.index_rank) for index in self.indices)]

    def derivative(self, b: Builder, g: Value, n: int) -> Value:
        table, *indices = b.value(self.result).operands
        return b.add_at(b.zeros(table.dims), indices, g)

    def verify_(self) -> None:
        require(0 < len(self.indices) <= len(tensor_of(self.table).dims), "too many indices, or none")
        for index in self.indices:
            require(dtype_of(index) is DType.I32, "indices are i32")
            fits = broadcasts_to(tensor_of(index).dims, tensor_of(self.result).dims[: self.index_rank])
            require(fits, "the indices do not broadcast to the result")


@irdl_op_definition
class HadamardOp(GeneratorOp):
    """Sylvester's matrix: element `[r, c]` is -1 if `r & c` has an odd number of bits set, and else 1."""

    name = "tile.hadamard"
    assembly_format = "attr-dict `:` type($result)"

    def __init__(self, type: Tensor) -> None:
        self.assemble(results=[TensorType(type)])

    @property
    def uses_integers(self) -> bool:
        return True

    @property
    def has_fast_product(self) -> bool:
        """A row of tiles must fit L1 twice in f32, and once as it is stored."""
        return tensor_of(self.result).shape[0] <= 4096

    def verify_(self) -> None:
        shape = tensor_of(self.result).shape
        require(len(shape) == 2 and shape[0] == shape[1], "the matrix is square")
        require(shape[0] >= TILE and shape[0].bit_count() == 1, f"the size is a power of two from {TILE} up")


@irdl_op_definition
class LoopOp(Op):
    """A loop of the source, from 0 up to `stop`, whose operands are carried through the body.

    With `blocks` the variable is the first element of a block whose size the compiler picks, and
    `variable.stop` is one past its last. One that is `rolled` is left to `roll-loops`.
    """

    name = "tile.loop"
    variable = prop_def(WordAttr)
    stop = prop_def(ExprAttr)
    parallel = opt_prop_def(UnitAttr)
    blocks = opt_prop_def(UnitAttr)
    rolled = opt_prop_def(UnitAttr)
    initial = var_operand_def()
    outputs = var_result_def()
    body = region_def("single_block")
    traits = traits_def(NoTerminator())
    assembly_format = (
        "(`rolled` $rolled^)? (`parallel` $parallel^)? $variable `in` (`blocks` $blocks^)? $stop "
        "(`from` $initial^ `:` type($initial))? (`->` type($outputs)^)? attr-dict-with-keyword $body"
    )

    def __init__(
        self,
        variable: str,
        stop: Expr,
        body: Region,
        initial: Sequence[SSAValue],
        *,
        parallel: bool,
        blocks: bool,
    ) -> None:
        self.assemble(
            initial,
            body.block.arg_types,
            [body],
            variable=WordAttr(variable),
            stop=ExprAttr(stop),
            parallel=flag(parallel),
            blocks=flag(blocks),
        )

    def inner_variables(self) -> frozenset[str]:
        name = self.variable.data
        return frozenset({name} if self.blocks is None else {name, stop_of(name)})

    def verify_(self) -> None:
        require(self.parallel is None or not self.initial, "a parallel loop carries nothing")
        groups = (self.initial, self.body.block.args, yielded(self.body), self.outputs)
        require(
            len({len(group) for group in groups}) == 1, "each carried value needs an argument and a yield"
        )
        for values in zip(*groups, strict=True):
            require(len({tensor_of(value).shape for value in values}) == 1, "a carried value keeps its shape")
