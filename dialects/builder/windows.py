"""Padding, and windows that slide along axes."""

from __future__ import annotations

from collections.abc import Sequence

from tkc.dialects.builder.arithmetic import Arithmetic
from tkc.dialects.builder.values import ALL, UNIT, Cut, Numeric, Value, dims_of
from tkc.dialects.index import along
from tkc.dialects.numbers import ONE, ZERO, Number

Widths = tuple[Number, Number]
"""Before and after."""

_MOST_TAPS = 16
"""Along one axis. The reverse of a window that is no longer has a term for each."""


class Windows(Arithmetic):
    def pad(self, x: Value, widths: Sequence[Widths], value: Numeric | None = None) -> Value:
        if dims_of(value):
            raise self.error("`pad` fills with one number", "join tensors with `concatenate`")
        kind = x.kind if value is None else max(x.kind, value.kind)
        dims, cuts = list(x.dims), [ALL] * len(x.dims)
        for n, (dim, (before, after)) in enumerate(zip(x.dims, widths, strict=True)):
            if before == after == ZERO:
                continue
            if dim.is_block:
                raise self.error(f"cannot pad the block `{dim.name}`", "pad the whole axis, before the loop")
            stop = before + dim.number
            dims[n] = self.dim(stop + after, n)
            cuts[n] = Cut(None if before == ZERO else before, None if after == ZERO else stop)
        if all(cut == ALL for cut in cuts):
            return self.as_kind(x, kind)
        if value is None:
            base = self.zeros(tuple(dims), kind)
        else:
            base = self.broadcast(self.as_kind(value, kind), tuple(dims))
        return self.update(base, self.select(base.dims, cuts), self.tensor(x, kind))

    def windows(self, x: Value, sizes: Sequence[Number], axes: Sequence[int]) -> Value:
        """The windows' own axes come last. An axis may have several."""
        dims, index = list(x.dims), [along(n) for n in range(len(x.dims))]
        for size, n in zip(sizes, axes, strict=True):
            if dims[n].is_block:
                help = "slide along the whole axis, and index the windows with the block"
                raise self.error(f"a window cannot slide along the block `{dims[n].name}`", help)
            if size.value > dims[n].size:
                raise self.error(f"a window of {size.value} does not fit an axis of size {dims[n].size}")
            dims[n], index[n] = self.dim(dims[n].number - size + 1, n), index[n] + along(len(dims))
            dims.append(self.dim(size, len(dims)))
        return self.view(x, index, tuple(dims), "windows", (tuple(sizes), tuple(axes)))

    def summed_over_windows(self, x: Value, axes: Sequence[int]) -> Value:
        """The reverse of `windows`: each element gets its terms from all the windows that it is in."""
        for n in reversed(axes):
            taps = x.dims[-1].number
            x = self._skewed_sum(x, n) if taps.terms or taps.value > _MOST_TAPS else self._shifted_sum(x, n)
        return x

    def _padded_along(self, x: Value, n: int, before: Number, after: Number) -> Value:
        return self.pad(x, [(before, after) if k == n else (ZERO, ZERO) for k in range(len(x.dims))])

    def _shifted_sum(self, x: Value, n: int) -> Value:
        last = x.dims[-1].size - 1
        first, *rest = (
            self._padded_along(self.index(x, [..., Number(k)]), n, Number(k), Number(last - k))
            for k in range(last + 1)
        )
        return sum(rest, first)

    def _skewed_sum(self, x: Value, n: int) -> Value:
        """Rows that are read back one element shorter each start one element later."""
        others, taps = [k for k in range(len(x.dims) - 1) if k != n], x.dims[-1]
        rows = self.permute(x, [*others, len(others) + 1, n])
        rows = self._padded_along(rows, len(others) + 1, ZERO, taps.number)
        outer, length = rows.dims[:-2], self.dim(rows.dims[-1].number - ONE, n)
        flat = self.reshape(rows, (*outer, UNIT, self.dim(taps.number * rows.dims[-1].number, n)))
        skewed = self.reshape(
            self.index(flat, [..., Cut(stop=taps.number * length.number)]), (*outer, taps, length)
        )
        total = self.reduce("add", skewed, [len(outer)], keepdims=False)
        return self.permute(total, [*range(n), len(outer), *range(n, len(outer))])
