"""Examines the IR after each pass, to find the first that spoils it."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from enum import StrEnum
from functools import partial

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tkc.backends import numpy as numpy_backend
from tkc.backends.machine.checks.form import check_form
from tkc.backends.machine.engine.limits import check_limits
from tkc.backends.machine.engine.proof import prove_programs
from tkc.base.diagnostics import Diagnostic, KernelError, error
from tkc.base.formats import DType, Precision
from tkc.base.rounding import Array
from tkc.dialects import tile
from tkc.dialects.text import verify_ir
from tkc.passes.device.check import Check
from tkc.passes.device.insert_inits import InsertInits
from tkc.passes.levels import is_device_code, lacks_inits
from tkc.runtime.arrays import relative_error
from tkc.runtime.driver import PassCrash, run_passes
from tkc.runtime.host_memory import check_fits_host
from tkc.runtime.random_inputs import random_inputs

_TOLERANCES = {DType.I32: 0.0, DType.F32: 0.02, DType.BF16: 0.02, DType.BFP8: 0.04, DType.BFP4: 0.25}
"""By the format of a result. Even one in f32 may come by way of a bf16 operand of a product."""
_FAST_TOLERANCE = 0.06


class Fault(StrEnum):
    CRASH = "it crashes"
    INVALID = "the IR is not valid"
    UNSAFE = "the program may hang or race"
    TOO_BIG = "the program exceeds a limit"
    CHANGED = "the results change"


class BadPass(KernelError):
    def __init__(self, name: str, fault: Fault, evidence: Sequence[Diagnostic]) -> None:
        super().__init__(Diagnostic(f"the first bad pass is `{name}`: {fault}", notes=tuple(evidence)))
        self.name, self.fault = name, fault


class Watch:
    """Made from the IR before the first pass, and called after each. It raises BadPass.

    Down to the device a pass may move a rounding, so results are compared with the first within a tolerance.
    From there on they must keep their bits.
    """

    def __init__(
        self,
        module: ModuleOp,
        seed: int = 0,
        tensors: Mapping[str, Array] | None = None,
        scalars: Mapping[str, float] | None = None,
        tolerance: float | None = None,
    ) -> None:
        check_fits_host(module)
        kernel = tile.kernel_of(module)
        self._has_inits = is_device_code(module) and not lacks_inits(module)
        if is_device_code(module):
            check_form(kernel)
            prove_programs(kernel, self._has_inits)
        self.sample = random_inputs(module, partial(numpy_backend.run, module), seed, tensors, scalars)
        self._exact = self.sample.results if is_device_code(module) else None
        least = _FAST_TOLERANCE if kernel.precision.data is Precision.FAST else 0.0
        self._tolerances = {
            name: max(least, _TOLERANCES[op.type.data.dtype]) if tolerance is None else tolerance
            for name, op in kernel.tensors.items()
        }
        self.too_big: BadPass | None = None
        """Blames the pass since which the program has not fitted. A later pass may still mend that."""
        self.changes: list[tuple[str, float]] = []
        """Each good pass, and how far its results are from the first."""

    def __call__(self, done: ModulePass, module: ModuleOp) -> None:
        with _blaming(done, Fault.INVALID):
            verify_ir(module)
        if on_device := is_device_code(module):
            self._prove(done, module)
        with _blaming(done, Fault.CHANGED):
            results = numpy_backend.run(module, self.sample.tensors, self.sample.scalars)
            change = max((self._compare(name, results[name]) for name in self.sample.results), default=0.0)
        self.changes.append((done.name, change))
        self._exact = results if on_device else None

    def _prove(self, done: ModulePass, module: ModuleOp) -> None:
        kernel = tile.kernel_of(module)
        self._has_inits |= isinstance(done, InsertInits)
        with _blaming(done, Fault.UNSAFE):
            check_form(kernel)
            prove_programs(kernel, self._has_inits)
        try:
            check_limits(kernel)
            self.too_big = None
        except KernelError as failure:
            self.too_big = self.too_big or BadPass(done.name, Fault.TOO_BIG, failure.diagnostics)

    def _compare(self, name: str, found: Array) -> float:
        if self._exact is not None and not np.array_equal(found, self._exact[name], equal_nan=True):
            raise error(f"{_difference(name, found, self._exact[name])}, where no bit should change")
        wanted, tolerance = self.sample.results[name], self._tolerances[name]
        if (change := relative_error(found, wanted)) > tolerance:
            raise error(f"{_difference(name, found, wanted)}, where the tolerance is {tolerance:g}")
        return change


def first_bad_pass(module: ModuleOp, passes: Sequence[ModulePass], watch: Watch) -> BadPass | None:
    """Changes `module`. A pass that refuses the kernel is not at fault, so its error goes through."""
    try:
        run_passes(module, [each for each in passes if not isinstance(each, Check)], watch)
    except BadPass as bad:
        return bad
    except PassCrash as crash:
        return BadPass(crash.culprit.name, Fault.CRASH, [Diagnostic(str(crash))])
    return watch.too_big if any(isinstance(each, Check) for each in passes) else None


@contextmanager
def _blaming(done: ModulePass, fault: Fault) -> Generator[None]:
    try:
        yield
    except KernelError as failure:
        raise BadPass(done.name, fault, failure.diagnostics) from failure
    except MemoryError:
        raise
    except Exception as failure:
        # Spoilt IR can break whatever reads it, in any way.
        raise BadPass(done.name, fault, [Diagnostic(f"{type(failure).__name__}: {failure}")]) from failure


def _difference(name: str, found: Array, wanted: Array) -> str:
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(found.astype(np.float64) - wanted), nan=np.inf)
    gaps = np.where((found == wanted) | (np.isnan(found) & np.isnan(wanted)), 0.0, gaps)
    place = tuple(int(n) for n in np.unravel_index(gaps.argmax(), gaps.shape))
    example = f"{name}{list(place)} is {found[place]:g} and was {wanted[place]:g}"
    return f"{example}; `{name}` has a relative error of {relative_error(found, wanted):.1e}"
