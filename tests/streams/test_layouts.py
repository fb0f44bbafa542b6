"""Row-major tensors and flat vectors, beyond their results, which tests/acceptance checks."""

import re

import pytest
from acceptance.case import Case, example
from acceptance.row_major import ROW_MAJOR

from tkc.backends.machine.engine.proof import check_kernel
from tkc.backends.machine.timing.run import time_kernel
from tkc.base.diagnostics import KernelError
from tkc.dialects import noc
from tkc.dialects.base import ops_in
from tkc.dialects.text import parse_ir, print_ir
from tkc.dialects.tile import kernel_of

COPY = ROW_MAJOR["rows copied, several scratches wide"]


def test_rows_move_no_padding_and_take_longer_than_tiles():
    rows, tiles = time_kernel(COPY.module), time_kernel(COPY.pinning("block N = 5").module)
    assert rows.dram_read_bytes == rows.dram_write_bytes == 45 * 331 * 2
    assert rows.modelled_us > tiles.modelled_us


@pytest.mark.parametrize("layout", ["", "layout a = row_major, b = row_major, c = row_major"])
def test_a_vector_fills_its_tiles(layout):
    module = example("pipeline").sized(N=5001).using(grid=(2, 1)).pinning(layout).module
    assert {op.storage.pages for op in kernel_of(module).tensors.values()} == {5}


def test_a_transfer_of_rows_needs_its_scratch():
    module = parse_ir(print_ir(COPY.module))
    check_kernel(module)
    ops_in(module, noc.ReadOp)[0].scratch = None
    with pytest.raises(KernelError, match="`x` is row-major, so its tiles need scratch"):
        check_kernel(module)


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ("layout q = row_major", "`q` is bfp8, which exists only in tiles"),
        ("layout x = row_major; place x = shards 1x1 on 1x1", "both row-major and sharded"),
        ("spill t; layout t = row_major", "`t` is not an argument"),
    ],
)
def test_what_cannot_be_row_major(pins, message):
    text = "kernel k(x: bf16[32, 32], q: bfp8[32, 32]) -> (y: bf16[32, 32]) { t = x + q; y = t * t }"
    with pytest.raises(KernelError, match=re.escape(message)):
        _ = Case(text, None, pins=pins).module
