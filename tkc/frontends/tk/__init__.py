"""From `.tk` text to whole-tensor `tile` ops."""

from tkc.frontends.tk.dims import bind_dims
from tkc.frontends.tk.dtypes import bind_dtypes
from tkc.frontends.tk.elaborate import as_written, elaborate
from tkc.frontends.tk.parser import parse
from tkc.frontends.tk.reading import read_text
from tkc.frontends.tk.syntax import Kernel, ScalarParameter, SourceFile, TensorParameter

__all__ = [
    "Kernel",
    "ScalarParameter",
    "SourceFile",
    "TensorParameter",
    "as_written",
    "bind_dims",
    "bind_dtypes",
    "elaborate",
    "parse",
    "read_text",
]
