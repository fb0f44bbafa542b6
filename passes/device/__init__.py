"""Passes on buffers, transfers and threads."""
