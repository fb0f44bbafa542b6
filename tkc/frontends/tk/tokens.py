"""Cuts text into tokens. A word is a keyword only where a name could not stand, so none is reserved."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tkc.base.diagnostics import Diagnostic, KernelError, Span, error

END = "_END"


class Word(NamedTuple):
    kind: str
    """A terminal that the grammar declares, or the text of a symbol."""
    text: str
    span: Span


_TOKEN = re.compile(
    r"""(?P<skip>[^\S\n]+|\#[^\n]*)
      | (?P<NUMBER>(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?[A-Za-z0-9_]*)
      | (?P<NAME>[A-Za-z_][A-Za-z0-9_]*|\.\.\.)
      | (?P<STRING>"[^"\n]*"|'[^'\n]*')
      | (?P<_END>[\n;])
      | (?P<symbol>->|&&|\|\||<<|>>|/\*|(?:\*\*|//|[-+*/@%&|<>=!])=?|.)""",
    re.VERBOSE,
)
_SCHEDULE_PART = re.compile(r"\#[^\n]*|[{}]")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_KEYWORDS = {"dim": "_DIM", "dtype": "_DTYPE", "fn": "_FN", "kernel": "_KERNEL"}
DECLARATIONS = frozenset(_KEYWORDS.values())
"""The kinds of word that start one."""


def tokenise(text: str, file: str) -> Iterator[Word]:
    """Every statement comes out with exactly one END after it."""
    words = _scan(text, file)
    start = Word(END, "", Span(file, 1, 1))
    previous, open_brackets = start, list[Word]()
    for word, following in zip(words, [*words[1:], start], strict=True):
        inside = open_brackets[-1].text if open_brackets else ""
        is_first = previous.kind in (END, "{")
        if word.kind == END:
            continues = following.kind in ("{", "->") or (previous.kind == "=" and not inside)
            if is_first or (word.text == "\n" and (inside in ("(", "[") or continues)):
                continue
        elif word.kind == "NAME":
            word = word._replace(kind=_classify(word.text, previous, following, inside))
        elif word.kind in _CLOSERS:
            open_brackets.append(word)
        elif word.kind in _CLOSERS.values():
            _close(open_brackets, word)
            if word.kind == "}" and not is_first:
                yield word._replace(kind=END)
        if word is words[-1] and open_brackets:
            break
        yield word
        previous = word
        if word.kind in ("}", "SCHEDULE"):
            previous = word._replace(kind=END)
            yield previous
    if open_brackets:
        bracket = open_brackets[-1]
        raise error(f"this `{bracket.text}` is never closed", bracket.span, f"add `{_CLOSERS[bracket.text]}`")


def statements(words: Iterable[Word]) -> Iterator[tuple[list[Word], bool]]:
    """Each statement up to its END or its `{`, and whether it is in a block."""
    statement, depth = list[Word](), 0
    for word in words:
        statement.append(word)
        if word.kind in (END, "{"):
            if statement[0].kind != "}":
                yield statement, depth > 0
            statement = []
        depth += (word.kind == "{") - (word.kind == "}")


def _classify(text: str, previous: Word, following: Word, inside: str) -> str:
    if previous.kind in (END, "{"):
        if not inside:
            return _KEYWORDS.get(text, "NAME")
        if text in ("for", "parallel") and following.kind == "NAME":
            return text.upper()
        if text == "return" and following.kind not in ("=", ","):
            return "RETURN"
    if text in ("inout", "const") and inside == "(" and following.kind == "NAME":
        return text.upper()
    return "_IN" if text == "in" and previous.kind == "NAME" else "NAME"


def _close(open_brackets: list[Word], closer: Word) -> None:
    if not open_brackets:
        raise error(f"this `{closer.text}` closes nothing", closer.span)
    bracket = open_brackets.pop()
    if _CLOSERS[bracket.text] != closer.text:
        note = Diagnostic(f"the `{bracket.text}` is here", bracket.span)
        message = f"expected `{_CLOSERS[bracket.text]}`, not `{closer.text}`"
        raise KernelError(Diagnostic(message, closer.span, notes=(note,)))


def _scan(text: str, file: str) -> list[Word]:
    """The words, with one END for each run of empty lines and one at the end of the text."""
    words: list[Word] = []
    position = line_start = braces = 0
    line = 1
    while match := _TOKEN.match(text, position):
        kind, found = match.lastgroup or "", match.group()
        if kind != "skip":
            span = Span(file, line, position - line_start + 1, len(found))
            last = words[-1] if words else Word(END, "", span)
            braces += (found == "{") - (found == "}")
            if found == "schedule" and not braces and last.kind in (END, "}", "SCHEDULE"):
                kind, found = "SCHEDULE", text[position : _schedule_end(text, position, span)]
            if not (found == last.text == "\n"):
                words.append(Word(found if kind == "symbol" else kind, found, span))
        if "\n" in found:
            line, line_start = line + found.count("\n"), position + found.rindex("\n") + 1
        position += len(found)
    return [*words, Word(END, "", Span(file, line, position - line_start + 1))]


def _schedule_end(text: str, start: int, span: Span) -> int:
    depth = 0
    for part in _SCHEDULE_PART.finditer(text, start):
        depth += (part.group() == "{") - (part.group() == "}")
        if part.group() == "}" and depth <= 0:
            return part.end()
    raise error("this schedule is never closed", span, "write `schedule NAME { ... }`")


def describe(word: Word) -> str:
    if word.kind == END and word.text in ("", "\n"):
        return "the end of the line" if word.text else "the end of the file"
    if word.kind in ("SCHEDULE", "STRING"):
        return f"a {word.kind.lower()}"
    if not (word.text.isascii() and word.text.isprintable()):
        return f"the character U+{ord(word.text):04X} ({unicodedata.name(word.text, 'unnamed').lower()})"
    return f"`{word.text[:40]}`"
