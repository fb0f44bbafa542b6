"""A kernel compiler for Tenstorrent chips: `y = tkc.load("swiglu.tk")(x, w1, w3, w2)`."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from tkc.base.diagnostics import KernelError

if TYPE_CHECKING:
    from tkc.runtime.api import Kernel, load, loads
    from tkc.runtime.stack import Stack

# In a checkout, `dialects`, `passes` and `backends` lie beside this folder rather than in it.
__path__ = pkgutil.extend_path(__path__, __name__)

__version__ = "0.1.0"
__all__ = ["Kernel", "KernelError", "Stack", "__version__", "load", "loads"]


def __getattr__(name: str) -> object:
    """The compiler takes half a second to import, which `tkc --help` should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'tkc' has no attribute {name!r}")
    return getattr(importlib.import_module("tkc.runtime." + ("stack" if name == "Stack" else "api")), name)


def __dir__() -> list[str]:
    return __all__
