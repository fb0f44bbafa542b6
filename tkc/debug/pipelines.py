"""Choosing passes by name, in xDSL's syntax."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import fields

from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from tkc.diagnostics import did_you_mean, error
from tkc.driver import Options
from tkc.passes.pipeline import PASSES, pipeline

_SEE_LIST = "see `tkc opt --list-passes`"


def parse_passes(text: str, options: Options) -> list[ModulePass]:
    """A pass without options of its own is set up as it is in the whole pipeline."""
    try:
        specs = list(parse_pipeline(text))
    except (ArgSpecParseError, ValueError):
        raise error(f"`{text}` is not a pipeline", help="write `pass,pass{option=1 option=2}`") from None
    usual = {each.name: each for each in pipeline(options.disabled, options.l1_budget)}
    for spec in specs:
        if spec.name not in PASSES:
            raise error(f"there is no pass `{spec.name}`", help=did_you_mean(spec.name, PASSES) or _SEE_LIST)
    return [
        _configured(spec) if spec.parameters else usual[spec.name] for spec in specs if spec.name in usual
    ]


def stop_after(passes: Sequence[ModulePass], name: str) -> list[ModulePass]:
    names = [each.name for each in passes]
    if name not in names:
        raise error(f"`{name}` is not among the passes to run", help=did_you_mean(name, names) or _SEE_LIST)
    return list(passes[: names.index(name) + 1])


def option_names(name: str) -> list[str]:
    return [field.name.replace("_", "-") for field in fields(PASSES[name])]


def summary_of(name: str) -> str:
    """What a pass's file says of it first, after its name."""
    first_paragraph = (inspect.getdoc(inspect.getmodule(PASSES[name])) or "").partition("\n\n")[0]
    return " ".join(first_paragraph.split()).removeprefix(f"`{name}`: ")


def _configured(spec: ArgSpec) -> ModulePass:
    try:
        return PASSES[spec.name].from_spec(spec)
    except ValueError:
        help = f"its options are: {', '.join(option_names(spec.name)) or 'none'}"
        raise error(f"`{spec}` has an unknown option, or a value of the wrong type", help=help) from None
