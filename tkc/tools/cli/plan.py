"""Print the chosen schedule, with the reason for each choice.

Given back by --schedule, with the same other options, it compiles to the same bytes.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from tkc.tools.cli import options, progress
from tkc.tools.cli.report import Report

if TYPE_CHECKING:
    from tkc.base.schedule import Schedule
    from tkc.runtime.driver import Job


def add_arguments(parser: ArgumentParser) -> None:
    options.add_kernel_options(parser)
    options.add_compile_options(parser)
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--top", metavar="N", type=options.positive, help="print the best N, to try on a card"
    )
    instead.add_argument("--dot", action="store_true", help="draw the stages and their cores, for Graphviz")


def run(args: Namespace) -> Report:
    from tkc.dialects.tile import kernel_of
    from tkc.runtime.driver import prepare, read_source
    from tkc.tools.plan_graph import draw

    job = prepare(read_source(args.file), options.options_of(args))
    if args.top:
        return _ranking(job, args.top)
    compiled = options.compile_with_progress(job)
    data = options.identity(job) | _described(job, compiled.schedule)
    if args.dot:
        data["dot"] = draw(kernel_of(compiled.module))
    return Report(data.get("dot", data["schedule"]), data)


def _ranking(job: Job, count: int) -> Report:
    from tkc.runtime.driver import rank_schedules

    progress.show("planning")
    plans: list[dict[str, Any]] = []
    sections: list[str] = []
    for rank, (schedule, us) in enumerate(rank_schedules(job, count), 1):
        plans.append(_described(job, schedule) | {"modelled_us": us})
        title = "The chosen plan" if rank == 1 else f"Runner-up {rank - 1}"
        sections.append(f"# {title}{f', modelled at {us:,.1f} us' if us else ''}\n{plans[-1]['schedule']}")
    return Report("\n".join(sections), options.identity(job) | plans[0] | {"runners_up": plans[1:]})


def _described(job: Job, schedule: Schedule) -> dict[str, Any]:
    from tkc.base.schedule.writer import spell, write_schedule

    choices = [
        key._asdict() | {"value": spell(value), "reason": schedule.reasons.get(key)}
        for key, value in schedule.answers.items()
    ]
    return {"schedule": write_schedule(schedule, job.name, job.options.target, job.dims), "choices": choices}
