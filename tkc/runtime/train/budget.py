"""Chooses what becomes of each activation, so that a step fits a DRAM budget in the least time.

Each layer offers the residency integer program those of its plans that no other beats. The program has a
point for each layer, where that layer's whole working set counts, on top of what the layers before it keep.

A stack makes the program a chain, which dynamic programming solves exactly. Of a cut with more than five
activations, only the plans that give them up in order of time for each byte are considered. Keeping wins
ties, and later layers keep first. Saving has a cost too, so recomputing can win under any budget.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product

from tkc.base.residency import Item, Option, Point, solve
from tkc.runtime.train.estimate import Link, time_of, usage
from tkc.runtime.train.step import Action, Choice, Launch, Layer, LayerPlan, Model, Step, Tensor, Variant

_MOST_COMBINED = 5
"""A layer with more activations than this does not offer every combination of choices for them."""


@dataclass(frozen=True)
class _Offer:
    plan: LayerPlan
    modelled_us: float
    kept: int
    working: int
    """The most that the layer holds during either of its passes."""

    def is_as_good_as(self, other: _Offer) -> bool:
        """Of two that take the same time, the one that keeps less is only a fallback, so both are needed."""
        is_quicker = (self.modelled_us, other.kept) <= (other.modelled_us, self.kept)
        return is_quicker and self.kept <= other.kept and self.working <= other.working


def keep_all(model: Model) -> Step:
    return Step(model, [LayerPlan.keeping(layer, layer.variants[0]) for layer in model.layers])


def fit(model: Model, link: Link, budget: int) -> Step:
    """Raises `residency.Infeasible`. Ties go to keeping, and to the later layers first."""
    fixed, count = {*model.state, *model.batch}, len(model.layers)
    offers = [_offers(layer, model, link, fixed) for layer in model.layers]
    items: list[Item] = []
    for n, own in reversed(list(enumerate(offers))):
        held = [{n: offer.working} | dict.fromkeys(range(n + 1, count), offer.kept) for offer in own]
        options = [Option(str(k), offer.modelled_us, held[k]) for k, offer in enumerate(own)]
        items.append(Item(str(n), options))
    chosen = solve([Point(sum(tensor.bytes for tensor in fixed))] * count, items, budget)
    return Step(model, [own[int(chosen[str(n)])].plan for n, own in enumerate(offers)])


def _offers(layer: Layer, model: Model, link: Link, fixed: Collection[Tensor]) -> list[_Offer]:
    """First those that work in the least room beyond what they keep, which starts with keeping everything."""

    def height(actions: Sequence[Action], at_start: Sequence[Tensor]) -> int:
        launches = (each for each in actions if isinstance(each, Launch))
        resident = {t for launch in launches for t in launch.tensors.values() if t in fixed}
        most = max(sum(split.values()) for split in usage(actions, [*resident, *at_start]))
        return most - sum(t.bytes for t in resident)

    found: list[_Offer] = []
    for plan in chain.from_iterable(_plans(layer, variant, link) for variant in layer.variants):
        forward, backward = list(plan.forward()), list(plan.backward(model.returns_d_x))
        kept = [tensor for tensor, choice in plan.choices.items() if choice is Choice.KEEP]
        waiting = kept if layer.is_last else [*kept, layer.d_y]
        working = max(height(forward, [layer.x]), height(backward, waiting))
        # Rounded, so that the order of a sum does not break a tie.
        found.append(_Offer(plan, round(time_of(forward + backward, link), 6), plan.kept_bytes, working))
    front: list[_Offer] = []
    for offer in sorted(found, key=lambda offer: (offer.modelled_us, offer.working)):
        if not any(other.is_as_good_as(offer) for other in front):
            front.append(offer)
    return sorted(front, key=lambda offer: (offer.working - offer.kept, -offer.kept))


def _plans(layer: Layer, variant: Variant, link: Link) -> Iterator[LayerPlan]:
    whole = LayerPlan.keeping(layer, variant)
    ways = {
        t: [way for way in Choice if way is not Choice.RECOMPUTE or t in variant.saved] for t in whole.choices
    }
    if len(ways) <= _MOST_COMBINED:
        for made in product(*ways.values()):
            yield LayerPlan(layer, variant, dict(zip(ways, made, strict=True)))
        return

    def cost(tensor: Tensor, way: Choice) -> float:
        return time_of(chain(whole.leaving(tensor, way), whole.returning(tensor, way)), link)

    # Giving up first what costs least for each byte is the best that can be done for that many bytes.
    quickest = {t: min(own[1:], key=lambda way, t=t: cost(t, way)) for t, own in ways.items()}
    order = sorted(ways, key=lambda tensor: cost(tensor, quickest[tensor]) / tensor.bytes)
    for count in range(len(order) + 1):
        yield LayerPlan(layer, variant, {**whole.choices, **{t: quickest[t] for t in order[:count]}})
    # Recomputing may need temporaries, and so this may be the only plan that fits.
    yield LayerPlan(layer, variant, dict.fromkeys(ways, Choice.OFFLOAD))
