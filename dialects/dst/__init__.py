"""The `dst` dialect: the compute thread's steps in DST, and the set-up that they need."""

from xdsl.ir import Dialect

from tkc.dialects.dst.compute import ComputeOp, StepOp, Touch
from tkc.dialects.dst.fpu import PairwiseOp, PoolOp
from tkc.dialects.dst.largest import KeepLargestOp
from tkc.dialects.dst.moves import MatmulOp, PackOp, UnpackOp
from tkc.dialects.dst.rates import Unit
from tkc.dialects.dst.routines import (
    ButterfliesOp,
    ChooseOp,
    CombineOp,
    FoldOp,
    MaskOp,
    MultiplyOp,
    SfpuOp,
    SpreadOp,
    TakeRowsOp,
)
from tkc.dialects.dst.scans import ScanRowsOp
from tkc.dialects.dst.setup import (
    AccumulateOp,
    FormatOp,
    InitMatmulOp,
    InitPairwiseOp,
    InitPoolOp,
    InitSfpuOp,
    InitUnpackOp,
    OverwriteOp,
    ReclaimSfpuOp,
    RectifyOp,
    StartupOp,
    StateOp,
)
from tkc.dialects.dst.vectors import LoadOp, StoreOp

__all__ = ["DST_DIALECT", "Touch", "Unit"]
__all__ += ["ChooseOp", "KeepLargestOp"]
__all__ += ["ButterfliesOp", "CombineOp", "ComputeOp", "FoldOp", "LoadOp", "MaskOp", "MatmulOp", "PackOp"]
__all__ += ["MultiplyOp", "SfpuOp", "SpreadOp", "StepOp", "StoreOp", "TakeRowsOp", "UnpackOp"]
__all__ += ["AccumulateOp", "FormatOp", "InitMatmulOp", "InitSfpuOp", "InitUnpackOp", "OverwriteOp"]
__all__ += ["ScanRowsOp", "StartupOp", "StateOp"]
__all__ += ["InitPairwiseOp", "InitPoolOp", "PairwiseOp", "PoolOp", "ReclaimSfpuOp", "RectifyOp"]

DST_DIALECT = Dialect(
    "dst",
    [
        *(ComputeOp, UnpackOp, MatmulOp, CombineOp, FoldOp, SpreadOp, TakeRowsOp, ButterfliesOp, MaskOp),
        *(ChooseOp, KeepLargestOp),
        *(MultiplyOp, ScanRowsOp, SfpuOp, LoadOp, StoreOp, PackOp),
        *(PairwiseOp, PoolOp),
        *(AccumulateOp, OverwriteOp, StartupOp, FormatOp, InitUnpackOp, InitMatmulOp, InitSfpuOp),
        *(InitPairwiseOp, InitPoolOp, ReclaimSfpuOp, RectifyOp),
    ],
)
