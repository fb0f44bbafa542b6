"""Rewrites from valid IR to valid IR. `pipeline` lists them in order."""
