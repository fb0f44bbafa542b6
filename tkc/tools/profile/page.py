"""One self-contained page. Its scripts draw it from JSON, and put every name into it as text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from tkc.backends.machine.timing import routes
from tkc.backends.machine.timing.run import Trace
from tkc.backends.machine.timing.trace import Interval
from tkc.dialects.tile import kernel_of
from tkc.tools.pages import self_contained_page
from tkc.tools.profile.activity import THREADS, Activities, Activity
from tkc.tools.profile.floor import available_cores
from tkc.tools.profile.report import Profile
from tkc.tools.profile.text import UNIT_NAMES
from tkc.tools.profile.usage import Usage

MOST_SEGMENTS = 160_000
"""In all timelines together, which keeps a page under 3 MB."""

_SCRIPTS = "common.js", "timeline.js", "chip.js", "plots.js", "page.js"

Segment = tuple[float, Activity, float]
"""Its end in cycles, its main activity, and the share of it that was work."""


def render_page(profile: Profile) -> bytes:
    return self_contained_page("tkc.tools.profile", _SCRIPTS, _data(profile))


def _data(profile: Profile) -> dict[str, Any]:
    target, summary = kernel_of(profile.compiled.module).target, profile.summary.to_json()
    for program in summary["programs"]:
        for stall in program["stalls"]:
            stall["file"] = PurePath(stall["file"]).name
    lanes = sum(len(trace.intervals) for trace in profile.traces)
    budget = max(2, MOST_SEGMENTS // max(1, lanes))
    workers = [(x, y) for y in range(target.max_grid[1]) for x in range(target.max_grid[0])]
    return {
        "summary": summary,
        "units": UNIT_NAMES,
        "chip": {
            "ghz": target.clock_ghz,
            "torus": target.noc.torus,
            "workers": [[*core, *routes.position(target, core)] for core in workers],
            "banks": target.noc.bank_positions[0],
            "dram_gb_s": target.dram_peak_gb_s,
            "cores": available_cores(profile.compiled),
        },
        "runs": [
            _run(usage, trace, budget) for usage, trace in zip(profile.usages, profile.traces, strict=True)
        ],
    }


def _run(usage: Usage, trace: Trace, budget: int) -> dict[str, Any]:
    activities = usage.roofline.activities
    numbers = {activity: number for number, activity in enumerate(dict.fromkeys(activities.values()))}
    lanes: list[dict[str, Any]] = []
    for core in usage.roofline.program.cores:
        for thread in THREADS:
            segments = _segments(trace.intervals.get((core, thread), []), activities, budget)
            lanes.append(
                {
                    "core": core,
                    "thread": thread,
                    "busy": round(usage.busy((core, thread)), 3),
                    "lengths": np.diff([0, *(round(end) for end, _, _ in segments)]).tolist(),
                    "activities": [numbers[activity] for _, activity, _ in segments],
                    "percents": [round(100 * share) for _, _, share in segments],
                }
            )
    return {
        "cycles": trace.cycles,
        "activities": [
            {
                "kind": a.doing.name,
                "text": str(a),
                "at": a.span and f"{PurePath(a.span.file).name}:{a.span.line}",
            }
            for a in numbers
        ],
        "lanes": lanes,
        "links": [
            [link.noc, *link.source, *link.destination, round(s, 3)] for link, s in usage.links.items() if s
        ],
        "banks": usage.banks,
    }


def _segments(intervals: Sequence[Interval], activities: Activities, budget: int) -> list[Segment]:
    """At most `budget`. A longer history keeps its start as it is, and the rest in equal slices of time."""
    exact: list[Segment] = []
    for interval in intervals:
        activity = activities[interval.op]
        segment = interval.end, activity, float(activity.is_work)
        if exact and exact[-1][1] == activity:
            exact[-1] = segment
        else:
            exact.append(segment)
    if len(exact) <= budget:
        return exact
    head = budget // 2
    return exact[:head] + _slices(exact[head - 1][0], exact[head:], budget - head)


def _slices(start: float, segments: Sequence[Segment], count: int) -> list[Segment]:
    times = np.array([start, *(end for end, _, _ in segments)])
    edges = np.linspace(start, segments[-1][0], count + 1)
    kinds = {activity: number for number, activity in enumerate(dict.fromkeys(a for _, a, _ in segments))}
    which, lengths = np.array([kinds[activity] for _, activity, _ in segments]), np.diff(times)
    totals = [np.concatenate([[0], np.cumsum(lengths * (which == number))]) for number in kinds.values()]
    shares = np.diff([np.interp(edges, times, total) for total in totals]) / np.diff(edges)
    working = shares * np.array([[activity.is_work] for activity in kinds])
    busy = working.sum(axis=0)
    # A slice shows its main work, however little, and else its main wait.
    main = np.where(busy > 0, working, shares).argmax(axis=0)
    activities = list(kinds)
    return [(edges[n + 1], activities[main[n]], math.ceil(busy[n] * 100 - 1e-6) / 100) for n in range(count)]
