"""Chooses what becomes of each activation, so that a step fits a DRAM budget in the least time.

Each layer offers the residency integer program its plans that no other of its plans beats. The program has a
point for each layer's forward pass and one for its backward pass, where the layer's whole working set counts.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from tkc.residency import Item, Option, Point, solve
from tkc.train.estimate import Link, time_of, usage
from tkc.train.step import Action, Choice, Layer, LayerPlan, Model, Step, Tensor, Variant


@dataclass(frozen=True)
class _Candidate:
    plan: LayerPlan
    modelled_us: float
    held: tuple[int, int, int]
    """The layer's bytes at the height of its forward pass, between its passes, and in its backward pass."""

    def beats(self, other: _Candidate) -> bool:
        is_smaller = all(own <= others for own, others in zip(self.held, other.held, strict=True))
        return is_smaller and self.modelled_us < other.modelled_us


def keep_all(model: Model) -> Step:
    return Step(model, [LayerPlan.keeping(layer, layer.variants[0]) for layer in model.layers])


def fit(model: Model, link: Link, budget: int) -> Step:
    """Raises `residency.Infeasible`. Ties go to keeping, and to the later layers first."""
    fixed, last = [*model.state, *model.batch], 2 * len(model.layers) - 1
    offers = [_candidates(layer, model, link, fixed) for layer in model.layers]
    items: list[Item] = []
    for n, candidates in enumerate(offers):
        options: list[Option] = []
        for k, candidate in enumerate(candidates):
            forward, between, backward = candidate.held
            held = dict.fromkeys(range(n, last - n), between) | {n: forward, last - n: backward}
            options.append(Option(str(k), candidate.modelled_us, held))
        items.append(Item(str(n), options))
    chosen = solve([Point(sum(tensor.bytes for tensor in fixed))] * (last + 1), items[::-1], budget)
    return Step(model, [candidates[int(chosen[str(n)])].plan for n, candidates in enumerate(offers)])


def _candidates(layer: Layer, model: Model, link: Link, fixed: Sequence[Tensor]) -> list[_Candidate]:
    """Those that keep most come first."""
    fixed_bytes = sum(tensor.bytes for tensor in fixed)

    def height(actions: Sequence[Action], own: Iterable[Tensor]) -> int:
        return max(sum(split.values()) for split in usage(actions, chain(fixed, own))) - fixed_bytes

    found: list[_Candidate] = []
    for plan in chain.from_iterable(_plans(layer, variant, link) for variant in layer.variants):
        forward, backward = list(plan.forward()), list(plan.backward(model.returns_d_x))
        waiting = plan.chosen(Choice.KEEP) + [layer.d_y] * (not layer.is_last)
        held = height(forward, [layer.x]), plan.kept_bytes, height(backward, waiting)
        # Rounded, so that the order of a sum does not break a tie.
        found.append(_Candidate(plan, round(time_of(forward + backward, link), 6), held))
    front = [each for each in found if not any(other.beats(each) for other in found)]
    return sorted(front, key=lambda each: -each.plan.kept_bytes)


def _plans(layer: Layer, variant: Variant, link: Link) -> Iterator[LayerPlan]:
    """The quickest plan for each number of bytes kept, as in a knapsack, and the smallest plan of all."""
    whole = LayerPlan.keeping(layer, variant)
    quickest: dict[int, tuple[float, tuple[Choice, ...]]] = {0: (0.0, ())}
    for tensor in whole.choices:
        allowed = [choice for choice in Choice if choice is not Choice.RECOMPUTE or tensor in variant.saved]
        grown: list[tuple[int, float, tuple[Choice, ...]]] = []
        for choice in allowed:
            cost = time_of(chain(whole.leaving(tensor, choice), whole.returning(tensor, choice)), link)
            size = tensor.bytes * (choice is Choice.KEEP)
            grown += [(kept + size, us + cost, (*made, choice)) for kept, (us, made) in quickest.items()]
        quickest, least = {}, float("inf")
        for kept, us, made in sorted(grown, key=lambda each: each[:2]):
            if us <= least and kept not in quickest:
                quickest[kept], least = (us, made), us
    all_offloaded = (Choice.OFFLOAD,) * len(whole.choices)
    for made in dict.fromkeys([*(made for _, made in quickest.values()), all_offloaded]):
        yield LayerPlan(layer, variant, dict(zip(whole.choices, made, strict=True)))
