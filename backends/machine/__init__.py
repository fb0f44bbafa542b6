"""The model of a chip that the backends and the planner share: it runs, proves and times a program."""
