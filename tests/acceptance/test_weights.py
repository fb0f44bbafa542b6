"""A packed tensor has each block where the model looks for it, and is read at the published rates."""

import json

import numpy as np
import pytest
from acceptance.case import Case
from acceptance.weights import PACKED

from tkc.backends.machine.engine.packing import Seating, counters_of, packed_reads
from tkc.backends.machine.timing.run import time_kernel
from tkc.backends.machine.timing.transfer_time import Flow, steady_cycles
from tkc.backends.sim import simulate
from tkc.backends.tensix.emit import emit
from tkc.backends.tensix.launch.packing import packed
from tkc.base.targets import TARGETS
from tkc.dialects import tile
from tkc.dialects.index import CORE_X, CORE_Y, TILE_COL, TILE_ROW


def spec_of(case):
    return next(
        each for each in json.loads(emit(case.module)["manifest.json"])["tensors"] if each["name"] == "w"
    )


@pytest.mark.parametrize("name", PACKED)
def test_each_block_lies_whole_in_its_readers_bank(name):
    case, kernel = PACKED[name], tile.kernel_of(PACKED[name].module)
    case.check(inputs := case.inputs(), simulate(case.module, inputs, {}).outputs)
    *_, rows, cols = grid = kernel.tensors["w"].storage.tile_grid
    numbers = np.kron(np.arange(np.prod(grid)).reshape(grid), np.ones((32, 32)))
    stored = packed(numbers[..., : inputs["w"].shape[-2], : inputs["w"].shape[-1]], spec_of(case), 0)[
        ..., 0, 0
    ]
    reads = [op for program in kernel.programs for op in packed_reads(program).get("w", ())]
    assert len(reads) == 1 + ("last step" in name)
    for op in reads:
        seating, counts = Seating.of(op), counters_of(op)
        for (x, y), counters in (
            (core, each) for core in seating.readers for each in np.ndindex(*counts.values())
        ):
            values = dict(zip((CORE_X, CORE_Y, *counts), (x, y, *counters), strict=True))
            values[TILE_ROW], values[TILE_COL] = np.indices(op.shape.data).reshape(2, -1)
            *outer, row, col = (e.evaluate(values) + 0 * values[TILE_ROW] for e in op.tensor.data.index)
            wanted = np.ravel_multi_index((*outer, row, col), grid, mode="clip")
            bank = stored[:, seating.bank(seating.seats[x, y], op.turn.data.evaluate(values))]
            inside = (row < rows) & (col < cols)
            assert (bank.reshape(-1, len(wanted)) == wanted)[:, inside].all(axis=1).any()


def test_a_tensor_that_two_programs_read_stays_in_tiles():
    case = Case(
        """kernel twice(x: bf16[8, 416], const w: bf16[416, 416]) -> (y: bf16[8, 416]) {
            y = tanh(x @ w) @ w.mT
        }""",
        None,
    ).using(grid=(7, 2))
    assert spec_of(case)["layout"] == "tiled"


@pytest.mark.slow
def test_weights_come_as_quickly_as_ttnn_measured_and_no_quicker():
    text = "kernel k(x: bf16[32, 4096], const w: bfp8[4096, 6144]) -> (y: bf16[32, 6144]) { y = x @ w }"
    timing = time_kernel(Case(text, None).module)
    assert 239_000 < timing.dram_read_bytes / timing.modelled_us < 261_000


def test_blackhole_takes_short_requests_on_each_noc():
    def share_of_peak(nocs):
        flows = [Flow((x, y), nocs[x % len(nocs)], "read", 1e6, 576) for x in range(8) for y in range(10)]
        return 80e6 / steady_cycles(TARGETS["p150"], flows) * 1.35 / 512

    assert share_of_peak([0]) == pytest.approx(0.62, abs=0.1)
    assert share_of_peak([0, 1, 0]) == pytest.approx(0.95, abs=0.1)
