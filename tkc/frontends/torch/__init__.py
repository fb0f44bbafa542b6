"""From a graph of ATen ops to `.tk` source. Importing this imports torch."""

from tkc.frontends.torch.graph import Formats, Input, Result, translate
from tkc.frontends.torch.moves import SEED
from tkc.frontends.torch.tracing import at_sizes_of, trace

__all__ = ["SEED", "Formats", "Input", "Result", "at_sizes_of", "trace", "translate"]
