"""Printing, parsing and verifying the IR, with errors that point at a line."""

from __future__ import annotations

import math
from collections.abc import Iterator
from io import StringIO

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp, UnknownLoc
from xdsl.ir import Block, Dialect, Operation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError, VerifyException

from tkc.base.diagnostics import Span, did_you_mean, error
from tkc.base.formats import DType
from tkc.dialects import cb, dst, noc, semaphore, tile
from tkc.dialects.attributes import SymbolAttr
from tkc.dialects.base import Op, accesses_of, expressions_of, require, span_of, variables_of
from tkc.dialects.functions import FUNCTIONS
from tkc.dialects.records import Formula, Scalar

DIALECTS: tuple[Dialect, ...] = (
    tile.TILE_DIALECT,
    cb.CB_DIALECT,
    noc.NOC_DIALECT,
    semaphore.SEMAPHORE_DIALECT,
    dst.DST_DIALECT,
)


def new_context() -> Context:
    context = Context()
    for dialect in (Builtin, *DIALECTS):
        context.load_dialect(dialect)
    return context


def print_ir(op: Operation, locations: bool = False) -> str:
    stream = StringIO()
    Printer(stream, print_debuginfo=locations).print_op(op)
    return stream.getvalue() + "\n"


def _span_at(file: str, text: str, position: int) -> Span:
    return Span(file, text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position))


class _LocatingParser(Parser):
    """Gives each op without a `loc(...)` its own place in the text."""

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        if isinstance(op, Op) and isinstance(op.location, UnknownLoc):
            op.at(_span_at(self.lexer.input.name, self.lexer.input.content, start))
        # `{ }` parses as no block at all, where one empty block is meant.
        for region in op.regions[:1]:
            if not region.blocks:
                region.add_block(Block())
        return op


def parse_ir(text: str, file: str = "<ir>") -> ModuleOp:
    """Parse and verify."""
    try:
        module = _LocatingParser(new_context(), text, file).parse_module()
    except ParseError as failure:
        raise error(failure.msg, _span_at(file, text, failure.span.start)) from None
    except RecursionError:
        raise error("the IR is nested too deeply", Span(file, 1, 1)) from None
    verify_ir(module)
    return module


def verify_ir(module: ModuleOp) -> None:
    """Each op's own verifier, then that every name is declared and every variable defined."""
    op: Operation = module
    try:
        for op in module.walk(region_first=True):
            op.verify(verify_nested_ops=False)
        for op, variables, symbols in _scopes(tile.kernel_of(module), frozenset(), {}):
            _verify_names(op, variables, symbols)
    except VerifyException as failure:
        raise error(f"{op.name}: {failure.args[0]}", span_of(op)) from None


_Symbols = dict[tuple[str, str], Operation]
_DECLARATIONS = {
    tile.TensorOp: "tensor",
    tile.ParameterOp: "scalar",
    cb.BufferOp: "buffer",
    semaphore.DeclareOp: "semaphore",
}


def _scopes(
    op: Operation, variables: frozenset[str], symbols: _Symbols
) -> Iterator[tuple[Op, frozenset[str], _Symbols]]:
    if not isinstance(op, Op):
        raise error(f"{op.name} is not one of tkc's ops", span_of(op))
    yield op, variables, symbols
    children = [child for region in op.regions for block in region.blocks for child in block.ops]
    symbols = dict(symbols) if children else symbols
    for child in children:
        if isinstance(child, tuple(_DECLARATIONS)):
            key = _DECLARATIONS[type(child)], child.symbol.data
            if key in symbols or not isinstance(op, tile.KernelOp | tile.ProgramOp):
                raise error(
                    f"@{key[1]} must be declared once, at the top of its kernel or program", span_of(child)
                )
            symbols[key] = child
    for child in children:
        yield from _scopes(child, variables | op.inner_variables(), symbols)


def _verify_names(op: Op, variables: frozenset[str], symbols: _Symbols) -> None:
    def find(kind: str, name: str) -> Operation:
        if (kind, name) not in symbols:
            hint = did_you_mean(name, (known for other, known in symbols if other == kind))
            raise VerifyException(f"there is no {kind} @{name}" + (f"; {hint}" if hint else ""))
        return symbols[kind, name]

    def verify_scalar(value: Scalar) -> None:
        if isinstance(value, str):
            find("scalar", value)
        elif isinstance(value, Formula):
            known = FUNCTIONS.get(value.function)
            require(known and len(known.operands) == len(value.operands), f"`{value.function}` is misused")
            for operand in value.operands:
                verify_scalar(operand)

    for atom in (
        atom for expr in expressions_of(op) if expr.looked_up for atom in expr.atoms() if atom.symbol
    ):
        found = find("scalar" if atom.kind == "scalar" else "tensor", atom.symbol)
        if isinstance(found, tile.TensorOp):
            type = found.type.data
            is_right = type.dtype is DType.I32 and math.prod(type.shape) == atom.rhs.offset
            require(is_right, f"@{atom.symbol} is not {atom.rhs} elements of i32")
        else:
            require(isinstance(found, tile.ParameterOp) and found.range, f"@{atom.symbol} is not an i32")
    unknown = {name for name in variables_of(op) - variables - op.own_variables() if name[0] != "@"}
    require(not unknown, f"`{min(unknown, default='')}` is not defined here")
    require(not op.inner_variables() & variables, "a loop around this one has the same variable")
    if isinstance(op, tile.ScalarOp):
        verify_scalar(op.formula.data)
    if isinstance(op, tile.LaunchOp):
        for access in accesses_of(op):
            find("tensor", access.symbol)
        return
    on_tensor = op.tensor.data if isinstance(op, noc.TransferOp | noc.GatherOp) else None
    for access in accesses_of(op):
        if access is on_tensor or op.dialect_name() == "tile":
            declared = find("tensor", access.symbol)
            assert isinstance(declared, tile.TensorOp)
            shape = declared.type.data.shape if isinstance(op, tile.StoreOp) else declared.storage.shape
            require(len(access.index) == len(shape), f"@{access.symbol} takes {len(shape)} indices")
        else:
            find("buffer", access.symbol)
            require(len(access.index) == 1, "a buffer takes one index")
    for field, value in op.properties.items():
        if isinstance(value, SymbolAttr) and field != "symbol":
            find({"tensor": field, "shard": "tensor", "semaphore": field}.get(field, "buffer"), value.data)
