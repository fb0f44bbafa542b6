"""The `sim` backend: every core's threads, with the chip's rounding and a modelled time."""

from tkc.backends.sim.simulation import SimResult, simulate

__all__ = ["SimResult", "simulate"]
