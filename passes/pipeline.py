"""The whole compiler, from whole tensors to a proved device program."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from itertools import takewhile

from xdsl.passes import ModulePass

from tkc.dialects import tile
from tkc.dialects.attributes import ScheduleAttr
from tkc.passes.base import KernelPass, ProgramPass
from tkc.passes.block.assign_dst import AssignDst
from tkc.passes.block.bufferize import Bufferize
from tkc.passes.block.bypass_dst import BypassDst
from tkc.passes.block.defer_scales import DeferScales
from tkc.passes.block.finish_sums import FinishSums
from tkc.passes.block.fuse_loops import FuseLoops
from tkc.passes.block.insert_copies import InsertCopies
from tkc.passes.block.l1_accumulate import L1Accumulate
from tkc.passes.block.mask_positions import MaskPositions
from tkc.passes.block.precision import ChoosePrecision
from tkc.passes.block.sink_reads import SinkReads
from tkc.passes.block.skip_repeats import SkipRepeats
from tkc.passes.block.units import ChooseUnits
from tkc.passes.block.unroll_sums import UnrollSums
from tkc.passes.block.write_strips import WriteStrips
from tkc.passes.device.allocate import Allocate
from tkc.passes.device.batch_multicast import BatchMulticast
from tkc.passes.device.batch_reads import BatchReads
from tkc.passes.device.check import Check
from tkc.passes.device.double_buffer import DoubleBuffer
from tkc.passes.device.fetch_integers import FetchIntegers
from tkc.passes.device.insert_inits import InsertInits
from tkc.passes.device.join_stages import JoinStages
from tkc.passes.device.multicast import Multicast
from tkc.passes.device.overlap_streams import OverlapStreams
from tkc.passes.device.overlap_units import OverlapUnits
from tkc.passes.device.pack_weights import PackWeights
from tkc.passes.device.share_buffers import ShareBuffers
from tkc.passes.device.split_threads import SplitThreads
from tkc.passes.device.streams import JoinStreams
from tkc.passes.device.use_shards import UseShards
from tkc.passes.plan import best_schedule, best_schedules
from tkc.passes.plan.streaming import Ranked
from tkc.passes.plan.trial import Lowering
from tkc.passes.tensor.arrange_axes import ArrangeAxes
from tkc.passes.tensor.band_windows import BandWindows
from tkc.passes.tensor.carry_maxima import CarryMaxima
from tkc.passes.tensor.choose_layouts import ChooseLayouts
from tkc.passes.tensor.forms import ChooseForms
from tkc.passes.tensor.look_up import LookUp
from tkc.passes.tensor.loops import RollLoops, SimplifyLoops
from tkc.passes.tensor.partition import Partition
from tkc.passes.tensor.rescale_sums import RescaleSums
from tkc.passes.tensor.scatters import PlaceStores
from tkc.passes.tensor.share_windows import ShareWindows
from tkc.passes.tensor.split_reductions import SplitReductions
from tkc.passes.tensor.stack_vectors import StackVectors
from tkc.passes.tensor.store_pieces import StorePieces
from tkc.passes.tiling import Tile

OPTIONAL = (
    "multicast",
    "batch-multicast",
    "l1-accumulate",
    "double-buffer",
    "fuse-loops",
    "bypass-dst",
    "write-strips",
    "overlap-streams",
    "use-shards",
    "batch-reads",
    "pack-weights",
    "join-stages",
    "finish-sums",
    "overlap-units",
)
"""The optimisations: without any of them a program is slower, and still right."""


def pipeline(disabled: Collection[str] = (), l1_budget: int | None = None) -> list[ModulePass]:
    passes = [
        # On whole tensors.
        PlaceStores(),  # No other pass need know a scatter that is not in place.
        SimplifyLoops(),  # Nothing in a loop can be spilled, so the planner must see the loops that stay.
        LookUp(),  # It leaves fewer reductions,
        CarryMaxima(),  # It needs the ops as they were written, with no views between them.
        BandWindows(),  # It takes the windows that have too few filters for the next.
        ShareWindows(),  # The ops around its products may then take their layouts.
        StackVectors(),
        ChooseLayouts(),
        ArrangeAxes(),  # and these are the ones that are left.
        ChooseForms(),  # It follows values through the whole kernel, and sets the costs that plans have.
        RescaleSums(),  # Its parts keep the forms that were chosen for the whole.
        StorePieces(),
        RollLoops(),  # It leaves what they carry in memory, where no range could be followed.
        Plan(l1_budget, tuple(name for name in OPTIONAL if name in disabled)),
        SplitReductions(),  # Its partial results are values that `partition` may spill.
        Partition(),
        Tile(),
        # On blocks, one program at a time. The planner takes each candidate from here to `split-threads`.
        SkipRepeats(),  # The spreads that it drops would hide what the others look for.
        FuseLoops(),  # Before the sums are marked, while loops only carry values.
        SinkReads(),
        L1Accumulate(),  # The packer takes the sums that it can,
        UnrollSums(),  # and short ones that are left lose their loops.
        MaskPositions(),
        DeferScales(),  # It moves the arithmetic whose formats the next two settle.
        BypassDst(),
        ChoosePrecision(),  # It needs the final users of each block.
        FinishSums(),
        WriteStrips(),
        ChooseUnits(),  # The FPU takes only some formats.
        InsertCopies(),  # Once formats are known, a block that is needed in two gets a buffer for each.
        AssignDst(),
        Bufferize(),
        # On the device, as one thread that is right and slow.
        OverlapUnits(),
        UseShards(),  # Each buffer still has one transfer.
        ShareBuffers(),  # Lifetimes are plain only until transfers overlap.
        Multicast(),  # One handshake a tile,
        BatchMulticast(),  # then one a block,
        OverlapStreams(),  # and only whole blocks' handshakes can be interleaved.
        BatchReads(),  # Those that are left plain.
        PackWeights(),  # It needs to know which cores read.
        DoubleBuffer(),  # Last, since it sizes the buffers that the others have settled.
        JoinStages(l1_budget),  # Its barriers need the one order of a program that has no threads yet.
        SplitThreads(),
        InsertInits(),  # It follows the compute thread's state, so that must be a thread of its own.
        # On the whole kernel again.
        JoinStreams(),  # Each stage brings its own threads and inits.
        FetchIntegers(),  # For all the stages that a program has by now.
        Allocate(),  # A pipeline's stages share their numbers and their L1.
        Check(),
    ]
    return [each for each in passes if each.name not in disabled]


@dataclass(frozen=True)
class Plan(KernelPass):
    """Finds a schedule, and attaches it to the kernel.

    `l1_budget` caps the bytes of L1 used on each core, and the plan must fit even `without` the passes named.
    """

    name = "plan"

    l1_budget: int | None = None
    without: tuple[str, ...] = ()

    def rewrite(self, kernel: tile.KernelOp) -> None:
        if not any(isinstance(op, tile.StageOp | tile.ProgramOp) for op in kernel.body.ops):
            kernel.schedule = ScheduleAttr(best_schedule(kernel, self._budget(kernel), self.lowering()))

    def ranked(self, kernel: tile.KernelOp, count: int) -> Ranked:
        return best_schedules(kernel, count, self._budget(kernel), self.lowering())

    def lowering(self) -> Lowering:
        """Candidates go through the real passes, so the planner has no account of its own to keep in step."""
        passes = pipeline()
        later = takewhile(lambda each: not isinstance(each, JoinStreams), passes[passes.index(Tile()) :])
        own = [each for each in later if isinstance(each, ProgramPass)]
        split = own.index(SplitThreads())
        return Lowering(own[:split], own[split:], self.without)

    def _budget(self, kernel: tile.KernelOp) -> int:
        return min(self.l1_budget or kernel.target.l1_bytes, kernel.target.l1_bytes)


PASSES: dict[str, type[ModulePass]] = {each.name: type(each) for each in pipeline()}
