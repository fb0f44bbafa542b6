"""The C++ of a `dst.sfpu`: one loop over a tile's vectors, with a statement for each value."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from tkc.backends.tensix.code import INT32_RANGE
from tkc.backends.tensix.kernel_file import KernelFile, ScalarBits
from tkc.dialects import dst, tile
from tkc.dialects.base import dtype_of, label_of
from tkc.dialects.index import COL, ROW, Expr
from tkc.formats import DType


class VectorLoop:
    def __init__(self, op: dst.SfpuOp, positions: Mapping[tile.IotaOp, Expr], out: KernelFile) -> None:
        self.op, self.positions, self.out = op, positions, out
        self.texts: dict[SSAValue, str] = {}

    def print(self, first_slot: Expr) -> None:
        out, body = self.out, list(self.op.body.ops)
        out.includes.add("tk_sfpu.h")
        parameter = "uint32_t vector" if self.positions else "uint32_t"
        loop = "tk::for_each_vector" + "<8>" * dst.is_unrolled(body)
        with out.scope(f"MATH(({loop}({out.expr(first_slot)}, [&]({parameter}) {{", "})));"):
            for op in body:
                self._statement(op, SPELLINGS[type(op)](op, self))

    def offset(self, op: dst.LoadOp | dst.StoreOp) -> int:
        return op.register.data * self.op.compute.subblock.data.tiles

    def _statement(self, op: Operation, text: str) -> None:
        if not op.results:
            self.out.line(f"{text};")
        elif _is_written_at_its_use(op):
            self.texts[op.results[0]] = text
        else:
            kind = "vInt" if _is_integer(op.results[0]) else "vFloat"
            self.texts[op.results[0]] = self.out.declare(kind, _wished_name(op), text)


def _is_written_at_its_use(op: Operation) -> bool:
    """Only where that cannot keep a register busy for longer."""
    user = op.results[0].get_user_of_unique_use()
    is_stored_next = isinstance(user, dst.StoreOp) and user is op.next_op
    return is_stored_next or (user is not None and isinstance(op, tile.ConstantOp | tile.ScalarOp))


def _wished_name(op: Operation) -> str:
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


def _load(op: dst.LoadOp, loop: VectorLoop) -> str:
    return f"tk::load{'_int' * _is_integer(op.result)}({loop.offset(op)})"


def _store(op: dst.StoreOp, loop: VectorLoop) -> str:
    return f"tk::store{'_int' * _is_integer(op.value)}({loop.offset(op)}, {loop.texts[op.value]})"


def _constant(op: tile.ConstantOp, loop: VectorLoop) -> str:
    if _is_integer(op.result):
        return f"tk::integer({_int32(op.value.data)})"
    value = _float32(op.value.data)
    return (
        f"tk::constant({value!s}f)"
        if math.isfinite(value)
        else f"tk::scalar({bits_literal(op.value.data, False)})"
    )


def _scalar(op: tile.ScalarOp, loop: VectorLoop) -> str:
    formula, is_integer = op.formula.data, _is_integer(op.result)
    name = loop.out.scalar(
        ScalarBits(formula, is_integer), formula if isinstance(formula, str) else _wished_name(op)
    )
    return f"tk::{'integer' if is_integer else 'scalar'}({name})"


def _iota(op: tile.IotaOp, loop: VectorLoop) -> str:
    loop.out.includes.add("tk_iota.h")
    position = loop.positions[op]
    function = f"tk::iota<{position.stride(ROW)}, {position.stride(COL)}>"
    return loop.out.spell_call(function, "vector", position.substitute({ROW: 0, COL: 0}))


def _map(op: tile.MapOp, loop: VectorLoop) -> str:
    return op.function.routine(op.tier).spelling.format(*(loop.texts[value] for value in op.inputs))


SPELLINGS: Mapping[type[Operation], Callable[[Any, VectorLoop], str]] = {
    dst.LoadOp: _load,
    dst.StoreOp: _store,
    tile.ConstantOp: _constant,
    tile.ScalarOp: _scalar,
    tile.IotaOp: _iota,
    tile.MapOp: _map,
}
