"""A call of a kernel that torch records. It saves its inputs for the kernel that `tkc grad` would print."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

from tkc.base.diagnostics import quoting
from tkc.dialects import tile
from tkc.dialects.base import span_of
from tkc.dialects.builder import Builder
from tkc.dialects.records import Role
from tkc.frontends.grad import Backward
from tkc.frontends.tk import TensorParameter, as_written
from tkc.runtime import host_tensors
from tkc.runtime.arrays import as_argument, as_number
from tkc.runtime.driver import Job, Subject
from tkc.runtime.execution import Executable
from tkc.runtime.train import autograd
from tkc.runtime.train.program import subject_of

Values = Mapping[str, Any]


class Differentiable:
    """A kernel at fixed sizes, with the kernels that are derived from it. `write` builds it afresh."""

    def __init__(self, origin: Subject, write: Callable[[], Builder]) -> None:
        self._origin, self._write = origin, write
        self._backwards: dict[tuple[str, ...], Differentiable] = {}

    def record(self, values: Values, backend: str, run: Callable[[], Values]) -> dict[str, Any]:
        """The outputs that `run` gives, as functions of `values` in torch's graph."""
        outputs: dict[str, Any] = {}

        def forward() -> tuple[Sequence[Any], autograd.Backward]:
            outputs.update(run())
            return list(outputs.values()), partial(self._backward, list(values), list(outputs), backend)

        recorded = autograd.record(forward, list(values.values()))
        return dict(zip(outputs, recorded, strict=True))

    def _backward(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        backend: str,
        values: Sequence[Any],
        seeds: Sequence[Any],
        wanted: Sequence[bool],
    ) -> list[Any]:
        wrt = tuple(name for name, is_wanted in zip(inputs, wanted, strict=True) if is_wanted)
        if wrt not in self._backwards:
            self._backwards[wrt] = Differentiable(self._origin, lambda: Backward(self._write(), wrt).kernel())
        given = dict(zip(inputs, values, strict=True))
        given |= {
            f"d_{name}": seed for name, seed in zip(outputs, seeds, strict=True) if seed.is_floating_point()
        }
        run = partial((derived := self._backwards[wrt])._run, given, backend)
        with quoting(self._origin.texts):
            found = derived.record(given, backend, run) if autograd.is_recorded(given.values()) else run()
        return [found.get(f"d_{name}") for name in inputs]

    @cached_property
    def _executable(self) -> Executable:
        return Executable(subject_of(self._write(), self._origin.options, self._origin.texts))

    def _run(self, values: Values, backend: str) -> dict[str, Any]:
        kernel, arrays = tile.kernel_of(self._executable.job.module), dict[str, Any]()
        dtypes = {name: op.type.data.dtype for name, op in kernel.tensors.items()}
        for name in values.keys() & dtypes.keys():
            span = span_of(kernel.tensors[name])
            assert span is not None
            array = host_tensors.to_array(
                values[name], TensorParameter(name, Role.INPUT, dtypes[name], (), span)
            )
            arrays[name] = as_argument(array, name, dtypes[name], span)
        scalars = {name: as_number(values[name], name, None) for name in values.keys() - dtypes.keys()}
        results = self._executable.run(backend, arrays, scalars).results
        return {
            name: host_tensors.from_array(x, dtypes[name], list(values.values()))
            for name, x in results.items()
        }


_KNOWN: WeakKeyDictionary[Executable, Differentiable] = WeakKeyDictionary()


def differentiable(executable: Executable) -> Differentiable:
    job, options = executable.job, executable.job.options
    assert isinstance(job, Job)
    write = partial(as_written, job.source, job.kernel, job.dims, options.target, options.precision)
    return _KNOWN.setdefault(executable, Differentiable(job, write))
