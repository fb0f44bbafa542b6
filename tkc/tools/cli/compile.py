"""Write the C++ kernels, a manifest, and launchers that need ttnn or tt-metal but not tkc."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tkc.base.diagnostics import quoting
from tkc.tools.cli import options, subjects
from tkc.tools.cli.report import Report, UsageError


def add_arguments(parser: ArgumentParser) -> None:
    subjects.add_arguments(parser)
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="the folder to write")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if DIR is stale")


def run(args: Namespace) -> Report:
    from tkc.backends.tensix.emit import emit
    from tkc.base.files import check_folder_writable, check_up_to_date, write_folder

    if not args.output:
        raise UsageError("-o needs the name of a folder")
    if not args.check:
        check_folder_writable(Path(args.output))
    job = subjects.subject_of(args)
    with quoting(job.texts):
        files = emit(options.compile_with_progress(job).module, job.module)
    (check_up_to_date if args.check else write_folder)(Path(args.output), files)
    outcome = f"{args.output} is up to date" if args.check else f"wrote {len(files)} files to {args.output}"
    data = options.identity(job) | {"directory": args.output, "files": sorted(files)}
    return Report(f"{options.heading(job)}: {outcome}", data)
