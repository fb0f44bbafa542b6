"""Turns a kernel as the builder wrote it into the one that the passes take."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from tkc.dialects.builder import Builder
from tkc.passes.tensor.canonicalise import folds
from tkc.passes.tensor.canonicalise.block_size import check_block_size
from tkc.passes.tensor.canonicalise.cleanup import Merge, drop_notes, remove_dead
from tkc.passes.tensor.canonicalise.integers import KeepIntegersExact
from tkc.passes.tensor.canonicalise.patterns import Rules


def canonicalise(builder: Builder) -> ModuleOp:
    """Uses up the builder's kernel."""
    Rules(builder, folds.EARLY).sweep()
    KeepIntegersExact(builder).sweep()
    # A cast to f32 needs no op, but until now it marked where float64 and exact integers end.
    Rules(builder, folds.LATE).sweep()
    Rules(builder, [Merge()]).sweep()
    remove_dead(builder.kernel)
    check_block_size(builder.kernel)
    drop_notes(builder.kernel)
    return ModuleOp([builder.kernel])
