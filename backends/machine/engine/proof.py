"""The checker: proves that a kernel's programs fit the chip, and neither hang nor race.

docs/checker.md says what is proved, and why one run is enough.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain

from xdsl.dialects.builtin import ModuleOp

from tkc.backends.machine.checks.buffers import BufferRules
from tkc.backends.machine.checks.coverage import Contest, Coverage
from tkc.backends.machine.checks.form import check_form
from tkc.backends.machine.checks.launches import check_launches
from tkc.backends.machine.checks.lengths import Lengths
from tkc.backends.machine.checks.lockstep import Lockstep
from tkc.backends.machine.checks.order import History
from tkc.backends.machine.checks.positions import check_positions
from tkc.backends.machine.checks.races import TensorRules
from tkc.backends.machine.checks.setup import SetupRules
from tkc.backends.machine.checks.shards import check_shards
from tkc.backends.machine.checks.signals import SignalRules
from tkc.backends.machine.checks.transfers import TransferRules
from tkc.backends.machine.engine.engine import Engine
from tkc.backends.machine.engine.limits import check_limits
from tkc.base.diagnostics import Diagnostic, KernelError
from tkc.dialects.base import looked_up_in
from tkc.dialects.tile import KernelOp, ProgramOp, every_launch, kernel_of


def check_kernel(module: ModuleOp) -> None:
    """Raises KernelError at the first fault in a verified module."""
    kernel = kernel_of(module)
    check_form(kernel)
    check_launches(kernel)
    check_limits(kernel)
    check_shards(kernel)
    prove_programs(kernel)


def prove_programs(kernel: KernelOp, inits: bool = True) -> None:
    """Without `inits`, for IR from before `insert-inits`, the compute engines' set-up is not checked."""
    coverage = Coverage(kernel)
    for launch in every_launch(kernel):
        if launch.op is launch.program and not any(launch.numbers.values()):
            _prove(launch.program, coverage, inits)
        elif not coverage.repeat(launch):
            with _added(launch.written_out(), kernel) as program:
                _prove(program, coverage, inits)
    coverage.finish()


@contextmanager
def _added(program: ProgramOp, kernel: KernelOp) -> Generator[ProgramOp]:
    kernel.body.block.add_op(program)
    try:
        yield program
    finally:
        program.detach()


def _prove(program: ProgramOp, coverage: Coverage, inits: bool) -> None:
    if not looked_up_in(program):
        return prove_program(program, coverage.add(program), inits)
    check_positions(program)
    with _added(program.clone(), kernel_of(program)) as copy:
        lengths = Lengths(copy)
        coverage.require_filled(lengths.unsure)
        contests = coverage.add(copy)
        for case in chain([""], lengths.shorter()):
            try:
                prove_program(copy, contests, inits)
            except KernelError as failure:
                first, *others = failure.diagnostics
                notes = (*first.notes, *[Diagnostic(f"that is when, {case}")] * bool(case))
                raise KernelError(replace(first, notes=notes), *others) from None
            lengths.check_balance()


def prove_program(program: ProgramOp, contests: Mapping[str, Contest], inits: bool = True) -> None:
    """The part of the proof that runs the program."""
    workers = len(program.cores) * (len(program.threads) if program.threaded else 1)
    histories = [History(number, workers) for number in range(workers)]
    transfers = TransferRules(histories)
    signals = SignalRules(histories, transfers)
    rules = transfers, BufferRules(histories, transfers), signals
    rules += (SetupRules(),) if inits else ()
    tensors = TensorRules(contests, transfers)
    clock = Lockstep(lambda: tuple(each.summary() for each in rules), signals, tensors.follows)
    Engine(program, clock, [*rules, tensors]).run()
