"""What the passes are run on: a kernel from source, or IR from any point of the pipeline."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tkc.debug.levels import passes_left
from tkc.diagnostics import quoting
from tkc.dialects.text import parse_ir
from tkc.driver import Job, Options, check_fits_card, prepare
from tkc.frontend import parse
from tkc.passes.pipeline import pipeline

_IR_START = re.compile(r'\s*(//|"?(builtin|tile)\.)')
_SEPARATOR = re.compile(r"^(?://|#) -----$", re.MULTILINE)


@dataclass(frozen=True)
class Subject:
    file: str
    module: ModuleOp
    passes: list[ModulePass]
    """What is left of the pipeline."""
    texts: dict[str, str]
    """The files that an error may point into."""


def is_ir(text: str, file: str) -> bool:
    return file.endswith(".mlir") or (not file.endswith(".tk") and _IR_START.match(text) is not None)


def load_subject(
    text: str, file: str, options: Options, shapes: Mapping[str, tuple[int, ...]] | None = None
) -> Subject:
    if not is_ir(text, file):
        return subject_of_job(prepare(parse(text, file), options, shapes))
    with quoting({file: text}):
        module = parse_ir(text, file)
    passes = passes_left(module, pipeline(options.disabled, options.l1_budget))
    return Subject(file, module, passes, {file: text})


def subject_of_job(job: Job) -> Subject:
    check_fits_card(job)
    passes = pipeline(job.options.disabled, job.options.l1_budget)
    return Subject(job.source.file, job.module.clone(), passes, job.texts)


def split_input(text: str) -> list[str]:
    """The parts between lines of `// -----` or `# -----`, each at its own line numbers."""
    starts = [0, *(found.end() for found in _SEPARATOR.finditer(text))]
    return [
        "\n" * text.count("\n", 0, start) + part
        for start, part in zip(starts, _SEPARATOR.split(text), strict=True)
    ]
