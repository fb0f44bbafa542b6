"""The passes that take a program on blocks down to the device. The planner runs them on its candidates."""

from __future__ import annotations

from tkc.passes.assign_dst import AssignDst
from tkc.passes.base import ProgramPass
from tkc.passes.batch_multicast import BatchMulticast
from tkc.passes.bufferize import Bufferize
from tkc.passes.bypass_dst import BypassDst
from tkc.passes.defer_scales import DeferScales
from tkc.passes.double_buffer import DoubleBuffer
from tkc.passes.fuse_loops import FuseLoops
from tkc.passes.insert_copies import InsertCopies
from tkc.passes.l1_accumulate import L1Accumulate
from tkc.passes.mask_positions import MaskPositions
from tkc.passes.multicast import Multicast
from tkc.passes.overlap_streams import OverlapStreams
from tkc.passes.precision import ChoosePrecision
from tkc.passes.share_buffers import ShareBuffers
from tkc.passes.unroll_sums import UnrollSums
from tkc.passes.write_strips import WriteStrips

TO_DEVICE: tuple[ProgramPass, ...] = (
    FuseLoops(),
    L1Accumulate(),
    UnrollSums(),
    MaskPositions(),
    DeferScales(),
    BypassDst(),
    ChoosePrecision(),
    WriteStrips(),
    InsertCopies(),
    AssignDst(),
    Bufferize(),
    ShareBuffers(),
    Multicast(),
    BatchMulticast(),
    OverlapStreams(),
    DoubleBuffer(),
)
