"""Tensix C++ for tt-metal, and the host code that launches it."""
