"""The engine that runs device programs, and the checker that is built on it."""

from tkc.backends.engine.hooks import Clock, Observer, Watcher
from tkc.backends.engine.machine import Engine
from tkc.backends.engine.random_clock import RandomClock
from tkc.backends.engine.state import Core, Transfer, Worker
from tkc.backends.engine.steps import Step

__all__ = ["Clock", "Core", "Engine", "Observer", "RandomClock", "Step", "Transfer", "Watcher", "Worker"]
