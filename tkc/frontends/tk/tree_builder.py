"""Makes a syntax node of each rule that lark reduces, and refuses what the grammar is too lenient about."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lark import Token

from tkc.base.diagnostics import Diagnostic, KernelError, Span, error
from tkc.base.formats import DType
from tkc.dialects.numbers import FUNCTION_OF, MAX_RANK, Number, apply
from tkc.dialects.records import Role
from tkc.frontends.tk import suggestions
from tkc.frontends.tk import syntax as s
from tkc.frontends.tk.dtypes import bind_dtypes, dtype_called
from tkc.frontends.tk.limits import MAX_LOOP_DEPTH, MAX_NESTING
from tkc.frontends.tk.tokens import Word


class _Return(NamedTuple):
    value: s.Expression
    span: Span


_Parameter = s.TensorParameter | s.ScalarParameter
_Named = tuple[s.Name, s.Expression | None]
_Block = list[s.Statement | _Return]
_Item = s.DimDeclaration | s.DTypeDeclaration | s.Definition | Word


def _span(token: Token) -> Span:
    word: Word = token.value
    return word.span


class TreeBuilder:
    """Each method is named after its rule in grammar.lark, and takes the rule's children."""

    def start(self, *items: _Item) -> tuple[_Item, ...]:
        return items

    def schedule(self, token: Token) -> Word:
        return token.value

    def dim(self, name: Token, default: s.Expression | None) -> s.DimDeclaration:
        _check_nesting([default] if default else [])
        return s.DimDeclaration(_declared(name), default, _span(name))

    def dtype(self, name: Token, default: Token | None) -> s.DTypeDeclaration:
        if name in (*DType, *suggestions.DTYPES):
            raise error(
                f"`{name}` names a format already", _span(name), "give yours another name, such as `W`"
            )
        value = None if default is None else dtype_called(str(default), _span(default))
        return s.DTypeDeclaration(_declared(name), value, _span(name))

    def function(self, name: Token, named: tuple[_Named, ...], body: _Block | s.Expression) -> s.Function:
        parameters, defaults = tuple(each for each, _ in named), {each.text: x for each, x in named if x}
        *statements, last = (body or [None]) if isinstance(body, list) else [_Return(body, body.span)]
        plain = _without_return([each for each in statements if each])
        if not isinstance(last, _Return):
            raise error(f"`{name}` returns nothing", _span(name), "end it with `return ...`")
        _check_unique((each.text, each.span) for each in parameters)
        _check_nesting([*plain, last.value, *defaults.values()])
        for call in (node for node in s.walk(defaults.values()) if isinstance(node, s.Call)):
            raise error("a parameter's default cannot call anything", call.span)
        return s.Function(_declared(name), parameters, plain, last.value, _span(name), defaults)

    def names(self, *named: _Named) -> tuple[_Named, ...]:
        return named

    def named(self, name: Token, default: s.Expression | None) -> _Named:
        return s.Name(_declared(name), _span(name)), default

    def kernel(
        self,
        name: Token,
        inputs: tuple[_Parameter, ...],
        results: tuple[_Parameter, ...] | None,
        body: _Block,
    ) -> s.Kernel:
        outputs = tuple(map(_as_output, results or ()))
        _check_unique((each.name, each.span) for each in inputs + outputs)
        kernel = s.Kernel(_declared(name), inputs, outputs, _without_return(body), _span(name))
        if not (kernel.outputs or kernel.inouts):
            help = "add `-> (y: bf16[...])`, or mark a tensor `inout`"
            raise error(f"`{name}` has no output", kernel.span, help)
        _check_nesting(kernel.body)
        return kernel

    def parameters(self, *parameters: _Parameter) -> tuple[_Parameter, ...]:
        return parameters

    def parameter(
        self,
        qualifier: Token | None,
        name: Token,
        type: Token,
        shape: s.Items | None,
        default: s.Expression | None,
    ) -> _Parameter:
        dtype_name = None if type in (*DType, *suggestions.DTYPES) else self.name(type)
        dtype = DType.BF16 if dtype_name else dtype_called(str(type), _span(type))
        _check_nesting(part for part in (shape, default) if part)
        if shape is None:
            if qualifier or not dtype.is_32_bit:
                help = f"a tensor has a shape, such as `{type}[N]` or `{type}[]`"
                raise error(
                    f"a scalar is `f32` or `i32`, and never `{qualifier or 'inout'}`", _span(type), help
                )
            value = float(_constant(default)) if default else None
            return s.ScalarParameter(_declared(name), value, _span(name), dtype)
        if default:
            raise error("only a scalar can have a default", default.span)
        if len(shape.items) > MAX_RANK:
            raise error(f"`{name}` has {len(shape.items)} axes, and the limit is {MAX_RANK}", _span(name))
        role = Role.INOUT if qualifier == "inout" else Role.INPUT
        return s.TensorParameter(
            _declared(name), role, dtype, shape.items, _span(name), qualifier == "const", dtype_name
        )

    def block(self, *statements: s.Statement | _Return) -> _Block:
        return list(statements)

    def assign(self, left: s.Expression, right: s.Expression | None) -> s.Assign:
        if right is not None:
            targets = tuple(map(_target, left.items if isinstance(left, s.Items) and left.items else [left]))
            return s.Assign(targets, right, targets[0].span)
        if not isinstance(left, s.Call):
            help = "assign it, as in `y = ...`; to continue a line, put the whole expression in brackets"
            raise error("this value is never used", left.span, help)
        return s.Assign((), left, left.span)

    def result(self, keyword: Token, value: s.Expression) -> _Return:
        return _Return(value, _span(keyword))

    def loop(self, keyword: Token, *parts: Any) -> s.Statement:
        body = _without_return(parts[-1])
        for name, stop, in_blocks in reversed(parts[:-1]):
            body = (s.Loop(_declared(name), stop, keyword == "parallel", in_blocks, body, _span(name)),)
        return body[0]

    def range(self, name: Token, stop: s.Expression) -> tuple[Token, s.Expression, bool]:
        match stop:
            case s.Call(s.Name("blocks"), [size], []):
                return name, size, True
            case s.Call(s.Name("blocks")):
                raise error(
                    "`blocks` takes one size", stop.span, "the compiler or a schedule sizes the blocks"
                )
            case _:
                return name, stop, False

    def values(self, *items: s.Expression) -> s.Expression:
        return items[0] if len(items) == 1 else s.Items(items, items[0].span)

    def binary(self, lhs: s.Expression, operator: Token, rhs: s.Expression) -> s.Binary:
        return s.Binary(str(operator), lhs, rhs, _span(operator))

    def unary(self, operator: Token, operand: s.Expression) -> s.Expression:
        return operand if operator == "+" else s.Unary(str(operator), operand, _span(operator))

    def name(self, token: Token) -> s.Name:
        return s.Name(str(token), _span(token))

    def number(self, token: Token) -> s.Literal:
        try:
            is_whole = token.replace("_", "").isdigit() and len(token) < 19
            return s.Literal(int(token) if is_whole else float(token), _span(token))
        except ValueError:
            help = "write numbers as `2`, `0.5` or `1e-5`, and products with `*`"
            raise error(f"`{token[:40]}` is not a number", _span(token), help) from None

    def string(self, token: Token) -> s.String:
        return s.String(token[1:-1], _span(token))

    def attribute(self, base: s.Expression, name: Token) -> s.Attribute:
        return s.Attribute(base, str(name), _span(name))

    def call(self, function: s.Expression, *parts: s.Expression | s.Keyword) -> s.Call:
        arguments = tuple(part for part in parts if not isinstance(part, s.Keyword))
        if arguments != parts[: len(arguments)]:
            raise error("a plain argument cannot follow a named one", arguments[-1].span)
        keywords = tuple(part for part in parts if isinstance(part, s.Keyword))
        return s.Call(function, arguments, keywords, function.span)

    def keyword(self, name: Token, value: s.Expression) -> s.Keyword:
        return s.Keyword(str(name), value, _span(name))

    def subscript(self, base: s.Expression, *index: s.Expression) -> s.Subscript:
        return s.Subscript(base, index, base.span)

    def items(self, bracket: Token, *parts: Token | s.Expression) -> s.Items:
        return s.Items(tuple(part for part in parts if not isinstance(part, Token)), _span(bracket))

    def slice(self, *parts: Token | s.Expression) -> s.Slice:
        fields: list[s.Expression | None] = [None, None, None]
        colons: list[Token] = []
        for part in parts:
            if isinstance(part, Token):
                colons.append(part)
            else:
                fields[len(colons)] = part
        return s.Slice(fields[0], fields[1], fields[2], _span(colons[0]))


def assemble(file: str, text: str, items: Sequence[_Item]) -> s.SourceFile:
    dims = [item for item in items if isinstance(item, s.DimDeclaration)]
    definitions = [item for item in items if isinstance(item, s.Definition)]
    dtypes = [item for item in items if isinstance(item, s.DTypeDeclaration)]
    _check_unique((each.name, each.span) for each in (*dims, *dtypes))
    _check_unique((each.name, each.span) for each in definitions)
    source = s.SourceFile(
        file,
        text,
        {each.name: each for each in dims},
        {each.name: each for each in dtypes},
        {each.name: each for each in definitions},
        tuple((item.text, item.span) for item in items if isinstance(item, Word)),
    )
    return bind_dtypes(source, {})


def _declared(name: Token) -> str:
    if name == "...":
        raise error("expected a name, not `...`", _span(name))
    return str(name)


def _as_output(parameter: _Parameter) -> s.TensorParameter:
    if isinstance(parameter, s.ScalarParameter):
        raise error("an output is a tensor", parameter.span, "for a single number, write `f32[]`")
    if parameter.role is Role.INOUT or parameter.is_const:
        word = "const" if parameter.is_const else "inout"
        raise error(f"an output cannot be `{word}`", parameter.span, "move it before the `->`")
    return replace(parameter, role=Role.OUTPUT)


def _target(expression: s.Expression) -> s.Target:
    match expression:
        case s.Name(name) if name != "...":
            return s.Target(name, None, expression.span)
        case s.Subscript(s.Name(name), index):
            return s.Target(name, index, expression.span)
        case _:
            raise error("cannot assign to this", expression.span, "assign to a name, or to `name[i, j]`")


def _without_return(block: _Block) -> tuple[s.Statement, ...]:
    for statement in block:
        if isinstance(statement, _Return):
            help = "a kernel assigns to its outputs instead, as in `y = ...`"
            raise error("`return` can only be the last statement of a `fn`", statement.span, help)
    return tuple(statement for statement in block if not isinstance(statement, _Return))


def _constant(expression: s.Expression) -> float:
    match expression:
        case s.Literal(value):
            return value
        case s.Name("inf"):
            return math.inf
        case s.Unary("-", operand):
            return -_constant(operand)
        case s.Binary() if all(link.operator in ("+", "-", "*", "/", "**") for link in s.chain(expression)):
            links = s.chain(expression)
            value = _constant(links[0].lhs)
            for link in links:
                value = apply(FUNCTION_OF[link.operator], Number(value), Number(_constant(link.rhs))).value
            return value
        case _:
            raise error("a scalar's default is a number, or arithmetic on numbers", expression.span)


def _check_unique(names: Iterable[tuple[str, Span]]) -> None:
    seen: dict[str, Span] = {}
    for name, span in names:
        if name in seen:
            note = Diagnostic("the first is here", seen[name])
            raise KernelError(Diagnostic(f"`{name}` is declared twice", span, notes=(note,)))
        seen[name] = span


def _check_nesting(roots: Iterable[s.Expression | s.Statement]) -> None:
    pending = [(root, 0, 0) for root in roots]
    while pending:
        node, depth, loops = pending.pop()
        loops += isinstance(node, s.Loop)
        if loops > MAX_LOOP_DEPTH:
            raise error(f"loops are nested more than {MAX_LOOP_DEPTH} deep", node.span)
        if depth > MAX_NESTING:
            help = "give a part of it a name, in a statement of its own"
            raise error(f"this expression is nested more than {MAX_NESTING} deep", node.span, help)
        for child in s.children(node):
            is_chained = isinstance(node, s.Binary) and isinstance(child, s.Binary) and child is node.lhs
            pending.append((child, depth + (not is_chained and isinstance(node, s.Expression)), loops))
