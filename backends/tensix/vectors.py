"""The C++ of a `dst.sfpu`: one loop over a tile's vectors, with a statement for each value."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from tkc.backends.tensix.code import INT32_RANGE
from tkc.backends.tensix.kernel_file import KernelFile, ScalarBits
from tkc.base.formats import FACE, DType
from tkc.dialects import dst, tile
from tkc.dialects.base import dtype_of, label_of
from tkc.dialects.dst.vector_loop import STRIP, TILE_VECTORS, Statement, Vector, is_common
from tkc.dialects.index import COL, ROW, Expr

_LOOPS = {1: "vector", 2: "pair", 4: "strip"}


def issuer(step: dst.StepOp) -> str:
    """The macro that compiles a step of the SFPU for its thread alone."""
    return "PACK" if step.is_on_pack_thread else "MATH"


def call_routine(step: dst.StepOp, out: KernelFile, routine: str, *arguments: Expr | int | str) -> None:
    out.includes.add("tk_sfpu.h")
    out.line(f"{issuer(step)}({out.spell_call(f'tk::{routine}', *arguments)});")


class LoopPrinter:
    def __init__(
        self, op: dst.SfpuOp, slot: Expr, positions: Mapping[tile.IotaOp, Expr], out: KernelFile
    ) -> None:
        self.op, self.slot, self.positions, self.out = op, slot, positions, out
        self.loop, self.tile = op.loop, ""
        self.texts: dict[Vector, str] = {}

    def print(self) -> None:
        out, loop = self.out, self.loop
        out.includes.add("tk_sfpu.h")
        parameter = "uint32_t vector" if self.positions else "uint32_t"
        function = f"tk::for_each_{_LOOPS[loop.width]}" + f"<{loop.unroll}>" * (loop.unroll > 1)
        if self.op.lanes is not None:
            rows, cols = self.op.lanes.data
            function = (
                f"tk::for_lanes</*Rows=*/{rows}, /*Cols=*/{cols}, /*Width=*/{loop.width}, {loop.unroll}>"
            )
        numbers = ""
        for each in loop.held:
            assert isinstance(each.op, tile.ConstantOp)
            name = self.texts[each.results[0]] = out.outer_name("constant")
            value, is_integer = each.op.value.data, _is_integer(each.op.result)
            parameter += f", {'vInt' if is_integer else 'vFloat'} {name}"
            numbers += f", {_int32(value)}" if is_integer else f", {_float32(value)!s}f"
        head = f"{issuer(self.op)}(({function}({out.expr(self.slot)}, [{self._captures()}]({parameter}) {{"
        with out.scope(head, f"}}{numbers})));"):
            if loop.tiles == 1:
                return self._print(loop.statements)
            self._print([each for each in loop.statements if is_common(each.op)])
            with out.lambda_scope(f"tk::for_each_tile<{loop.tiles}>", "slot") as self.tile:
                self._print(
                    [e for e in loop.statements if e.places[0] < TILE_VECTORS and not is_common(e.op)]
                )

    def _print(self, statements: Sequence[Statement]) -> None:
        out, uses = self.out, Counter(vector for each in self.loop.statements for vector in each.operands)
        even_start = 0  # where the statement for the even columns is, which that for the odd ones joins
        for statement, following in zip_longest(statements, statements[1:]):
            op, results, start = statement.op, statement.results, len(out.lines)
            text = SPELLINGS[type(op)](op, statement, self)
            if not results:
                out.line(f"{text};")
            elif len(results) == 1 and uses[results[0]] == 1 and _goes_inline(statement, following):
                self.texts[results[0]] = text
            else:
                self._declare(statement, text)
            if statement.places[0] % 2 == 0:
                even_start = start
            else:
                out.join_from(even_start)

    def _captures(self) -> str:
        """The counters in an address are hidden from the optimiser once, not at each load."""
        is_shared = any("shared" in op.properties for op in self.op.body.ops)
        counters = sorted(self.slot.simplify(self.out.ranges).variables) if is_shared else []
        names = [self.out.variables[counter] for counter in counters]
        return ", ".join(["&", *(f"{name} = tk::opaque({name})" for name in names)])

    def address(self, op: dst.LoadOp | dst.StoreOp, statement: Statement) -> str:
        """A slot, counted from the current tile's in d0, and a vector, counted from the current one."""
        first = Expr.of(self.op.compute.slots(op, op.register.data).start)
        offset = self.out.expr(first - self.slot if "shared" in op.properties else first)
        if self.tile and "shared" not in op.properties:
            offset = f"{offset} + {self.tile}".removeprefix("0 + ")
        return offset if self.loop.width == 1 else f"{offset}, {statement.places[0]}"

    def _declare(self, statement: Statement, text: str) -> None:
        op, results = statement.op, statement.results
        is_alone = len(results) == 1 and all(
            each.places[0] % TILE_VECTORS == 0 for each in self.loop.statements if each.op is op
        )
        wishes = [_wished_name(op) + ("" if is_alone else f"_{'abcd'[STRIP.index(p)]}") for _, p in results]
        if len(results) == 1:
            names = [self.out.declare("vInt" if _is_integer(op.results[0]) else "vFloat", wishes[0], text)]
        else:
            names = self.out.declare_parts(wishes, text)
        self.texts.update(zip(results, names, strict=True))


def _goes_inline(statement: Statement, following: Statement | None) -> bool:
    """A value is written where it is used only if that leaves the instructions in the same order."""
    if following is None or statement.results[0] not in following.operands:
        return False
    return isinstance(following.op, dst.StoreOp) or isinstance(statement.op, tile.ConstantOp | tile.ScalarOp)


def _wished_name(op: Operation) -> str:
    if isinstance(op, tile.ConstantOp):
        return "constant"
    if isinstance(op, tile.ScalarOp) and isinstance(op.formula.data, str):
        return op.formula.data
    if name := label_of(op) or op.results[0].name_hint:
        return name
    if isinstance(op, dst.LoadOp):
        return f"d{op.register.data}"
    return op.function.name if isinstance(op, tile.MapOp) else op.name.removeprefix("tile.")


def _is_integer(value: SSAValue) -> bool:
    return dtype_of(value) is DType.I32


def _int32(value: float) -> int:
    return int(min(max(value, INT32_RANGE[0]), INT32_RANGE[1]))


def _float32(value: float) -> np.float32:
    with np.errstate(over="ignore"):
        return np.float32(value)


def bits_literal(value: float, is_integer: bool) -> str:
    """The 32 bits of a number, with the number beside them."""
    bits = _int32(value) & 0xFFFFFFFF if is_integer else int(_float32(value).view(np.uint32))
    return f"{bits:#010x} /* {_int32(value) if is_integer else _float32(value)!s} */" if bits else "0"


def _load(op: dst.LoadOp, statement: Statement, loop: LoopPrinter) -> str:
    return f"tk::load{'_int' * _is_integer(op.result)}({loop.address(op, statement)})"


def _store(op: dst.StoreOp, statement: Statement, loop: LoopPrinter) -> str:
    value = loop.texts[statement.operands[0]]
    kind = "_int" if _is_integer(op.value) else "_verbatim" * (op.verbatim is not None)
    return f"tk::store{kind}({loop.address(op, statement)}, {value})"


def _constant(op: tile.ConstantOp, statement: Statement, loop: LoopPrinter) -> str:
    return constant_text(op.value.data, _is_integer(op.result))


def constant_text(number: float, is_integer: bool) -> str:
    if is_integer:
        return f"tk::integer({_int32(number)})"
    value = _float32(number)
    return (
        f"tk::constant({value!s}f)" if math.isfinite(value) else f"tk::scalar({bits_literal(number, False)})"
    )


def _scalar(op: tile.ScalarOp, statement: Statement, loop: LoopPrinter) -> str:
    is_integer = _is_integer(op.result)
    name = loop.out.scalar(ScalarBits(op.formula.data, is_integer), _wished_name(op))
    return f"tk::{'integer' if is_integer else 'scalar'}({name})"


def _iota(op: tile.IotaOp, statement: Statement, loop: LoopPrinter) -> str:
    loop.out.includes.add("tk_iota.h")
    position = loop.positions[op]
    if statement.is_offset:
        col = statement.places[0] % 2 + statement.places[0] // 8 * FACE
        return f"{loop.texts[statement.operands[0]]} + {col * (position.stride(COL) or 0)}"
    function = f"tk::iota<{position.stride(ROW)}, {position.stride(COL)}>"
    vector = f"vector + {statement.places[0]}" if statement.places[0] else "vector"
    return loop.out.spell_call(function, vector, position.substitute({ROW: 0, COL: 0}))


def _map(op: tile.MapOp, statement: Statement, loop: LoopPrinter) -> str:
    assert statement.routine is not None
    return statement.routine.spelling.format(*(loop.texts[vector] for vector in statement.operands))


SPELLINGS: Mapping[type[Operation], Callable[[Any, Statement, LoopPrinter], str]] = {
    dst.LoadOp: _load,
    dst.StoreOp: _store,
    tile.ConstantOp: _constant,
    tile.ScalarOp: _scalar,
    tile.IotaOp: _iota,
    tile.MapOp: _map,
}
