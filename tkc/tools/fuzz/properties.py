"""What must hold for every case."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tkc.backends import numpy as numpy_backend
from tkc.backends.sim import simulate
from tkc.backends.tensix.emit import emit
from tkc.base.diagnostics import KernelError
from tkc.base.rounding import Array
from tkc.dialects.text import parse_ir, print_ir, verify_ir
from tkc.dialects.tile import kernel_of
from tkc.passes.levels import is_device_code
from tkc.runtime.driver import Job, compile_job
from tkc.tools.fuzz.bounded import error_of, outside, value_of
from tkc.tools.fuzz.case import Case, Data
from tkc.tools.fuzz.gradients import wrong_gradients
from tkc.tools.fuzz.oracle import expected

Launch = Callable[[Case, ModuleOp, Mapping[str, Array], Mapping[str, float]], dict[str, Array]]
"""Runs a compiled kernel on a device."""

LOOSE = 0.01
"""A tolerance over this share of a result checks little, so the case is also run on sparse data."""


class Failure(Exception):
    def __init__(self, step: str, summary: str, details: str = "") -> None:
        super().__init__(step, summary, details)
        self.step, self.summary, self.details = step, summary, details

    def __str__(self) -> str:
        return f"{self.step}: {self.summary}\n{self.details}".strip()


@dataclass(frozen=True)
class Passed:
    tolerance: float
    """The median over the results' elements, as a share of each result's root mean square, for the
    data that make it least."""
    was_refused: bool = False
    """Whether the case's own schedule was too large for L1."""
    ran_on_device: bool = False
    has_gradients: bool = False
    """Whether it could be differentiated, and had a slope to compare with."""


def check(
    case: Case, every_pass: bool = True, launch: Launch | None = None, most_programs: float = math.inf
) -> Passed:
    """Raises Failure. With `every_pass` the IR is also printed, parsed and run after each pass, and the plan
    is timed and given back. A kernel of more than `most_programs` is not launched."""
    checks = _Checks(case, every_pass)
    try:
        return checks.run(launch, most_programs)
    except Failure:
        raise
    except KernelError as refusal:
        message = refusal.diagnostics[0].message
        is_too_large = "bytes of L1" in message or "would not fit on a core" in str(refusal)
        if is_too_large and case.has_schedule:
            return Passed(0, was_refused=True)
        raise Failure(checks.step, message, str(refusal)) from refusal
    except Exception as crash:
        crash = crash.__cause__ or crash
        frame = traceback.extract_tb(crash.__traceback__)[-1]
        summary = f"{type(crash).__name__} in {Path(frame.filename).name}, {frame.name}"
        raise Failure(checks.step, summary, "".join(traceback.format_exception(crash, limit=-6))) from crash


class _Sample:
    """Data for a case, and the results that they must give."""

    def __init__(self, case: Case, job: Job, kind: Data) -> None:
        self.data, self.note = case.data(job, kind), f", with {kind} data" * (kind is not Data.ORDINARY)
        self.wanted = expected(job, *self.data)
        self.tolerance = max(map(_relative_tolerance, self.wanted.values()))
        self.on_device: Mapping[str, Array] = {}
        """What the last pass gave, if that was device code."""


class _Checks:
    def __init__(self, case: Case, every_pass: bool) -> None:
        self.case, self.every_pass = case, every_pass
        self.step, self.printed = "front end", ""
        self.samples: list[_Sample] = []

    def run(self, launch: Launch | None, most_programs: float) -> Passed:
        job = self.case.prepare()
        self.step = "oracle"
        self.samples.append(first := _Sample(self.case, job, Data.ORDINARY))
        if first.tolerance > LOOSE:
            self.samples.append(_Sample(self.case, job, Data.SPARSE))
        tolerance = min(sample.tolerance for sample in self.samples)
        self.samples.append(_Sample(self.case, job, Data.SPECIAL))
        self.examine("the front end", job.module)
        compiled = compile_job(job, self.after)
        module = compiled.module
        self.step = "sim"
        simulated = [simulate(module, *sample.data) for sample in self.samples]
        for sample, result in zip(self.samples, simulated, strict=True):
            self.compare(result.outputs, sample)
        self.step = "sim, interleaved at random"
        self.require_same(simulate(module, *first.data, seed=self.case.seed).outputs, simulated[0].outputs)
        self.step = "printing C++"
        files = emit(module)
        if self.every_pass:
            self.step = "timing"
            if not 0 < simulated[0].timing.modelled_us < math.inf:
                raise Failure(self.step, "the modelled time makes no sense")
            self.step = "the plan, given back"
            again = self.case.scheduled(compiled.schedule).prepare()
            if emit(compile_job(again).module) != files:
                raise Failure(self.step, "the C++ changed")
        self.step = "gradients"
        if faults := wrong_gradients(job, *first.data):
            raise Failure(self.step, "a gradient is wrong", "\n".join(faults))
        passed = Passed(tolerance, has_gradients=faults is not None)
        if launch is None or len(kernel_of(module).programs) > most_programs:
            return passed
        self.step = "ttnn"
        for sample in self.samples:
            self.compare(launch(self.case, module, *sample.data), sample)
        return replace(passed, ran_on_device=True)

    def after(self, done: ModulePass, module: ModuleOp) -> None:
        self.examine(done.name, module)

    def examine(self, name: str, module: ModuleOp) -> None:
        self.step = f"after {name}"
        if self.every_pass and (text := print_ir(module)) != self.printed:
            self.printed = text
            verify_ir(module)
            parsed = parse_ir(text)
            if print_ir(parsed) != text:
                raise Failure(self.step, "the IR does not parse back to itself")
            for sample in self.samples:
                outputs = numpy_backend.run(parsed, *sample.data)
                self.compare(outputs, sample)
                # Device code has had all its roundings placed.
                self.require_same(outputs, sample.on_device)
                sample.on_device = outputs if is_device_code(module) else {}
        self.step = f"in the pass that follows {name}"

    def require_same(self, outputs: Mapping[str, Array], earlier: Mapping[str, Array]) -> None:
        for name, array in earlier.items():
            if array.tobytes() != outputs[name].tobytes():
                raise Failure(self.step, "the bits changed", f"in `{name}`")

    def compare(self, outputs: Mapping[str, Array], sample: _Sample) -> None:
        for name, wanted in sample.wanted.items():
            is_wrong = outside(outputs[name], wanted)
            if is_wrong.any():
                at = tuple(np.argwhere(is_wrong)[0])
                value, tolerance = value_of(wanted[at]), error_of(wanted[at])
                details = (
                    f"{is_wrong.sum()} of {is_wrong.size} elements; {name}{[int(n) for n in at]} is "
                    f"{outputs[name][at]:.8g}, not {value:.8g} within {tolerance:.3g}{sample.note}"
                )
                raise Failure(self.step, "the result is wrong", details)


def _relative_tolerance(wanted: Array) -> float:
    size = np.sqrt(np.mean(np.square(np.where(np.isfinite(value_of(wanted)), value_of(wanted), 0))))
    return float(np.median(error_of(wanted)) / (size or 1))
