"""Gives a name to each long part of an index, at the top of the outermost loop that settles its value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import contextmanager

from xdsl.ir import Operation

from tkc.backends.tensix.kernel_file import KernelFile
from tkc.dialects import noc, tile
from tkc.dialects.base import expressions_of
from tkc.dialects.index import Apply, Expr

_LONG = 56
"""Characters of IR. A shorter part is as easily read where it is used."""


@contextmanager
def naming_indices(holder: Operation, out: KernelFile) -> Generator[None]:
    """Around the printing of the ops in `holder`."""
    wishes, declared = dict[Apply, str](), list[tuple[Apply, int]]()
    uses = defaultdict[Apply, list[Apply | Operation]](list)

    def visit(value: Expr, user: Apply | Operation, wish: str = "") -> None:
        for atom, _ in value.terms:
            if isinstance(atom, Apply) and atom not in out.named:
                if atom not in uses:
                    visit(atom.lhs, atom)
                    visit(atom.rhs, atom)
                uses[atom].append(user)
                wishes[atom] = wishes.get(atom) or wish

    for op in list(holder.walk())[1:]:
        for value, wish in _roles(op, out):
            visit(value.simplify(out.ranges), op, wish)
    for atom, users in uses.items():
        whole = Expr(((atom, 1),))
        is_whole_part = len(users) > 1 or isinstance(users[0], Operation)
        # The tables of run-time integers arrive at the start of a thread.
        is_settled = all(name in out.variables for name in whole.variables if name[0] != "@")
        if (
            is_settled
            and not (whole.looked_up and isinstance(holder, tile.ThreadOp))
            and is_whole_part
            and len(str(whole)) > _LONG
        ):
            declared.append((atom, len(out.lines)))
            out.named[atom] = out.declare("const int32_t", wishes[atom] or "place", out.expr(whole))
    yield
    for atom, line in reversed(declared):
        if not out.mentions(out.named.pop(atom), after=line):
            out.forget_statement(line)


def _roles(op: Operation, out: KernelFile) -> Iterator[tuple[Expr, str]]:
    if isinstance(op, tile.ForOp):
        yield op.count.data, f"{op.variable.data}_count"
    elif isinstance(op, noc.TransferOp):
        dims = out.storage(op.tensor.data.symbol).tensor.dims
        names = (f"{dim.name.lower() or 'axis'}_start" for dim in dims[::-1])
        yield from ((value, next(names, "")) for value in op.tensor.data.index[::-1])
    else:
        yield from ((value, "") for value in expressions_of(op))
