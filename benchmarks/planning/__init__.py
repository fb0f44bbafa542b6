"""The parts of benchmarks/planner.py. Every time of tkc's is modelled."""
