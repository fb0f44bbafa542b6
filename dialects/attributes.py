"""The attributes and types of all five dialects: records, with their syntax."""

from __future__ import annotations

import re
from abc import ABCMeta
from enum import StrEnum
from typing import ClassVar, Generic, TypeVar, cast

from xdsl.ir import Attribute, Data, SpacedOpaqueSyntaxAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from tkc.base.diagnostics import KernelError, Span
from tkc.base.formats import DType, Fidelity, Precision
from tkc.base.placement import Layout, Memory, Sender, Shards, Thread
from tkc.base.schedule import Schedule, read_schedules, write_schedule
from tkc.dialects import syntax
from tkc.dialects.index import Condition, Expr
from tkc.dialects.records import Access, Axis, Block, Role, Rounds, Route, Scalar, Shape, Tensor
from tkc.dialects.recurrences import Recurrence

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)


class Concrete(ABCMeta):
    """`isinstance` is slow for xDSL's abstract base classes, and ours have no virtual subclasses."""

    __instancecheck__ = type.__instancecheck__


class _Record(Data[T], SpacedOpaqueSyntaxAttribute, Generic[T], metaclass=Concrete):
    """Prints bare in an op's custom syntax, and as `#tile<name ...>` in the generic one."""

    def __post_init__(self) -> None:
        """xDSL would verify it, and a record has nothing to verify."""

    def text(self) -> str:
        return str(self.data)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.text())


@irdl_attr_definition
class SymbolAttr(_Record[str]):
    name = "tile.symbol"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        return parser.parse_symbol_name().data

    def text(self) -> str:
        return f"@{self.data}"


@irdl_attr_definition
class WordAttr(_Record[str]):
    name = "tile.word"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        return parser.parse_identifier()


@irdl_attr_definition
class CountAttr(_Record[int]):
    name = "tile.count"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> int:
        return syntax.parse_count(parser)


@irdl_attr_definition
class CountsAttr(_Record[tuple[int, ...]]):
    name = "tile.counts"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, ...]:
        return syntax.parse_list(parser, parser.Delimiter.SQUARE, syntax.parse_count)

    def text(self) -> str:
        return f"[{syntax.commas(self.data)}]"


@irdl_attr_definition
class NumberAttr(_Record[float]):
    name = "tile.number"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> float:
        return syntax.parse_number(parser)

    def text(self) -> str:
        return syntax.number_text(self.data)


@irdl_attr_definition
class ScalarAttr(_Record[Scalar]):
    name = "tile.formula"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Scalar:
        return syntax.parse_scalar(parser)

    def text(self) -> str:
        return syntax.scalar_text(self.data)


@irdl_attr_definition
class RecurrenceAttr(_Record[Recurrence]):
    """`[@s0, (add @s0 @x0)]`: what a step gives, and then each state's next value."""

    name = "tile.recurrence"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Recurrence:
        formulas = syntax.parse_list(parser, parser.Delimiter.SQUARE, syntax.parse_scalar)
        if len(formulas) < 2:
            parser.raise_error("expected what a step gives, and at least one state's next value")
        return Recurrence(formulas[0], formulas[1:])

    def text(self) -> str:
        return f"[{syntax.commas(map(syntax.scalar_text, (self.data.gives, *self.data.updates)))}]"


@irdl_attr_definition
class ExprAttr(_Record[Expr]):
    name = "tile.expr"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Expr:
        return syntax.parse_expr(parser)


@irdl_attr_definition
class IndexAttr(_Record[tuple[Expr, ...]]):
    name = "tile.index"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Expr, ...]:
        return syntax.parse_list(parser, parser.Delimiter.SQUARE, syntax.parse_expr)

    def text(self) -> str:
        return f"[{syntax.commas(self.data)}]"


@irdl_attr_definition
class ConditionsAttr(_Record[tuple[Condition, ...]]):
    """Conditions that must all hold."""

    name = "tile.conditions"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Condition, ...]:
        return syntax.parse_list(parser, parser.Delimiter.PAREN, syntax.parse_condition)

    def text(self) -> str:
        return f"({syntax.commas(self.data)})".replace("==", "eq").replace("!=", "ne")


@irdl_attr_definition
class ShapeAttr(_Record[Shape]):
    name = "tile.shape"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Shape:
        return syntax.parse_shape(parser)


@irdl_attr_definition
class AccessAttr(_Record[Access]):
    name = "tile.access"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Access:
        return Access(SymbolAttr.parse_parameter(parser), IndexAttr.parse_parameter(parser))

    def text(self) -> str:
        return f"@{self.data.symbol}[{syntax.commas(self.data.index)}]"


@irdl_attr_definition
class AccessesAttr(_Record[tuple[Access, ...]]):
    name = "tile.accesses"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Access, ...]:
        return syntax.parse_list(parser, parser.Delimiter.PAREN, AccessAttr.parse_parameter)

    def text(self) -> str:
        return f"({syntax.commas(AccessAttr(access).text() for access in self.data)})"


@irdl_attr_definition
class RoundsAttr(_Record[tuple[Rounds, ...]]):
    """`(t to 20 swapping @u @u.next, s to 3)`, outermost first."""

    name = "tile.rounds"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Rounds, ...]:
        def one(parser: AttrParser) -> Rounds:
            variable, swaps = parser.parse_identifier(), list[tuple[str, str]]()
            parser.parse_keyword("to")
            if not (stop := syntax.parse_count(parser)):
                parser.raise_error("there is at least one round")
            while parser.parse_optional_keyword("swapping"):
                swaps.append((SymbolAttr.parse_parameter(parser), SymbolAttr.parse_parameter(parser)))
            return Rounds(variable, stop, tuple(swaps))

        return syntax.parse_list(parser, parser.Delimiter.PAREN, one)

    def text(self) -> str:
        loops = (
            f"{variable} to {stop}" + "".join(f" swapping @{a} @{b}" for a, b in swaps)
            for variable, stop, swaps in self.data
        )
        return f"({syntax.commas(loops)})"


@irdl_attr_definition
class RegisterAttr(_Record[int]):
    """A run of DST slots, one for each tile of the subblock."""

    name = "tile.register"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> int:
        word = parser.parse_identifier()
        if not re.fullmatch(r"d\d+", word):
            parser.raise_error("expected a DST register such as d0")
        return int(word[1:])

    def text(self) -> str:
        return f"d{self.data}"


@irdl_attr_definition
class MemoryAttr(_Record[Memory]):
    name = "tile.memory"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Memory:
        word = parser.parse_keyword_in(("dram", "l1", "stream", "shards", "ring"))
        if word not in ("shards", "ring"):
            return Memory(word == "l1", is_stream=word == "stream")
        rows, cols = syntax.parse_shape(parser)
        parser.parse_keyword("on")
        width, height = syntax.parse_shape(parser)
        return Memory(True, Shards((rows, cols), (width, height)), is_stream=word == "ring")

    def text(self) -> str:
        if shards := self.data.shards:
            word = "ring" if self.data.is_stream else "shards"
            return f"{word} {Shape(*shards.tiles)} on {Shape(*shards.grid)}"
        return "stream" if self.data.is_stream else "l1" if self.data.in_l1 else "dram"


@irdl_attr_definition
class RouteAttr(_Record[Route]):
    name = "tile.route"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Route:
        def count(keyword: str, default: int) -> int:
            return syntax.parse_count(parser) if parser.parse_optional_keyword(keyword) else default

        with parser.in_parens():
            mover, depth = syntax.parse_choice(parser, Thread), count("depth", 2)
            sender = syntax.parse_choice(parser, Sender)
            batch, strips, assist = count("batch", 0), count("strips", 1), count("assist", 0)
            linked = not parser.parse_optional_keyword("unlinked")
            return Route(mover, depth, sender, batch, linked, strips, assist)

    def text(self) -> str:
        route = self.data
        words = [route.mover, f"depth {route.depth}", route.sender]
        words += [f"batch {route.batch}"] * (route.batch > 0)
        words += [f"strips {route.strips}"] * (route.strips > 1)
        words += [f"assist {route.assist}"] * (route.assist > 0)
        return f"({' '.join(words + ['unlinked'] * (not route.linked))})"


@irdl_attr_definition
class ScheduleAttr(_Record[Schedule]):
    """A string in the schedule language."""

    name = "tile.schedule"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Schedule:
        try:
            (block,) = read_schedules(parser.parse_str_literal(), Span("<schedule>", 1, 1))
        except (KernelError, ValueError) as failure:
            parser.raise_error(f"expected one valid schedule: {failure}")
        return block.schedule

    def text(self) -> str:
        lines = write_schedule(Schedule(self.data.answers), "_").splitlines()
        return '"' + "; ".join(map(str.strip, lines)).replace("{;", "{").replace("; }", " }") + '"'


class _Choice(_Record[E], Generic[E]):
    choices: ClassVar[type[StrEnum]]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> E:
        return cast(E, syntax.parse_choice(parser, cls.choices))


@irdl_attr_definition
class DTypeAttr(_Choice[DType]):
    name, choices = "tile.dtype", DType


@irdl_attr_definition
class RoleAttr(_Choice[Role]):
    name, choices = "tile.role", Role


@irdl_attr_definition
class LayoutAttr(_Choice[Layout]):
    name, choices = "tile.layout", Layout


@irdl_attr_definition
class AxisAttr(_Choice[Axis]):
    name, choices = "tile.axis", Axis


@irdl_attr_definition
class ThreadAttr(_Choice[Thread]):
    name, choices = "tile.thread", Thread


@irdl_attr_definition
class FidelityAttr(_Choice[Fidelity]):
    name, choices = "tile.fidelity", Fidelity


@irdl_attr_definition
class PrecisionAttr(_Choice[Precision]):
    name, choices = "tile.precision", Precision


@irdl_attr_definition
class TensorType(Data[Tensor], TypeAttribute):
    """`!tile.tensor<bf16[M=256, 64, i of 1000]>`: a named size, a plain one, and a block of the loop `i`."""

    name = "tile.tensor"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Tensor:
        with parser.in_angle_brackets():
            return Tensor(
                syntax.parse_choice(parser, DType),
                syntax.parse_list(parser, parser.Delimiter.SQUARE, syntax.parse_dim),
            )

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data.dtype}[{syntax.commas(map(syntax.dim_text, self.data.dims))}]>")


@irdl_attr_definition
class BlockType(Data[Block], TypeAttribute):
    """`!tile.block<4x8 bf16>`: 4 rows of 8 tiles."""

    name = "tile.block"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Block:
        with parser.in_angle_brackets():
            shape = syntax.parse_shape(parser)
            return Block(syntax.parse_choice(parser, DType), shape)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data.shape} {self.data.dtype}>")


@irdl_attr_definition
class VectorType(Data[DType], TypeAttribute):
    """`!tile.vector<f32>`: a value in one of the SFPU's registers."""

    name = "tile.vector"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> DType:
        with parser.in_angle_brackets():
            return syntax.parse_choice(parser, DType)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


ATTRIBUTES: list[type[Attribute]] = [
    *(SymbolAttr, WordAttr, CountAttr, CountsAttr, NumberAttr, ScalarAttr, ExprAttr, IndexAttr),
    *(ConditionsAttr, ShapeAttr, AccessAttr, AccessesAttr, RegisterAttr, MemoryAttr, RouteAttr, ScheduleAttr),
    *(DTypeAttr, RoleAttr, LayoutAttr, AxisAttr, ThreadAttr, FidelityAttr, PrecisionAttr),
    *(RecurrenceAttr, RoundsAttr, TensorType, BlockType, VectorType),
]
