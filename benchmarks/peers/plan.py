"""A kernel with somebody else's schedule."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from tkc.backends.machine.timing.run import time_kernel
from tkc.dialects import noc
from tkc.dialects.attributes import CountAttr
from tkc.dialects.base import ops_in
from tkc.frontends.tk import parse
from tkc.passes.base import erase
from tkc.runtime.driver import Options, compile_job, prepare

STEP_BUDGET = 60_000  # a replay times hundreds of plans


def block(heading: str, lines: Iterable[str]) -> str:
    return heading + " {\n" + "".join(f"    {line}\n" for line in lines) + "}\n"


def as_written(module: ModuleOp) -> ModuleOp:
    """These kernels send their multicasts back to back, without the barriers and links that tkc adds."""
    for op in ops_in(module, noc.WriteBarrierOp):
        if isinstance(op.next_op, noc.RectangleOp):
            erase(op)
    for last in ops_in(module, noc.MulticastOp):
        if isinstance(first := last.prev_op, noc.MulticastOp):
            first.tiles, first.linked = CountAttr(first.tiles.data + last.tiles.data), None
            erase(last)
    return module


class Plan(NamedTuple):
    text: str  # a source file, with its schedule
    target: str
    dims: Mapping[str, int]

    def lower(self) -> ModuleOp:
        """With no search and no proof.

        Without the proof nothing holds it to L1's size. ttnn sums its products in the output's own shard, so
        its largest blocks fit there. Here shards go through buffers, as when the constants were fitted.
        """
        disabled = "plan", "check", "use-shards", "finish-sums", "overlap-units"
        options = Options(defines=self.dims, target=self.target, disabled=disabled)
        return compile_job(prepare(parse(self.text, "peer.tk"), options)).module

    def modelled_us(self) -> float:
        return time_kernel(as_written(self.lower()), budget=STEP_BUDGET).modelled_us
