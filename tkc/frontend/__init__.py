"""From `.tk` text to whole-tensor `tile` ops."""

from tkc.frontend.dims import bind_dims
from tkc.frontend.elaborate import as_written, elaborate
from tkc.frontend.parser import parse
from tkc.frontend.reading import read_text
from tkc.frontend.syntax import Kernel, ScalarParameter, SourceFile, TensorParameter

__all__ = [
    "Kernel",
    "ScalarParameter",
    "SourceFile",
    "TensorParameter",
    "as_written",
    "bind_dims",
    "elaborate",
    "parse",
    "read_text",
]
