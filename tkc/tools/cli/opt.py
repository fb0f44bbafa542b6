"""Run passes on source or IR, and print the IR.

The IR's text and the names of the passes are internal, and may change in any release.
"""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from tkc.base.diagnostics import KernelError, quoting
from tkc.base.formatting import table
from tkc.tools.cli import options, progress, subjects
from tkc.tools.cli.report import Report, UsageError, describe

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.passes import ModulePass

    from tkc.runtime.driver import Subject
    from tkc.tools.debug.history import History, Step

_FLAGS = {
    "--list-passes": "list the passes in order, with their options",
    "--print-after-all": "print the IR after each pass",
    "--diff": "print what each pass changes",
    "--verify-each": "after each pass verify the IR, prove it and run it",
    "--time-passes": "print each pass's CPU time",
    "--remarks": "say why each optimisation did or did not apply",
    "--locations": "print where each op comes from",
    "--split-input-file": "treat the parts between `// -----` lines as separate files",
}


def add_arguments(parser: ArgumentParser) -> None:
    subjects.add_arguments(parser, needs_file=False)
    subjects.add_pass_options(parser)
    group = parser.add_argument_group("debugging")
    for flag, help in _FLAGS.items():
        group.add_argument(flag, action="store_true", help=help)
    group.add_argument("--html", metavar="OUT", help="write a page that steps through the passes")


def run(args: Namespace) -> Report:
    if args.list_passes:
        return _list_passes()
    if args.file is None:
        raise UsageError("tkc opt needs a FILE", "see `tkc opt --help`")
    if args.html is not None:
        if args.split_input_file:
            raise UsageError("--html shows one kernel, so it cannot go with --split-input-file")
        options.check_outputs(args, [args.html], "--html")
    text = subjects.read(args)
    if not args.split_input_file:
        return _optimise(args, text)
    # Each part keeps its own line numbers.
    pieces = re.split(r"(?m)^(?://|#) -----$", text)
    above = accumulate((piece.count("\n") for piece in pieces), initial=0)
    parts = [_optimise(args, "\n" * lines + piece) for piece, lines in zip(pieces, above, strict=False)]
    return Report(
        "// -----\n".join(part.text for part in parts),
        {"parts": [part.data for part in parts]},
        max(part.status for part in parts),
        [warning for part in parts for warning in part.warnings],
        log="\n".join(part.log for part in parts if part.log),
    )


def _list_passes() -> Report:
    from xdsl.transforms import get_all_passes

    from tkc.passes.pipeline import OPTIONAL, PASSES
    from tkc.tools.debug.pipelines import option_names, registered_passes, summary_of

    others = sorted(registered_passes().keys() - get_all_passes().keys() - PASSES.keys())
    rows: list[dict[str, Any]] = [
        {
            "name": name,
            "summary": summary_of(name),
            "options": option_names(name),
            "optional": name in OPTIONAL,
        }
        for name in (*PASSES, *others)
    ]
    cells = [
        (row["name"], "*" * row["optional"] + "+" * (row["name"] in others), row["summary"] + listing)
        for row in rows
        for listing in [f"\noptions: {', '.join(row['options'])}" * bool(row["options"])]
    ]
    notes = ["", "* can be given to --disable-pass", *["+ from another package, for -p"] * bool(others)]
    return Report("\n".join(table(cells, "<<<") + notes), {"passes": rows})


def _timing_table(steps: list[Step]) -> list[str]:
    total = sum(step.seconds for step in steps)
    times = [*((step.name, step.seconds) for step in steps[1:]), ("total", total)]
    return table([(f"{s * 1000:.1f} ms", f"{s / (total or 1):.0%}", name) for name, s in times], ">><")


def _optimise(args: Namespace, text: str) -> Report:
    from tkc.base.files import write_file
    from tkc.runtime.driver import PassCrash
    from tkc.tools.debug.history import History
    from tkc.tools.debug.page import render_page
    from tkc.tools.debug.reproducer import internal_error

    history, subject, failure = History(args.locations), None, None
    early: dict[str, UsageError] = {}
    try:
        subject = subjects.subject_of(args, text=text)
        passes = subjects.passes_of(args, subject)
        early = subjects.too_early(subject, passes)
        _record(args, subject, passes, history)
    except UsageError:
        raise
    except KernelError as refusal:
        failure = refusal
    except PassCrash as crash:
        if crash.culprit.name in early:
            raise early[crash.culprit.name] from None
        failure = internal_error(crash, args.words)
    if args.html is not None and subject is not None and history.steps:
        write_file(args.html, render_page(subject, history.steps, failure))
    warnings = ["{0.message}; {0.help}".format(mistake.diagnostics[0]) for mistake in early.values()]
    return replace(_report(args, history, subject.texts if subject else {}, failure), warnings=warnings)


def _record(args: Namespace, subject: Subject, passes: list[ModulePass], history: History) -> None:
    from tkc.dialects.text import verify_ir
    from tkc.passes.pipeline import PASSES
    from tkc.tools.debug.watch import Watch

    def after(done: ModulePass, module: ModuleOp) -> None:
        progress.show(f"running passes, past `{done.name}`")
        if watch is not None:
            watch(done, module)
        elif done.name not in PASSES:
            verify_ir(module)

    progress.show("running passes")
    with quoting(subject.texts):
        watch = Watch(subject.module, tolerance=args.tolerance) if args.verify_each else None
        history.record(subject.module, passes, after)


def _report(args: Namespace, history: History, texts: dict[str, str], failure: KernelError | None) -> Report:
    from tkc.tools.debug.history import dumps

    steps, shows_all = history.steps, args.print_after_all or args.diff
    ir = None if failure else steps[-1].ir
    log = [
        each.render(texts, f"remark ({step.name})") for step in steps for each in step.remarks if args.remarks
    ]
    log += _timing_table(steps) if args.time_passes and steps else []
    log += [str(failure)] if failure else []
    passes = [
        {"name": step.name, "seconds": step.seconds, "remarks": [describe(each) for each in step.remarks]}
        | ({"ir": step.ir} if shows_all else {})
        for step in steps[1:]
    ]
    errors = {"errors": [describe(each) for each in failure.diagnostics]} if failure else {}
    last = "" if ir is None or args.html else ir
    text = dumps(steps, args.diff) if shows_all else last
    return Report(text, {"ir": ir, "passes": passes, **errors}, int(failure is not None), log="\n".join(log))
