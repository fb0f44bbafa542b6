"""The trace in Chrome's JSON format, which Perfetto loads: a process of three threads for each core."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tkc.dialects.tile import kernel_of
from tkc.tools.profile.activity import THREADS
from tkc.tools.profile.report import Profile

_EVENTS_AT_ONCE = 4096


def render_trace(profile: Profile) -> bytes:
    events = _events(profile)
    batches = iter(lambda: list(islice(events, _EVENTS_AT_ONCE)), [])
    body = b",\n".join(json.dumps(batch, separators=(",", ":"))[1:-1].encode() for batch in batches)
    return b'{"displayTimeUnit":"ns","traceEvents":[\n%b\n]}\n' % body


def _events(profile: Profile) -> Iterator[dict[str, Any]]:
    target = kernel_of(profile.compiled.module).target
    threads = {thread: number for number, thread in enumerate(THREADS)}
    cores = sorted({core for trace in profile.traces for core, _ in trace.intervals}, key=lambda c: c[::-1])
    processes = {core: 1 + (1 + number) * len(threads) for number, core in enumerate(cores)}
    yield _name("process", 1, 1, "programs")
    for core, process in processes.items():
        yield _name("process", process, process, f"core {core}")
        yield from (_name("thread", process, process + number, thread) for thread, number in threads.items())

    def timed(start: float, end: float) -> dict[str, Any]:
        # Whole nanoseconds at both ends, since Perfetto drops a slice that overlaps its neighbour.
        first, last = round(start / target.clock_ghz), round(end / target.clock_ghz)
        return {"ph": "X", "ts": first / 1000, "dur": (last - first) / 1000}

    now = 0.0
    for program, usage, trace in zip(profile.summary.programs, profile.usages, profile.traces, strict=True):
        launched, now = now, now + target.compute.launch_cycles
        name = program.name + " (long loops shortened)" * program.extrapolated
        yield {"name": "launch", "pid": 1, "tid": 1, **timed(launched, now)}
        yield {"name": name, "pid": 1, "tid": 1, **timed(now, now + trace.cycles)}
        labels = {
            op: {"name": str(a), "args": {"at": str(a.span)}} for op, a in usage.roofline.activities.items()
        }
        for (core, thread), intervals in trace.intervals.items():
            lane = {"pid": processes[core], "tid": processes[core] + threads[thread]}
            for each in intervals:
                category = "stalled" if each.stalled else "busy"
                yield {**labels[each.op], "cat": category, **lane, **timed(now + each.start, now + each.end)}
        now += trace.cycles


def _name(what: str, process: int, thread: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": f"{what}_name", "pid": process, "tid": thread, "args": {"name": name}}
