"""Print the modelled time, its floor, what bounds it and what would help.

It needs no data, and leaves the proof to `tkc check`.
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
    parser.add_argument("--html", metavar="OUT", help="write one self-contained page")
    parser.add_argument("--trace", metavar="OUT", help="write a trace for Perfetto")


def run(args: Namespace) -> Report:
    from tkc.base.files import write_file
    from tkc.tools.profile import Mode, compile_unproved, profile_of
    from tkc.tools.profile.page import render_page
    from tkc.tools.profile.perfetto import render_trace
    from tkc.tools.profile.text import render_text

    wanted = (args.html, render_page), (args.trace, render_trace)
    files = [(path, render) for path, render in wanted if path is not None]
    if files and args.mode == Mode.ROOFLINE:
        raise UsageError("--html and --trace show the engine's run", "leave out `--mode roofline`")
    options.check_outputs(args, [path for path, _ in files], "--html and --trace")
    measured = None
    if args.backend == "ttnn":
        from tkc.runtime.measure import measured_us, require_card

        require_card()
        # What reaches a card is proved first.
        compiled = options.compile_with_progress(subjects.subject_of(args))
        progress.show("measuring")
        measured = measured_us(compiled)
    else:
        progress.show("planning")
        compiled = compile_unproved(subjects.subject_of(args))
    progress.show("timing")
    profile = profile_of(compiled, Mode(args.mode), measured)
    for path, render in files:
        write_file(path, render(profile))
    return Report(render_text(profile.summary, options.heading(compiled.job)), profile.summary.to_json())
