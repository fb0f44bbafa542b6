"""Runs every thread of a device program, for the checker, the profiler and the simulator."""
