"""The Hypothesis strategy for whole cases."""

from __future__ import annotations

from contextlib import suppress

from hypothesis import strategies as st

from tkc.base.formats import Precision
from tkc.base.schedule import Schedule
from tkc.base.targets import TARGETS
from tkc.passes.pipeline import OPTIONAL
from tkc.tools.fuzz.builder import Dice
from tkc.tools.fuzz.case import Case
from tkc.tools.fuzz.positions import random_serving
from tkc.tools.fuzz.schedules import fill_schedule
from tkc.tools.fuzz.statements import random_kernel, random_product

_GRIDS = ((1, 1), (2, 2), (2, 1), (1, 3), (3, 2), (2, 2), (2, 3), (3, 3), (4, 1), (5, 4))
_PRECISIONS = (Precision.DEFAULT, Precision.DEFAULT, Precision.EXACT, Precision.FAST)


@st.composite
def cases(
    draw: st.DrawFn, targets: tuple[str, ...] = tuple(TARGETS), product_every: int = 5, serving_every: int = 0
) -> Case:
    """Few kernels give the optimisations much to do, so one in `product_every` is made to. One in
    `serving_every` has run-time integers."""
    dice = Dice(lambda n: draw(st.integers(0, n - 1)))
    is_product = dice.one_in(product_every)
    settings = dice.pick(targets), dice.pick(_GRIDS[is_product:]), dice.pick(_PRECISIONS)
    disabled = tuple(name for name in OPTIONAL if dice.one_in(2)) if dice.one_in(3) else ()
    seed, whole, is_scheduled = dice.below(100), dice.one_in(3), dice.below(6) > 0
    write = random_product if is_product else random_kernel
    case = Case(
        (random_serving if serving_every and dice.one_in(serving_every) else write)(dice),
        *settings,
        disabled,
        seed,
        whole,
    )
    if not is_scheduled:
        return case
    # If the compiler fails here, it fails again when the case is checked, and is reported then.
    schedule = Schedule()
    with suppress(Exception):
        fill_schedule(dice, case.prepare(), schedule.answers)
    return case.scheduled(schedule) if schedule.answers else case
