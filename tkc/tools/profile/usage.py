"""How busy each unit, thread, link and bank of one program is. A share is of its time without the launch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from tkc.backends.machine.timing.routes import Link
from tkc.backends.machine.timing.run import Trace
from tkc.base.placement import Thread
from tkc.tools.profile.activity import COMPUTING, MOVING, Activity, Doing, Effort, Lane, effort_of
from tkc.tools.profile.roofline import Roofline


@dataclass(frozen=True)
class Utilisation:
    """On the core, link or bank where the share is highest."""

    fpu: float
    sfpu: float
    unpack: float
    """The rest of the math thread: copies into DST, operands that come late, inits and handovers."""
    packer: float
    compute: float
    reader: float
    writer: float
    dram: float
    noc: float


class Usage:
    """From a trace if there is one, and else from the roofline alone."""

    def __init__(self, roofline: Roofline, cycles: float, trace: Trace | None) -> None:
        self.roofline, self.cycles = roofline, max(1.0, cycles)
        self._traced_cycles = self.cycles if trace is None else max(1.0, trace.cycles)
        self._spent: Effort = roofline.effort
        self._stalled: Effort = {}
        self.links: dict[Link, float] = {}
        self.banks = [roofline.bank_cycles / self.cycles] * roofline.target.dram_banks
        if trace is not None:
            self._spent, self._stalled = effort_of(trace, roofline.activities)
            self.links = {
                link: busy / self._traced_cycles for link, busy in trace.network.link_busy().items()
            }
            self.banks = [busy / self._traced_cycles for busy in trace.network.bank_busy()]

    def shares(self, lane: Lane, kinds: Collection[Doing]) -> dict[str, float]:
        """A thread's time in these kinds of activity, by subject, the largest first."""
        shares = defaultdict[str, float](float)
        for activity, cycles in self._among(lane, kinds).items():
            shares[activity.subject] += cycles / self._traced_cycles
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    def longest(self, lane: Lane, *kinds: Doing) -> Activity:
        spent = self._among(lane, kinds)
        return max(spent, key=spent.__getitem__)

    def _among(self, lane: Lane, kinds: Collection[Doing]) -> dict[Activity, float]:
        spent = self._spent[lane].items() if lane in self._spent else ()
        return {activity: cycles for activity, cycles in spent if activity.doing in kinds and cycles}

    def share(self, lane: Lane, *kinds: Doing) -> float:
        return sum(self.shares(lane, kinds).values())

    def busy(self, lane: Lane) -> float:
        return min(1.0, self.share(lane, *(COMPUTING if lane[1] is Thread.COMPUTE else MOVING)))

    def busiest(self, *threads: Thread) -> Lane:
        return max(
            ((core, thread) for core in self.roofline.program.cores for thread in threads), key=self.busy
        )

    def stalls(self) -> dict[tuple[Thread, Activity], float]:
        """Each as a share of the thread's time, averaged over the cores."""
        shares = defaultdict[tuple[Thread, Activity], float](float)
        whole = self._traced_cycles * len(self.roofline.program.cores)
        for (_, thread), stalled in self._stalled.items():
            for activity, cycles in stalled.items():
                shares[thread, activity] += cycles / whole
        return shares

    def utilisation(self) -> Utilisation:
        """Banks and links count as busy while they turn round or are blocked, too."""
        roofline = self.roofline
        units = roofline.fpu, roofline.sfpu, roofline.math - roofline.fpu - roofline.sfpu, roofline.pack
        threads = Thread.COMPUTE, Thread.READER, Thread.WRITER
        # Unless the banks explain nearly all that the traffic needs, some link does.
        blocked = roofline.fabric_cycles if roofline.fabric_cycles > 1.1 * roofline.bank_cycles else 0.0
        shares = (
            *(float(unit.max()) / self.cycles for unit in units),
            *(self.busy(self.busiest(thread)) for thread in threads),
            max(roofline.bank_cycles / self.cycles, *self.banks),
            max([blocked / self.cycles, *self.links.values()]),
        )
        return Utilisation(*(min(1.0, max(0.0, share)) for share in shares))
