"""How the checker words a refusal."""

from __future__ import annotations

from xdsl.ir import Operation

from tkc.backends.machine.engine.state import Place
from tkc.base.diagnostics import Diagnostic, KernelError
from tkc.dialects.base import span_of
from tkc.dialects.tile import thread_of


def fault(
    op: Operation, place: Place, problem: str, help: str | None = None, other: Operation | None = None
) -> KernelError:
    """A fault in one run of `op`, in which an `other` op may take part."""
    message = f"{problem} (the {thread_of(op)} thread on core {place})"
    notes = () if other is None else (Diagnostic(f"this `{other.name}` is involved", span_of(other)),)
    return KernelError(Diagnostic(message, span_of(op), help, notes))
