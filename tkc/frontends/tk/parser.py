"""From text to the syntax tree, with errors in the user's terms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from lark import Lark, Token, UnexpectedToken

from tkc.base.diagnostics import Diagnostic, KernelError, did_you_mean, error, quoting
from tkc.frontends.tk import suggestions
from tkc.frontends.tk.limits import MAX_ERRORS, MAX_FILE_BYTES
from tkc.frontends.tk.reading import normalise
from tkc.frontends.tk.syntax import SourceFile
from tkc.frontends.tk.tokens import DECLARATIONS, END, Word, describe, statements, tokenise
from tkc.frontends.tk.tree_builder import TreeBuilder, assemble

_WORDS = {"NAME": "a name", END: "the end of the statement", "_IN": "`in`"}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


def parse(text: str, file: str = "<kernel>") -> SourceFile:
    if len(text) > MAX_FILE_BYTES:
        raise error(f"{file} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    text = normalise(text)
    with quoting({file: text}):
        try:
            return assemble(file, text, _fed(tokenise(text, file)).feed_token(Token("$END", "")))
        except KernelError as failure:
            raise KernelError(*_with_other_faults(failure.diagnostics[0], text, file)) from None


def _fed(words: Iterable[Word]) -> Any:
    """A parser that has taken the words."""
    lark: Any = _parser()  # Its interactive parser is only partly annotated.
    state, terminals = lark.parse_interactive(""), _terminals()
    statement: list[Word] = []
    for word in words:
        token = Token(terminals.get(word.kind, word.kind), word.text)
        token.value = word
        try:
            state.feed_token(token)
        except UnexpectedToken:
            raise _syntax_error(word, statement, state.accepts()) from None
        statement.append(word)
        if word.kind in (END, "{"):
            statement.clear()
    return state


def _with_other_faults(first: Diagnostic, text: str, file: str) -> list[Diagnostic]:
    """At most one for each line, in the file's order."""
    try:
        words = list(tokenise(text, file))
    except KernelError:
        return [first]  # Where brackets do not match, there is no telling where a statement ends.
    faults = [first, *islice(_faults_of_statements(words), MAX_ERRORS)]
    by_line = {fault.span.line: fault for fault in reversed(faults) if fault.span}
    return [by_line[line] for line in sorted(by_line)[:MAX_ERRORS]]


def _faults_of_statements(words: Iterable[Word]) -> Iterator[Diagnostic]:
    """Parses each statement alone, but for those that may be the rest of a faulty one."""
    opening = list(tokenise("fn f() {}", ""))[:-2]
    is_after_fault = is_unfinished = False
    for statement, is_in_block in statements(words):
        if is_unfinished or (is_after_fault and not is_in_block and statement[0].kind not in DECLARATIONS):
            is_unfinished = False
            continue
        try:
            _fed(opening * is_in_block + statement)
            is_after_fault = False
        except KernelError as failure:
            (fault,) = failure.diagnostics
            is_after_fault, is_unfinished = (
                True,
                fault.span == statement[-1].span and statement[-1].text == "\n",
            )
            yield fault


class _Callbacks:
    """Lark looks up a callback by its rule's name, and passes it the children as one list."""

    def __getattr__(self, rule: str) -> Callable[[list[object]], object]:
        method = getattr(TreeBuilder(), rule)
        return lambda children: method(*children)


@cache
def _parser() -> Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", lexer="basic", transformer=_Callbacks())


@cache
def _terminals() -> dict[str, str]:
    """Lark's name for each symbol."""
    return {terminal.pattern.value: terminal.name for terminal in _parser().terminals}


def _syntax_error(word: Word, statement: list[Word], accepted: set[str]) -> KernelError:
    message = f"expected {_expectation(accepted)}, not {describe(word)}"
    return error(message, word.span, _likely_fix(word, statement, accepted))


def _expectation(accepted: set[str]) -> str:
    if "_KERNEL" in accepted:
        return "`dim`, `dtype`, `fn`, `kernel` or `schedule`"
    if "NUMBER" in accepted:
        return "a statement" if "FOR" in accepted else "an expression"
    names = {name: f"`{symbol}`" for symbol, name in _terminals().items()} | _WORDS
    choices = sorted(names[name] for name in accepted if name in names)
    if "`|`" in choices:
        closers = [choice for choice in choices if choice in ("`)`", "`]`", "`{`", _WORDS[END])]
        choices = ["an operator", *closers]
    return " or ".join(choices)


def _likely_fix(word: Word, statement: list[Word], accepted: set[str]) -> str | None:
    if word.kind == "STRING":
        return suggestions.NO_STRINGS
    suspects = [word, *statement[-1:], *statement[:1]]
    if suggestion := next(
        (suggestions.SYNTAX[each.text] for each in suspects if each.text in suggestions.SYNTAX), None
    ):
        return suggestion
    opener = statement[0].kind if statement else ""
    if not word.text.isascii():
        return "outside comments, only ASCII is allowed"
    if "_KERNEL" in accepted:
        return did_you_mean(word.text, ("dim", "dtype", "fn", "kernel", "schedule"))
    if word.kind in _COMPARISONS and any(each.kind in _COMPARISONS for each in statement):
        return "comparisons do not chain, and `&` binds tighter: write `(a < b) & (b < c)`"
    if (word.text == "\n" and "NUMBER" in accepted) or (not statement and word.kind in ("*", "/", "@")):
        return suggestions.SYNTAX["\\"]
    return {
        "_KERNEL": "a kernel is `kernel name(x: bf16[M, N]) -> (y: bf16[M, N]) { ... }`",
        "_FN": "a function is `fn name(a, b) = ...` or `fn name(a, b) { ...; return e }`",
        "FOR": "a loop is `for i in N { ... }` or `for i in blocks(N) { ... }`",
        "PARALLEL": "a loop is `parallel b in B, i in blocks(N) { ... }`",
    }.get(opener)
