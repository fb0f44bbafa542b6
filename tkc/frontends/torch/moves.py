"""ATen's ops that make, move or convert elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tkc.dialects.numbers import Kind
from tkc.frontends.torch.maths import Handler, of_vectors
from tkc.frontends.torch.source import Call, Term, Unsupported, listed, literal, positions

SEED = "seed"
"""The scalar from which a kernel's random numbers follow."""


def _same(call: Call, x: Term, *_: object, **__: object) -> Term:
    return x


def _reshape(call: Call, x: Term, *_: object) -> Term:
    if [size for size in x.shape if size != 1] != [size for size in call.shape if size != 1]:
        return x.reshaped(call.shape)
    # It only adds or drops axes of size 1, as `None` does.
    entries, old = list[str](), list(x.shape)
    for size in call.shape:
        while old[:1] == [1] != [size]:
            entries.append(str(old.pop(0) - 1))
        is_kept = old[:1] == [size]
        entries.append(":" if is_kept else "None")
        del old[: int(is_kept)]
    entries += ["0"] * len(old)
    is_flattening = x.base is not None or x.shape == call.shape
    return x.reshaped(call.shape) if is_flattening else Term(f"{x}{listed(entries)}", call.shape, x.kind, x)


def _convert(call: Call, x: Term, *_: object, **__: object) -> Term | str:
    if call.kind is not x.kind:
        return call.element(x)
    # Decompositions round after each step, to be like eager torch. tkc keeps the digits.
    is_asked = "_to_copy" in str(call.node.meta.get("original_aten", "_to_copy"))
    is_narrower = (
        str(call.node.meta["val"].dtype) == "torch.bfloat16" != str(call.node.args[0].meta["val"].dtype)
    )
    return f"cast({x}, bf16)" if is_asked and is_narrower else x


def _copy(call: Call, _: Term, source: Term, *__: object) -> Term | str:
    return _expand(
        call, call.term(str(_convert(call, source)), source.shape) if call.kind is not source.kind else source
    )


def _expand(call: Call, x: Term, *_: object, **__: object) -> Term | str:
    return x if x.shape == call.shape else f"full({listed(call.shape)}, {x})"


def _broadcast_in_dim(call: Call, x: Term, shape: Sequence[int], axes: Sequence[int]) -> Term | str:
    return _expand(call, x.reshaped([x.shape[axes.index(n)] if n in axes else 1 for n in range(len(shape))]))


def _permute(call: Call, x: Term, axes: Sequence[int]) -> Term | str:
    order, own = [n % x.rank for n in axes], list(range(x.rank))
    if order == own or x.turned:
        return x.permuted(order)
    if order != [*own[:-2], own[-1], own[-2]]:
        return f"transpose({x}, axes={order})"
    if x.base is not None and x.base.shape[-2:] == x.shape[-2:]:
        return call.term(f"{x.base}.mT", (*x.base.shape[:-2], *call.shape[-2:])).reshaped(call.shape)
    return f"{x}.mT"


def _cut(size: int, start: int | None, end: int | None, step: int = 1) -> str:
    part = range(size)[start:end:step]
    return f"{part.start or ''}:{part.stop if part.stop < size else ''}" + f":{step}" * (step != 1)


def _slice(
    call: Call, x: Term, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Term | str:
    return x if x.shape == call.shape else x.at({dim: _cut(x.shape[dim], start, end, step)})


def _select(call: Call, x: Term, dim: int, index: int) -> str:
    return x.at({dim: index})


def _split(call: Call, x: Term, sizes: Sequence[int], dim: int = 0) -> list[Term]:
    x, n = call.let(x), dim % x.rank
    return [
        call.term(x.at({n: _cut(x.shape[n], end - size, end)}), (*x.shape[:n], size, *x.shape[n + 1 :]))
        for size, end in zip(sizes, accumulate(sizes), strict=True)
    ]


def _concatenate(call: Call, pieces: Sequence[Term], dim: int = 0) -> Term | str:
    kept = [each for each in pieces if 0 not in each.shape]
    if len(kept) == 1 and kept[0].kind is call.kind:
        return kept[0]
    return f"concatenate({listed(map(call.element, kept))}, axis={dim})"


def _flip(call: Call, x: Term, axes: Sequence[int]) -> str:
    return x.at(dict.fromkeys(axes if x.rank else (), "::-1"))


def padded(x: Term, widths: Sequence[Sequence[int]], value: float = 0) -> Term:
    """Along its last axes. A negative width cuts."""
    widths = [(0, 0)] * (x.rank - len(widths)) + list(widths)
    pairs = list(zip(x.shape, widths, strict=True))
    cuts = {
        n: _cut(size, max(0, -a), size - max(0, -b))
        for n, (size, (a, b)) in enumerate(pairs)
        if min(a, b) < 0
    }
    text, added = x.at(dict(cuts)), [[max(0, each) for each in pair] for pair in widths]
    if any(map(any, added)):
        fill = f", value={literal(value, x.kind)}" * bool(value or x.kind is Kind.MASK)
        text = f"pad({text}, {added}{fill})"
    return Term(text, tuple(size + sum(pair) for size, pair in pairs), x.kind)


def _pad(call: Call, x: Term, widths: Sequence[int], value: float = 0) -> Term:
    pairs = [widths[n : n + 2] or (0, 0) for n in range(0, 2 * x.rank, 2)][::-1]
    source, order = x.turned or (x, tuple(range(x.rank)))
    return padded(source, [pairs[order.index(n)] for n in range(x.rank)], value).permuted(order)


def _as_strided(
    call: Call, x: Term, size: Sequence[int], stride: Sequence[int], offset: int | None = None
) -> Term | str:
    source = call.node.args[0].meta["val"]
    order = sorted(range(x.rank), key=lambda n: 0 if source.is_contiguous() else -source.stride(n))
    if not source.permute(order).is_contiguous():
        raise Unsupported("it on a tensor with gaps")
    steps = (
        f"{positions(count, n, len(size))} * {step}"
        for n, (count, step) in enumerate(zip(size, stride, strict=True))
    )
    first = 0 if offset is None else offset - source.storage_offset()
    if not 0 <= first < source.numel() - sum((n - 1) * step for n, step in zip(size, stride, strict=True)):
        raise Unsupported("it beyond its operand")
    if math.prod(size) == source.numel() and call.node.meta["val"].is_contiguous():
        return x.permuted(order).reshaped(size)
    return f"reshape(transpose({x}, axes={order}), [-1])[{' + '.join([*steps, str(first)])}]"


def _diagonal(call: Call, x: Term, offset: int = 0, dim1: int = 0, dim2: int = 1) -> str:
    order = [
        *(n for n in range(x.rank) if n not in (dim1 % x.rank, dim2 % x.rank)),
        dim1 % x.rank,
        dim2 % x.rank,
    ]
    places = (f"arange({call.shape[-1]}) + {max(0, shift)}" for shift in (-offset, offset))
    return f"transpose({x}, axes={order})[..., {', '.join(places)}]"


def _full(call: Call, shape: object, value: float | Term = 0, **_: object) -> str:
    return f"full({listed(call.shape)}, {call.element(value)})"


def _scalar(call: Call, value: float, **_: object) -> str:
    return literal(value, call.kind)


def _empty(call: Call, *_: object, **__: object) -> str:
    return _full(call, ())


def _iota(call: Call, length: int, start: int, step: int, **_: object) -> str:
    return f"arange({length})" + f" * {step}" * (step != 1) + f" + {start}" * (start != 0)


def _uniform(call: Call, *_: object, **__: object) -> str:
    """The top 24 bits of MurmurHash3's finaliser, of each element's number and the seed."""
    strides = (math.prod(call.shape[n + 1 :]) for n in range(len(call.shape)))
    counts = (
        f"{positions(size, n, len(call.shape))} * {step}"
        for n, (size, step) in enumerate(zip(call.shape, strides, strict=True))
    )
    salt = len(call.body.lines) * 0x61C88647 % 2**31
    text = f"({' + '.join(counts) or '0'}) * 1640531527 + ({SEED} ^ {salt})"
    for shift, factor in ((16, -2048144789), (13, -1028477387)):
        state = call.let(call.term(text))
        text = f"({state} ^ (({state} >> {shift}) & {2 ** (32 - shift) - 1})) * {factor}"
    return f"((({text}) >> 8) & {2**24 - 1}) * {2.0**-24!r}"


def _index(call: Call, x: Term, indices: Sequence[Term | None]) -> str:
    return x.at({n: each for n, each in enumerate(indices) if each is not None})


def _embedding(call: Call, table: Term, indices: Term, *_: object) -> str:
    return table.at({0: indices})


def _index_select(call: Call, x: Term, dim: int, index: Term) -> Term | str:
    return x.at({dim: index.reshaped([math.prod(index.shape)])}) if x.rank else x


def _grid(index: Term, dim: int) -> dict[int, object]:
    """The indices of `gather` and `scatter`."""
    return {
        n: index if n == dim % index.rank else positions(size, n, index.rank)
        for n, size in enumerate(index.shape)
    }


def _gather(call: Call, x: Term, dim: int, index: Term, **_: object) -> Term | str:
    if index.rank > 1 and index.shape[dim] == 1 and dim in (-1, index.rank - 1):
        # As one element of each row, which is how a loss takes its labels.
        rows = {n: positions(size, n, index.rank - 1) for n, size in enumerate(index.shape[:-1])}
        return f"{x.at({**rows, dim: index.at({-1: 0})})}[..., None]"
    return x.at(_grid(index, dim)) if x.rank else x


def _scatter(call: Call, x: Term, dim: int, index: Term, source: Term | float) -> Term | str:
    value = (
        call.element(source)
        if not isinstance(source, Term)
        else f"({source.at({n: f':{size}' for n, size in enumerate(index.shape)})})"
    )
    if index.shape == (*x.shape[: dim % x.rank], 1, *x.shape[dim % x.rank + 1 :]):
        return f"where({positions(x.shape[dim], dim, x.rank)} == {index}, {value}, {x})"
    return call.stored(x, _grid(index, dim), value)


def _index_put(
    call: Call, x: Term, indices: Sequence[Term | None], value: Term, accumulate: bool = False
) -> Term | str:
    given = {n: each for n, each in enumerate(indices) if each is not None}
    first, index = next(iter(given.items()))
    if any(each.kind is Kind.MASK for each in given.values()):
        if len(given) > 1 or math.prod(value.shape) > 1:
            raise Unsupported("it with a mask and several values")
        mask, fill = index.reshaped([*index.shape, *[1] * (x.rank - first - index.rank)]), value.reshaped(())
        return f"where({mask}, {f'{x} + {fill}' if accumulate else fill}, {x})"
    if not accumulate:
        return call.stored(x, dict(given), value)
    places = index if len(given) == 1 else listed(given.values())
    if len(given) == len(indices):
        return f"add_at({x}, {places}, {value})"
    others = [n for n in range(x.rank) if n not in given]
    order, own = [*given, *others], np.broadcast_shapes(*(each.shape for each in given.values()))
    # As in numpy, the indices' axes come first unless the indices are side by side.
    before = first if max(given) - first < len(given) else 0
    whole = (*(x.shape[n] for n in others[:before]), *own, *(x.shape[n] for n in others[before:]))
    moved = [*range(before, before + len(own)), *range(before), *range(before + len(own), len(whole))]
    terms = f"transpose(full({listed(whole)}, {value}), axes={moved})"
    total = f"add_at(transpose({x}, axes={order}), {places}, {terms})"
    return f"transpose({total}, axes={[order.index(n) for n in range(x.rank)]})"


def _slice_scatter(
    call: Call,
    x: Term,
    part: Term,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Term:
    return (
        part if part.shape == x.shape else call.stored(x, {dim: _cut(x.shape[dim], start, end, step)}, part)
    )


def _select_scatter(call: Call, x: Term, part: Term, dim: int, index: int) -> Term:
    return call.stored(x, {dim: index}, part)


def _nothing(call: Call, *_: Any, **__: Any) -> None:
    """An assertion about shapes or dtypes, which tracing has settled."""


MOVES: dict[str, Handler] = {
    **dict.fromkeys(("clone", "alias", "detach", "lift_fresh", "lift_fresh_copy", "view_of"), _same),
    **dict.fromkeys(("view", "_unsafe_view", "squeeze", "unsqueeze", "split_dim", "collapse_view"), _reshape),
    **dict.fromkeys(("_to_copy", "convert_element_type"), _convert),
    **dict.fromkeys(("empty", "empty_strided", "empty_permuted"), _empty),
    **dict.fromkeys(("rand", "rand_like"), _uniform),
    **dict.fromkeys(("index", "_unsafe_index"), _index),
    **dict.fromkeys(("index_put", "_unsafe_index_put"), _index_put),
    "_assert_tensor_metadata": _nothing,
    "copy": _copy,
    "expand": _expand,
    "broadcast_in_dim": _broadcast_in_dim,
    "permute": _permute,
    "slice": _slice,
    "select": _select,
    "split_with_sizes": _split,
    "cat": _concatenate,
    "flip": _flip,
    "constant_pad_nd": _pad,
    "as_strided": _as_strided,
    "diagonal": _diagonal,
    **dict.fromkeys(("full", "full_like"), _full),
    "scalar_tensor": _scalar,
    "iota": _iota,
    "embedding": _embedding,
    "index_select": _index_select,
    "gather": _gather,
    "scatter": of_vectors(_scatter),
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
}
