"""A training step for a stack of layers, fitted into a DRAM budget.

`layers` derives each layer's kernels, `budget` chooses what becomes of each activation, `step` writes that
out as a list of actions, `estimate` costs the list and `devices` runs it.
"""
