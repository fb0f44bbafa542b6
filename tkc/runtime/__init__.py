"""Compiles a kernel for its arguments, and runs it."""
