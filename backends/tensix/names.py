"""A user's words as C++ identifiers, comments and strings."""

from __future__ import annotations

import re
from collections.abc import Container
from itertools import count

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
    double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct
    switch template this thread_local throw true try typedef typeid typename typeof union unsigned using
    virtual void volatile while xor xor_eq
"""
_MACROS = """
    assert errno fd_set linux math_errhandling physadr quad stderr stdin stdout unix
    v_and v_block v_else v_elseif v_endblock v_endif v_if
"""
_CALLED = """
    cb_pop_front cb_push_back cb_reserve_back cb_wait_front std tk tt ttnn
    compute_config f32_bits i32_bits require require_apart
"""
_RESERVED = frozenset(f"{_KEYWORDS} {_MACROS} {_CALLED}".split())

# The families of tt-metal's lower-case macros, and of the functions and types that kernels mention.
_RESERVED_FAMILIES = re.compile(
    r"(compute_kernel|copy|get|matmul|noc|pack|reconfig|sfpi|tile_regs|transpose|tt)_[a-z].*|u?int\d+_t"
)
_LONGEST = 48


def identifier(wish: str, taken: Container[str]) -> str:
    """The nearest free name. It is in lower case, which keeps it clear of nearly every macro."""
    stem = "_".join(re.findall(r"[a-z0-9]+", wish.lower()[:_LONGEST])) or "value"
    if stem[0].isdigit() or _RESERVED_FAMILIES.fullmatch(stem):
        stem = f"the_{stem}"
    candidates = (stem if n == 1 else f"{stem}_{n}" for n in count(1))
    return next(name for name in candidates if name not in taken and name not in _RESERVED)


def comment(text: str) -> str:
    """One line of comment. A backslash could join the next line to it."""
    return "// " + "".join(c if c.isprintable() and c != "\\" else "_" for c in text).replace("??", "?_")


def string(text: str) -> str:
    plain = re.compile(rb"[\w .,:=()\[\]-]")
    pieces = (bytes([byte]) for byte in text.encode(errors="replace"))
    return '"' + "".join(b.decode() if plain.match(b) else f"\\{b[0]:03o}" for b in pieces) + '"'


def file_name(path: str) -> str:
    """Without its directory, so that the output does not depend on where the source is."""
    return re.split(r"[/\\]", path)[-1]
