"""The `tile` dialect: a kernel's structure, and its maths on whole tensors and on blocks."""

from xdsl.ir import Dialect

from tkc.dialects.attributes import ATTRIBUTES
from tkc.dialects.tile.blocks import (
    ButterfliesOp,
    ChooseOp,
    CombineOp,
    FlipOp,
    FoldOp,
    GroupOp,
    MaskOp,
    MultiplyOp,
    PickOp,
    SliceOp,
    SpreadOp,
)
from tkc.dialects.tile.composites import CompositeOp
from tkc.dialects.tile.fpu import OntoOp, PairwiseOp, PoolOp, RectifyOp
from tkc.dialects.tile.largest import KeepLargestOp, LargestOp
from tkc.dialects.tile.launches import LaunchOp, every_launch, launches_of, without_launches
from tkc.dialects.tile.scans import ScanOp, ScanRowsOp
from tkc.dialects.tile.scatter import ScatterOp
from tkc.dialects.tile.structure import (
    ForOp,
    IfOp,
    KernelOp,
    ParameterOp,
    ProgramOp,
    RoundsOp,
    StageOp,
    TensorOp,
    ThreadOp,
    YieldOp,
    kernel_of,
    ranges_at,
    region,
    thread_of,
    yielded,
)
from tkc.dialects.tile.tensors import (
    GatherOp,
    HadamardOp,
    InsertOp,
    LoadOp,
    LoopOp,
    ReduceOp,
    StoreOp,
    ViewOp,
)
from tkc.dialects.tile.transfers import ReadElementsOp, ReadOp, ShuffleOp, WriteOp
from tkc.dialects.tile.values import ConstantOp, ConvertOp, IotaOp, MapOp, MathOp, MatmulOp, ScalarOp
from tkc.dialects.tile.written import Written, set_written, written_of

__all__ = ["TILE_DIALECT", "kernel_of", "ranges_at", "region", "thread_of", "yielded"]
__all__ += ["ForOp", "IfOp", "KernelOp", "ParameterOp", "ProgramOp", "StageOp", "TensorOp", "ThreadOp"]
__all__ += ["LaunchOp", "RoundsOp", "YieldOp", "every_launch", "launches_of", "without_launches"]
__all__ += ["ConstantOp", "ConvertOp", "IotaOp", "MapOp", "MatmulOp", "ScalarOp"]
__all__ += ["GatherOp", "HadamardOp", "InsertOp", "LoadOp", "LoopOp", "ReduceOp", "StoreOp", "ViewOp"]
__all__ += ["ButterfliesOp", "ChooseOp", "CombineOp", "FlipOp", "FoldOp", "GroupOp", "MaskOp", "PickOp"]
__all__ += ["MultiplyOp", "ReadElementsOp", "ReadOp", "ShuffleOp", "SliceOp", "SpreadOp", "WriteOp"]
__all__ += ["MathOp", "ScanOp", "ScanRowsOp", "Written", "set_written", "written_of"]
__all__ += ["CompositeOp", "KeepLargestOp", "LargestOp"]
__all__ += ["OntoOp", "PairwiseOp", "PoolOp", "RectifyOp", "ScatterOp"]

TILE_DIALECT = Dialect(
    "tile",
    [
        *(KernelOp, TensorOp, ParameterOp, StageOp, ProgramOp, LaunchOp, ThreadOp, ForOp, IfOp, YieldOp),
        *(ConstantOp, ScalarOp, IotaOp, MapOp, MatmulOp, ConvertOp),
        *(LoadOp, StoreOp, ViewOp, InsertOp, ReduceOp, GatherOp, HadamardOp, LoopOp, RoundsOp),
        ScatterOp,
        *(ReadOp, ReadElementsOp, WriteOp, PickOp, FlipOp, SpreadOp, MaskOp, CombineOp, FoldOp, GroupOp),
        *(ScanOp, ScanRowsOp, ShuffleOp, SliceOp, ChooseOp, ButterfliesOp, MultiplyOp),
        *(CompositeOp, LargestOp, KeepLargestOp),
        *(OntoOp, PairwiseOp, PoolOp, RectifyOp),
    ],
    ATTRIBUTES,
)
