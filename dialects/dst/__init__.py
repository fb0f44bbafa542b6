"""The `dst` dialect: the compute thread's steps in DST, and the set-up that they need."""

from xdsl.ir import Dialect

from tkc.dialects.dst.setup import (
    AccumulateOp,
    FormatOp,
    InitMatmulOp,
    InitSfpuOp,
    InitUnpackOp,
    OverwriteOp,
    StartupOp,
    StateOp,
)
from tkc.dialects.dst.steps import (
    ButterfliesOp,
    CombineOp,
    ComputeOp,
    FoldOp,
    LoadOp,
    MaskOp,
    MatmulOp,
    PackOp,
    SfpuOp,
    SpreadOp,
    StepOp,
    StoreOp,
    TakeRowsOp,
    UnpackOp,
)

__all__ = ["DST_DIALECT"]
__all__ += ["ButterfliesOp", "CombineOp", "ComputeOp", "FoldOp", "LoadOp", "MaskOp", "MatmulOp", "PackOp"]
__all__ += ["SfpuOp", "SpreadOp", "StepOp", "StoreOp", "TakeRowsOp", "UnpackOp"]
__all__ += ["AccumulateOp", "FormatOp", "InitMatmulOp", "InitSfpuOp", "InitUnpackOp", "OverwriteOp"]
__all__ += ["StartupOp", "StateOp"]

DST_DIALECT = Dialect(
    "dst",
    [
        *(ComputeOp, UnpackOp, MatmulOp, CombineOp, FoldOp, SpreadOp, TakeRowsOp, ButterfliesOp, MaskOp),
        *(SfpuOp, LoadOp, StoreOp, PackOp),
        *(AccumulateOp, OverwriteOp, StartupOp, FormatOp, InitUnpackOp, InitMatmulOp, InitSfpuOp),
    ],
)
