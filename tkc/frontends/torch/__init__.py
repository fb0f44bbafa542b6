"""From a graph of ATen ops to `.tk` source. Importing this imports torch."""

from tkc.frontends.torch.graph import Formats, Input, Result, Translation, translate
from tkc.frontends.torch.magnitudes import may_overflow
from tkc.frontends.torch.moves import SEED
from tkc.frontends.torch.tracing import at_sizes_of, trace

__all__ = [
    "SEED",
    "Formats",
    "Input",
    "Result",
    "Translation",
    "at_sizes_of",
    "may_overflow",
    "trace",
    "translate",
]
