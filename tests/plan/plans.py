"""Looking at a case's plan."""

from tkc.backends.machine.timing.run import time_kernel
from tkc.base.schedule import Key, write_schedule
from tkc.dialects.tile import kernel_of
from tkc.passes.base import schedule_of


def schedule(case):
    return schedule_of(kernel_of(case.module))


def answer(case, stage, kind, name=""):
    return schedule(case).answers.get(Key(stage, kind, name))


def statements(case):
    """The whole plan, as it is pinned."""
    return "\n".join(write_schedule(schedule(case), "k").splitlines()[1:-1]) + "\n"


def timing(case):
    return time_kernel(case.module)
