"""`tile.scatter`: a store at positions that are known only at run time, or one that is done in place."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, var_operand_def

from tkc.base.formats import DType
from tkc.dialects.attributes import CountsAttr, IndexAttr, SymbolAttr, TensorType
from tkc.dialects.base import dtype_of, require, tensor_of
from tkc.dialects.index import Expr
from tkc.dialects.records import Dim, Tensor
from tkc.dialects.tile.values import ValueOp, broadcasts_to


@irdl_op_definition
class ScatterOp(ValueOp):
    """`base`, with `piece` stored in it as numpy would. The last of equal indices wins.

    The axes whose step is 0 take the `indices`, in order. Any other takes a slice with that step.
    The piece has the axes to which the indices broadcast, and then one for each slice.
    One that is done `in` a tensor changes only the tiles that it touches. `base` is what that tensor holds.
    """

    name = "tile.scatter"
    piece = operand_def()
    base = operand_def()
    indices = var_operand_def()
    starts = prop_def(IndexAttr)
    steps = prop_def(CountsAttr)
    tensor = opt_prop_def(SymbolAttr)
    assembly_format = (
        "$piece `into` $base (`with` $indices^ `:` type($indices))? `at` $starts `step` $steps "
        "(`in` $tensor^)? attr-dict `:` type($piece) `,` type($base) `->` type($result)"
    )

    def __init__(
        self,
        piece: SSAValue,
        base: SSAValue,
        indices: Sequence[SSAValue],
        starts: Sequence[Expr],
        steps: Sequence[int],
        type: Tensor,
        tensor: str | None = None,
    ) -> None:
        self.assemble(
            [piece, base, *indices],
            [TensorType(type)],
            starts=IndexAttr(tuple(starts)),
            steps=CountsAttr(tuple(steps)),
            tensor=None if tensor is None else SymbolAttr(tensor),
        )

    @property
    def indexed(self) -> dict[int, SSAValue]:
        """By axis of the base."""
        return dict(zip((n for n, step in enumerate(self.steps.data) if not step), self.indices, strict=True))

    @property
    def sizes(self) -> list[int]:
        """Of the axis that each of the indices goes into."""
        return [tensor_of(self.base).shape[n] for n in self.indexed]

    @property
    def index_dims(self) -> tuple[Dim, ...]:
        dims = tensor_of(self.piece).dims
        return dims[: len(dims) - len(self.steps.data) + len(self.indices)]

    @property
    def sliced(self) -> dict[int, Dim]:
        """By axis of the base, the length of each slice."""
        axes = (n for n, step in enumerate(self.steps.data) if step)
        return dict(zip(axes, tensor_of(self.piece).dims[len(self.index_dims) :], strict=True))

    def verify_(self) -> None:
        base, steps = tensor_of(self.base), self.steps.data
        require(base.shape == tensor_of(self.result).shape, "the result has the base's shape")
        require(len(base.dims) == len(steps) == len(self.starts.data), "each axis needs a start and a step")
        require(steps.count(0) == len(self.indices), "each step of 0 needs a tensor of indices")
        require(len(tensor_of(self.piece).dims) >= len(steps) - len(self.indices), "each slice needs an axis")
        for index in self.indices:
            fits = broadcasts_to(tensor_of(index).dims, self.index_dims)
            require(dtype_of(index) is DType.I32 and fits, "the indices are i32, and broadcast to the piece")
        for n, dim in self.sliced.items():
            low, high = (0, 0) if self.starts.data[n].variables else self.starts.data[n].bounds({})
            require(low >= 0 and high + (dim.size - 1) * steps[n] < base.shape[n], "the piece does not fit")
