"""Compile random kernels, and check each against float64 numpy.

A failure is shrunk and written to a .tk file, which says how to replay it. With --speed the kernels are large
and have no data, and one fails if it is refused, compiles slowly, or is far above its floor.
"""

from __future__ import annotations

import math
import os
import shlex
import statistics
import time
from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from tkc.base.formatting import plural
from tkc.base.targets import TARGETS
from tkc.tools.cli import options, progress
from tkc.tools.cli.report import Report, UsageError

if TYPE_CHECKING:
    from tkc.tools.fuzz.case import Case
    from tkc.tools.fuzz.device import Worker
    from tkc.tools.fuzz.properties import Failure
    from tkc.tools.fuzz.runner import Findings


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--examples", metavar="N", type=options.positive, default=100, help="default: 100")
    add("--seed", metavar="S", type=options.natural, default=0, help="default: 0")
    add("--seconds", metavar="T", type=options.positive, help="stop after this long")
    add("--backend", choices=["sim", "ttnn"], default="sim", help="ttnn runs cases on the device as well")
    add(
        "--deep-every",
        metavar="N",
        type=options.positive,
        default=25,
        help="check each pass of 1 case in N (25)",
    )
    add("--keep-going", action="store_true", help="write every failure, without shrinking")
    add("-o", dest="folder", metavar="FOLDER", type=Path, default=Path(), help="for failures; default: .")
    add("--replay", metavar="FILE", help="check one case, after every pass")
    add("--positions", action="store_true", help="give every kernel run-time integers, not one in five")
    add("--speed", action="store_true", help="look for slow kernels, not for wrong ones")
    add("--over", metavar="R", type=options.positive, default=20, help="with --speed, times the floor (20)")


def run(args: Namespace) -> Report:
    os.environ["TKC_CACHE_DIR"] = ""  # No random kernel is planned twice.
    if args.speed:
        return _speed(args)
    action = _search if args.replay is None else _replay
    if args.backend == "sim":
        return action(args, None)
    from tkc.tools.fuzz.device import Worker

    with closing(Worker()) as worker:
        return action(args, worker)


def _replay(args: Namespace, worker: Worker | None) -> Report:
    from tkc.base.diagnostics import error
    from tkc.frontends.tk import read_text
    from tkc.tools.fuzz.case import KERNEL, Case
    from tkc.tools.fuzz.properties import Failure, check

    case = Case.from_file(read_text(args.replay), args.replay)
    if f"kernel {KERNEL}(" not in case.text:
        hint = "`tkc run` compares your own kernel with float64, and `tkc bisect` checks each pass"
        raise error(f"{args.replay} is not a case of the fuzzer's: it has no kernel `{KERNEL}`", help=hint)
    try:
        passed = check(case, launch=worker and worker.launch)
    except Failure as failure:
        return Report(str(failure), {"failures": [_described(failure, args.replay)]}, status=1)
    verdict = "its schedule does not fit L1" if passed.was_refused else "every property holds"
    return Report(f"{args.replay}: {verdict}", {"failures": []})


def _search(args: Namespace, worker: Worker | None) -> Report:
    from tkc.tools.fuzz.runner import Campaign
    from tkc.tools.fuzz.strategies import cases

    options.check_outputs(args, [str(args.folder / "fuzz")], "-o")
    start, saved = time.monotonic(), list[Path]()

    def save(findings: Findings) -> None:
        saved.extend(_write(*each, args) for each in findings.failures[len(saved) :])

    def on_case(findings: Findings) -> None:
        progress.show(f"{len(findings.passed):,} passed, {len(findings.failures):,} failed")
        if args.keep_going:
            save(findings)

    campaign = Campaign(args.examples, args.seconds or math.inf, args.deep_every, keep_going=args.keep_going)
    campaign.launch, campaign.on_case = worker and worker.launch, on_case
    targets = tuple(TARGETS) if worker is None else (worker.target,)
    findings = campaign.run(cases(targets, serving_every=1 if args.positions else 5), args.seed)
    save(findings)
    return _summary(findings, saved, args.backend, time.monotonic() - start)


def _speed(args: Namespace) -> Report:
    from tkc.base.files import write_file
    from tkc.tools.fuzz.large import Recipe
    from tkc.tools.fuzz.speed import Speed, described, measure, shrink, spread

    if args.replay is not None or args.backend != "sim":
        raise UsageError("--speed takes no --replay or --backend", "`tkc profile FILE` looks into one kernel")
    options.check_outputs(args, [str(args.folder / "fuzz")], "-o")
    deadline, speeds, failures = (
        time.monotonic() + (args.seconds or math.inf),
        list[Speed](),
        dict[str, str](),
    )
    while len(speeds) < args.examples and (not speeds or time.monotonic() < deadline):
        progress.show(f"{len(speeds):,} measured, {len(failures):,} failed")
        recipe = Recipe.draw(args.seed, len(speeds))
        speeds.append(speed := measure(recipe.text))
        if fault := speed.fault(args.over):
            recipe, speed = (recipe, speed) if args.keep_going else shrink(recipe, speed, args.over)
            path = _unused(args.folder / f"speed-{args.seed}-{len(speeds) - 1}.tk")
            failures[str(path)] = summary = " ".join(f"{fault}: {speed}".split())
            write_file(path, f"{recipe.text}\n# {summary}\n".encode())
    figures = spread(speeds)
    lines = [f"{plural(len(speeds), 'kernel')} for n150", described(figures)]
    lines += [f"FAILED {file}: {summary}" for file, summary in failures.items()]
    data = {name: value if math.isfinite(value) else None for name, value in figures.items()}
    listed = [{"file": file, "summary": summary} for file, summary in failures.items()]
    return Report("\n".join(lines), {**data, "failures": listed}, status=int(bool(failures)))


def _unused(path: Path) -> Path:
    while os.path.lexists(path):  # The same case again, and the first file may have been edited.
        path = path.with_stem(f"{path.stem}-again")
    return path


def _write(case: Case, failure: Failure, args: Namespace) -> Path:
    from tkc.base.files import write_file

    path = _unused(args.folder / f"fuzz-{case.digest}.tk")
    replay = f"tkc fuzz --backend {args.backend} --replay {shlex.quote(str(path))}"
    bisect = shlex.join(["tkc", "bisect", str(path), *case.flags])
    write_file(path, case.as_file(f"{failure}\n\nTo replay: {replay}\nTo find the pass: {bisect}").encode())
    return path


def _described(failure: Failure, file: object) -> dict[str, str]:
    return {"file": str(file), "step": failure.step, "summary": failure.summary, "details": failure.details}


def _summary(findings: Findings, saved: list[Path], backend: str, seconds: float) -> Report:
    from tkc.tools.fuzz.properties import LOOSE

    tolerances = [each.tolerance for each in findings.passed if not each.was_refused]
    failures = [_described(each, path) for (_, each), path in zip(findings.failures, saved, strict=True)]
    data = {
        "passed": len(tolerances),
        "on_device": findings.on_device,
        "after_every_pass": findings.after_every_pass,
        "gradients": sum(each.has_gradients for each in findings.passed),
        "too_large_for_l1": len(findings.passed) - len(tolerances),
        "median_tolerance": statistics.median(tolerances or [0]),
        "loose": sum(tolerance > LOOSE for tolerance in tolerances),
        "seconds": round(seconds, 1),
    }
    lines = [
        f"{plural(len(tolerances), 'kernel')} passed on sim in {seconds:.0f} s, "
        f"{findings.after_every_pass:,} of them checked after every pass"
        + f", and {findings.on_device:,} on the device"
        * (backend == "ttnn"),
        f"tolerance: {data['median_tolerance']:.1e} of a result's size at the median, "
        f"and over a hundredth for {data['loose']:,}",
        f"gradients checked against finite differences: {plural(int(data['gradients']), 'kernel')}",
        f"random schedules too large for L1: {data['too_large_for_l1']:,}",
        *(f"FAILED {each['file']}: {each['step']}: {each['summary']}" for each in failures),
    ]
    return Report("\n".join(lines), {**data, "failures": failures}, status=int(bool(failures)))
