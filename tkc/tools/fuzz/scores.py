"""Random reductions that a mask on positions bounds, or that depend on an earlier maximum."""

from __future__ import annotations

from tkc.dialects.numbers import Kind
from tkc.tools.fuzz.builder import Shape, fits, whole_shape
from tkc.tools.fuzz.expressions import Maker

_LENGTHS = (70, 100, 128, 200, 33, 530)

_MASKS = (
    *(
        "I + A >= J",
        "I + A >= J",
        "I - A <= J",
        "abs(I - J) <= A",
        "(I >= J) & (I - J < A + 1)",
        "~(J > 2 * I + A)",
    ),
    *(
        "J < A + 1",
        "J >= A",
        "(I >= J) & ((I - J <= A) | (J < 3))",
        "I == J - A",
        "maximum(I, A) > J",
        "I < A",
    ),
    *("I // (A + 1) == J // (A + 1)", "(I + J) % 3 != 0"),
)
"""I is the row, J the position along the reduced axis, and A a number."""

_SCORES = ("{s}", "{s}", "{s} * 0.25", "{s} + {bias}", "3 * tanh({s})")
_MASKED = ("where({mask}, {s}, -inf)", "where({mask}, {s}, -inf)", "{s} + where({mask}, 0, -inf)", "{s}")

_WEIGHTS = (
    *["softmax({s})"] * 4,
    "exp({s} - {peak})",
    "exp(({s} - {peak}) * 0.3)",
    "exp({s} - {peak}) ** 2",
    "exp({s} - maximum({peak}, {row}))",
    "exp({s} - {peak} - log(sum(exp({s} - {peak}), axis=-1, keepdims=true)))",
    "where({mask}, softmax({s}), 0)",
    "softmax({s}) * {bias}",
    "cast(softmax({s}), bf16)",
)
_PLAIN = (
    *("where({mask}, {s}, 0)", "{s} * ({mask})", "where({mask}, 0, {s})"),
    "{s} / max(abs({s}), axis=-1, keepdims=true)",
    "{bias} * ({s} - {peak})",
)


def reduced_scores(make: Maker, shape: Shape, kind: Kind) -> str | None:
    b, sizes = make.builder, whole_shape(shape)
    if kind is not Kind.FLOAT or shape != sizes or not shape:
        return None
    is_product = len(shape) > 1 and b.dice.below(3) > 0
    rows = sizes[:-1] if is_product else sizes
    keys, width = make.narrower(rows[:-1]), sizes[-1] if is_product else 1
    if not (lengths := [n for n in _LENGTHS if fits((*rows, n)) and fits((*keys, n, width))]):
        return None
    length, depth = b.dice.pick(lengths), b.dice.pick([32, 40, 9])
    whole = (*rows, length)
    is_made = b.dice.below(3) > 0 and fits((*rows, depth)) and fits((*keys, length, depth))
    s = f"{make((*rows, depth))} @ {make((*keys, length, depth))}.mT" if is_made else make(whole)
    mask = b.dice.pick(_MASKS).replace("A", str(b.dice.pick([0, 5, 31, 32, 45, 63, 90])))
    mask = mask.replace("I", f"arange({rows[-1]})[:, None]").replace("J", f"arange({length})")

    def filled(form: str, s: str) -> str:
        parts = {"s": s, "mask": mask, "peak": f"max({s}, axis=-1, keepdims=true)"}
        parts |= {"bias": make(whole)} if "{bias}" in form else {}
        parts |= {"row": make((*rows, 1))} if "{row}" in form else {}
        return b.bind(form.format(**parts), whole, kind)

    s = filled(b.dice.pick(_SCORES), b.bind(s, whole, kind))
    if not is_product and b.dice.one_in(5):
        return f"max({filled(_MASKED[0], s)}, axis=-1)"
    is_plain = b.dice.one_in(4)
    terms = (
        filled(b.dice.pick(_PLAIN), s)
        if is_plain
        else filled(b.dice.pick(_WEIGHTS), filled(b.dice.pick(_MASKED), s))
    )
    return f"{terms} @ {make((*keys, length, sizes[-1]))}" if is_product else f"sum({terms}, axis=-1)"
