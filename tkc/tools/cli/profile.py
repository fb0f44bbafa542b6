"""Print the modelled time, its floor, what bounds it and what would help.

It needs no data but run-time integers, and leaves the proof to `tkc check`.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tkc.tools.cli import options, progress, subjects
from tkc.tools.cli.report import Report, UsageError


def add_arguments(parser: ArgumentParser) -> None:
    subjects.add_arguments(parser)
    parser.add_argument(
        "--mode",
        choices=("engine", "roofline"),
        default="engine",
        help="simulate every core, or use the closed form; default: engine",
    )
    parser.add_argument("--backend", choices=("sim", "ttnn"), default="sim", help="ttnn also measures a card")
    group = parser.add_argument_group("run-time integers", "The time of those not given is the worst case.")
    group.add_argument("--in", dest="inputs", help="give a tensor", **options.named("FILE.npy", str))
    group.add_argument("--set", dest="scalars", help="give a scalar", **options.named("NUMBER", float))
    parser.add_argument("--html", metavar="OUT", help="write one self-contained page")
    parser.add_argument("--trace", metavar="OUT", help="write a trace for Perfetto")


def run(args: Namespace) -> Report:
    from tkc.base.diagnostics import quoting
    from tkc.base.files import write_file
    from tkc.dialects.run_time import integers_from
    from tkc.runtime.arguments import check_names, given_data
    from tkc.runtime.measure import measured_us, require_card
    from tkc.tools.profile import Mode, compile_unproved, profile_of
    from tkc.tools.profile.page import render_page
    from tkc.tools.profile.perfetto import render_trace
    from tkc.tools.profile.text import render_text

    wanted = (args.html, render_page), (args.trace, render_trace)
    files = [(path, render) for path, render in wanted if path is not None]
    if files and args.mode == Mode.ROOFLINE:
        raise UsageError("--html and --trace show the engine's run", "leave out `--mode roofline`")
    options.check_outputs(args, [path for path, _ in files], "--html and --trace")
    arrays, scalars, measured = options.arrays_of(args), options.by_name(args.scalars, "--set"), None
    if args.backend == "ttnn":
        require_card()
    job = subjects.subject_of(args, {name: array.shape for name, array in arrays.items()})
    with quoting(job.texts):
        check_names(job.module, arrays, scalars)
        tensors, scalars = given_data(job.module, arrays, scalars)
    if args.backend == "ttnn":
        # What reaches a card is proved first.
        compiled = options.compile_with_progress(job)
        progress.show("measuring")
        measured = measured_us(compiled, tensors, scalars)
    else:
        progress.show("planning")
        compiled = compile_unproved(job)
    progress.show("timing")
    with integers_from((scalars | {name: array.reshape(-1) for name, array in tensors.items()}).get):
        profile = profile_of(compiled, Mode(args.mode), measured)
    for path, render in files:
        write_file(path, render(profile))
    return Report(render_text(profile.summary, options.heading(compiled.job)), profile.summary.to_json())
