"""From a module of threaded, allocated programs to the files that tt-metal needs."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from tkc.backends.tensix import compute, dataflow, manifest
from tkc.backends.tensix.control import print_phases
from tkc.backends.tensix.descriptor import descriptor_files
from tkc.backends.tensix.index_checks import index_checks
from tkc.backends.tensix.kernel_file import KernelFile
from tkc.backends.tensix.launch import MANIFEST, OWN_INCLUDE
from tkc.backends.tensix.named_indices import naming_indices
from tkc.backends.tensix.names import identifier
from tkc.backends.tensix.standalone import standalone_launcher
from tkc.base.diagnostics import error
from tkc.base.placement import Thread
from tkc.dialects import tile
from tkc.dialects.base import span_of
from tkc.dialects.records import Access

_INCLUDE = Path(__file__).with_name("include")


def emit(module: ModuleOp, source: ModuleOp | None = None) -> dict[str, str]:
    """The text of each file, by name: kernels, their headers, the manifest and the two launchers.

    With `source`, the same kernel on whole tensors, the Python launcher checks the indices that it is given.
    """
    kernel = tile.kernel_of(module)
    launches, stems = tile.launches_of(kernel), list[str]()
    programs: dict[tile.ProgramOp, dict[str, KernelFile]] = {}
    for program in kernel.programs:
        stems.append(stem := identifier(program.symbol.data, stems))
        bindings = (pair for each in launches if each.program is program for pair in each.bindings.items())
        files = _print_threads(program, {old for old, new in bindings if old.index != new.index})
        programs[program] = {f"{stem}_{file.thread}.cpp": file for file in files}
    sources = {name: file.text() for files in programs.values() for name, file in files.items()}
    sources |= _headers(sources.values())
    described = manifest.describe(kernel, programs)
    if source is not None and (checks := list(index_checks(source))):
        described["index_checks"] = checks
    host = descriptor_files(described, hashlib.sha256("".join(sources.values()).encode()).hexdigest()[:16])
    host |= _headers(host.values())
    return sources | host | {MANIFEST: _json(described), "launch.py": standalone_launcher()}


def _print_threads(program: tile.ProgramOp, slices: Collection[Access]) -> Iterable[KernelFile]:
    if program.threaded is None:
        message = f"the program {program.symbol.data} is not split into threads"
        raise error(message, span_of(program), "run the `split-threads` pass first")
    for thread in Thread:
        if op := program.threads.get(thread):
            printer = compute if thread is Thread.COMPUTE else dataflow
            file = KernelFile(program, op, printer.SPELLINGS, slices)
            file.includes.add(printer.HEADER)
            with naming_indices(op, file):
                print_phases(op.body.ops, file)
            yield file


def _headers(texts: Iterable[str]) -> dict[str, str]:
    """Those of tkc's headers that the texts include, directly or not."""
    found: dict[str, str] = {}
    unread = list(texts)
    while unread:
        for name in OWN_INCLUDE.findall(unread.pop()):
            if name not in found:
                found[name] = _header(name)
                unread.append(found[name])
    return dict(sorted(found.items()))


@cache
def _header(name: str) -> str:
    return (_INCLUDE / name).read_text(encoding="utf-8")


def _json(value: manifest.Json) -> str:
    """Indented, but with each list of numbers and words on one line. No string has a raw newline to match."""
    text = json.dumps(value, indent=2, allow_nan=False)
    return re.sub(r'\[\n[-\w",\s]+\]', lambda found: json.dumps(json.loads(found[0])), text) + "\n"
