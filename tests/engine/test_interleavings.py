"""The checker's verdict against brute force, on small multicast programs with random faults."""

import random
import re
from collections import Counter

from engine.interleavings import outcomes

from tkc.backends.machine.engine.proof import check_kernel
from tkc.base.diagnostics import KernelError
from tkc.base.targets import TARGETS
from tkc.dialects.text import parse_ir

RACES = re.compile("may still be|may not have landed|may land in|a race on|could fall")


def correct_program(cores, rounds, rotate, flush_before_flag, consumer):
    program = {}
    for core in range(cores):
        for n in range(rounds):
            sender = n % cores if rotate else 0
            if core == sender:
                ops = [("read",), ("read_barrier",), ("await", "ready", cores - 1)]
                ops += [("write_barrier",)] * (n >= (cores if rotate else 1)) + [("multicast",)]
                ops += [("flush",)] * flush_before_flag + [("broadcast",), ("flush",)]
            else:
                ops = [("increment", sender), ("await", "sent", 1)]
            program.setdefault((core, "reader"), []).extend([("reserve",), *ops, ("push",)])
            # Only the last core writes, which keeps the number of states down.
            ops = [("write", n), ("flush",)] if core == cores - 1 else []
            program.setdefault((core, consumer), []).extend([("wait",), *ops, ("pop",)])
    for ops in program.values():
        ops += [("write_barrier",), ("atomic_barrier",)]
    return program


def mutate(program, rng):
    ops = program[rng.choice(sorted(program))]
    n = rng.randrange(len(ops) - 2)
    match rng.choice(["delete", "move", "move", "move", "change"]), ops[n]:
        case "change", ("await", name, more):
            ops[n] = "await", name, more + rng.choice([-1, 1])
        case "change", _:
            ops.insert(n, ops[n])
        case "move", _:
            ops.insert(max(0, n + rng.choice([-2, -1, 1, 2])), ops.pop(n))
        case _:
            del ops[n]


def spell(op, cores):
    everyone = f"to [0, 0, {cores - 1}, 0] count {cores - 1}"
    match op:
        case [("reserve" | "push" | "wait" | "pop") as kind]:
            return f"cb.{kind} @q, 1"
        case ["read"]:
            return "noc.read 1x1 @x[0, 0] -> @q[0]"
        case ["write", tile]:
            return f"noc.write 1x1 @q[0] -> @y[0, {tile}]"
        case ["multicast"]:
            return f"noc.multicast 1 of @q[0] {everyone} linked"
        case ["broadcast"]:
            return f"semaphore.broadcast @sent {everyone}"
        case ["increment", core]:
            return f"semaphore.increment @ready at [{core}, 0]"
        case ["await", name, more]:
            return f"semaphore.wait @{name} for {more}"
        case [barrier]:
            return f"noc.{barrier}"


def verdict(program, cores, capacity, target):
    threads = {}
    for (core, thread), ops in program.items():
        body = " ".join(spell(op, cores) for op in ops)
        threads[thread] = threads.get(thread, "") + f"tile.if (core_x eq {core}) {{ {body} }}\n"
    text = f"""tile.kernel @k for {target} precision default {{
      tile.tensor @x input <bf16[32, 32]> tiled in dram
      tile.tensor @y inout <bf16[32, 96]> tiled in dram
      tile.program @p grid {cores}x1 fidelity LoFi dst bf16 threaded {{
        cb.buffer @q of {capacity} bf16
        semaphore.declare @ready
        semaphore.declare @sent
        {" ".join(f"tile.thread {thread} {{ {body} }}" for thread, body in threads.items())}
      }}
    }}"""
    module = parse_ir(text)
    try:
        check_kernel(module)
    except KernelError as refusal:
        message = refusal.diagnostics[0].message
        return "hang" if "deadlock" in message else "race" if RACES.search(message) else "protocol"
    return "accepted"


def compare(seed):
    rng = random.Random(seed)
    cores, rounds, consumer = rng.choice(
        [(2, 2, "writer"), (2, 3, "reader"), (2, 2, "reader"), (3, 1, "reader")]
    )
    capacity, target = rng.choice([1, 2]), rng.choice(["n150", "p150"])
    flush_before_flag = TARGETS[target].flush_before_flag
    program = correct_program(cores, rounds, rng.random() < 0.5, flush_before_flag, consumer)
    for _ in range(rng.choice([1, 1, 1, 2])):
        mutate(program, rng)
    said = verdict(program, cores, capacity, target)
    if said != "protocol":
        shown = outcomes(program, cores, capacity, flush_before_flag)
        assert not shown if said == "accepted" else said in shown, (seed, said, shown, program)
    return said


def test_the_verdict_agrees_with_every_interleaving():
    verdicts = Counter(map(compare, range(100)))
    assert min(verdicts[kind] for kind in ("accepted", "hang", "race", "protocol")) >= 5, verdicts


def shared_counter(credits):
    """Each of two receivers gives `credits` increments to one counter before it waits for any data."""
    send = [("reserve",), ("read",), ("read_barrier",), ("await", "ready", 2), ("multicast",), ("broadcast",)]
    drain = [("push",), ("wait",), ("pop",)]
    program = {(0, "reader"): [*send, ("flush",), *drain, ("await", "ready", 2 * credits - 2)]}
    for core in (1, 2):
        program[core, "reader"] = [("reserve",), *[("increment", 0)] * credits, ("await", "sent", 1), *drain]
    return {thread: [*ops, ("write_barrier",), ("atomic_barrier",)] for thread, ops in program.items()}


def test_a_shared_ready_counter_really_races():
    assert (verdict(shared_counter(1), 3, 2, "n150"), outcomes(shared_counter(1), 3, 2, False)) == (
        "accepted",
        set(),
    )
    assert verdict(shared_counter(2), 3, 2, "n150") != "accepted"
    assert "race" in outcomes(shared_counter(2), 3, 2, False)
