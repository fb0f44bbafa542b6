"""Integer arithmetic on positions, as index expressions."""

from __future__ import annotations

from collections.abc import Sequence

from tkc.dialects import tile
from tkc.dialects.index import Expr, Ranges, apply

_FAR = 1 << 30
"""A difference of larger numbers may wrap round."""


def combined_positions(op: tile.MapOp, operands: Sequence[Expr | None], ranges: Ranges) -> Expr | None:
    """What `op` makes of its operands, if an index expression can say that."""
    if len(known := [each for each in operands if each is not None]) < len(operands):
        return None
    a, b, found = known[0], known[-1], None
    match op.function.name:
        case "iadd" | "isub" as name:
            found = a + b if name == "iadd" else a - b
        case "ineg":
            found = a * -1
        case "imul" if not (a.terms and b.terms):
            found = a * b.offset if a.terms else b * a.offset
        case "iabs":
            found = apply("max", a, a * -1, ranges)
        case "imaximum" | "iminimum" as name:
            found = apply("max" if name == "imaximum" else "min", a, b, ranges)
        case "ifloordiv" | "imod" as name if not b.terms and b.offset > 0:
            found = apply("mod" if name == "imod" else "floordiv", a, b, ranges)
        case _:
            pass
    return found if found is not None and max(map(abs, found.bounds(ranges))) < _FAR else None
