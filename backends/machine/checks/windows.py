"""One buffer on one core: its two windows, and the transfers that hold tiles of them."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from xdsl.ir import Operation

from tkc.backends.machine.checks.fault import fault
from tkc.backends.machine.checks.footprint import Footprint
from tkc.backends.machine.checks.order import Arrival, Event, History, Stamp
from tkc.backends.machine.engine.state import Core, Variables
from tkc.dialects import noc

_ARRIVAL_HELP = (
    "wait for a broadcast that follows the multicast to the same rectangle, with a `noc.flush` between the "
    "two if the target needs one; after a loopback multicast, the sender needs `noc.write_barrier`"
)


class Hold(NamedTuple):
    """Reserved tiles that an op uses until some event."""

    mask: int
    op: Operation
    until: Event | Arrival
    writes: bool


class Windows:
    """Masks count from the start of their window."""

    def __init__(self, name: str, core: Core) -> None:
        self.name, self.core, self.queue = name, core, core.buffers[name]
        self.reserved = self.awaited = self.written = 0
        self.reserves: list[tuple[int, Event, Operation]] = []  # each that widened the window, and to what
        self.holds: list[Hold] = []
        self.sources: list[tuple[int, Operation, Event]] = []  # awaited tiles, held until a flush
        self.last_push: Operation | None = None
        self._pushes: deque[tuple[int, Stamp]] = deque()  # each by the total before it
        self._pops: deque[tuple[int, Stamp]] = deque()

    def summary(self) -> Hashable:
        queue = self.queue
        return (
            (queue.back, queue.filled - queue.pops.value, self.reserved, self.awaited, self.written),
            tuple([size for size, _, _ in self.reserves]),
            tuple([(hold.mask, hold.op, self._progress(hold.until)) for hold in self.holds]),
            tuple([mask for mask, _, flush in self.sources if not flush.has_happened]),
        )

    def reserve(self, op: Operation, tiles: int, history: History) -> None:
        queue = self.queue
        self._check_window(op, queue.back, tiles)
        _learn(self._pops, queue.filled + tiles - queue.capacity, history)
        if tiles > self.reserved:
            self.reserved = tiles
            self.reserves.append((tiles, history.now(), op))

    def wait(self, op: Operation, tiles: int, history: History) -> None:
        self._check_window(op, self.queue.front, tiles)
        _learn(self._pushes, self.queue.pops.value + tiles, history)
        self.awaited = max(self.awaited, tiles)

    def push(self, op: Operation, tiles: int, history: History) -> None:
        if not 0 <= tiles <= self.reserved:
            problem = f"a push of {tiles} tiles to `{self.name}`, with {self.reserved} reserved"
            raise fault(op, self.core.place, problem, "reserve them first, with `cb.reserve`")
        mask = (1 << tiles) - 1
        self.check_written(op, mask, "pushed", "fill it first; a receiver must wait for the sender's flag")
        self.check_free(op, mask, history, self.core, changes=True)
        self.reserved -= tiles
        self.written >>= tiles
        self.reserves = [(size - tiles, at, by) for size, at, by in self.reserves if size > tiles]
        self.holds = [hold._replace(mask=hold.mask >> tiles) for hold in self.holds if hold.mask >> tiles]
        self.last_push = op
        self._pushes.append((self.queue.filled, history.release()))

    def pop(self, op: Operation, tiles: int, history: History) -> None:
        if not 0 <= tiles <= self.awaited:
            problem = f"a pop of {tiles} tiles from `{self.name}`, with {self.awaited} awaited"
            raise fault(op, self.core.place, problem, "wait for them first, with `cb.wait`")
        if self.sources:
            flying = [source for source in self.sources if not source[2].has_happened]
            for mask, write, _ in flying:
                if mask & ((1 << tiles) - 1):
                    problem = f"tiles of `{self.name}` are popped while a write may still be reading them"
                    raise fault(op, self.core.place, problem, "put `noc.flush` before the pop", write)
            self.sources = [(mask >> tiles, write, flush) for mask, write, flush in flying]
        self.awaited -= tiles
        self._pops.append((self.queue.pops.value, history.release()))

    def reserved_tiles(self, footprint: Footprint, variables: Variables) -> int:
        mask = footprint.mask(variables)
        if mask >> self.reserved:
            raise self._outside(footprint, variables, f"{self.reserved} are reserved", "cb.reserve")
        return mask

    def awaited_tiles(self, footprint: Footprint, variables: Variables) -> int:
        mask = footprint.mask(variables)
        if mask >> self.awaited:
            raise self._outside(footprint, variables, f"{self.awaited} are awaited", "cb.wait")
        return mask

    def write(self, op: Operation, mask: int, history: History, issuer: Core, until: Event | Arrival) -> None:
        if mask & self.written:
            self.check_free(op, mask, history, issuer, changes=True)
            self.holds = [hold for hold in self.holds if hold.mask & ~mask]
        self.written |= mask
        self.holds.append(Hold(mask, op, until, True))

    def check_written(self, op: Operation, mask: int, use: str, help: str) -> None:
        if missing := mask & ~self.written:
            first = (missing & -missing).bit_length() - 1
            problem = f"tile {first} of `{self.name}` is {use} before anything has written it"
            raise fault(op, self.core.place, problem, help)

    def check_free(self, op: Operation, mask: int, history: History, issuer: Core, *, changes: bool) -> None:
        """Every earlier use of these tiles that conflicts with this one must be over."""
        for held, other, until, writes in self.holds:
            if not held & mask or not (writes or changes):
                continue
            if isinstance(until, Arrival):
                if until.precedes(history, self.core):
                    continue
                danger, help = "a multicast may not have landed", _ARRIVAL_HELP
            elif history.follows(until):
                continue
            elif writes:
                danger = f"a `{other.name}` may still be writing them"
                help = "put `noc.read_barrier` after the read" if isinstance(other, noc.ReadOp) else None
            else:
                danger, help = "a multicast may still be reading them", "put `noc.flush` after the multicast"
            raise fault(
                op, issuer.place, f"`{op.name}` uses tiles of `{self.name}` while {danger}", help, other
            )

    def _check_window(self, op: Operation, start: int, tiles: int) -> None:
        if tiles < 0:
            raise fault(op, self.core.place, f"a window of {tiles} tiles")
        if start + tiles > self.queue.capacity:
            problem = (
                f"a window of {tiles} tiles at slot {start} crosses the end of `{self.name}`, "
                f"which holds {self.queue.capacity}"
            )
            raise fault(op, self.core.place, problem, "the blocks of one lap must add up to the capacity")

    def _outside(self, footprint: Footprint, variables: Variables, window: str, remedy: str) -> Exception:
        positions = footprint.positions(variables)
        problem = f"`{footprint.op.name}` uses tiles {positions.min()} to {positions.max()} of `{self.name}`"
        help = f"put a `{remedy}` for all of them before it"
        return fault(footprint.op, self.core.place, f"{problem}, but {window}", help)

    def _progress(self, until: Event | Arrival) -> Hashable:
        return until.progress(self.core) if isinstance(until, Arrival) else until.has_happened


def _learn(stamps: deque[tuple[int, Stamp]], total: int, history: History) -> None:
    """A wait for a running total needs every push or pop that starts below it. The last knows of the rest."""
    last = None
    while stamps and stamps[0][0] < total:
        last = stamps.popleft()[1]
    if last is not None:
        history.acquire(last)
