"""No schedule, however damaged, gives anything but a plan or an error."""

import contextlib
import random
import re

from tkc.base.diagnostics import KernelError, Span
from tkc.base.schedule import read_schedules
from tkc.frontends.tk import parse
from tkc.runtime.driver import Options, compile_job, prepare

KERNEL = """dim M = 40, K = 40, N = 40
kernel k(a: bf16[M, K], b: bf16[K, N]) -> (y: bf16[M, N]) { h = a @ b; y = h * h }
"""
SCHEDULE = """schedule k version 1 for n150 where M = 40 {
    place a = l1, b = dram, y = shards 1x1 on 2x2; fuse h; split h = 1
    stage y {
        grid 2x2; spread M over y, N over x; deal strided; block M = 1, K = 1, N = 1; subblock 1x1
        fidelity HiFi3; dst f32; recompute a, b; mover a = writer, b = reader; depth a = 2, b = 2, y = 2
        sender a = first, b = rotate; batch a = 1, b = 1; linked a = true, b = false
    }
}"""
WORDS = re.findall(r"\w+|\s+|.", SCHEDULE)
ODD = [
    "0",
    "-1",
    "0x0",
    "99x99",
    "9" * 30,
    "9" * 5000,
    "²",
    "é",
    "\0",
    "(",
    ")",
    "#",
    "y.",
    "1.5",
    "all",
    "stream",
]


def mutants(seed):
    generator = random.Random(seed)
    places = [n for n, word in enumerate(WORDS) if word.strip()]
    while True:
        words, place = list(WORDS), generator.choice(places)
        words[place] = generator.choice(["", generator.choice(WORDS), generator.choice(ODD)])
        yield "".join(words)


def test_mutants_are_read_or_refused_and_then_compile_or_are_refused():
    accepted = []
    for _, text in zip(range(600), mutants(0), strict=False):
        with contextlib.suppress(KernelError):
            read_schedules(text, Span("s.tk", 1, 1))
            accepted.append(text)
    assert 20 < len(accepted) < 300
    compile_job(prepare(parse(KERNEL + SCHEDULE), Options()))
    for text in accepted[:20]:
        with contextlib.suppress(KernelError):
            compile_job(prepare(parse(KERNEL + text), Options()))
