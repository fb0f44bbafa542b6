"""One thread's source file. It declares what the printed ops ask for, and nothing else."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from xdsl.ir import Operation

from tkc.backends.tensix.code import INDENT, WIDTH, Code, IndexOverflowError, paired
from tkc.backends.tensix.names import comment, file_name
from tkc.backends.tensix.phases import content_of, in_words
from tkc.base.diagnostics import error
from tkc.base.formats import DType
from tkc.dialects import cb, dst, noc, semaphore, tile
from tkc.dialects.base import ops_in, span_of, variables_of
from tkc.dialects.index import COL, CORE_X, CORE_Y, ROW, TILE_COL, TILE_ROW, Condition, Expr
from tkc.dialects.records import Access, Scalar, Shape, Storage
from tkc.dialects.tile.integers import table_of

Spellings = Mapping[type[Operation], Callable[[Any, "KernelFile"], None]]
"""For each kind of op, the function that prints one."""

Place = Mapping[str, Expr | int]
"""What `tr` and `tc` stand for inside a loop over tiles."""

_OWN_NAMES = (
    "core_x",
    "core_y",
    "grid",
    "tr",
    "tc",
    "tile",
    "step",
    "kt",
    "sub_r",
    "sub_c",
    "row",
    "col",
    "position",
    "found",
    "face",
    "down",
    "vector",
)


@dataclass(frozen=True)
class Address:
    tensor: str


@dataclass(frozen=True)
class ScalarBits:
    formula: Scalar
    is_integer: bool


@dataclass(frozen=True)
class Position(ScalarBits):
    """An i32 scalar, as index expressions take it."""


@dataclass(frozen=True)
class SliceNumber:
    """Where a launch's slice of a tensor is along one axis. The program names the first launch's."""

    first: Access
    axis: int


@dataclass(frozen=True)
class RoundNumber:
    variable: str


@dataclass(frozen=True)
class NocTables:
    """The NoC's x for each column of the program's grid, then its y for each row."""


Argument = Address | ScalarBits | SliceNumber | RoundNumber | NocTables
"""What the host puts in a kernel's common runtime arguments."""


class KernelFile(Code):
    def __init__(
        self,
        program: tile.ProgramOp,
        thread: tile.ThreadOp,
        spellings: Spellings,
        slices: Collection[Access] = (),
    ) -> None:
        """`slices` are those that differ from launch to launch."""
        super().__init__(_OWN_NAMES)
        self._slices = slices
        self.program, self.thread, self._spellings = program, thread.thread.data, spellings
        self.buffers = cb.buffers_of(program)
        self._tensors = tile.kernel_of(program).tensors
        self._arguments: dict[Address | ScalarBits | SliceNumber | RoundNumber, str] = {}
        self._buffer_names: dict[str, str] = {}
        self._aliases: dict[str, str] = {}
        self._semaphore_names: dict[str, str] = {}
        self._uses_grid = False
        self._tables: dict[str, str] = {}
        self.contents: dict[str, str] = {}
        """The value that each buffer was given by the last pack printed."""
        self.ranges |= tile.ranges_at(thread)
        self.variables |= {CORE_X: "core_x", CORE_Y: "core_y"}
        # Tensors choose first, so that a loop with the same name is the one that yields.
        moved = (op for op in thread.walk() if isinstance(op, noc.TransferOp | noc.GatherOp))
        self._tensor_names = {
            s: self.outer_name(s) for s in dict.fromkeys(op.tensor.data.symbol for op in moved)
        }
        used = frozenset[str]().union(*map(variables_of, thread.walk()))
        for name in filter(used.__contains__, program.first_round):
            self.variables[name] = self._arguments[RoundNumber(name)] = self.outer_name(name)

    def print(self, op: Operation) -> None:
        if type(op) not in self._spellings:
            raise error(f"the {self.thread} thread cannot run {op.name}", span_of(op))
        try:
            self._spellings[type(op)](op, self)
        except IndexOverflowError as overflow:
            message = f"an index reaches {overflow.args[0]:,}, and a core computes in 32 bits"
            raise error(message, span_of(op), "split the tensor, and call the kernel on each part") from None

    @contextmanager
    def calling(self, names: Mapping[str, str]) -> Generator[None]:
        """Spells some buffers by other names for a while."""
        outer, self._aliases = self._aliases, {**self._aliases, **names}
        yield
        self._aliases = outer

    def buffer(self, symbol: str) -> str:
        if symbol in self._aliases:
            return self._aliases[symbol]
        if symbol not in self._buffer_names:
            self._buffer_names[symbol] = self.outer_name(f"cb_{symbol}")
        return self._buffer_names[symbol]

    def semaphore(self, symbol: str) -> str:
        if symbol not in self._semaphore_names:
            self._semaphore_names[symbol] = self.outer_name(symbol)
        return self._semaphore_names[symbol]

    def tensor(self, symbol: str) -> str:
        return self._arguments.setdefault(Address(symbol), self._tensor_names[symbol])

    def access(self, access: Access) -> Access:
        """Into a tensor, with runtime arguments in place of the numbers that differ between launches."""
        index = list(access.index)
        for first in (
            each for each in self._slices if each == Access(access.symbol, access.index[: len(each.index)])
        ):
            for axis, size in enumerate(self.storage(access.symbol).shape[: len(first.index)]):
                if size > 1:
                    if (number := SliceNumber(first, axis)) not in self._arguments:
                        self._arguments[number] = self.outer_name(f"{access.symbol}_slice")
                    variable = f"own.{self._arguments[number]}"
                    self.variables[variable], self.ranges[variable] = self._arguments[number], (0, size - 1)
                    index[axis] = Expr.of(variable)
        return Access(access.symbol, tuple(index))

    def storage(self, symbol: str) -> Storage:
        return self._tensors[symbol].storage

    def scalar(self, bits: ScalarBits, wish: str) -> str:
        if bits not in self._arguments:
            self._arguments[bits] = self.outer_name(f"{wish}_bits")
        return self._arguments[bits]

    def integer(self, symbol: str) -> str:
        if symbol in self._tensors:
            if symbol not in self._tables:
                raise error(
                    f"the {self.thread} thread has no copy of `{symbol}`", help="run `fetch-integers`"
                )
            return self._tables[symbol]
        if (argument := Position(symbol, is_integer=True)) not in self._arguments:
            self._arguments[argument] = self.outer_name(symbol)
        return self._arguments[argument]

    def open_table(self, op: cb.IntegersOp) -> None:
        table = table_of(self.storage(op.tensor.data).tensor)
        sizes = ", ".join(map(str, (table.tensor.elements, *table.shape[-2:])))
        name = self._tables[op.tensor.data] = self.outer_name(f"{op.tensor.data}_at")
        self.includes.add("tk_integers.h")
        self.line(f"const tk::Integers<{sizes}> {name}({self.buffer(op.buffer.data)}, {op.tiles.data});")

    def grid(self) -> str:
        self._uses_grid = True
        return "grid"

    @contextmanager
    def each_tile(self, shape: Shape, indices: Iterable[Expr]) -> Generator[Place]:
        """Loops over a block's tiles: in one loop if all that the body computes follows their order."""
        strides = [(index.stride(TILE_ROW), index.stride(TILE_COL)) for index in indices]
        if shape.rows == 1 or all(
            across is not None and down == across * shape.cols for down, across in strides
        ):
            with self.loop("own.tile", shape.tiles, name="tile"):
                yield {TILE_ROW: 0, TILE_COL: Expr.of("own.tile")}
        else:
            with self.loop("own.tr", shape.rows, name="tr"), self.loop("own.tc", shape.cols, name="tc"):
                yield {TILE_ROW: Expr.of("own.tr"), TILE_COL: Expr.of("own.tc")}

    @property
    def arguments(self) -> list[Argument]:
        return [*self._arguments, *[NocTables()] * self._uses_grid]

    def text(self) -> str:
        kernel = tile.kernel_of(self.program)
        width, height = self.program.grid.data
        span = span_of(kernel)
        source = f" in {file_name(span.file)}" if span else ""
        cores = f"{width}x{height} cores of {kernel.target.name}"
        banner = f"The {self.thread} kernel of {self.program.symbol.data}, on {cores}. "
        banner += f"Generated by tkc from {kernel.symbol.data}{source}. Do not edit."
        lines = [*map(comment, textwrap.wrap(banner, WIDTH - 3)), ""]
        lines += [f'#include "{header}"' for header in sorted(self.includes)]
        declarations = [INDENT + line for line in self._declarations()]
        body = [*declarations, *[""] * bool(declarations and self.lines), *paired(self.lines)]
        return "\n".join([*lines, "", "void kernel_main() {", *body, "}", ""])

    def _declarations(self) -> Generator[str]:
        held = defaultdict[str, dict[str, None]](dict)
        for pack in ops_in(self.program, dst.PackOp):
            held[pack.window.data.symbol][content_of(pack)] = None
        for symbol, buffer in self.buffers.items():
            if symbol in self._buffer_names:
                tiles, direct = buffer.tiles.data, ", unpacked straight to DST" * (buffer.direct is not None)
                note = f"{tiles} {buffer.dtype.data} tile{'s' * (tiles > 1)}{direct}"
                note += f"; holds {', '.join(held[symbol])} in turn" * (len(held[symbol]) > 1)
                yield from _noted(
                    f"constexpr uint32_t {self._buffer_names[symbol]} = {number_of(buffer)};", note
                )
        yield from self._argument_declarations()
        used = (
            each for each in semaphore.semaphores_of(self.program).items() if each[0] in self._semaphore_names
        )
        signals = [f"{self._semaphore_names[symbol]}{{{number_of(declared)}}}" for symbol, declared in used]
        for n in range(0, len(signals), 2):  # A handshake has two.
            yield f"tk::Semaphore {', '.join(signals[n : n + 2])};"
        axes = (axis for axis in "xy" if self.mentions(f"core_{axis}"))
        if places := [f"core_{axis} = get_absolute_logical_{axis}()" for axis in axes]:
            yield f"const int32_t {', '.join(places)};"

    def _argument_declarations(self) -> Generator[str]:
        offset = "0"
        for position, (argument, name) in enumerate(self._arguments.items()):
            value = f"get_common_arg_val<uint32_t>({position})"
            if isinstance(argument, Address):
                layout, storage = self.outer_name(f"{name}_args"), self.storage(argument.tensor)
                yield f"constexpr auto {layout} = TensorAccessorArgs<{offset}>();"
                note = f"{storage.tensor.dtype}{list(storage.tensor.shape)}"
                yield from _noted(f"const auto {name} = TensorAccessor({layout}, {value});", note)
                offset = f"{layout}.next_compile_time_args_offset()"
            elif isinstance(argument, SliceNumber | RoundNumber | Position):
                yield f"[[maybe_unused]] const int32_t {name} = {value};"
            else:
                note = "" if isinstance(argument.formula, str) else in_words(argument.formula)
                yield from _noted(f"const uint32_t {name} = {value};", note)
        if self._uses_grid:
            x_table = len(self._arguments)
            y_table = x_table + self.program.grid.data[0]
            yield f"constexpr tk::Grid grid{{/*x_table=*/{x_table}, /*y_table=*/{y_table}}};"


def _noted(statement: str, note: str) -> list[str]:
    """With the note beside it, or above it if the line would be too long."""
    beside = f"{statement}  {comment(note)}" if note else statement
    if not note or len(INDENT + beside) <= WIDTH:
        return [beside]
    return [*map(comment, textwrap.wrap(note, WIDTH - 8)), statement]


def number_of(declaration: cb.BufferOp | semaphore.DeclareOp) -> int:
    if declaration.number is None:
        message = f"@{declaration.symbol.data} has no number"
        raise error(message, span_of(declaration), "run the `allocate` pass first")
    return declaration.number.data


def tile_address(side: str, window: Access, place: Place, out: KernelFile) -> str:
    """In a window that is `reserved` or `awaited`."""
    return out.spell_call(f"tk::{side}", out.buffer(window.symbol), window.position.substitute(place))


def inside(index: Sequence[Expr], shape: Sequence[int]) -> list[Condition]:
    return [
        condition
        for coordinate, size in zip(index, shape, strict=True)
        for condition in (Condition(Expr.of(-1), "<", coordinate), Condition(coordinate, "<", Expr.of(size)))
    ]


def element_bits(op: Operation, dtype: DType, out: KernelFile) -> str:
    if dtype.is_block_float:
        raise error(f"{op.name} needs single elements, and {dtype} has none", span_of(op))
    out.includes.add("tk_elements.h")
    return "uint32_t" if dtype.is_32_bit else "uint16_t"


def lane_limit(condition: Condition) -> tuple[str, Expr]:
    """A limit on the lanes as the headers take it: the steps for a row and a column, and the bound."""
    steps = f"{condition.lhs.stride(ROW)}, {condition.lhs.stride(COL)}"
    return steps, condition.rhs - condition.lhs.substitute({ROW: 0, COL: 0})


def cutting(conditions: Iterable[Condition], shape: Shape, out: Code) -> list[Condition]:
    """The limits on the lanes that some element of a block can fail."""
    lanes = {TILE_ROW: (0, shape.rows - 1), TILE_COL: (0, shape.cols - 1), ROW: (0, 31), COL: (0, 31)}
    return [condition for condition in conditions if not condition.decided(out.ranges | lanes)]
