"""Schedules: how a kernel is carried out, never what it computes."""

from tkc.base.schedule.choices import Choices, Key, Kind, Schedule, Spread
from tkc.base.schedule.reader import ScheduleBlock, read_schedules, select_schedule
from tkc.base.schedule.writer import write_schedule

__all__ = [
    "Choices",
    "Key",
    "Kind",
    "Schedule",
    "ScheduleBlock",
    "Spread",
    "read_schedules",
    "select_schedule",
    "write_schedule",
]
