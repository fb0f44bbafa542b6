"""Report the versions and the device, and try each hardware feature that tkc relies on.

On a card it also prints measured beside modelled times. Paste the report into a bug report as it is.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tkc.base.diagnostics import did_you_mean
from tkc.base.formatting import duration, table
from tkc.tools.cli import options, progress
from tkc.tools.cli.report import Report, UsageError

if TYPE_CHECKING:
    from tkc.tools.doctor.worker import Answer

_RESET = "reset the card with `tt-smi -r`, and give the tests that are left to --only"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--only", help="the self-tests to run; default: all", **options.NAMES)
    parser.add_argument(
        "--seconds", metavar="T", type=options.positive, default=120, help="the limit for each; default: 120"
    )


def run(args: Namespace) -> Report:
    from tkc.tools.doctor.selftests import SELF_TESTS
    from tkc.tools.doctor.versions import TESTED_TTNN, settings, versions
    from tkc.tools.doctor.worker import DEVICE, ask

    names = list(dict.fromkeys(args.only or SELF_TESTS))
    for name in (name for name in names if name not in SELF_TESTS):
        help = did_you_mean(name, SELF_TESTS) or f"choose from {', '.join(SELF_TESTS)}"
        raise UsageError(f"there is no self-test `{name}`", help)
    seconds = min(args.seconds, 86_400)
    progress.show("opening the device")
    data: dict[str, Any] = {"versions": versions(), "settings": settings(), "device": ask(DEVICE, seconds)}
    data["tests"] = dict(_self_tests(names, seconds)) if data["device"]["status"] == "ok" else {}
    is_well = all(each["status"] in ("ok", "skipped") for each in (data["device"], *data["tests"].values()))
    ttnn = data["versions"]["ttnn"]
    warnings = [f"tkc is tested with ttnn {TESTED_TTNN}, and this is {ttnn}"] * (
        ttnn not in (None, TESTED_TTNN)
    )
    return Report("\n".join(_lines(data)), data, int(not is_well), warnings)


def _self_tests(names: list[str], seconds: int) -> Iterator[tuple[str, Answer]]:
    from tkc.runtime.measure import why_no_card
    from tkc.tools.doctor.selftests import SELF_TESTS
    from tkc.tools.doctor.worker import ask

    is_stuck = False
    for name in names:
        progress.show(f"trying {name}")
        if is_stuck:
            yield name, {"status": "not run", "fault": "the device no longer works", "help": _RESET}
        elif SELF_TESTS[name].is_timed and (reason := why_no_card()):
            yield name, {"status": "skipped", "fault": reason}
        else:
            yield name, (found := ask(name, seconds))
            # A hang can outlast its process, and would then be blamed on every later feature.
            is_stuck = found["status"] in ("hung", "crashed") and ask("launch", seconds)["status"] != "ok"


def _lines(data: dict[str, Any]) -> Iterator[str]:
    from tkc.tools.doctor.selftests import SELF_TESTS, SOURCE

    facts = [(name, version or "not found") for name, version in data["versions"].items()]
    facts += [("setting", f"{name}={value}") for name, value in data["settings"].items()]
    yield from table([*facts, ("device", _device(data["device"]))], "<<")
    tests: dict[str, Answer] = data["tests"]
    rows = [("test", "result", "launches", "tries")]
    rows += [
        (n, each["status"], str(each.get("launches", "")), SELF_TESTS[n].tries) for n, each in tests.items()
    ]
    yield from ["", *table(rows, "<<><")] if tests else []
    if timed := [
        (n, each["measured_us"], each["modelled_us"]) for n, each in tests.items() if "measured_us" in each
    ]:
        rows = [(name, duration(real), duration(model), f"{real / model:.2f}") for name, real, model in timed]
        yield from ["", *table([("kernel", "measured", "modelled", "ratio"), *rows], "<>>>")]
    faults: dict[str, list[str]] = {}
    for name, each in ({"device": data["device"]} | tests).items():
        if each["status"] != "ok":
            lines = [each["fault"], *(f"  | {line}" for line in each.get("log", ()))]
            lines += [f"  help: {each['help']}"] if each.get("help") else []
            if name in tests and each["status"] in ("wrong", "hung", "crashed"):
                lines += [f"  again: tkc run {SOURCE} --kernel {name} --backend ttnn"]
                lines += [f"  meanwhile: use {way}" for way in [SELF_TESTS[name].workaround] if way]
            faults.setdefault("\n".join(lines), []).append(name)
    for text, names in faults.items():
        yield from ["", f"{', '.join(names)}: {text}"]
    counts = Counter(each["status"] for each in tests.values())
    yield from ["", ", ".join(f"{n} {status}" for status, n in counts.items()) or "no self-test was run"]


def _device(found: Answer) -> str:
    if found["status"] != "ok":
        return "none; the `sim` and `numpy` backends work without one"
    return (
        "{arch}, {grid[0]}x{grid[1]} cores, {dram_banks} DRAM banks, {l1_bytes:,} bytes of L1 for kernels; "
        "tkc takes it for {target}"
    ).format(**found)
