"""The planner follows the shards, `use-shards` leaves them in place, and the checker refuses a wrong use."""

import pytest
from acceptance.case import Case
from acceptance.shards import IN_PLACE, SHARDS

from tkc.backends.machine.engine.proof import check_kernel
from tkc.backends.machine.timing.traffic import traffic_of
from tkc.base.diagnostics import KernelError
from tkc.dialects import cb, tile
from tkc.dialects.base import ops_in
from tkc.dialects.text import parse_ir, print_ir


def in_place(case):
    return {op.shard.data for op in ops_in(case.module, cb.BufferOp) if op.shard}


@pytest.mark.parametrize("name", IN_PLACE)
def test_the_buffers_lie_on_the_shards(name):
    case, tensors = IN_PLACE[name]
    assert in_place(case) == set(tensors.split())


def test_nothing_crosses_the_noc():
    (program,) = tile.kernel_of(SHARDS["block shards"].module).programs
    assert traffic_of(program).noc_bytes == 0


def test_a_shard_that_another_core_reads_is_not_written_in_place():
    case = Case(
        "kernel k(inout x: bf16[32, 64]) { x = 2 * x }",
        None,
        pins="place x = shards 1x2 on 1x1; spread x.1 over all; block x.1 = 1; grid 2x1",
    )
    assert in_place(case) == set()


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("height shards", "shards 2x3 on 3x2", "shards 2x3 on 2x3", "not those of this core's shard"),
        ("height shards", " on @y", "", "is not on a shard"),
        ("height shards", " on @a", " on @b", "of its own tensor"),
        ("a shard that is updated", "@x_out[tr * 3 + tc]\n", "@x_out[5 - tr * 3 - tc]\n", "overwritten"),
    ],
)
def test_the_checker_refuses(name, old, new, message):
    text = print_ir(SHARDS[name].module)
    assert old in text
    with pytest.raises(KernelError, match=message):
        check_kernel(parse_ir(text.replace(old, new), "mutant.mlir"))
