"""Passes on blocks, down to the one that gives them buffers."""
