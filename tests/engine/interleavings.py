"""Every interleaving of a tiny program, by brute force. It shares no code with the engine.

A program maps (core, thread) to a list of ops. Cores form one row, each has one buffer, and every op moves
one tile. A transfer holds its source from its start until it leaves, and its destination until it lands.
"""

from typing import NamedTuple


class Flight(NamedTuple):
    owner: tuple
    kind: str
    source: tuple | None  # None once it has left
    destination: tuple
    value: int = 0
    behind: frozenset = frozenset()  # the flights that must land first, by name
    name: tuple = ()


class State(NamedTuple):
    next: tuple
    counts: tuple  # sorted (key, number) pairs
    flights: frozenset


class Fault(Exception):
    pass


def outcomes(program, cores, capacity, flush_before_flag):
    """Which of "hang" and "race" some interleaving shows."""
    threads = sorted(program)
    start = State((0,) * len(threads), (), frozenset())
    seen, stack, found = {start}, [start], set()
    while stack:
        state = stack.pop()
        moves = [
            (_run, n, thread) for n, thread in enumerate(threads) if state.next[n] < len(program[thread])
        ]
        is_over, is_stuck = not moves, True
        for move, *arguments in moves + [(_progress, flight) for flight in state.flights]:
            counts, next = dict(state.counts), list(state.next)
            try:
                if move is _run:
                    n, thread = arguments
                    op = program[thread][next[n]]
                    next[n] += 1
                    rules = cores, capacity, flush_before_flag
                    flights = _run(op, thread, next[n], counts, state.flights, *rules)
                else:
                    flights = _progress(*arguments, counts, state.flights)
            except Fault:
                found.add("race")
                is_stuck = False
                continue
            if flights is not None:
                is_stuck = False
                after = State(tuple(next), tuple(sorted(counts.items())), frozenset(flights))
                if after not in seen:
                    seen.add(after)
                    stack.append(after)
        if is_stuck and not is_over:
            found.add("hang")
    return found


def _run(op, thread, position, counts, flights, cores, capacity, flush_before_flag):
    """The flights after the op, or None if it blocks."""
    kind, *arguments = op
    core = thread[0]
    pushed, popped = counts.get(("pushed", core), 0), counts.get(("popped", core), 0)
    back, front = ("slot", core, pushed % capacity), ("slot", core, popped % capacity)
    mine = [flight for flight in flights if flight.owner == thread]
    others = [other for other in range(cores) if other != core]

    def start(*new):
        for flight in new:
            for old in flights:
                clash = flight.source == old.destination or flight.destination in (
                    old.source,
                    old.destination,
                )
                if clash and flight.destination[0] != "word":
                    raise Fault
        return flights | {flight._replace(name=(thread, position, flight.destination)) for flight in new}

    def require_reserved(slot):
        _, owner, number = slot
        if not counts.get(("reserved", owner)) or counts.get(("pushed", owner), 0) % capacity != number:
            raise Fault

    def require_idle(slot):
        if any(slot in (flight.source, flight.destination) for flight in flights):
            raise Fault

    match kind:
        case "reserve":
            counts["reserved", core] = 1
            return flights if pushed - popped < capacity else None
        case "wait":
            return flights if pushed > popped else None
        case "push":
            require_idle(back)
            counts["pushed", core], counts["reserved", core] = pushed + 1, 0
        case "pop":
            require_idle(front)
            counts["popped", core] = popped + 1
        case "read":
            require_reserved(back)
            return start(Flight(thread, "read", ("input",), back))
        case "write":
            return start(Flight(thread, "write", front, ("output", *arguments)))
        case "multicast":
            slots = [("slot", other, back[2]) for other in others]
            for slot in slots:
                require_reserved(slot)
            return start(*(Flight(thread, "multicast", back, slot) for slot in slots))
        case "increment":
            return start(Flight(thread, "increment", None, ("word", arguments[0], "ready")))
        case "await":
            name, more = arguments
            counts["total", core, name] = total = counts.get(("total", core, name), 0) + more
            return flights if counts.get(("word", core, name), 0) >= total else None
        case "broadcast":
            word = "word", core, "sent"
            require_idle(word)
            counts[word] = counts["total", core, "sent"] = counts.get(("total", core, "sent"), 0) + 1
            ahead = [f for f in mine if f.kind in ("multicast", "broadcast")]
            behind = frozenset(f.name for f in ahead if not (flush_before_flag and f.source))
            return start(*(Flight(thread, kind, word, ("word", n, "sent"), 0, behind) for n in others))
        case _:
            blocking = {
                "read_barrier": lambda flight: flight.kind == "read",
                "flush": lambda flight: flight.kind != "read" and flight.source,
                "write_barrier": lambda flight: flight.kind not in ("read", "increment"),
                "atomic_barrier": lambda flight: flight.kind == "increment",
            }[kind]
            return None if any(map(blocking, mine)) else flights
    return flights


def _progress(flight, counts, flights):
    rest = flights - {flight}
    if flight.source and flight.kind != "read":
        return rest | {flight._replace(source=None, value=counts.get(flight.source, 0))}
    if any(other.name in flight.behind for other in rest):
        return None
    word = counts.get(flight.destination, 0)
    if flight.kind == "increment":
        counts[flight.destination] = word + 1
    elif flight.kind == "broadcast":
        if flight.value < word or any(other.source == flight.destination for other in rest):
            raise Fault
        counts[flight.destination] = flight.value
    return rest
