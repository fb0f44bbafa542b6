"""Choosing passes by name, in xDSL's syntax."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import fields

from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from tkc.base.diagnostics import did_you_mean, error
from tkc.passes.pipeline import PASSES, pipeline
from tkc.runtime.driver import Options

_SEE_LIST = "see `tkc opt --list-passes`"


def parse_passes(text: str, options: Options) -> list[ModulePass]:
    """A pass without options of its own is set up as it is in the whole pipeline."""
    try:
        specs = list(parse_pipeline(text))
    except (ArgSpecParseError, ValueError):
        raise error(f"`{text}` is not a pipeline", help="write `pass,pass{option=1 option=2}`") from None
    usual = {each.name: each for each in pipeline(options.disabled, options.l1_budget)}
    return [
        usual[spec.name] if spec.name in usual and not spec.parameters else _configured(spec)
        for spec in specs
        if spec.name not in options.disabled
    ]


def registered_passes() -> dict[str, Callable[[], type[ModulePass]]]:
    """Those of every package that registers some with xDSL, which has many of its own."""
    from xdsl.universe import Universe

    try:
        return Universe.get_multiverse().all_passes
    except Exception as failure:
        raise error(f"a package's `xdsl.universe` entry point fails: {failure!r}") from failure


def pass_named(name: str) -> type[ModulePass]:
    if name in PASSES:
        return PASSES[name]
    if name not in (others := registered_passes()):
        raise error(f"there is no pass `{name}`", help=did_you_mean(name, {*PASSES, *others}) or _SEE_LIST)
    try:
        return others[name]()
    except Exception as failure:
        raise error(f"the package that registers `{name}` cannot load it: {failure!r}") from failure


def stop_after(passes: Sequence[ModulePass], name: str) -> list[ModulePass]:
    names = [each.name for each in passes]
    if name not in names:
        raise error(f"`{name}` is not among the passes to run", help=did_you_mean(name, names) or _SEE_LIST)
    return list(passes[: names.index(name) + 1])


def option_names(name: str) -> list[str]:
    return [field.name.replace("_", "-") for field in fields(pass_named(name))]


def summary_of(name: str) -> str:
    """What a pass's file says of it first, after its name. Any other pass has its own docstring."""
    of_file = inspect.getdoc(inspect.getmodule(pass_named(name))) or ""
    described = of_file if of_file.startswith(f"`{name}`: ") else inspect.getdoc(pass_named(name))
    first_paragraph = (described or "").partition("\n\n")[0]
    return " ".join(first_paragraph.split()).removeprefix(f"`{name}`: ")


def _configured(spec: ArgSpec) -> ModulePass:
    try:
        return pass_named(spec.name).from_spec(spec)
    except ValueError:
        help = f"its options are: {', '.join(option_names(spec.name)) or 'none'}"
        raise error(f"`{spec}` has an unknown option, or a value of the wrong type", help=help) from None
