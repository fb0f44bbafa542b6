"""The limits of the language. docs/language.md states them, and `dialects.numbers` has those on shapes."""

MAX_FILE_BYTES = 1 << 20
MAX_NESTING = 64
"""Expressions within expressions. A chain such as `a + b + c` counts once."""
MAX_LOOP_DEPTH = 8
MAX_CALL_DEPTH = 32
MAX_INLINED_NESTING = 128
MAX_OPS = 50_000
MAX_EXPRESSIONS = 250_000
"""Expressions evaluated, counting a function's once for each call."""
MAX_ERRORS = 20
