"""Refuses a kernel whose results depend on the size of a loop's blocks, which the compiler picks.

A loop that only works element by element along its blocks cannot. Whether the blocks cancel out of any other,
as they do from an online softmax, is a question of algebra. So a stand-in for the kernel is run on fixed
data, with each such loop in one block and in several.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from xdsl.ir import Operation

from tkc.base.diagnostics import Diagnostic, KernelError
from tkc.base.rounding import Array
from tkc.dialects import tile
from tkc.dialects.base import expressions_of, ops_in, reached, tensor_of
from tkc.dialects.index import Expr, axis
from tkc.passes.tensor.canonicalise.stand_in import StandIn, work_of

_SIDES = (4096, 512, 128, 40, 16, 7)
_MOST_WORK = 100_000
"""Each axis is cut to the first side that keeps the work within this."""
_NOISE = 2.0**-40
"""Far more than float64's rounding. A difference that it could explain does not count."""


def _ordinary(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return 2 * random.standard_normal(shape)


def _positive_with_ties(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return random.integers(1, 4, shape) / 1.0


def _outliers(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Blocks with and without them lie on either side of any threshold."""
    data = np.array(random.standard_normal(shape) * 1e-6)
    data.flat[-1], data.flat[0] = -1e9, 2e9
    return data


def check_block_size(kernel: tile.KernelOp) -> None:
    loops = [loop for loop in ops_in(kernel, tile.LoopOp) if loop.blocks is not None and any(_suspects(loop))]
    if not loops:
        return
    side = next((each for each in _SIDES if work_of(kernel.body.block, each) <= _MOST_WORK), _SIDES[-1])
    for draw in (_ordinary, _positive_with_ties, _outliers):
        whole, out_of_range = StandIn(kernel, side, draw), "raise" if draw is _outliers else "ignore"
        with suppress(FloatingPointError), np.errstate(all="ignore", over=out_of_range, under=out_of_range):
            for n, loop in enumerate(loops if _changed(whole, loops) else ()):
                found = _changed(before := replace(whole, cut=loops[:n]), loops[: n + 1])
                # A carried mean and count agree only if sums are as long as the source says.
                if found and (
                    not loop.initial or _changed(replace(before, is_weighted=True), loops[: n + 1])
                ):
                    raise _refusal(loop, found)


def _suspects(loop: tile.LoopOp) -> Iterator[Operation]:
    """The ops that can tell where the loop's blocks end. Anything that is carried can count them."""
    name = loop.variable.data
    for op in loop.body.walk():
        exprs, reduced = [each for each in expressions_of(op) if each.variables & loop.inner_variables()], ()
        if isinstance(op, tile.MathOp):
            # An element's position, `i + d.0`, is the same in any block.
            own = [
                axis(n)
                for n, dim in enumerate(tensor_of(op.result).dims)
                if dim.is_block and dim.name == name
            ]
            exprs = [each.substitute(dict.fromkeys(own, Expr.of(name) * -1)) for each in exprs]
            reduced = [dim for dim in op.reduced if dim.is_block and dim.name == name]
        if reduced or (
            any(each.variables & loop.inner_variables() for each in exprs)
            and not isinstance(op, tile.StoreOp)
        ):
            yield op
    if loop.initial:
        yield loop


def _changed(before: StandIn, cut: Sequence[tile.LoopOp]) -> list[Operation]:
    """If the results change when other loops are cut into blocks, the ops at which that is seen."""
    after = replace(before, cut=cut)
    old, new = before.run(), after.run()
    gaps = {op: _gap(old[op], new[op]) for op in old if op in new and old[op].shape == new[op].shape}

    def over(limits: dict[Operation, float]) -> list[Operation]:
        found = [op for op, limit in limits.items() if gaps[op] > limit]
        return found if any(op.parent_op() is before.kernel for op in found) else []

    found = over({op: 1e-9 * _gap(old[op], 0 * old[op]) for op in gaps})
    for stand_in, plain in ((before, old), (after, new)):
        noisy = replace(stand_in, noise=_NOISE).run() if found else {}
        found = over({op: 100 * _gap(plain[op], noisy[op]) for op in found})
    return found


def _gap(a: Array, b: Array) -> float:
    """Blocks of one or two elements may divide 0 by 0 where real ones would not, so that does not count."""
    gaps = np.abs(a - b)
    return float(np.max(gaps, where=np.isfinite(gaps), initial=0))


def _refusal(loop: tile.LoopOp, changed: Sequence[Operation]) -> KernelError:
    name, suspects = loop.variable.data, list(_suspects(loop))
    if update := next((each for each in changed if loop.is_ancestor(each)), None):
        # The first carried value that comes out differently is blamed, where it sees the blocks if it does.
        behind = reached(
            [update], lambda op: [v.owner for v in op.operands if isinstance(v.owner, Operation)]
        )
        op = next((each for each in reversed(suspects) if each in behind), update)
        help = "a round must do what its elements would do one by one: sum blocks, and divide after the loop"
    elif isinstance(op := suspects[0], tile.MathOp) and op.reduced:
        help = f"this reduces one block, not the axis: take the axis whole, with `:` in place of `{name}`"
    else:
        help = f"`{name}.start` and `{name}.stop` move with it: `arange(N)[{name}]` has each position"
    note = Diagnostic("the compiler picks the size of these blocks", tile.written_of(loop).span)
    message = f"the result depends on the size of the blocks of `{name}`"
    return KernelError(Diagnostic(message, tile.written_of(op).span, help, (note,)))
