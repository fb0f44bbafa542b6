"""The engine that runs device programs, and the checker that is built on it."""

from tkc.backends.machine.engine.engine import Engine
from tkc.backends.machine.engine.random_clock import RandomClock
from tkc.backends.machine.engine.runtime import Clock, Machine, Observer, Step, Transfer, Watcher, Worker
from tkc.backends.machine.engine.state import Core

__all__ = [
    "Clock",
    "Core",
    "Engine",
    "Machine",
    "Observer",
    "RandomClock",
    "Step",
    "Transfer",
    "Watcher",
    "Worker",
]
