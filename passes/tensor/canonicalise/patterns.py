"""Rewrite patterns that write their replacements with the builder."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern

from tkc.dialects import tile
from tkc.dialects.builder import Builder, Value

Rule = Callable[[Value], Value | None]
"""Gives a value with the same elements, or None if it does not apply."""

_DEEPEST = 24
"""Rules within rules. Past this an op stays as it is, or a long chain would exhaust the stack."""


@dataclass
class BuilderPattern(RewritePattern):
    """The new ops take the old one's place in the source, and the last one takes its name."""

    builder: Builder

    @abstractmethod
    def rewrite(self, op: Operation) -> Value | None: ...

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if isinstance(op, tile.TensorOp | tile.ParameterOp):
            return
        builder, written = self.builder, tile.written_of(op)
        builder.cursor, builder.span, builder.owner = rewriter, written.span, written.owner
        if (new := self.rewrite(op)) is not None:
            new.name(written.variable, written.depth)
            rewriter.replace(op, [], [new.ssa])

    def sweep(self) -> None:
        """Once through the kernel, so each op sees its operands in their final form."""
        cursor = self.builder.cursor
        PatternRewriteWalker(self, apply_recursively=False).rewrite_region(self.builder.kernel.body)
        self.builder.cursor = cursor


@dataclass
class Rules(BuilderPattern):
    """Applies the first rule that fits."""

    rules: Sequence[Rule]

    def rewrite(self, op: Operation) -> Value | None:
        if not isinstance(op, tile.MathOp):
            return None
        value = self.builder.value(op.result)
        return next((new for rule in self.rules if (new := rule(value)) is not None), None)

    @contextmanager
    def on_new_ops(self) -> Generator[None]:
        """Applies the rules to each op as it is built. The ops that they replace stay, as dead code."""
        depth = 0

        def simplify(x: Value) -> Value:
            nonlocal depth
            depth += 1
            new = self.rewrite(x.op) if x.op is not None and depth < _DEEPEST else None
            depth -= 1
            return new or x

        plain, self.builder.simplify = self.builder.simplify, simplify
        try:
            yield
        finally:
            self.builder.simplify = plain
