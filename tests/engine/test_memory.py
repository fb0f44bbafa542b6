"""Buffers cannot use the hole that a freed temporary leaves in L1. The checker and the planner know it."""

import json

import pytest
from acceptance.launching import HOLE, HOLE_BYTES

from tkc.backends.machine.engine.limits import buffer_bytes, check_limits
from tkc.backends.machine.engine.memory import l1_map_of, map_l1
from tkc.backends.tensix.emit import emit
from tkc.base.diagnostics import KernelError
from tkc.base.formats import DType
from tkc.base.placement import Memory, Shards
from tkc.base.targets import TARGETS
from tkc.dialects.attributes import CountAttr
from tkc.dialects.cb import buffers_of
from tkc.dialects.records import Dim, Storage, Tensor
from tkc.dialects.tile import kernel_of


def test_a_temporary_takes_the_highest_hole_that_it_fits():
    storages = {
        name: Storage(Tensor(DType.BF16, (Dim(32), Dim(32 * n))), memory=Memory(True, Shards((1, n), (1, 1))))
        for name, n in {"x": 1, "a": 4, "b": 2, "c": 5, "d": 3, "brief": 1}.items()
    }
    uses = [["a"], ["a", "b"], ["b", "c"], ["b", "c", "brief", "d"], ["d"], []]
    found = map_l1(storages, ["x"], uses, TARGETS["n150"])
    assert [found.depths[name].start // 2048 for name in ("a", "b", "c", "d", "brief")] == [0, 4, 6, 0, 3]
    assert [held // 2048 for held in found.held] == [5, 7, 12, 12, 4, 1]


def test_the_plan_and_the_manifest_count_the_hole():
    kernel = kernel_of(HOLE.module)
    manifest = json.loads(emit(HOLE.module)["manifest.json"])
    assert l1_map_of(kernel).held == [HOLE_BYTES, 2 * HOLE_BYTES, 2 * HOLE_BYTES]
    assert [each.get("l1_depth") for each in manifest["tensors"][-2:]] == [
        [0, HOLE_BYTES],
        [HOLE_BYTES, 2 * HOLE_BYTES],
    ]
    assert (
        2 * HOLE_BYTES + buffer_bytes(kernel.programs[-1]) <= manifest["l1_bytes"] <= kernel.target.l1_bytes
    )


def test_buffers_that_need_the_hole_are_refused():
    kernel = kernel_of(HOLE.module.clone())
    *_, last = buffers_of(kernel.programs[-1]).values()
    last.tiles = CountAttr(HOLE_BYTES // last.dtype.data.tile_bytes)
    with pytest.raises(KernelError, match=f"{HOLE_BYTES:,} are holes"):
        check_limits(kernel)
