"""The text of the parts that attributes are made of: indices, conditions, shapes, numbers and formulas."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import TypeVar, cast

from xdsl.parser import AttrParser

from tkc.dialects.index import Condition, Expr, Kind, apply, confined, element, scalar
from tkc.dialects.records import Dim, Formula, Scalar, Shape

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)

_OPERANDS = {"min": 2, "max": 2, "wrap": 2, "clamp": 3, "within": 3}


def parse_list(
    parser: AttrParser, brackets: AttrParser.Delimiter, item: Callable[[AttrParser], T]
) -> tuple[T, ...]:
    return tuple(parser.parse_comma_separated_list(brackets, lambda: item(parser)))


def commas(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def parse_count(parser: AttrParser) -> int:
    return parser.parse_integer(allow_boolean=False, allow_negative=False)


def parse_choice(parser: AttrParser, choices: type[E]) -> E:
    return choices(parser.parse_keyword_in([choice.value for choice in choices]))


def parse_expr(parser: AttrParser) -> Expr:
    value = _product(parser) * -1 if parser.parse_optional_punctuation("-") else _product(parser)
    while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
        value += _product(parser) * (1 if sign == "+" else -1)
    return value


def _product(parser: AttrParser) -> Expr:
    value = _factor(parser)
    while word := parser.parse_optional_punctuation("*") or parser.parse_optional_keyword_in(
        ("floordiv", "mod")
    ):
        constant = parse_count(parser)
        if word != "*" and constant == 0:
            parser.raise_error("division by zero")
        value = value * constant if word == "*" else apply(cast(Kind, word), value, Expr.of(constant))
    return value


def _factor(parser: AttrParser) -> Expr:
    if parser.parse_optional_punctuation("("):
        value = parse_expr(parser)
        parser.parse_punctuation(")")
        return value
    if symbol := parser.parse_optional_symbol_name():
        return _look_up(parser, symbol.data)
    name = parser.parse_optional_identifier()
    if name is None:
        return Expr.of(parse_count(parser))
    if name not in _OPERANDS:
        return Expr.of(name)
    value, *others = parse_list(parser, parser.Delimiter.PAREN, parse_expr) or (Expr(),)
    if 1 + len(others) != _OPERANDS[name]:
        parser.raise_error(f"`{name}` takes {'two' if _OPERANDS[name] == 2 else 'three'} operands")
    if name in ("min", "max"):
        return apply(name, value, others[0])
    ends = [each.offset for each in others if not each.terms]
    if len(ends) < len(others) or ends[-1] < (1 if name == "wrap" else ends[0]):
        parser.raise_error(f"`{name}` takes a range of constants that is not empty")
    return (
        apply(name, value, others[0])
        if name == "wrap"
        else confined(cast(Kind, name), value, ends[0], ends[1])
    )


def _look_up(parser: AttrParser, symbol: str) -> Expr:
    if not parser.parse_optional_punctuation("["):
        return scalar(symbol)
    position = parse_expr(parser)
    parser.parse_keyword("of")
    count = parse_count(parser)
    parser.parse_punctuation("]")
    return element(symbol, position, count)


def parse_condition(parser: AttrParser) -> Condition:
    lhs = parse_expr(parser)
    if parser.parse_optional_punctuation("<"):
        return Condition(lhs, "<", parse_expr(parser))
    word = parser.parse_keyword_in(("eq", "ne"))
    return Condition(lhs, "==" if word == "eq" else "!=", parse_expr(parser))


def parse_shape(parser: AttrParser) -> Shape:
    rows = parse_count(parser)
    rest = parser.parse_optional_identifier() or ""
    if not re.fullmatch(r"x[1-9]\d*", rest):
        parser.raise_error("expected a size such as 4x8")
    return Shape(rows, int(rest[1:]))


def parse_number(parser: AttrParser) -> float:
    sign = -1.0 if parser.parse_optional_punctuation("-") else 1.0
    word = parser.parse_optional_keyword_in(("inf", "nan"))
    return sign * float(word or parser.parse_number())


def number_text(value: float) -> str:
    # MLIR's lexer wants a point before an exponent.
    return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value)) if math.isfinite(value) else str(value)


def parse_scalar(parser: AttrParser) -> Scalar:
    if symbol := parser.parse_optional_symbol_name():
        return symbol.data
    if parser.parse_optional_punctuation("("):
        function = parser.parse_identifier()
        operands: list[Scalar] = []
        while not parser.parse_optional_punctuation(")"):
            operands.append(parse_scalar(parser))
        return Formula(function, tuple(operands))
    return parse_number(parser)


def scalar_text(value: Scalar) -> str:
    if isinstance(value, Formula):
        return f"({' '.join([value.function, *map(scalar_text, value.operands)])})"
    return f"@{value}" if isinstance(value, str) else number_text(value)


def parse_dim(parser: AttrParser) -> Dim:
    name = parser.parse_optional_identifier()
    if name is None:
        return Dim(parse_count(parser))
    is_block = parser.parse_optional_keyword("of") is not None
    if not is_block:
        parser.parse_punctuation("=")
    return Dim(parse_count(parser), name, is_block)


def dim_text(dim: Dim) -> str:
    return f"{dim.name}{' of ' if dim.is_block else '='}{dim.size}" if dim.name else str(dim.size)
