"""A kernel compiler for Tenstorrent chips.

swiglu = tkc.load("swiglu.tk")
y = swiglu(x, w1, w3, w2)
"""

import pkgutil

from tkc.diagnostics import KernelError

# In a checkout, `dialects`, `passes` and `backends` lie beside this folder rather than in it.
__path__ = pkgutil.extend_path(__path__, __name__)

__version__ = "0.1.0"
__all__ = ["KernelError", "__version__"]
