"""The plan of a step, and how it is shown."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from tkc.base.diagnostics import Diagnostic, KernelError
from tkc.base.formatting import size, table
from tkc.base.residency import Infeasible
from tkc.base.targets import Target
from tkc.runtime.train.budget import fit, keep_all
from tkc.runtime.train.estimate import Link, layer_times, peak_of
from tkc.runtime.train.step import Choice, Model, Phase, Step

_DONE = {Choice.KEEP: "kept", Choice.RECOMPUTE: "recomputed", Choice.OFFLOAD: "offloaded"}


class BudgetError(KernelError):
    def __init__(self, budget: int, smallest: int, card: int) -> None:
        help = f"the smallest budget that can be met is {smallest} bytes (about {size(smallest)})"
        if smallest > card:
            help += f", and the card has {size(card)}; use fewer layers or smaller sizes"
        super().__init__(Diagnostic(f"no plan fits the step into {size(budget)} of DRAM", help=help))
        self.smallest = smallest


@dataclass(frozen=True)
class Plan:
    step: Step
    link: Link
    budget: int | None

    def figures(self) -> dict[str, Any]:
        peak, times = peak_of(self.step), layer_times(self.step, self.link)
        layers = [
            {
                "kernel": plan.layer.name,
                "activations": {name: plan.choice(each) for name, each in plan.layer.activations.items()},
                **{f"{_DONE[choice]}_bytes": plan.bytes_of(choice) for choice in Choice},
                **{f"{phase}_us": us for phase, us in own.items()},
            }
            for plan, own in zip(self.step.plans, times, strict=True)
        ]
        return {
            "modelled_us": sum(sum(own.values()) for own in times),
            "dram_budget_bytes": self.budget,
            "dram_peak_bytes": peak.bytes,
            "peak": {"layer": peak.layer, "phase": peak.phase}
            | {f"{use.name.lower()}_bytes": nbytes for use, nbytes in peak.split.items()},
            "host_gb_s": asdict(self.link),
            "layers": layers,
        }

    def __str__(self) -> str:
        figures, peak = self.figures(), peak_of(self.step)
        rows = [["layer", "kernel", *Choice, "kept", *Phase]]
        for n, layer in enumerate(figures["layers"]):
            made = layer["activations"]
            names = [" ".join(name for name in made if made[name] is choice) or "-" for choice in Choice]
            times = [f"{layer[f'{phase}_us']:,.1f}" for phase in Phase]
            rows.append([str(n), layer["kernel"], *names, size(layer["kept_bytes"]), *times])
        totals = (f"{size(self.step.bytes_of(choice))} {done}" for choice, done in _DONE.items())
        within = "" if self.budget is None else f" of a budget of {size(self.budget)}"
        where = "a copy" if peak.phase is Phase.TRANSFER else f"the {peak.phase} kernel"
        return "\n".join(
            [
                *table(rows, "<" * (2 + len(Choice)) + ">" * (1 + len(Phase))),
                "",
                f"activations: {', '.join(totals)}",
                f"peak DRAM: {size(peak.bytes)}{within}, in {where} of layer {peak.layer}",
                f"  {', '.join(f'{use} {size(nbytes)}' for use, nbytes in peak.split.items())}",
                f"modelled time: {figures['modelled_us']:,.1f} us a step, the sum of the table's times",
                f"host link: {self.link.to_host:.3g} GB/s to the host, {self.link.to_device:.3g} back",
            ]
        )


def plan_step(model: Model, target: Target, link: Link, budget: int | None) -> Plan:
    """With no budget nothing is searched for, unless keeping everything overfills the card."""
    card = target.dram_banks * target.dram_bank_bytes
    if budget is None and peak_of(step := keep_all(model)).bytes <= card:
        return Plan(step, link, None)
    budget = card if budget is None else min(budget, card)
    try:
        return Plan(fit(model, link, budget), link, budget)
    except Infeasible as refusal:
        raise BudgetError(budget, refusal.smallest, card) from None
