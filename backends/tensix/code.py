"""Lines of C++: scopes, loops and index expressions."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager

from tkc.backends.tensix.names import comment, identifier
from tkc.dialects.index import Apply, Condition, Expr, Style, infix

WIDTH = 120
INDENT = "    "
INT32_RANGE = (-(2**31), 2**31 - 1)


class IndexOverflowError(Exception):
    """An index may not fit the 32 bits in which a core computes it."""


class Code:
    """The body of one function. It knows the name and the range of each index variable in scope."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.lines: list[str] = []
        self.includes: set[str] = set()
        self.ranges: dict[str, tuple[int, int]] = {}
        self.variables: dict[str, str] = {}
        self.named: dict[Apply, str] = {}
        """The parts of indices that constants in scope hold."""
        self._scopes: list[dict[str, str]] = [dict.fromkeys(reserved, "")]
        """For each open scope, its names and the values that they hold."""
        self._every_name = set(self._scopes[0])

    def line(self, text: str) -> None:
        indent = INDENT * len(self._scopes)
        if len(indent + text) > WIDTH and text.endswith(");") and "//" not in text:
            head, arguments = text.split("(", 1)
            self.lines += [f"{indent}{head}(", indent + INDENT + arguments]
        else:
            self.lines.append(indent + text)

    def join_from(self, start: int) -> None:
        """Puts the two statements from line `start` on one line if they fit, and as one if they declare."""
        if len(self.lines) == start + 2:
            first, second = self.lines[start], self.lines[start + 1].strip()
            rest, is_declaration = re.subn(r"^\w+ (?=\w+ = )", "", second)
            joined = f"{first[:-1]}, {rest}" if is_declaration else f"{first} {second}"
            if len(joined) <= WIDTH:
                self.lines[start:] = [joined]

    def remark(self, text: str) -> None:
        for line in textwrap.wrap(
            text, WIDTH - len(INDENT * len(self._scopes)) - 3, subsequent_indent=INDENT
        ):
            self.line(comment(line))

    def paragraph(self) -> None:
        if self.lines and self.lines[-1] and not self.lines[-1].endswith("{"):
            self.lines.append("")

    def mentions(self, name: str, after: int = -1) -> bool:
        return any(re.search(rf"\b{name}\b", line.partition("//")[0]) for line in self.lines[after + 1 :])

    def forget_statement(self, start: int) -> None:
        """It may have been wrapped."""
        del self.lines[start : start + (1 if self.lines[start].endswith(";") else 2)]

    def call(self, function: str, *arguments: Expr | int | str) -> None:
        self.line(self.spell_call(function, *arguments) + ";")

    def spell_call(self, function: str, *arguments: Expr | int | str) -> str:
        return f"{function}({', '.join(self.expr(a) if isinstance(a, Expr) else str(a) for a in arguments)})"

    def _free_name(self, wish: str) -> str:
        return identifier(wish, {name for scope in self._scopes for name in scope})

    def _take(self, name: str, value: str = "") -> None:
        self._scopes[-1][name] = value
        self._every_name.add(name)

    def declare(self, kind: str, wish: str, value: str) -> str:
        name = self._free_name(wish)
        self._take(name, value)
        self.line(f"{kind} {name} = {value};")
        return name

    def declare_parts(self, wishes: Iterable[str], value: str) -> list[str]:
        names: list[str] = []
        for wish in wishes:
            names.append(self._free_name(wish))
            self._take(names[-1])
        self.line(f"auto [{', '.join(names)}] = {value};")
        return names

    def outer_name(self, wish: str) -> str:
        """A name for a declaration at the top of the function, which nothing written so far hides."""
        name = identifier(wish, self._every_name)
        self._scopes[0][name] = ""
        self._every_name.add(name)
        return name

    def constant(self, kind: str, wish: str, value: str) -> str:
        """Like `declare`, for a value that cannot change, so that one in scope will do."""
        known = [name for scope in self._scopes for name, held in scope.items() if held == value]
        return known[0] if known else self.declare(f"const {kind}", wish, value)

    @contextmanager
    def scope(self, opening: str, closing: str = "}") -> Generator[None]:
        self.line(opening)
        self._scopes.append({})
        yield
        self._scopes.pop()
        self.line(closing)

    @contextmanager
    def lambda_scope(self, function: str, wish: str, *arguments: str) -> Generator[str]:
        """The body of a lambda that `function` calls with a number. Gives that number's name."""
        name = self._free_name(wish)
        with self.scope(f"{function}({', '.join([*arguments, '[&]'])}(uint32_t {name}) {{", "});"):
            self._take(name)
            yield name

    @contextmanager
    def control(self, header: str) -> Generator[None]:
        """A `for` or an `if`: on one line if its body is one short statement, and left out if it has none."""
        start = len(self.lines)
        with self.scope(header + " {"):
            yield
        opening, *body, _ = self.lines[start:]
        if all(line.strip() == "} else {" for line in body):
            del self.lines[start:]
        elif len(body) == 1 and not body[0].lstrip().startswith(("for ", "if ", "//")):
            joined = opening.removesuffix("{") + body[0].lstrip()
            self.lines[start:] = [joined] if len(joined) <= WIDTH else self.lines[start:]

    def otherwise(self) -> None:
        """Goes from the first branch of the open `if` to the second."""
        self._scopes.pop()
        self.line("} else {")
        self._scopes.append({})

    @contextmanager
    def define(self, variable: str, name: str, low: int, high: int) -> Generator[None]:
        self.variables[variable], self.ranges[variable] = name, (low, high)
        yield
        del self.variables[variable], self.ranges[variable]

    @contextmanager
    def loop(self, variable: str, stop: Expr | int, start: int = 0, name: str = "") -> Generator[None]:
        """Repeats the body, which must run at least once on some core. A single trip is not a loop."""
        stop = Expr.of(stop)
        last = stop.simplify(self.ranges).bounds(self.ranges)[1] - 1
        if last <= start:
            with self.when([Condition(Expr.of(start), "<", stop)]), self.define(variable, "", start, start):
                yield
            return
        name = name or self._free_name(variable)
        with self.control(f"for (int32_t {name} = {start}; {name} < {self.expr(stop)}; ++{name})"):
            self._take(name)
            with self.define(variable, name, start, last):
                yield

    @contextmanager
    def when(self, conditions: Iterable[Condition]) -> Generator[None]:
        if open_conditions := self.undecided(conditions):
            with self.control(f"if ({self.test(open_conditions)})"):
                yield
        else:
            yield

    def undecided(self, conditions: Iterable[Condition]) -> list[Condition]:
        """Those that can fail."""
        simplified = (substitute(condition, {}, self.ranges) for condition in conditions)
        return [condition for condition in simplified if not condition.decided(self.ranges)]

    def test(self, conditions: Iterable[Condition]) -> str:
        return " && ".join(map(self._comparison, self.undecided(conditions))) or "true"

    def _comparison(self, condition: Condition) -> str:
        lhs, rhs = condition.lhs, condition.rhs
        if condition.relation == "<" and lhs.constant is not None:
            return f"{self.expr(rhs)} " + (">= 0" if lhs.constant == -1 else f"> {lhs.constant}")
        return f"{self.expr(lhs)} {condition.relation} {self.expr(rhs)}"

    def expr(self, value: Expr) -> str:
        value = value.simplify(self.ranges)
        self._check_width(value)
        text = value.spell(Style(self.variables.__getitem__, self._apply))
        is_one_atom = value.offset == 0 and [scale for _, scale in value.terms] == [1]
        return text[1:-1] if is_one_atom and text.startswith("(") else text

    def _apply(self, atom: Apply, lhs: str, rhs: str) -> str:
        if atom in self.named:
            return self.named[atom]
        self._check_width(atom.lhs)
        if atom.symbol:
            return self.integer(atom.symbol) + f"[{lhs}]" * (atom.kind == "element")
        if atom.kind in ("floordiv", "mod") and atom.lhs.bounds(self.ranges)[0] >= 0:
            return infix(atom, lhs, "/" if atom.kind == "floordiv" else "%", rhs)
        self.includes.add("tk_index.h")
        function = {"floordiv": "floor_div", "mod": "floor_mod"}.get(atom.kind, atom.kind)
        if atom.kind in ("clamp", "within"):
            return f"tk::clamp({lhs}, {atom.low}, {rhs})"
        return f"tk::{function}({lhs}, {rhs})"

    def integer(self, symbol: str) -> str:
        """The name of a run-time integer, or of a table of them."""
        raise NotImplementedError

    def _check_width(self, value: Expr) -> None:
        # An index that comes from data may be anything, and is tested against the tensor's shape.
        ranges = {name: (0, 0) if ends == INT32_RANGE else ends for name, ends in self.ranges.items()}
        low, high = value.bounds(ranges)
        if low < INT32_RANGE[0] or high > INT32_RANGE[1]:
            raise IndexOverflowError(max(-low, high))


def substitute(
    condition: Condition,
    values: Mapping[str, Expr | int],
    ranges: Mapping[str, tuple[int, int]] | None = None,
) -> Condition:
    lhs, rhs = (side.substitute(values, ranges) for side in (condition.lhs, condition.rhs))
    return Condition(lhs, condition.relation, rhs)


def paired(lines: Sequence[str]) -> list[str]:
    """Calls that make one step share a line: the same one on several buffers, or the handover of DST."""
    found, last = list[str](), None
    for line in lines:
        match = re.fullmatch(r"( +)(?:(cb_\w+)\(.*\)|tile_regs_(?:commit|wait)\(\));", line)
        step = match and match.groups()
        if step and step == last and len(joined := f"{found[-1]} {line.lstrip()}") <= WIDTH:
            found[-1] = joined
        else:
            found.append(line)
        last = step
    return found
