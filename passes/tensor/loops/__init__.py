"""The passes that decide how each loop of the source is run."""

from tkc.passes.tensor.loops.roll import RollLoops
from tkc.passes.tensor.loops.simplify import SimplifyLoops

__all__ = ["RollLoops", "SimplifyLoops"]
