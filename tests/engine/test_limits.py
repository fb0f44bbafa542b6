"""The limits whose cases are too long to write out: each passes at the limit, and fails one beyond it."""

import pytest

from tkc.backends.machine.engine.limits import check_limits
from tkc.base.diagnostics import KernelError
from tkc.dialects.text import parse_ir
from tkc.dialects.tile import kernel_of


def repeated(text, count):
    return "\n".join(text.format(n) for n in range(count))


def buffers(count):
    return "", repeated("cb.buffer @b{} of 1 bf16", count)


def semaphores(count):
    return "", repeated("semaphore.declare @s{}", count)


def arguments(count):
    reads = repeated("noc.read 1x1 @t{}[0, 0] -> @a[0]", count)
    tensors = repeated("tile.tensor @t{} input <bf16[32, 32]> tiled in dram", count)
    return tensors, f"cb.buffer @a of 1 bf16 tile.thread reader {{ {reads} }}"


@pytest.mark.parametrize(
    ("target", "make", "limit", "what"),
    [
        ("n150", buffers, 32, "buffers"),
        ("p150", buffers, 64, "buffers"),
        ("n150", semaphores, 16, "semaphores"),
        ("n150", arguments, 341, "runtime arguments on the reader thread"),
    ],
)
def test_a_limit(target, make, limit, what):
    def check(count):
        tensors, body = make(count)
        program = f"tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {{ {body} }}"
        check_limits(
            kernel_of(parse_ir(f"tile.kernel @k for {target} precision default {{ {tensors} {program} }}"))
        )

    check(limit)
    with pytest.raises(KernelError, match=f"`p` needs {limit + 1} {what}, and there are {limit}"):
        check(limit + 1)
