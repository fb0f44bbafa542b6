"""What a bug report needs to know about the host. Nothing here opens the device."""

from __future__ import annotations

import os
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from tkc import __version__

TESTED_TTNN = "0.81.1"

_DRIVER = Path("/sys/module/tenstorrent/version")
_CHIPS = Path("/sys/class/tenstorrent")


def versions() -> dict[str, str | None]:
    """None for what is not installed."""
    installed = {each.name: each for each in metadata.distributions()}
    found: dict[str, str | None] = {"tkc": __version__, "Python": platform.python_version()}
    found["system"] = platform.platform()
    for name in ("numpy", "xdsl", "highspy", "ttnn"):
        found[name] = installed[name].version if name in installed else None
    found["SFPI"] = _compiler(Path(str(installed["ttnn"].locate_file("ttnn"))) if found["ttnn"] else None)
    found["tt-kmd"] = _line_of(_DRIVER)
    for number, chip in enumerate(sorted(_CHIPS.glob("*"))):
        card, firmware = (_line_of(chip / name) or "unknown" for name in ("tt_card_type", "tt_fw_bundle_ver"))
        found[f"chip {number}"] = f"{card}, firmware {firmware}"
    return found


def settings() -> dict[str, str]:
    """Those of tt-metal's environment variables that are set."""
    return {
        name: value for name, value in sorted(os.environ.items()) if name.startswith(("TT_METAL_", "TT_MM_"))
    }


def _line_of(path: Path) -> str | None:
    with suppress(OSError):
        return path.read_text().strip()


def _compiler(ttnn: Path | None) -> str | None:
    """From where tt-metal looks for it, in its order."""
    for folder in [*([ttnn / "runtime"] if ttnn else []), Path("/opt/tenstorrent")]:
        with suppress(OSError, subprocess.SubprocessError):
            command = [folder / "sfpi/compiler/bin/riscv-tt-elf-g++", "--version"]
            return subprocess.check_output(command, text=True, timeout=10).partition("\n")[0]
