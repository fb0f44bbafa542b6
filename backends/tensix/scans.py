"""The C++ of a `dst.scan_rows`: a loop over a tile's rows, with the states in vector registers."""

from __future__ import annotations

from typing import NamedTuple

from tkc.backends.tensix.kernel_file import KernelFile
from tkc.backends.tensix.vectors import call_routine, constant_text, issuer
from tkc.base.formats import TILE, DType
from tkc.dialects import dst
from tkc.dialects.functions import FORMS
from tkc.dialects.index import Expr


class _Vector(NamedTuple):
    text: str
    is_integer: bool


def print_scan(op: dst.ScanRowsOp, slot: Expr, out: KernelFile) -> None:
    """`slot` is the current tile's in d0."""
    out.includes.add("tk_rearrange.h")
    recurrence, sources = op.recurrence.data, op.sources.data

    def load(source: int, place: str) -> _Vector:
        is_integer = op.holds_integers(source)
        return _Vector(f"tk::load{'_int' * is_integer}({source * op.tiles}, {place})", is_integer)

    def declare(name: str, vector: _Vector) -> _Vector:
        return vector._replace(text=out.declare("vInt" if vector.is_integer else "vFloat", name, vector.text))

    def apply(name: str, operands: list[_Vector]) -> _Vector:
        form = FORMS[name]
        texts = [(declare("operand", each) if "(" in each.text else each).text for each in operands]
        return declare(
            form.function.name,
            _Vector(form.routine.spelling.format(*texts), form.function.result is DType.I32),
        )

    def constant(value: float, dtype: DType) -> _Vector:
        return _Vector(constant_text(value, dtype is DType.I32), dtype is DType.I32)

    for source in sources:
        call_routine(op, out, "split_rows", slot + source * op.tiles)
    with out.scope(f"{issuer(op)}((tk::in_rows({out.expr(slot)}, [&] {{", "})));"):
        far_end = f"tk::row_vector({0 if op.backwards else TILE - 1})"
        states = [declare("state", load(source, far_end)) for source in sources[-len(recurrence.updates) :]]
        direction = f"tk::for_each_row{'_backwards' * bool(op.backwards)}"
        with out.lambda_scope(direction, "row", out.expr(op.rows.data)) as row:
            inputs = [load(source, row) for source in sources[: -len(states)]]
            given, updated = recurrence.step(inputs, states, apply, constant)
            # A state may be another's next value, or the result.
            updated = [declare("next", each) if each in (*states, *inputs) else each for each in updated]
            out.call(f"tk::store{'_int' * given.is_integer}", sources[0] * op.tiles, row, given.text)
            for state, value in zip(states, updated, strict=True):
                out.line(f"{state.text} = {value.text};")
    call_routine(op, out, "join_rows", slot + sources[0] * op.tiles)
