"""Errors that point at the user's text."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches


@dataclass(frozen=True, order=True)
class Span:
    """A run of characters on one line. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    length: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Diagnostic:
    message: str
    span: Span | None = None
    help: str | None = None
    """The likely fix."""
    notes: tuple[Diagnostic, ...] = ()
    """Other places that take part."""

    def render(self, sources: Mapping[str, str], severity: str = "error") -> str:
        where = f"{self.span}: " if self.span else ""
        lines = [f"{where}{severity}: {self.message}"]
        if self.span and self.span.file in sources:
            lines += _excerpt(sources[self.span.file], self.span)
        lines += [note.render(sources, "note") for note in self.notes]
        if self.help:
            lines.append(f"help: {self.help}")
        return "\n".join(lines)


class KernelError(Exception):
    """The kernel, its schedule or its data is wrong. Any other exception is a bug in tkc."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics
        self.sources: dict[str, str] = {}
        """File name to text, for the excerpts. `quoting` fills it in on the way out."""

    def __str__(self) -> str:
        return "\n".join(diagnostic.render(self.sources) for diagnostic in self.diagnostics)


class KernelWarning(UserWarning):
    """Probably not what the user meant, though the result is still right."""


def error(message: str, span: Span | None = None, help: str | None = None) -> KernelError:
    return KernelError(Diagnostic(message, span, help))


@contextmanager
def quoting(texts: Mapping[str, str]) -> Generator[None]:
    """Lets the errors raised inside show the lines that they point at. `texts` are by file name."""
    try:
        yield
    except KernelError as failure:
        failure.sources = {**texts, **failure.sources}
        raise


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    matches = get_close_matches(name, sorted(known), n=1, cutoff=cutoff)
    return f"did you mean `{matches[0]}`?" if matches else None


_EXCERPT_WIDTH = 120


def _excerpt(text: str, span: Span) -> list[str]:
    lines = text.split("\n")
    if not 1 <= span.line <= len(lines):
        return []
    first = max(0, span.column - _EXCERPT_WIDTH * 3 // 4)
    shown = lines[span.line - 1][first : first + _EXCERPT_WIDTH]
    shown = "".join(c if c.isprintable() or c == "\t" else "?" for c in shown)
    before = shown[: span.column - 1 - first]
    indent = "".join(c if c == "\t" else " " for c in before)
    carets = "^" * max(1, min(span.length, len(shown) - len(before)))
    return [f"{span.line:>5} | {shown}", f"      | {indent}{carets}"]
