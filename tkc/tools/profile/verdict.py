"""What bounds a program and what would help, in plain words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from tkc.backends.machine.engine.state import Place
from tkc.base.formats import Fidelity, Precision
from tkc.base.formatting import listed, plural, size, times
from tkc.base.placement import Sender, Thread
from tkc.base.schedule import Kind
from tkc.base.schedule.choices import Deal
from tkc.dialects import noc
from tkc.dialects.base import ops_in
from tkc.dialects.records import Role
from tkc.dialects.tile import MatmulOp, kernel_of
from tkc.tools.profile.activity import MOVING, Doing, Lane
from tkc.tools.profile.advice import FAST, Advice
from tkc.tools.profile.floor import Fill, Floor, filled_share, fills_of, microseconds
from tkc.tools.profile.stages import Knobs, teams_of
from tkc.tools.profile.usage import Usage

_SATURATED = 0.7
"""A unit that is this busy explains why the threads that use it are busy too."""
_NOTABLE = 0.15
"""A loss smaller than this share goes unsaid."""


class Cause(StrEnum):
    FPU = "FPU"
    SFPU = "SFPU"
    UNPACK = "unpacker"
    PACKER = "packer"
    DRAM = "DRAM"
    LINK = "NoC link"
    SINGLE_SENDER = "single sender"
    SENDERS = "senders"
    MOVER = "data mover"
    ELEMENTS = "element-by-element reads"
    LAUNCH = "launch"
    IDLE_CORES = "idle cores"
    UNEVEN = "uneven load"
    REPEATED = "repeated work"
    PADDING = "tile padding"
    WAITING = "waiting for data"


_COMPUTE = Cause.FPU, Cause.SFPU, Cause.UNPACK, Cause.PACKER


@dataclass(frozen=True)
class Finding:
    cause: Cause
    text: str
    advice: tuple[Advice, ...]


def findings_of(
    usage: Usage, floor: Floor | None, knobs: Knobs, cores: int, saving: Callable[[str], float]
) -> list[Finding]:
    """The first is the bound, and the rest are other losses. `cores` is how many the chip offers.

    A statement that mends one thing may spoil another, so advice stays only if it has a `saving`.
    """
    judge = _Judge(usage, floor, knobs, cores)
    bound = judge.bound()
    findings: list[Finding] = []
    for finding in (bound, *judge.losses(bound.cause)):
        given = {advice.change for earlier in findings for advice in earlier.advice}
        tried = (
            replace(each, saving=saving(each.change)) for each in finding.advice if each.change not in given
        )
        kept = sorted((each for each in tried if each.saving), key=lambda each: -each.saving)
        findings.append(replace(finding, advice=tuple(kept)))
    return findings


def _finding(cause: Cause, text: str, *advice: tuple[str, str]) -> Finding:
    """Each piece of advice is a thing to write, and what it does. One with nothing to write is left out."""
    return Finding(cause, text, tuple(Advice(what, effect) for what, effect in advice if what))


class _Judge:
    def __init__(self, usage: Usage, floor: Floor | None, knobs: Knobs, cores: int) -> None:
        self.usage, self.floor, self.knobs, self.cores = usage, floor, knobs, cores
        self.roofline, self.busy = usage.roofline, usage.utilisation()
        self.program, self.target = self.roofline.program, self.roofline.target
        self.kernel = kernel_of(self.program)
        launch = self.target.compute.launch_cycles
        self.launch_share = launch / (launch + usage.cycles)

    def bound(self) -> Finding:
        busy, lane = self.busy, self.usage.busiest(Thread.READER, Thread.WRITER)
        fabric, mover = max(busy.dram, busy.noc), self.usage.busy(lane)
        if self.launch_share >= 0.5:
            return self.launch()
        if busy.compute >= max(fabric, min(mover, _SATURATED)) and busy.compute >= mover - _NOTABLE:
            return self.compute()
        if fabric >= min(mover, _SATURATED):
            return self.dram() if busy.dram >= busy.noc else self.link()
        gathering, sending = (self.usage.share(lane, doing) for doing in (Doing.GATHER, Doing.MULTICAST))
        if gathering >= mover / 2:
            return self.elements(lane)
        return self.sender(lane) if sending >= _NOTABLE * mover else self.mover(lane)

    def losses(self, bound: Cause) -> Iterator[Finding]:
        if bound is Cause.LAUNCH:
            return
        yield from self.padding(bound)
        if bound not in (Cause.DRAM, Cause.LINK):
            yield from self.spread()
        if bound in _COMPUTE:
            yield from self.repeated()
            yield from self.waiting()
        if self.launch_share >= _NOTABLE:
            yield self.launch()

    def launch(self) -> Finding:
        text = (
            f"The launch takes {self.launch_share:.0%} of the time: there is little work to set against it."
        )
        return _finding(Cause.LAUNCH, text)

    def compute(self) -> Finding:
        busy, knobs = self.busy, self.knobs
        fast = FAST if self.kernel.precision.data is not Precision.FAST else ""
        is_cut = knobs.stage and any(op.pieces for op in ops_in(knobs.stage, MatmulOp))
        pieces = " 32-bit operands are multiplied in pieces." if is_cut else ""
        if busy.packer > busy.fpu + busy.sfpu + busy.unpack:
            return _finding(
                Cause.PACKER,
                f"The packer is busy {busy.packer:.0%} of the time, and the math thread waits for it.",
                (knobs.longer_sums(), "packs partial sums less often."),
                (fast, "packs 16 bits where it can, at some cost in accuracy."),
            )
        if busy.fpu >= max(busy.sfpu, busy.unpack):
            fidelity = self.program.fidelity.data
            lower = knobs.setting(Kind.FIDELITY, [""], list(Fidelity)[max(0, fidelity.phases - 2)])
            return _finding(
                Cause.FPU,
                f"The FPU is multiplying {busy.fpu:.0%} of the time, at {fidelity}.{pieces}",
                (lower, f"saves one phase in {fidelity.phases}, at some cost in accuracy."),
                (fast, "takes fewer phases in every product, at some cost in accuracy."),
            )
        if busy.sfpu >= busy.unpack:
            core = max(self.program.cores, key=lambda core: self.roofline.sfpu[core])
            most = self.usage.longest((core, Thread.COMPUTE), Doing.VECTOR, Doing.MATMUL)
            where = f" on line {most.span.line}" if most.span else ""
            return _finding(
                Cause.SFPU,
                f"The SFPU is busy {busy.sfpu:.0%} of the time, most of all for `{most.subject}`{where}."
                + pieces,
                (fast, "takes cheaper routines where there are any, at some cost in accuracy."),
            )
        return _finding(
            Cause.UNPACK,
            f"Unpacking and setting up take {busy.unpack:.0%} of the time, more than the arithmetic.",
            (knobs.longer_sums(), "sets up less often."),
            (fast, "allows subblocks twice as large, at some cost in accuracy."),
        )

    def dram(self) -> Finding:
        moved = self.roofline.dram_bytes("read") + self.roofline.dram_bytes("write")
        text = f"The DRAM banks are busy {self.busy.dram:.0%} of the time, moving {size(moved)}."
        if (turning := self.roofline.turning_share) >= _NOTABLE:
            text += f" Of that, {turning:.0%} is lost turning between reads and writes."
        banks = self.usage.banks
        if max(banks) > 1.5 * sum(banks) / len(banks):
            text += f" The pages fall unevenly, and bank {banks.index(max(banks))} has the most."
        less, advice = self.less_traffic()
        return _finding(Cause.DRAM, f"{text} {less}", *advice)

    def link(self) -> Finding:
        links, streams = self.usage.links, self.roofline.streams
        text = f"One NoC link is busy or blocked {self.busy.noc:.0%} of the time"
        if links:
            link = max(links, key=links.__getitem__)
            text += f": NoC {link.noc}, from router {link.source} to {link.destination}"
        less, advice = self.less_traffic()
        uphill = dict.fromkeys(s.tensor for s in streams if s.in_dram and s.direction == "read" and s.noc)
        crossed = self.roofline.program.crossed_columns
        in_line = [
            name for name in self.roofline.group_sizes if self.knobs.chosen(Kind.SENDER, name) is Sender.FIRST
        ]
        return _finding(
            Cause.LINK,
            f"{text}. The DRAM banks are busy {self.busy.dram:.0%}. {less}",
            (self.knobs.setting(Kind.MOVER, uphill, Thread.READER), "reads on NoC 0, which suits DRAM."),
            (self.knobs.setting(Kind.CROSS, [""] * (not crossed), True), "shares the load between the NoCs."),
            (self.knobs.setting(Kind.SENDER, in_line, Sender.DIAGONAL), "spreads the reads over more links."),
            *advice,
        )

    def less_traffic(self) -> tuple[str, list[tuple[str, str]]]:
        tensors, read = self.kernel.tensors, Counter[str]()
        in_dram = [stream for stream in self.roofline.streams if stream.in_dram]
        for stream in in_dram:
            read[stream.tensor] += int(stream.nbytes.sum()) * (stream.direction == "read")
        spilled = [name for name in read if tensors[name].role.data is Role.TEMPORARY]
        places = ", ".join(f"{name} = l1" for name in spilled)
        advice = [(places and f"`place {places}`", "stays out of DRAM.")]
        name = max(read, key=lambda name: read[name] - tensors[name].storage.bytes, default=None)
        if name is None or read[name] - tensors[name].storage.bytes <= _NOTABLE * read.total():
            return "Little or nothing is read twice.", advice
        ratio = read[name] / tensors[name].storage.bytes
        shared = self.knobs.setting(Kind.SENDER, [name], Sender.DIAGONAL)
        return f"`{name}` is read {times(ratio)} over.", [
            ("" if name in self.roofline.group_sizes else shared, "reads it once for a group of cores."),
            (self.knobs.more_reuse(name), f"uses each block of `{name}` more often."),
            (self.knobs.keep(), "holds in L1 what is needed again."),
            *advice,
        ]

    def elements(self, lane: Lane) -> Finding:
        shares = self.usage.shares(lane, [Doing.GATHER])
        looks_up = any(op.lookups is not None for op in ops_in(self.program, noc.GatherOp))
        reason = "indices come from a tensor" if looks_up else "a slice or reshape cuts across tiles of 32x32"
        return _finding(
            Cause.ELEMENTS,
            f"The {lane[1]} spends {sum(shares.values()):.0%} of the time reading {listed(shares)} "
            f"element by element, because {reason}.",
            (self.other_mover(lane, shares), "shares the work with the other data mover."),
        )

    def sender(self, lane: Lane) -> Finding:
        usage, knobs, (core, _) = self.usage, self.knobs, lane
        sent = usage.shares(lane, [Doing.MULTICAST])
        tensor, cores = next(iter(sent)), len(self.program.cores)
        senders = sum(
            tensor in usage.shares((other, lane[1]), [Doing.MULTICAST]) for other in self.program.cores
        )
        work = (
            f"reads {listed(sent)} ({usage.share(lane, Doing.READ):.0%} of the time) and multicasts "
            f"({sum(sent.values()):.0%}) in turn"
        )
        waiting = f"compute is busy only {self.busy.compute:.0%}"
        if senders == 1:
            text = f"A single sender, core {core}, {work}, while the other {cores - 1} cores wait: {waiting}."
        else:
            text = f"The {senders} senders cannot keep up. The busiest, core {core}, {work}, and {waiting}."
        return _finding(
            Cause.SINGLE_SENDER if senders == 1 else Cause.SENDERS,
            text,
            (knobs.two_dimensional(), "gives each row and each column its own sender."),
            (knobs.more_reuse(tensor), f"does more work with each block of `{tensor}` that is sent."),
            (self.other_mover(lane, sent), "sends on both NoCs."),
            (knobs.setting(Kind.LINKED, sent, True), "sets the path up once for each block."),
            (knobs.deeper(sent), "sends one block while the last is used."),
        )

    def mover(self, lane: Lane) -> Finding:
        shares = self.usage.shares(lane, MOVING)
        tensor = next(iter(shares))
        return _finding(
            Cause.MOVER,
            f"The {lane[1]} of core {lane[0]} is moving {listed(shares)} {self.usage.busy(lane):.0%} of the "
            "time, though no bank or link is full: it waits for each block in turn.",
            (self.knobs.larger_transfers(tensor), "has more tiles in flight at once."),
            (self.knobs.deeper(shares), "moves one block while another is used."),
            (self.knobs.keep(), "holds in L1 what is needed again."),
        )

    def other_mover(self, lane: Lane, tensors: Iterable[str]) -> str:
        other = Thread.WRITER if lane[1] is Thread.READER else Thread.READER
        is_free = self.usage.busy((lane[0], other)) < 0.5
        return self.knobs.setting(Kind.MOVER, list(tensors)[1:2] if is_free else [], other)

    def spread(self) -> Iterator[Finding]:
        used, knobs = len(self.program.cores), self.knobs
        if used <= self.cores * (1 - _NOTABLE):
            yield _finding(
                Cause.IDLE_CORES,
                f"It runs on {plural(used, 'core')} of {self.cores}.",
                (knobs.two_dimensional(), "deals out two loops."),
                (knobs.shorter_blocks(), "makes more blocks to deal out."),
            )
        if teams := teams_of(self.program):
            yield from self.teams(teams)
        elif (evenness := self.evenness()) <= 1 - _NOTABLE:
            is_ragged = float(self.roofline.math.mean()) < (1 - _NOTABLE) * float(self.roofline.math.max())
            yield _finding(
                Cause.UNEVEN,
                f"The cores are unevenly loaded: the average one has {evenness:.0%} of the busiest's work.",
                (knobs.two_dimensional(), "deals out two loops."),
                (knobs.shorter_blocks(), "deals the work out more finely."),
                (knobs.setting(Kind.DEAL, [""] * is_ragged, Deal.STRIDED), "mixes long and short blocks."),
            )

    def teams(self, teams: dict[str, list[Place]]) -> Iterator[Finding]:
        busy = {
            name: max(self.usage.busy((core, thread)) for core in cores for thread in Thread)
            for name, cores in teams.items()
        }
        slow, fast = (pick(busy, key=busy.__getitem__) for pick in (max, min))
        if busy[fast] <= busy[slow] * (1 - _NOTABLE):
            work, both = {n: busy[n] * len(teams[n]) for n in (slow, fast)}, len(teams[slow] + teams[fast])
            more = max(1, min(both - 1, round(both * work[slow] / (sum(work.values()) or 1))))
            yield _finding(
                Cause.UNEVEN,
                f"Of the streamed stages, `{slow}` is busy {busy[slow]:.0%} of the time on "
                f"{plural(len(teams[slow]), 'core')}, and `{fast}` only {busy[fast]:.0%}.",
                (
                    f"`stage {slow} {{ cores {more} }}; stage {fast} {{ cores {both - more} }}`",
                    "evens them out.",
                ),
            )

    def evenness(self) -> float:
        """Rounds past the end of a loop are computed, and so show only in what is written."""
        written = np.zeros(self.program.grid.data)
        for stream in self.roofline.streams:
            written += stream.nbytes * (stream.direction == "write")
        loads = [load for load in (written, self.roofline.math) if load.any()]
        return min((float(load.mean() / load.max()) for load in loads), default=1.0)

    def repeated(self) -> Iterator[Finding]:
        done = microseconds(self.target, float(self.roofline.fpu.sum())) / self.cores
        ratio = done / self.floor.fpu_us if self.floor and self.floor.fpu_us else 0
        if ratio * self.evenness() >= 1 + _NOTABLE:
            yield _finding(
                Cause.REPEATED,
                f"The FPU does {times(ratio)} the products needed: the rest are repeats or padding.",
                (self.knobs.keep(), "computes once what is needed again."),
            )

    def padding(self, bound: Cause) -> Iterator[Finding]:
        """Of the values that the busy unit computes, or else of the tensors that are moved."""
        fills, of_products = list[Fill](), self.busy.fpu >= self.busy.sfpu
        if bound not in _COMPUTE:
            for each in self.roofline.streams:
                storage, nbytes = self.kernel.tensors[each.tensor].storage, float(each.nbytes.sum())
                is_whole = nbytes >= storage.bytes and each.page_bytes == storage.tensor.dtype.tile_bytes
                fills.append(
                    Fill(each.tensor, storage.tensor.shape, nbytes, filled_share(storage) if is_whole else 1)
                )
        elif self.knobs.stage:
            fills = fills_of(self.knobs.stage, of_products)
            if not of_products and sum(each.cost for each in fills) > self.roofline.sfpu.sum():
                return  # The plan lays these values out in some better way.
        wasted = [each.cost * (1 - each.share) for each in fills]
        if (share := sum(wasted) / (sum(each.cost for each in fills) or 1)) >= _NOTABLE:
            what = "work" if bound in _COMPUTE else "traffic"
            worst, is_product = fills[wasted.index(max(wasted))], of_products and bound in _COMPUTE
            yield _finding(
                Cause.PADDING,
                f"About {share:.0%} of the {what} is tile padding: the last "
                f"two axes are rounded up to 32, and `{worst.name}` has {'an operand of ' * is_product}shape "
                f"{list(worst.shape)}.",
            )

    def waiting(self) -> Iterator[Finding]:
        waits = self.usage.shares(self.usage.busiest(Thread.COMPUTE), (Doing.AWAIT_DATA, Doing.AWAIT_ROOM))
        waits = {name: share for name, share in waits.items() if name in self.kernel.tensors}
        if sum(waits.values()) >= _NOTABLE:
            yield _finding(
                Cause.WAITING,
                f"Compute waits {sum(waits.values()):.0%} of the time, most of all on `{next(iter(waits))}`.",
                (self.knobs.deeper(waits), "moves one block while another is used."),
            )
