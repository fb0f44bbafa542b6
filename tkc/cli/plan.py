"""Print the chosen schedule, with the reason for each choice.

Given back by --schedule, with the same other options, it compiles to the same bytes.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from tkc.cli import options
from tkc.cli.report import Report

if TYPE_CHECKING:
    from tkc.schedule import Schedule


def add_arguments(parser: ArgumentParser) -> None:
    options.add_kernel_options(parser)
    options.add_compile_options(parser)
    parser.add_argument(
        "--dot", action="store_true", help="draw the stages and their cores instead, for Graphviz"
    )


def run(args: Namespace) -> Report:
    from tkc.dialects.tile import kernel_of
    from tkc.plan_graph import draw
    from tkc.schedule import write_schedule

    job = options.job_of(args)
    compiled = options.compile_with_progress(job)
    text = write_schedule(compiled.schedule, job.kernel.name, job.options.target, job.dims)
    data = options.identity(job) | {"schedule": text, "choices": _choices(compiled.schedule)}
    if args.dot:
        text = data["dot"] = draw(kernel_of(compiled.module))
    return Report(text, data)


def _choices(schedule: Schedule) -> list[dict[str, Any]]:
    from tkc.schedule.writer import spell

    return [
        key._asdict() | {"value": spell(value), "reason": schedule.reasons.get(key)}
        for key, value in schedule.answers.items()
    ]
