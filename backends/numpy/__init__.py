"""The `numpy` backend, which interprets the IR after any pass."""

from tkc.backends.numpy.indices import check_indices
from tkc.backends.numpy.kernel import BLOCK_SIZE, run
from tkc.backends.numpy.memory import PaddingError

__all__ = ["BLOCK_SIZE", "PaddingError", "check_indices", "run"]
