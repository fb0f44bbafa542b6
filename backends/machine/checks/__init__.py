"""The parts of the checker. `proof.py` puts them together, and docs/checker.md gives the argument."""
