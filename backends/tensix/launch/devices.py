"""ttnn, and the device to run on."""

import atexit
import gc
import importlib
import os
import sys
from functools import cache
from typing import Any

Device = Any


class LaunchError(ValueError):
    """The device, a tensor or a scalar is not what the kernel was compiled for."""

    def __init__(self, fault: str, fix: str | None = None) -> None:
        super().__init__(f"{fault}; {fix}" if fix else fault)
        self.fault, self.fix = fault, fix


def reason_of(failure: Exception) -> str:
    """tt-metal's message without the C++ position before it and the backtrace after it."""
    return str(failure).split("\nbacktrace:")[0].split("info:\n")[-1].strip()


def load_ttnn() -> Any:
    try:
        return sys.modules.get("ttnn") or importlib.import_module("ttnn")
    except ImportError as failure:
        fix = "install it with `pip install ttnn==0.81.1`"
        raise LaunchError(f"cannot import ttnn ({failure})", fix) from None


def default_device() -> Device:
    """ttnn's default device, or else device 0, which is opened once and closed at exit."""
    ttnn = load_ttnn()
    if (device := ttnn.GetDefaultDevice()) is not None:
        return device
    # ttnn lets a chip be opened twice, and then gives both owners the same memory. It keeps no list of them.
    handles = sum(isinstance(each, ttnn.MeshDevice) for each in gc.get_referrers(ttnn.MeshDevice))
    if handles > _own_device.cache_info().currsize:
        raise LaunchError(
            "this program has opened a device itself, and a second owner would overwrite its tensors",
            "pass tensors that are on it, or call ttnn.SetDefaultDevice(device)",
        )
    return _own_device()


@cache
def _own_device() -> Device:
    ttnn = load_ttnn()
    try:
        device = ttnn.open_device(device_id=0)
    except (RuntimeError, IndexError) as failure:
        raise LaunchError(
            f"cannot open a Tenstorrent device ({reason_of(failure)})",
            "it needs a card, its driver tt-kmd and the SFPI compiler, which tt-installer sets up",
        ) from None
    atexit.register(ttnn.close_device, device)
    return device


def arch_of(device: Device) -> str:
    return device.arch().name.lower().removesuffix("_b0")


def grid_of(device: Device) -> tuple[int, int]:
    size = device.compute_with_storage_grid_size()
    return size.x, size.y


def throttle_level(arch: str, cores: int) -> int:
    """How far matrix products are slowed, for cards that their sudden draw of power hangs. As in ttnn's own
    matmuls, the user sets the level, and a Wormhole needs none on up to 48 cores."""
    level = os.environ.get("TT_MM_THROTTLE_PERF", "0")
    if level not in list("012345"):
        raise LaunchError(f"TT_MM_THROTTLE_PERF is `{level}`", "set it to a level from 0 to 5")
    return 0 if arch == "wormhole" and cores <= 48 else int(level)


def core_rectangle(width: int, height: int) -> Any:
    ttnn = load_ttnn()
    return ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(width - 1, height - 1))])
