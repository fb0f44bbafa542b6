"""The estimators of time and memory, and the profile that explains them. docs/profiler.md is their manual."""

from tkc.tools.profile.floor import Floor, kernel_floor
from tkc.tools.profile.report import Mode, Profile, Summary, compile_unproved, profile_of
from tkc.tools.profile.verdict import Cause

__all__ = ["Cause", "Floor", "Mode", "Profile", "Summary", "compile_unproved", "kernel_floor", "profile_of"]
