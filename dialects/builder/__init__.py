"""Writes a kernel as `tile` ops on whole tensors, with numpy's broadcasting, promotion and indexing.

Each operation becomes an op as it was written, which is what `grad` and the printer read. `canonicalise`
then makes the kernel ready for the passes. Nothing here knows a syntax tree, so any front end can use it.
"""

from tkc.dialects.builder.kernels import Builder, Port
from tkc.dialects.builder.values import Value

__all__ = ["Builder", "Port", "Value"]
