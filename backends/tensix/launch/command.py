"""The launcher as a command."""

import argparse
import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tkc.backends.tensix.launch.devices import LaunchError, reason_of
from tkc.backends.tensix.launch.launcher import Launcher, check_names
from tkc.base.replacing import names_a_file_twice, replace_file, why_unwritable

_OWN_SUFFIXES = ".cpp", ".h", ".hpp", ".json", ".py", ".sha256"


def main() -> int:
    parser = argparse.ArgumentParser(description="Run the compiled kernel in this folder on device 0.")
    _add_pairs(parser, "in", "NAME=FILE.npy", Path)
    _add_pairs(parser, "out", "NAME=FILE.npy", Path)
    _add_pairs(parser, "set", "NAME=NUMBER", np.longdouble)
    given = {option: dict(pairs) for option, pairs in vars(parser.parse_args()).items()}
    try:
        kernel = Launcher.from_directory()
        check_names("output", given["out"], [], kernel.names("output", "inout"))
        _check_outputs(list(given["out"].values()))
        results = kernel.run({name: _read_npy(path) for name, path in given["in"].items()}, given["set"])
        for name, path in given["out"].items():
            np.save(stream := io.BytesIO(), results[name])
            replace_file(path, stream.getbuffer())
    except (ValueError, OSError, RuntimeError) as failure:
        print(f"error: {reason_of(failure)}", file=sys.stderr)
        return 1
    return 0


def _check_outputs(paths: list[Path]) -> None:
    if names_a_file_twice(paths):
        raise LaunchError("--out would write the same file twice")
    own = [each for each in Path(__file__).parent.iterdir() if each.suffix in _OWN_SUFFIXES]
    for path in paths:
        if reason := why_unwritable(path, own):
            raise LaunchError(f"cannot write {path}: {reason}")


def _add_pairs(
    parser: argparse.ArgumentParser, option: str, form: str, convert: Callable[[str], Any]
) -> None:
    def pair(text: str) -> tuple[str, Any]:
        try:
            name, value = text.split("=", 1)
            return name, convert(value)
        except ValueError:
            raise argparse.ArgumentTypeError(f"expected {form}, not `{text}`") from None

    parser.add_argument(f"--{option}", metavar=form, type=pair, action="append", default=[])


def _read_npy(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as failure:
        raise LaunchError(f"{path} is not a whole .npy file of numbers ({failure})") from None
