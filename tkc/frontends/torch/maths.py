"""ATen's elementwise ops, products and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

from tkc.dialects.numbers import MOST_TAKEN, Kind
from tkc.frontends.torch.source import Call, Term, Unsupported, listed, literal

Handler = Callable[..., Any]
"""Takes the call and ATen's arguments. Gives the result's text, a term, or a list of terms."""

_SAME = "exp expm1 log log1p sqrt rsqrt abs tanh erf sin cos sigmoid silu sign isnan".split()  # noqa: SIM905

_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}

_FORMULAS = {name: f"{name}({{0}})" for name in _SAME} | {
    "neg": "-{0}",
    "reciprocal": "1 / {0}",
    "log2": f"log({{0}}) * {1 / math.log(2)!r}",
    "log10": f"log({{0}}) * {1 / math.log(10)!r}",
    "exp2": "2.0 ** {0}",
    "tan": "sin({0}) / cos({0})",
    "sinh": "0.5 * (expm1({0}) - expm1(-{0}))",
    "cosh": "0.5 * (exp({0}) + exp(-{0}))",
    "erfc": "1 - erf({0})",
    "isinf": "abs({0}) == inf",
    "mul": "{0} * {1}",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "remainder": "{0} % {1}",
    "floor_divide": "{0} // {1}",
    "fmod": "sign({0}) * (abs({0}) % abs({1}))",
    "bitwise_not": "~{0}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _COMPARISONS.items()},
}
_LOGIC = {
    "logical_not": "~{0}",
    "logical_and": "{0} & {1}",
    "logical_or": "{0} | {1}",
    "logical_xor": "{0} != {1}",
}
_ROUNDINGS = {"floor": "floor({0})", "ceil": "-floor(-{0})", "trunc": "sign({0}) * floor(abs({0}))"}


def _formula(form: str) -> Handler:
    def handler(call: Call, *operands: Term | float, **options: object) -> str:
        if options:
            raise Unsupported(f"its option `{next(iter(options))}`")
        return form.format(*map(call.spell, operands))

    return handler


def _power(call: Call, base: Term | float, exponent: Term | float) -> str:
    """A whole exponent makes a product."""
    is_whole = not isinstance(exponent, Term) and math.isfinite(exponent) and exponent == int(exponent)
    power = literal(int(exponent)) if is_whole and not isinstance(exponent, Term) else call.spell(exponent)
    text = f"{call.spell(base)} ** {power}"
    return f"cast(round({text}), i32)" if call.kind is Kind.INT and not is_whole else text


def _as_mask(x: Term) -> str:
    return str(x) if x.kind is Kind.MASK else f"({x} != 0)"


def _logic(form: str) -> Handler:
    def handler(call: Call, *operands: Term) -> str:
        return form.format(*map(_as_mask, operands))

    return handler


def _where(call: Call, mask: Term, chosen: Term | float, other: Term | float) -> str:
    return f"where({mask}, {call.element(chosen)}, {call.element(other)})"


def _masked_fill(call: Call, x: Term, mask: Term, value: Term | float) -> str:
    return _where(call, mask, value, x)


def _relu(call: Call, x: Term) -> str:
    return f"relu({x})" if x.kind is Kind.FLOAT else f"maximum({x}, 0)"


def _round(call: Call, x: Term, decimals: int = 0) -> Term | str:
    if decimals:
        return f"round({x} * {10.0**decimals}) / {10.0**decimals}"
    return f"round({x})" if x.kind is Kind.FLOAT else x


def _rounding(form: str) -> Handler:
    def handler(call: Call, x: Term) -> Term | str:
        return form.format(x) if x.kind is Kind.FLOAT else x

    return handler


def _sum(sign: str) -> Handler:
    def handler(call: Call, a: Term | float, b: Term | float, alpha: float = 1) -> str:
        scale = "" if alpha == 1 else f"{call.spell(alpha)} * "
        return f"{call.spell(a)} {sign} {scale}{call.spell(b)}"

    return handler


def _divide(call: Call, a: Term | float, b: Term | float, rounding_mode: str | None = None) -> str:
    x, y = call.spell(a), call.spell(b)
    if rounding_mode == "trunc" or (rounding_mode is None and call.kind is Kind.INT):
        return f"sign({x}) * sign({y}) * (abs({x}) // abs({y}))"
    return f"{x} {'//' if rounding_mode else '/'} {y}"


def _exclusive_or(call: Call, a: Term | int, b: Term | int) -> str:
    return f"{call.spell(a)} {'!=' if call.kind is Kind.MASK else '^'} {call.spell(b)}"


def _clamp(call: Call, x: Term, min: Term | float | None = None, max: Term | float | None = None) -> str:
    return f"clip({x}, {', '.join('None' if end is None else call.spell(end) for end in (min, max))})"


def _gelu(call: Call, x: Term, approximate: str = "none") -> str:
    if approximate == "none":
        return f"gelu({x})"
    x = call.let(x)
    slope = 2 * math.sqrt(2 / math.pi)
    return f"{x} * sigmoid({x} * ({slope!r} + {0.044715 * slope!r} * {x} ** 2))"


def _product(call: Call, a: Term, b: Term) -> Term:
    """On the batches as they were before torch flattened them."""
    left, right, own = a.base or a, b.base or b, a.rank - 2
    if not own and left.shape[-1:] == a.shape[-1:]:
        a = left if left.rank > 1 else a
    elif (
        own
        and left.shape[:-2] == right.shape[:-2]
        and (left.shape[-2:], right.shape[-2:]) == (a.shape[1:], b.shape[1:])
    ):
        a, b = left, right
    if Kind.FLOAT not in (a.kind, b.kind):
        return call.term(
            f"sum({a}[..., None] * {b}[..., None, :, :], axis=-2)", (*a.shape[:-1], b.shape[-1])
        ).reshaped(call.shape)
    return call.term(f"{a} @ {b}", (*a.shape[:-1], b.shape[-1])).reshaped(call.shape)


def _linear(call: Call, bias: Term, a: Term, b: Term, beta: float = 1, alpha: float = 1) -> Term:
    product = _product(call, a, b)
    own = product.base if product.base and bias.rank < 2 else product
    terms = [
        f"{call.spell(scale)} * {x}" if scale != 1 else str(x)
        for scale, x in ((alpha, own), (beta, bias))
        if scale
    ]
    return (
        call.term(" + ".join(terms), own.shape).reshaped(call.shape)
        if alpha
        else call.term(f"full({listed(call.shape)}, {terms[0]})")
    )


def _over(x: Term, axes: Sequence[int] | int | None, keepdim: bool) -> str:
    """The arguments of a reduction. To ATen an empty list means every axis."""
    axes = [axes] if isinstance(axes, int) else axes
    named = f", axis={axes[0] if len(axes) == 1 else list(axes)}" if axes and x.rank else ""
    return named + ", keepdims=true" * bool(keepdim)


def _reduction(form: str, of: Callable[[Term], str] = str) -> Handler:
    def handler(call: Call, x: Term, dim: Any = None, keepdim: bool = False, dtype: object = None) -> str:
        return form.format((call.element(x) if dtype or "prod" in form else of(x)) + _over(x, dim, keepdim))

    return handler


def _extreme(name: str) -> Handler:
    def handler(call: Call, x: Term, dim: Any = None, keepdim: bool = False) -> str | list[Term]:
        if isinstance(dim, Term):
            return f"{name}imum({x}, {dim})"
        if dim is None:
            return f"{name}({x})"
        arguments = f"{call.let(x)}{_over(x, dim, keepdim)}"
        return [call.term(f"{name}({arguments})"), call.term(f"arg{name}({arguments})", kind=Kind.INT)]

    return handler


def _variance(
    call: Call, x: Term, dim: Any = None, correction: float | None = None, keepdim: bool = False
) -> str:
    return f"var({x}{_over(x, dim, keepdim)}, ddof={1 if correction is None else correction:g})"


def _moments(
    call: Call, x: Term, dim: Any = None, correction: float | None = None, keepdim: bool = False
) -> list[Term]:
    """Statistics of rows stay columns. Those of channels are vectors, of `x` as it was computed."""
    x, axes = call.let(x), [n % x.rank for n in dim or range(x.rank)]
    source, order = x.turned or (x, range(x.rank))
    if (kept := [order[n] for n in range(x.rank) if n not in axes]) != sorted(kept):
        source, order = x, range(x.rank)
    is_column = keepdim and source is x and x.rank - 1 in axes
    shape = call.shape if is_column else [size for n, size in enumerate(x.shape) if n not in axes]
    own = [order[n] for n in axes]
    texts = (
        _variance(call, source, own, correction, is_column),
        f"mean({source}{_over(source, own, is_column)})",
    )
    return [call.term(text, shape).reshaped(call.shape) for text in texts]


def _normalise(
    call: Call,
    x: Term,
    weight: Term | None,
    bias: Term | None,
    mean: Term,
    variance: Term,
    _: float,
    eps: float,
) -> list[Term]:
    """A batch norm with known statistics, as one product and one sum for each element."""
    scale = call.let(call.term(f"{weight or 1} / sqrt({variance} + {eps!r})", mean.shape))
    shift = call.let(call.term(f"{bias or ''} - {mean} * {scale}", mean.shape))
    source, order = x.turned or (x, tuple(range(x.rank)))
    beside = f"[:{', None' * after}]" if (after := x.rank - 1 - order[1]) else ""
    y = call.term(f"{source} * {scale}{beside} + {shift}{beside}", source.shape).permuted(order)
    return [y, *[call.term("zeros([0])", [0])] * 2]


def _along(name: str) -> Handler:
    def handler(call: Call, x: Term, dim: int, *_: object, **__: object) -> str | Term:
        is_default, terms = "softmax" in name and dim in (-1, x.rank - 1), call.element(x)
        return f"{name}({terms})" if is_default or not x.rank else f"{name}({terms}, axis={dim})"

    return handler


def _softmax_or_zeros(call: Call, x: Term, dim: int, dtype: object = None) -> str:
    """A row of nothing but minus infinity gives zeros."""
    x, over = call.let(x), _over(x, dim, keepdim=True)
    peak = call.let(call.term(f"max({x}{over})"))
    weights = call.let(call.term(f"exp({x} - where({peak} == -inf, 0, {peak}))"))
    return f"{weights} / maximum(sum({weights}{over}), 1e-30)"


def of_vectors(handler: Handler) -> Handler:
    """Torch lets an op that takes an axis treat a tensor of rank 0 as a vector."""

    @wraps(handler)
    def widened(call: Call, x: Term, *arguments: Any, **options: Any) -> Any:
        if x.rank:
            return handler(call, x, *arguments, **options)
        vectors = (each.reshaped([1]) if isinstance(each, Term) else each for each in (x, *arguments))
        found = handler(wide := replace(call, shape=(1,)), *vectors, **options)
        if isinstance(found, str | Term):
            return wide.term(str(found)).reshaped(call.shape)
        return [each.reshaped(call.shape) for each in found]

    return widened


def _topk(
    call: Call, x: Term, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Term]:
    if k > MOST_TAKEN:
        raise Unsupported(f"for more than {MOST_TAKEN} results")
    x, order = Term(f"cast({x}, i32)", x.shape, Kind.INT) if x.kind is Kind.MASK else x, list(range(x.rank))
    order[dim], order[-1] = order[-1], order[dim]
    turned = "{}" if dim in (-1, x.rank - 1) else f"transpose({{}}, axes={order})"
    flipped = "{}" if largest else "-{}" if x.kind is Kind.FLOAT else "~{}"
    top, places = call.body.name(call.wish), call.body.name(f"{call.wish}_at")
    call.body.assign(f"{top}, {places}", f"topk({turned.format(flipped.format(x))}, {k})")
    return [call.term(turned.format(flipped.format(top))), call.term(turned.format(places), kind=Kind.INT)]


def _sort(call: Call, x: Term, dim: int = -1, descending: bool = False, stable: bool = True) -> list[Term]:
    return _topk(call, x, x.shape[dim], dim, descending)


GIVE_MASKS = {*_COMPARISONS, *_LOGIC, "isnan", "isinf", "bitwise_not", "bitwise_and", "bitwise_or", "where"}
"""Any other arithmetic on masks gives whole numbers, where torch has `bool`."""

MATHS: dict[str, Handler] = {
    **{name: _formula(form) for name, form in _FORMULAS.items()},
    **{name: _logic(form) for name, form in _LOGIC.items()},
    **{name: _rounding(form) for name, form in _ROUNDINGS.items()},
    **{
        name: _reduction(f"{name}({{}})") for name in ("sum", "mean", "prod", "argmax", "argmin", "logsumexp")
    },
    **{name: _along(name.lstrip("_")) for name in ("_softmax", "_log_softmax", "cumsum", "cumprod")},
    **{name: _extreme(name) for name in ("max", "min")},
    "amax": _reduction("max({})"),
    "amin": _reduction("min({})"),
    "any": _reduction("max({})", _as_mask),
    "all": _reduction("min({})", _as_mask),
    "add": _sum("+"),
    "sub": _sum("-"),
    "div": _divide,
    "pow": _power,
    "bitwise_xor": _exclusive_or,
    "clamp": _clamp,
    "where": _where,
    "masked_fill": _masked_fill,
    "relu": _relu,
    "round": _round,
    "gelu": _gelu,
    "mm": _product,
    "bmm": _product,
    "addmm": _linear,
    "var": _variance,
    "var_mean": _moments,
    "_native_batch_norm_legit_no_training": _normalise,
    "_safe_softmax": _softmax_or_zeros,
    "topk": of_vectors(_topk),
    "sort": of_vectors(_sort),
}
