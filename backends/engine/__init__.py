"""The engine that runs device programs, and the checker that is built on it."""

from tkc.backends.engine.engine import Engine
from tkc.backends.engine.random_clock import RandomClock
from tkc.backends.engine.runtime import Clock, Machine, Observer, Step, Transfer, Watcher, Worker
from tkc.backends.engine.state import Core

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
