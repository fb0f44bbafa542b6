"""The choice of plan, on layers that are only sizes and times."""

import itertools
import random
from types import SimpleNamespace

import pytest

from tkc.base.residency import Infeasible
from tkc.runtime.train.budget import fit, keep_all
from tkc.runtime.train.estimate import COPY_US, Link, layer_times, peak_of, time_of
from tkc.runtime.train.step import Choice, Launch, Layer, LayerPlan, Model, Phase, Step, Tensor, Use, Variant

GIB = 2**30
LINK = Link(1.0, 1.0)


def tensor(size, use=Use.ACTIVATIONS, name=""):
    return Tensor(name, use, SimpleNamespace(bytes=size), size)


def launch(phase, tensors, us=1.0, temporaries=0):
    program = SimpleNamespace(modelled_us=us, temporary_bytes=temporaries)
    return Launch(program, dict(enumerate(tensors)), phase)


def model(layers, state=(), gradient_bytes=None):
    """A layer is its input's size, and (size, time to recompute, temporaries) for each other activation."""
    xs = [tensor(size) for size, _ in layers] + [tensor(0)]
    d_xs = [tensor(x.bytes if gradient_bytes is None else gradient_bytes, Use.GRADIENTS) for x in xs]
    built = []
    for n, (_, activations) in enumerate(layers):
        x, y, d_x, d_y = *xs[n : n + 2], *d_xs[n : n + 2]
        own = [tensor(size, name=f"t{k}") for k, (size, *_) in enumerate(activations)]
        saved = {t: launch(Phase.RECOMPUTE, [x, t], *a[1:]) for t, a in zip(own, activations, strict=True)}
        forward = launch(Phase.FORWARD, [x, y, *own])
        variant = Variant([forward], launch(Phase.BACKWARD, [x, d_x, d_y, *own]), saved)
        built.append(Layer("layer", "x", x, y, d_x, d_y, [variant], {}, n == 0, n + 1 == len(layers)))
    return Model(built, state, [])


def choices(step):
    return ["".join(choice[0] for choice in plan.choices.values()) for plan in step.plans]


def total_us(step, link=LINK):
    return time_of((action for _, action in step.actions()), link)


@pytest.mark.parametrize(
    ("layers", "activations", "fixed", "optimiser", "budget", "kept"),
    [
        (16, 13.10, 7.67, 9.21, 20, 3.12),
        (16, 13.10, 7.67, 9.21, 24, 7.12),
        (28, 20.82, 10.06, 12.82, 30, 7.12),
    ],
)
def test_the_published_totals(layers, activations, fixed, optimiser, budget, kept):
    """The figures are those of pytorch/torchtitan's pull request 3881. A layer is eight equal tensors."""
    size = round(activations * GIB / layers / 8)
    state = [tensor(round(fixed * GIB), Use.PARAMETERS), tensor(round(optimiser * GIB), Use.OPTIMISER)]
    layer = (size, [(size, 1000.0 * k) for k in range(1, 8)])
    step = fit(model([layer] * layers, state, gradient_bytes=0), Link(50, 50), budget * GIB)
    assert kept * GIB - size < sum(plan.kept_bytes for plan in step.plans) <= kept * GIB
    assert choices(step)[-1] == "k" * 8
    assert {*"".join(choices(step))} == {"k", "r", "o"}
    assert peak_of(step).bytes <= budget * GIB


def test_the_least_time_and_the_smallest_budget_are_those_of_brute_force():
    rng = random.Random(0)
    for _ in range(8):

        def activation():
            return rng.randint(1, 4) * 5000, rng.choice([5.0, 40.0, 90.0]), rng.choice([0, 0, 30_000])

        sizes = [
            (rng.randint(1, 3) * 5000, [activation() for _ in range(rng.randint(0, 2))]) for _ in range(3)
        ]
        stack = model(sizes, [tensor(777, Use.OPTIMISER)])
        steps = [Step(stack, plans) for plans in itertools.product(*map(every_plan, stack.layers))]
        costs = [(peak_of(step).bytes, total_us(step)) for step in steps]
        peaks = sorted({peak for peak, _ in costs})
        with pytest.raises(Infeasible) as refusal:
            fit(stack, LINK, peaks[0] - 1)
        assert refusal.value.smallest == peaks[0]
        for budget in {peaks[0], rng.choice(peaks), peaks[-1]}:
            step = fit(stack, LINK, budget)
            assert peak_of(step).bytes <= budget
            assert total_us(step) == pytest.approx(min(us for peak, us in costs if peak <= budget))


def every_plan(layer):
    (variant,) = layer.variants
    for made in itertools.product([Choice.KEEP, Choice.OFFLOAD], *[Choice] * len(variant.saved)):
        yield LayerPlan(layer, variant, dict(zip([layer.x, *variant.saved], made, strict=True)))


def test_keeping_wins_a_tie_and_later_layers_keep_first():
    stack = model([(0, [(100, 0.0)])] * 5)
    assert choices(fit(stack, LINK, 500)) == ["kk"] * 5
    assert choices(fit(stack, LINK, 399)) == ["kr", "kr", "kk", "kk", "kk"]


def test_the_link_decides_between_recomputing_and_offloading():
    stack = model([(0, [(10**6, 500.0)])] * 2)
    assert choices(fit(stack, Link(1, 1), 10**6)) == ["kr", "kk"]
    assert choices(fit(stack, Link(10, 10), 10**6)) == ["ko", "kk"]


def test_no_copy_is_hidden_behind_a_kernel():
    stack = model([(0, [(10**6, 10**6)])] * 2)
    link = Link(to_host=2, to_device=4)
    offloading, keeping = (layer_times(step, link)[0] for step in (fit(stack, link, 10**6), keep_all(stack)))
    assert offloading[Phase.TRANSFER] - keeping[Phase.TRANSFER] == pytest.approx(500 + 250 + 2 * COPY_US)


def test_the_peak_has_its_place_and_its_parts():
    state = [tensor(1000, Use.PARAMETERS), tensor(2000, Use.OPTIMISER)]
    stack = model([(10, [(100, 1.0, 5000)]), (20, [(200, 1.0)])], state)
    peak = peak_of(keep_all(stack))
    assert (peak.layer, peak.phase, list(peak.split.values())) == (
        1,
        Phase.BACKWARD,
        [1000, 20, 330, 0, 2000],
    )
    plans = [list(every_plan(stack.layers[0]))[1], keep_all(stack).plans[1]]
    peak = peak_of(Step(stack, plans))
    assert (peak.layer, peak.phase, list(peak.split.values())) == (
        0,
        Phase.RECOMPUTE,
        [1000, 20, 110, 5000, 2000],
    )
