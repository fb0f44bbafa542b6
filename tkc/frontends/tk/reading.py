"""Reads text files as people save them."""

import json
import os
from typing import BinaryIO

from tkc.base.diagnostics import error
from tkc.frontends.tk.limits import MAX_FILE_BYTES


def read_text(path: str | os.PathLike[str]) -> str:
    name = os.fspath(path)
    try:
        with open(name, "rb") as stream:
            return read_stream(stream, name)
    except (OSError, ValueError) as failure:
        reason = failure.strerror if isinstance(failure, OSError) else failure
        raise error(f"cannot read {name}: {reason}") from None


def read_stream(stream: BinaryIO, name: str) -> str:
    data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise error(f"{name} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    # A comment in a legacy code page does no harm. Anywhere else, the parser points at the bad character.
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text:
        raise error(f"{name} is not a text file", help="save it as UTF-8")
    return normalise(text)


def normalise(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
