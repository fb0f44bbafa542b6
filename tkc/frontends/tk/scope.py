"""What a call refers to, and which variables a loop's body rebinds."""

import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from tkc.base.formats import DType
from tkc.frontends.tk import syntax as s
from tkc.frontends.tk.parser import parse

CONSTANTS = {"inf": math.inf, "true": True, "True": True, "false": False, "False": False}
MARKERS = {"None": None, "...": ...} | {dtype.value: dtype for dtype in DType}
"""The built-in names that are not numbers."""


@cache
def library() -> Mapping[str, s.Definition]:
    return parse(Path(__file__).with_name("library.tk").read_text(encoding="utf-8"), "library.tk").definitions


def callee_of(call: s.Call, source: s.SourceFile, caller: s.Definition) -> s.Definition | None:
    """None for a built-in function. Nothing can recurse, so `kernel softmax` calls the library's."""
    if not isinstance(call.function, s.Name):
        return None
    name = call.function.text
    if name in source.definitions and name != caller.name and source.definitions.get(caller.name) is caller:
        return source.definitions[name]
    return library().get(name)


def inout_arguments(call: s.Call, kernel: s.Kernel) -> dict[str, s.Expression]:
    given = dict(zip((each.name for each in kernel.parameters), call.arguments, strict=False))
    given |= {keyword.name: keyword.value for keyword in call.keywords}
    return {each.name: given[each.name] for each in kernel.inouts if each.name in given}


def _fixed_stores(loop: s.Loop) -> list[s.Target]:
    """Those of a `for` whose index names nothing that changes in it."""
    nodes = [] if loop.is_parallel else list(s.walk([loop]))
    targets = [target for node in nodes if isinstance(node, s.Assign) for target in node.targets]
    changing = {node.variable for node in nodes if isinstance(node, s.Loop)} | {each.name for each in targets}
    return [
        target
        for target in targets
        if target.index is not None
        and not any(isinstance(node, s.Name) and node.text in changing for node in s.walk(target.index))
    ]


def rebound_in(loop: s.Loop, source: s.SourceFile, caller: s.Definition) -> dict[str, s.Target | s.Name]:
    """The variables that a loop gives a new value, each with the first place that does it. A `for` does so
    too by storing to the same part of one in every round."""
    nodes = list(s.walk([loop]))
    fixed = {target.span for node in nodes if isinstance(node, s.Loop) for target in _fixed_stores(node)}
    found: dict[str, s.Target | s.Name] = {}
    for node in nodes:
        if isinstance(node, s.Assign):
            for target in node.targets:
                if target.index is None or target.span in fixed:
                    found.setdefault(target.name, target)
        elif isinstance(node, s.Call) and isinstance(callee := callee_of(node, source, caller), s.Kernel):
            for argument in inout_arguments(node, callee).values():
                if isinstance(argument, s.Name):
                    found.setdefault(argument.text, argument)
    return found
