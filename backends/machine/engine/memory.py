"""What a kernel's tensors take of L1 and DRAM, and when."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from tkc.base.formats import ceil_div
from tkc.base.targets import Target
from tkc.dialects import noc
from tkc.dialects.base import Op, ops_in
from tkc.dialects.records import Role, Rounds, Storage
from tkc.dialects.tile import KernelOp, LaunchOp, ProgramOp, TensorOp, launches_of

TensorUse = noc.TransferOp | noc.GatherOp


def tensor_l1_bytes(storage: Storage, target: Target) -> int:
    """What a tensor takes of each core's L1. The allocator gives up the same addresses on every core."""
    if not storage.memory.in_l1:
        return 0
    if storage.memory.shards:
        return storage.l1_bytes_per_core
    return _bank_bytes(storage, math.prod(target.grid), target)


def tensor_dram_bytes(storage: Storage, target: Target) -> int:
    """What a tensor takes of DRAM, where it has as many pages in every bank."""
    return 0 if storage.memory.in_l1 else _bank_bytes(storage, target.dram_banks, target) * target.dram_banks


def _bank_bytes(storage: Storage, banks: int, target: Target) -> int:
    if not storage.row_major:
        return ceil_div(storage.pages, banks) * storage.tensor.dtype.tile_bytes
    alignment = target.dram_read_alignment
    return ceil_div(storage.rows, banks) * ceil_div(storage.row_bytes, alignment) * alignment


def lifetimes(uses: Sequence[Iterable[str]], arguments: Iterable[str]) -> dict[str, range]:
    """When each tensor takes up memory, given those that each program uses: an argument throughout, and a
    temporary from its first use to its last."""
    lives: dict[str, range] = {}
    for n, names in enumerate(uses):
        for name in names:
            lives[name] = range(lives[name].start if name in lives else n, n + 1)
    return lives | dict.fromkeys(arguments, range(len(uses)))


class L1Map(NamedTuple):
    """Tensors hang from the top of L1, and buffers stand on its bottom. They may not pass the lowest
    tensor, so the hole that a freed temporary leaves above that is of use only to another temporary."""

    arguments: int
    """The bytes at the very top."""
    depths: dict[str, range]
    """For each temporary, the bytes that it has, counted downwards from the arguments."""
    held: list[int]
    """For each program, all that its buffers cannot have."""


def map_l1(
    storages: Mapping[str, Storage], arguments: Iterable[str], uses: Sequence[Iterable[str]], target: Target
) -> L1Map:
    """Each temporary takes the highest hole that it fits, as tt-metal's allocator would give it. Of those
    that one program makes, the longest-lived goes first, and a stream's ring last."""
    sizes = {name: size for name, each in storages.items() if (size := tensor_l1_bytes(each, target))}
    top = sum(sizes.pop(name, 0) for name in arguments)
    lives, born = lifetimes(uses, ()), defaultdict[int, list[str]](list)
    for name in filter(lives.__contains__, sizes):
        born[lives[name].start].append(name)
    depths, held, live = dict[str, range](), list[int](), list[str]()
    for n in range(len(uses)):
        live = [name for name in live if n in lives[name]]
        for name in sorted(born[n], key=lambda name: (-lives[name].stop, storages[name].memory.is_stream)):
            start = 0
            for other in sorted(map(depths.__getitem__, live), key=lambda taken: taken.start):
                if other.start - start >= sizes[name]:
                    break
                start = other.stop
            depths[name] = range(start, start + sizes[name])
            live.append(name)
        held.append(top + max((depths[name].stop for name in live), default=0))
    return L1Map(top, depths, held)


def arguments_of(kernel: KernelOp) -> list[str]:
    return [name for name, op in kernel.tensors.items() if op.role.data is not Role.TEMPORARY]


def tensors_named(program: ProgramOp) -> set[str]:
    return {op.tensor.data.symbol for op in ops_in(program, Op) if isinstance(op, TensorUse)}


def _uses(kernel: KernelOp) -> list[set[str]]:
    named = {program: tensors_named(program) for program in kernel.programs}
    launches = launches_of(kernel)
    uses = [set(map(launch.tensor, named[launch.program])) for launch in launches]
    return through_rounds(uses, [launch.program.rounds for launch in launches])


def through_rounds(uses: Sequence[Iterable[str]], rounds: Sequence[Sequence[Rounds]]) -> list[set[str]]:
    """Programs that take turns hold each other's tensors, and both of each pair that they swap."""
    held: list[set[str]] = []
    for loops, group in groupby(zip(uses, rounds, strict=True), lambda pair: pair[1][:1]):
        members = [
            {*names, *(name for each in own for pair in each.swaps for name in pair)} for names, own in group
        ]
        held += [set[str]().union(*members)] * len(members) if loops else members
    return held


def l1_map_of(kernel: KernelOp) -> L1Map:
    storages = {name: op.storage for name, op in kernel.tensors.items()}
    return map_l1(storages, arguments_of(kernel), _uses(kernel), kernel.target)


def live_tensors(kernel: KernelOp) -> dict[ProgramOp | LaunchOp, list[TensorOp]]:
    lives, tensors = lifetimes(_uses(kernel), arguments_of(kernel)), kernel.tensors
    return {
        launch.op: [op for name, op in tensors.items() if n in lives.get(name, ())]
        for n, launch in enumerate(launches_of(kernel))
    }
