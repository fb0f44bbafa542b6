"""What the passes share: base classes, remarks, and small rewrites."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum
from typing import TypeGuard

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from tkc.base.diagnostics import Diagnostic
from tkc.base.formats import DType
from tkc.base.schedule import Schedule
from tkc.dialects import tile
from tkc.dialects.attributes import BlockType, TensorType
from tkc.dialects.base import Op, block_of, expressions_of, label_of, ops_in, set_label, span_of
from tkc.dialects.records import Block as BlockValue
from tkc.dialects.tile.values import ValueOp

READS = tile.ReadOp | tile.ReadElementsOp | tile.ShuffleOp
"""Ops whose blocks a data mover makes."""
TAKEN_BY_MOVERS = tile.WriteOp | tile.ReadElementsOp | tile.ShuffleOp
"""Ops whose operands a data mover takes."""
GENERATED = tile.ConstantOp | tile.ScalarOp | tile.IotaOp
"""Ops that the SFPU redoes wherever their value is wanted."""

WITH_POSITIONS = tile.ViewOp | tile.LoopOp | tile.IotaOp | tile.ScatterOp
"""Whole-tensor ops whose expressions may look up run-time integers."""

ORDINARY = "ordinary"
"""Marks an op whose result has no NaN, subnormal or -0 that a result of the kernel could show."""

ROUGH = "rough"
"""Marks a sum, difference or product in which no result could tell the FPU's work from the SFPU's."""


ROUNDS_TERMS = "rounds_terms"
"""Marks a reduction whose terms could be rounded to bf16 and added by the FPU, and no result could tell."""


class Rough(Enum):
    ALWAYS = StringAttr("always")
    IN_16_BITS = StringAttr("in 16 bits")
    """Only in a stage that keeps no special values anyway."""


IN_ORDER = "in_order"
"""Marks a write that must have arrived before its thread goes on."""

WORTH_STORING = "worth_storing"
"""Marks a value that a rewrite made in order that it be spilled. Only a schedule can fuse it."""

PIECE = "piece"
"""Marks one of the bf16 numbers into which an operand of products is cut."""

RUNNING = "running"
"""Marks the ops from a maximum to the terms of the sums under it. Only those use them, and none is stored."""

FADES = "fades"
"""Marks such a sum with a degree d: its terms go with `exp(-d * maximum)`, or with `maximum ** -d`."""

TAKES_SCORES = "takes_scores"
"""Marks a reduction or a product of a value that is made again wherever it is needed, and never stored."""

FAR = 1 << 29
"""A sum of larger positions may wrap round."""

POSITION_TESTS = {"ilt": (1, 0), "ile": (1, 1), "igt": (-1, 0), "ige": (-1, 1)}
"""Each comparison of a and b as `sign * (a - b) < slack`."""


@dataclass(frozen=True)
class KernelPass(ModulePass):
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.rewrite(tile.kernel_of(op))

    @abstractmethod
    def rewrite(self, kernel: tile.KernelOp) -> None: ...


@dataclass(frozen=True)
class ProgramPass(ModulePass):
    """A pass that sees one program at a time, so that the planner can try it on one."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in tile.kernel_of(op).programs:
            self.rewrite(program)

    @abstractmethod
    def rewrite(self, program: tile.ProgramOp) -> None: ...


_remarks: ContextVar[list[Diagnostic] | None] = ContextVar("remarks", default=None)


@contextmanager
def collect_remarks() -> Generator[list[Diagnostic]]:
    remarks: list[Diagnostic] = []
    token = _remarks.set(remarks)
    try:
        yield remarks
    finally:
        _remarks.reset(token)


def remark(op: Operation, message: str) -> None:
    """Say why an optimisation did or did not apply, if anybody is listening."""
    if (remarks := _remarks.get()) is not None:
        remarks.append(Diagnostic(message, span_of(op)))


def schedule_of(kernel: tile.KernelOp) -> Schedule:
    """What `plan` attached to the kernel. Without it every choice takes its default."""
    return Schedule() if kernel.schedule is None else kernel.schedule.data


def inherit(op: Op, origin: Operation) -> Op:
    """Give `op` the position, the label and the marks of the op that it comes from."""
    if ORDINARY in origin.attributes:
        op.attributes[ORDINARY] = origin.attributes[ORDINARY]
    if ROUGH in origin.attributes and isinstance(op, tile.MapOp):
        op.attributes[ROUGH] = origin.attributes[ROUGH]
    if ROUNDS_TERMS in origin.attributes and isinstance(op, tile.FoldOp | tile.ReduceOp):
        op.attributes[ROUNDS_TERMS] = origin.attributes[ROUNDS_TERMS]
    if op.results and isinstance(op.results[0].type, TensorType) and type(op) is type(origin):
        op.attributes |= {
            name: origin.attributes[name]
            for name in (RUNNING, FADES, TAKES_SCORES)
            if name in origin.attributes
        }
    if label := label_of(origin):
        set_label(op, label)
    return op.at(origin)


def producer(value: SSAValue) -> Operation | None:
    owner = value.owner
    return owner if isinstance(owner, Op) else None


def behind_views(value: SSAValue) -> Operation | None:
    """The op whose elements `value` has, perhaps rearranged."""
    op = producer(value)
    return behind_views(op.input) if isinstance(op, tile.ViewOp) else op


def pieces_of(value: SSAValue) -> list[SSAValue]:
    """Those that `store-pieces` made, if it is the first less the others."""
    op = producer(value)
    if not isinstance(op, tile.MapOp) or op.function.name != "sub" or not _is_piece(op.inputs[1]):
        return []
    first = [op.inputs[0]] if _is_piece(op.inputs[0]) else pieces_of(op.inputs[0])
    return first and [*first, op.inputs[1]]


def _is_piece(value: SSAValue) -> bool:
    return (op := producer(value)) is not None and PIECE in op.attributes


def users(value: SSAValue) -> list[Operation]:
    return [use.operation for use in value.uses]


def is_only_multiplied(value: SSAValue) -> bool:
    """Whether it goes only to the FPU, which takes it as bf16."""
    return all(map(only_multiplies, users(value)))


def only_multiplies(user: Operation) -> bool:
    if isinstance(user, tile.MatmulOp):
        return user.pieces is None and user.on_sfpu is None
    is_move = isinstance(user, tile.ViewOp | tile.PickOp) or is_padding(user)
    return is_move and is_only_multiplied(user.results[0])


def is_padding(op: Operation | None) -> TypeGuard[tile.InsertOp]:
    """Whether it only puts a number around a value."""
    if not isinstance(op, tile.InsertOp):
        return False
    return set(op.steps.data) == {1} and isinstance(producer(op.base), tile.ConstantOp)


def tables_of(root: Operation) -> list[str]:
    """The tensors in the expressions of whole-tensor ops."""
    ops = (op for op in ops_in(root, Op) if isinstance(op, WITH_POSITIONS))
    exprs = (expr for op in ops for expr in expressions_of(op) if expr.looked_up)
    return [atom.symbol for expr in exprs for atom in expr.atoms() if atom.kind == "element"]


def tensors_of(stage: Operation) -> list[str]:
    """Those that it loads, looks up or stores."""
    loaded = [op.tensor.data for op in ops_in(stage, tile.LoadOp)] + tables_of(stage)
    return list(dict.fromkeys(loaded + [op.destination.data.symbol for op in ops_in(stage, tile.StoreOp)]))


def block_around(op: Operation) -> Block:
    assert op.parent is not None
    return op.parent


def ancestor_in(block: Block, op: Operation) -> Operation | None:
    """The op of `block` that is, or holds, `op`."""
    current: Operation | None = op
    while current is not None and current.parent is not block:
        current = current.parent_op()
    return current


def outer_operands(op: Operation) -> list[SSAValue]:
    """The values that an op, or an op inside it, takes from outside."""
    if not op.regions:
        return list(op.operands)
    return [value for inner in op.walk() for value in inner.operands if not op.is_ancestor(value.owner)] + [
        *op.operands
    ]


def take_ops(block: Block) -> list[Operation]:
    ops = list(block.ops)
    for op in ops:
        op.detach()
    return ops


def replace_op(op: Operation, new_ops: Iterable[Operation], results: Sequence[SSAValue] = ()) -> None:
    block_around(op).insert_ops_before(list(new_ops), op)
    for old, new in zip(op.results, results, strict=True):
        old.replace_all_uses_with(new)
    erase(op)


def erase(op: Operation) -> None:
    op.detach()
    op.erase()


def remove_dead_values(root: Operation) -> None:
    pure = ValueOp | tile.LoadOp | READS
    for op in reversed(ops_in(root, Op)):
        if isinstance(op, pure) and op.results[0].first_use is None:
            erase(op)


def convert(value: SSAValue, dtype: DType, before: Operation | None = None) -> SSAValue:
    """Insert a copy of a block in a buffer of its own: before an op, or else as early as it can be."""
    op = tile.ConvertOp(value, BlockType(BlockValue(dtype, block_of(value).shape)))
    source = producer(value)
    inherit(op, source or value.owner.parent_op() or op)
    if before is not None:
        point = InsertPoint.before(before)
    else:
        point = (
            InsertPoint.after(value.owner)
            if isinstance(value.owner, Operation)
            else InsertPoint.at_start(value.owner)
        )
    Rewriter.insert_op(op, point)
    return op.result
