"""`check`: proves that no program can hang or race, or exceeds a limit."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tkc.backends.machine.engine.proof import check_kernel


@dataclass(frozen=True)
class Check(ModulePass):
    """Changes nothing. docs/checker.md says what is proved."""

    name = "check"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_kernel(op)
