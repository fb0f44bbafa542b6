"""Equivalence by property: random kernels, an oracle with error bounds, and what must hold for each.

Only `strategies` and `runner` need Hypothesis. docs/testing.md describes the whole.
"""
