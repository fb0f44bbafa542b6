"""The property that a kernel's gradients are the slopes of its float64 reference."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from tkc.backends import numpy as numpy_backend
from tkc.base.diagnostics import KernelError
from tkc.base.formats import DType
from tkc.base.rounding import Array, round_to
from tkc.frontends.grad import Backward, backward_source
from tkc.frontends.reference import MEANINGS, evaluate
from tkc.frontends.tk import Kernel, SourceFile, as_written, elaborate, parse
from tkc.frontends.tk.dims import shape_of
from tkc.passes.tensor.canonicalise import canonicalise
from tkc.runtime.driver import Job

_STEP = 1e-6
_REFUSALS = "the gradient would keep", "no input of floats", "no result of floats"


def _unrounded(x: Any, dtype: DType) -> Array:
    """A finite difference of a rounded function is noise."""
    return MEANINGS["cast"](x, dtype) if dtype is DType.I32 else np.asarray(x, np.float64)


class Slope(NamedTuple):
    """Along a random direction."""

    name: str
    derived: float
    above: float
    below: float
    noise: float
    """What float64's rounding of the results does to a finite difference. A large one swallows the step."""

    @property
    def agrees(self) -> bool:
        return bool(np.isclose(self.derived, (self.above + self.below) / 2, 1e-4, 1e-4 + self.noise))


def slopes(
    source: SourceFile,
    kernel: Kernel,
    backward: SourceFile,
    dims: Mapping[str, int],
    inputs: Mapping[str, Any],
    size: float = _STEP,
) -> Iterator[Slope]:
    """For each gradient that `backward` gives, its slope and the finite differences on either side."""
    random, meanings = np.random.default_rng(0), {**MEANINGS, "cast": _unrounded}
    floats = [each for each in kernel.inouts + kernel.outputs if each.dtype is not DType.I32]
    seeds = {each.name: random.normal(size=shape_of(each, dims)) for each in floats}
    here = evaluate(source, kernel, dims, inputs, {}, meanings=meanings)
    magnitude = float(sum(np.sum(np.abs(here[y] * seed)) for y, seed in seeds.items()))

    def difference(name: str, change: Array) -> float:
        moved = evaluate(source, kernel, dims, {**inputs, name: inputs[name] + change}, {}, meanings=meanings)
        return float(sum(np.sum((moved[y] - here[y]) * seed) for y, seed in seeds.items()))

    given = {**inputs, **{f"d_{name}": seed for name, seed in seeds.items()}}
    for name, gradient in evaluate(
        backward, backward.pick_kernel(), dims, given, {}, meanings=meanings
    ).items():
        direction = random.normal(size=gradient.shape)
        above, below = (
            difference(name.removeprefix("d_"), step * direction) / step for step in (size, -size)
        )
        yield Slope(name, float(np.sum(gradient * direction)), above, below, math.ulp(magnitude) / size)


def wrong_gradients(job: Job, tensors: Mapping[str, Array], scalars: Mapping[str, float]) -> list[str] | None:
    """What is wrong with the gradients of every input of floats. None if there was none to check."""
    source, kernel, random = job.source, job.kernel, np.random.default_rng(0)
    # Rounded inputs would tie in comparisons, where there is no slope to compare with.
    inputs: dict[str, Any] = {
        name: x if x.dtype == np.int32 else x + random.uniform(0, 0.01, x.shape)
        for name, x in tensors.items()
    }
    inputs |= {each.name: each.default for each in kernel.scalars} | dict(scalars)
    inputs |= {each.name: np.int32(inputs[each.name]) for each in kernel.scalars if each.dtype is DType.I32}
    wrt = [name for name, x in inputs.items() if np.asarray(x).dtype != np.int32]
    try:
        backward = parse(backward_source(source, kernel, job.dims, wrt), "<backward>")
    except KernelError as refusal:
        if any(words in refusal.diagnostics[0].message for words in _REFUSALS):
            return None
        raise
    with np.errstate(all="ignore"):
        found = list(slopes(source, kernel, backward, job.dims, inputs))
        if not all(np.isfinite(each.derived) for each in found) and _meets_nan(job, inputs):
            return None
        # The two sides differ if a step crosses a jump or a kink.
        smooth = [each for each in found if abs(each.above - each.below) <= 1e-3 * (1 + abs(each.above))]
        if wrong := [each for each in smooth if not each.agrees]:
            # Both sides may have crossed a kink, which a shorter step stops short of.
            closer = slopes(source, kernel, backward, job.dims, inputs, _STEP / 100)
            cleared = {each.name for each in closer if each.agrees}
            wrong = [each for each in wrong if each.name not in cleared]
    faults = [f"`{each.name}` has the slope {each.derived:.8g}, not {each.above:.8g}" for each in wrong]
    return faults + _unlike_its_source(job, backward, wrt, tensors, scalars) if smooth else None


def _meets_nan(job: Job, inputs: Mapping[str, Any]) -> bool:
    """One that no result shows still reaches the gradients, as 0 times NaN, as it does in torch."""
    seen: list[bool] = []

    def watched(meaning: Callable[..., Any], *operands: Any, **options: Any) -> Any:
        result = meaning(*operands, **options)
        seen.append(type(result) is np.ndarray and bool(np.any(np.isnan(cast(Array, result)))))
        return cast(Any, result)

    meanings = {name: partial(watched, meaning) for name, meaning in MEANINGS.items()}
    evaluate(job.source, job.kernel, job.dims, inputs, {}, meanings=meanings)
    return any(seen)


def _unlike_its_source(
    job: Job,
    backward: SourceFile,
    wrt: Sequence[str],
    tensors: Mapping[str, Array],
    scalars: Mapping[str, float],
) -> list[str]:
    """Training runs the backward kernel without printing it, so that must give the same."""
    chip, kernel, random = (
        (job.options.target, job.options.precision),
        backward.pick_kernel(),
        np.random.default_rng(0),
    )
    direct = canonicalise(Backward(as_written(job.source, job.kernel, job.dims, *chip), wrt).kernel())
    direct.verify()
    drawn = {x.name: round_to(random.normal(size=shape_of(x, job.dims)), x.dtype) for x in kernel.inputs}
    modules = direct, elaborate(backward, kernel, job.dims, *chip)
    found, wanted = (numpy_backend.run(module, drawn | dict(tensors), scalars) for module in modules)
    return [
        f"`{name}` changes when its kernel is printed and read again"
        for name, x in wanted.items()
        if not np.allclose(
            found[name], x, 1e-2, 1e-3 * np.max(np.abs(x), where=np.isfinite(x), initial=1), True
        )
    ]
