"""Which tiles of each tensor a program reads and writes, for all cores and iterations at once.

That also finds the *contested* tiles, which one program writes twice, or both reads and writes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tkc.backends.machine.checks.fault import fault
from tkc.backends.machine.checks.periods import formulas
from tkc.backends.machine.engine.instances import Flags, Integers, Runs, locate, runs_of, tile_runs_of
from tkc.backends.machine.engine.memory import TensorUse
from tkc.base.diagnostics import error
from tkc.dialects import noc
from tkc.dialects.base import span_of, variables_of
from tkc.dialects.index import TILE_COL, TILE_ROW
from tkc.dialects.records import Role, Storage
from tkc.dialects.tile import KernelOp, ProgramOp, ranges_at
from tkc.dialects.tile.launches import Launch


class Contest(NamedTuple):
    """The pages of a tensor whose accesses in one program need an order."""

    pages: Flags
    filled: Flags  # those that hold a value when the program starts


class _Proved(NamedTuple):
    """A program whose proof holds whichever tiles it moves."""

    read: list[str]
    written: dict[str, Flags]
    moving: dict[str, list[TensorUse]]
    """The uses of each tensor of which it writes other tiles in each of its rounds."""


def tile_name(tensor: str, storage: Storage, page: int) -> str:
    return f"tile {[int(n) for n in np.unravel_index(page, storage.tile_grid)]} of `{tensor}`"


class Coverage:
    """Follows a kernel's programs in order."""

    def __init__(self, kernel: KernelOp) -> None:
        self._tensors = kernel.tensors
        self._filled = {
            name: np.full(op.storage.pages, op.role.data in (Role.INPUT, Role.INOUT))
            for name, op in self._tensors.items()
        }
        self._uncontested: dict[ProgramOp, _Proved] = {}

    def add(self, program: ProgramOp) -> dict[str, Contest]:
        """Checks bounds and that what is read is written at all. The rest needs the program to run."""
        contests: dict[str, Contest] = {}
        uses: dict[str, list[TensorUse]] = {}
        for op in program.walk():
            if isinstance(op, TensorUse):
                uses.setdefault(op.tensor.data.symbol, []).append(op)
        read = [name for name, ops in uses.items() if not all(isinstance(op, noc.WriteOp) for op in ops)]
        writes: dict[str, Flags] = {}
        for name, ops in uses.items():
            filled = self._filled[name]
            written, contested = self._writes(ops, name)
            contested |= self._reads(ops, name, filled, written)
            if contested.any():
                contests[name] = Contest(contested, filled)
            if written.any():
                self._filled[name], writes[name] = filled | written, written
        moving = {name: uses[name] for name in uses if any(_changes(op, program) for op in uses[name])}
        if not contests and self._is_alike_in_all_rounds(program, moving):
            self._uncontested[program] = _Proved(read, writes, {n: moving[n] for n in moving.keys() - read})
        return contests

    def require_filled(self, uses: Mapping[str, TensorUse]) -> None:
        """For tensors of which run-time integers choose the tiles."""
        for name, op in uses.items():
            if not self._filled[name].all():
                first = tile_name(name, self._tensors[name].storage, int(self._filled[name].argmin()))
                raise error(
                    f"{first} has no value yet, and a run-time integer chooses among them", span_of(op)
                )

    def repeat(self, launch: Launch) -> bool:
        """Adds a launch, if the first proof serves: it contests no tile and reads only full tensors."""
        proved = self._uncontested.get(launch.program)
        if proved is None or not all(self._filled[launch.tensor(name)].all() for name in proved.read):
            return False
        moved = {name: self._writes(ops, name, launch.numbers) for name, ops in proved.moving.items()}
        if any(twice.any() for _, twice in moved.values()):
            return False
        for name, written in (proved.written | {name: once for name, (once, _) in moved.items()}).items():
            self._filled[launch.tensor(name)] = self._filled[launch.tensor(name)] | written
        return True

    def _is_alike_in_all_rounds(self, program: ProgramOp, moving: Mapping[str, Sequence[TensorUse]]) -> bool:
        """Whether their numbers only choose data, and which tiles are read or else written."""
        for name, ops in moving.items():
            reads = [op for op in ops if not isinstance(op, noc.WriteOp)]
            unsure = (op for op in reads if isinstance(op, noc.ReadOp) and not op.clipped)
            storage = self._tensors[name].storage
            if 0 < len(reads) < len(ops) or not all(_surely_inside(op, storage) for op in unsure):
                return False
        ops = program.body.walk() if program.rounds else ()
        return not any(
            each.variables & program.first_round.keys() for op in ops for each in formulas(op, False)
        )

    def finish(self) -> None:
        for name, filled in self._filled.items():
            # A ring has a shard on every core up to its producer's last.
            if not filled.all() and not self._tensors[name].memory.data.is_stream:
                tensor = self._tensors[name]
                first = tile_name(name, tensor.storage, int(filled.argmin()))
                missing = len(filled) - int(filled.sum())
                raise error(f"{first} is never written ({missing} of {len(filled)} are not)", span_of(tensor))

    def _writes(
        self, ops: Sequence[TensorUse], name: str, numbers: Mapping[str, int] = {}
    ) -> tuple[Flags, Flags]:
        """The pages that are written at all, and those that are written more than once."""
        storage = self._tensors[name].storage
        once, twice = np.zeros((2, storage.pages), np.bool_)
        for op in ops:
            for runs, pages in _tiles(op, storage, numbers) if isinstance(op, noc.WriteOp) else ():
                distinct, counts = np.unique(pages, return_counts=True)
                twice[distinct[once[distinct] | (counts > 1)]] = True
                twice[pages[runs.times > 1]] = True
                once[distinct] = True
        return once, twice

    def _reads(self, ops: Sequence[TensorUse], name: str, filled: Flags, written: Flags) -> Flags:
        """The `written` pages that are read too."""
        storage = self._tensors[name].storage
        absent, read = ~(filled | written), np.zeros(storage.pages, np.bool_)
        is_settled = filled.all() and not written.any()
        for op in ops:
            if not isinstance(op, noc.ReadOp | noc.GatherOp):
                continue
            if is_settled and (isinstance(op, noc.GatherOp) or op.clipped or _surely_inside(op, storage)):
                continue
            for runs, pages in _tiles(op, storage) if isinstance(op, noc.ReadOp) else _all_tiles(op, storage):
                if (lacking := absent[pages]).any():
                    row = int(lacking.argmax())
                    problem = f"{tile_name(name, storage, int(pages[row]))} is read before it is written"
                    raise fault(op, runs.core(row), problem)
                read[pages] = True
        return read & written


def _changes(op: TensorUse, program: ProgramOp) -> bool:
    return bool(program.rounds) and not variables_of(op).isdisjoint(program.first_round)


def _surely_inside(op: noc.TransferOp, storage: Storage) -> bool:
    rows, cols = op.shape.data
    ranges = ranges_at(op) | {TILE_ROW: (0, rows - 1), TILE_COL: (0, cols - 1)}
    bounds = (expr.bounds(ranges) for expr in op.tensor.data.index)
    return all(low >= 0 and high < size for (low, high), size in zip(bounds, storage.tile_grid, strict=True))


def _tiles(
    op: noc.TransferOp, storage: Storage, numbers: Mapping[str, int] = {}
) -> Iterator[tuple[Runs, Integers]]:
    for runs in tile_runs_of(op, numbers):
        pages, inside = locate(op, storage, runs.values)
        if inside.all():
            yield runs, pages
        elif op.clipped is not None:
            yield runs.select(inside), pages[inside]
        else:
            row = int(inside.argmin())
            index = [int(runs.column(expr)[row]) for expr in op.tensor.data.index]
            problem = (
                f"tile {index} is outside `{op.tensor.data.symbol}`, which has {list(storage.tile_grid)}"
            )
            raise fault(op, runs.core(row), problem, "mark the transfer `clipped` to skip such tiles")


def _all_tiles(op: noc.GatherOp, storage: Storage) -> Iterator[tuple[Runs, Integers]]:
    """A gather may read any tile, so its first run stands for all."""
    if (runs := next(runs_of(op), None)) is not None:
        yield runs.select(np.zeros(storage.pages, np.int64)), np.arange(storage.pages, dtype=np.int64)
