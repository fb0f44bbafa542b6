"""An element of an i32 value as an index expression, which any thread can work out for itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.ir import SSAValue

from tkc.base.formats import DType
from tkc.base.placement import Layout
from tkc.dialects.base import dtype_of, tensor_of
from tkc.dialects.index import Apply, Expr, Ranges, apply, axis, confined, element, linearise, scalar
from tkc.dialects.records import Storage, Tensor
from tkc.dialects.run_time import GREATEST, LEAST
from tkc.dialects.tile.composites import CompositeOp
from tkc.dialects.tile.tensors import GatherOp, LoadOp, ViewOp
from tkc.dialects.tile.values import ConstantOp, Index, IotaOp, MapOp, ScalarOp

MOST_TABLE_TILES = 64
"""Every core keeps a copy of each tensor that its program looks up."""

_LONGEST = 400
_DEEPEST = 24
_LOW_BITS = {2**n - 1 for n in range(31)}
_FEWEST_BITS, _FEWEST_BITS_UNDER_MOD = 16, 28


def table_of(tensor: Tensor) -> Storage:
    """How a core holds its copy."""
    return Storage(tensor, Layout.FLAT if len(tensor.dims) == 1 else Layout.TILED)


def is_small_table(tensor: Tensor) -> bool:
    return table_of(tensor).pages <= MOST_TABLE_TILES and not any(dim.is_block for dim in tensor.dims)


@dataclass(frozen=True)
class Tracer:
    """Follows views, look-ups, and arithmetic that an index can express."""

    table: Callable[[SSAValue], str | None]
    """The tensor in which to look up a value that cannot be followed further, if there is one."""
    bindings: Mapping[str, Expr] = field(default_factory=dict[str, Expr])
    """For the variables of the source's loops."""

    def at(self, value: SSAValue, index: Sequence[Expr], depth: int = _DEEPEST) -> Expr | None:
        """`index` may have more axes than `value`, which then broadcasts."""
        tensor = tensor_of(value)
        if dtype_of(value) is not DType.I32:
            return None
        own = zip(tensor.dims, index[len(index) - len(tensor.dims) :], strict=True)
        index = tuple(Expr() if dim.is_unit else each for dim, each in own)
        found = self._made_by(value, index, depth - 1) if depth else None
        if found is not None and len(str(found)) <= _LONGEST:
            return found
        if not is_small_table(tensor) or (name := self.table(value)) is None:
            return None
        return element(name, linearise(index, tensor.shape), tensor.elements)

    def _made_by(self, value: SSAValue, index: Index, depth: int) -> Expr | None:
        values = {**self.bindings, **{axis(n): each for n, each in enumerate(index)}}
        match op := value.owner:
            case ViewOp():
                return self.at(op.input, [each.substitute(values) for each in op.index.data], depth)
            case ConstantOp():
                return Expr.of(int(op.value.data))
            case IotaOp():
                return op.value.data.substitute(values)
            case ScalarOp() if isinstance(name := op.formula.data, str):
                return scalar(name)
            case MapOp() | CompositeOp():
                name = op.function.name if isinstance(op, MapOp) else f"i{op.function.data}"
                first = self.at(op.inputs[0], index, depth) if name in ARITHMETIC else None
                is_one = first is None or op.inputs[-1] is op.inputs[0]
                last = first if is_one else self.at(op.inputs[-1], index, depth)
                return None if first is None or last is None else ARITHMETIC[name](first, last)
            case GatherOp():
                return self._gathered(op, index, depth)
            case _:
                return None

    def _gathered(self, op: GatherOp, index: Index, depth: int) -> Expr | None:
        """An index out of range gives the least i32, as a position past the table's end does."""
        places, outside = list[Expr](), Expr()
        for each, size in zip(op.indices, tensor_of(op.table).shape, strict=False):
            place = self.at(each, index[: op.index_rank], depth)
            if (place := place and in_32_bits(place)) is None:
                return None
            places.append(apply("wrap", place, Expr.of(size)))
            outside += places[-1] // size
        table = op.table
        while isinstance(view := table.owner, ViewOp):
            table = view.input
        found = (
            self.at(op.table, [*places, *index[op.index_rank :]], depth) if isinstance(view, LoadOp) else None
        )
        match found and found.terms:
            case [(Apply("element", position, count) as atom, 1)]:
                return atom.on(position + outside * (2 * count.offset), count)
            case _:
                return None


def _product(a: Expr, b: Expr) -> Expr | None:
    return None if a.terms and b.terms else a * b.offset if a.terms else b * a.offset


ARITHMETIC: dict[str, Callable[[Expr, Expr], Expr | None]] = {
    "icopy": lambda a, _: a,
    "ineg": lambda a, _: a * -1,
    "iabs": lambda a, _: apply("max", a, a * -1),
    "iadd": lambda a, b: a + b,
    "isub": lambda a, b: a - b,
    "imul": _product,
    "iminimum": lambda a, b: apply("min", a, b),
    "imaximum": lambda a, b: apply("max", a, b),
    "ifloordiv": lambda a, b: a // b.offset if (b.constant or 0) > 0 else None,
    "imod": lambda a, b: a % b.offset if (b.constant or 0) > 0 else None,
    "ishl": lambda a, b: a * 2**b.offset if b.constant in range(31) else None,
    "ishr": lambda a, b: a // 2**b.offset if b.constant in range(31) else None,
    "iand": lambda a, b: a % (b.offset + 1) if b.constant in _LOW_BITS else None,
}


def in_32_bits(value: Expr) -> Expr | None:
    """With its run-time integers saturated, if a core could otherwise overflow. That changes only values
    that are far outside any tensor. None if it would have to change nearer ones."""
    has_mod = any(atom.kind == "mod" and atom.lhs.looked_up for atom in value.atoms())
    for bits in range(31, (_FEWEST_BITS_UNDER_MOD if has_mod else _FEWEST_BITS) - 1, -1):
        if _fits(found := value if bits == 31 else _saturated(value, 2**bits)):
            return found
    return None


def _fits(value: Expr) -> bool:
    """Counters are taken to be small. Printing checks them."""
    ranges: Ranges = dict.fromkeys(value.variables, (0, 1))
    parts = (value, *(side for atom in value.atoms() for side in (atom.lhs, atom.rhs)))
    return all(LEAST <= end <= GREATEST for part in parts for end in part.bounds(ranges))


def _saturated(value: Expr, most: int) -> Expr:
    total = Expr.of(value.offset)
    for atom, scale in value.terms:
        part = Expr(((atom, 1),))
        if isinstance(atom, Apply) and not _fits(part * scale * 2):
            part = atom.on(_saturated(atom.lhs, most), _saturated(atom.rhs, most))
            part = confined("clamp", part, -most, most) if atom.symbol else part
        total += part * scale
    return total


def kept_in(value: Expr, low: int, high: int, ranges: Ranges, is_required: bool = False) -> Expr | None:
    """The nearest value from `low` to `high`. If that range `is_required`, a host refuses any other."""
    kind = "within" if is_required else "clamp"
    if _fits(found := confined(kind, value, low, high, ranges)):
        return found
    narrow = in_32_bits(value)
    return narrow and confined(kind, narrow, low, high, ranges)
