"""The parts of the checker. `proof.py` puts them together, and docs/checker.md gives the argument.

Some refusals are of programs that could be safe, so that no synchronisation op can be dropped unnoticed. A
barrier is required even where an answer from another core implies it. A thread flushes its broadcast before
it next pushes. One thread of a core keeps the total of each semaphore. An op waits for, or reserves, its
tiles even when they are known to be there.

Tiles that a clipped read skips count as written, and a gather counts as reading its whole tensor.
"""
