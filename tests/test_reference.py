"""`python tests/test_reference.py` rewrites docs/dialects.md and docs/passes.md from the definitions."""

import inspect
import re
import textwrap
from pathlib import Path

import pytest

from tkc.dialects import index
from tkc.dialects.base import Op
from tkc.dialects.text import DIALECTS
from tkc.passes.pipeline import OPTIONAL, PASSES
from tkc.tools.debug.pipelines import option_names, summary_of

ROOT = Path(__file__).parents[1]
NOTICE = "<!-- Made from the docstrings by `python tests/test_reference.py`. Do not edit. -->"


def prose(definition):
    """Its own docstring, never an inherited one, with indented lines as code."""
    paragraphs = inspect.cleandoc(definition.__doc__ or "").split("\n\n")
    return "\n\n".join(f"```\n{textwrap.dedent(p)}\n```" if p.startswith("  ") else p for p in paragraphs)


def example(dialect, op):
    text = (ROOT / "tests" / "dialects" / "ir" / f"{dialect.name}.mlir").read_text(encoding="utf-8")
    found = re.search(rf"^ *((%\d+ = )?{re.escape(op.name)}\b.*)", text, re.MULTILINE)
    return f"```mlir\n{found[1]}{' ... }' * found[1].endswith('{')}\n```" if found else ""


def dialects_page():
    yield "# The dialects"
    yield NOTICE
    yield "The IR's text is internal, and may change in any release."
    yield "## Types and indices"
    types = [each for dialect in DIALECTS for each in dialect.attributes if each.__name__.endswith("Type")]
    yield "\n".join(f"- {prose(each)}" for each in types)
    yield prose(index)
    source = inspect.getsource(index)
    reserved = re.findall(r'^[A-Z_, ]+ = (".*")\n"""(.*)"""', source, re.MULTILINE)
    rows = (f"| {names.replace(chr(34), '`')} | {meaning} |" for names, meaning in reserved)
    yield "\n".join(["| Variables | Meaning |", "|---|---|", *rows])
    for dialect in DIALECTS:
        yield f"## {dialect.name}"
        modules = dict.fromkeys(inspect.getmodule(op) for op in dialect.operations)
        for module in modules:
            yield prose(module)
            for op in (op for op in dialect.operations if inspect.getmodule(op) is module):
                yield f"### {op.name}"
                yield example(dialect, op)
                # A base class that says more than a line describes fields that the op has too.
                bases = [base for base in op.__bases__ if base is not Op and "\n" in (base.__doc__ or "")]
                yield "\n\n".join(map(prose, (op, *bases)))


def passes_page():
    yield "# The passes"
    yield NOTICE
    yield (
        "In the order in which they run. [debugging.md](debugging.md) says how to run one alone, and\n"
        "`tests/filecheck/passes/` has an example of each. Their names are internal, but for those that\n"
        "`--disable-pass` takes: without any of those a program is slower, and still right."
    )
    for name, each in PASSES.items():
        yield f"## {name}"
        yield textwrap.fill(summary_of(name)[0].upper() + summary_of(name)[1:], 110)
        yield prose(each)
        notes = ["Can be disabled."] * (name in OPTIONAL)
        notes += [f"Options: {', '.join(f'`{o}`' for o in option_names(name))}."] * bool(option_names(name))
        yield " ".join(notes)


PAGES = {"dialects.md": dialects_page, "passes.md": passes_page}


def render(name):
    return "\n\n".join(filter(None, PAGES[name]())) + "\n"


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_up_to_date(name):
    written = (ROOT / "docs" / name).read_text(encoding="utf-8")
    assert written == render(name), "run `python tests/test_reference.py`"


if __name__ == "__main__":
    for name in PAGES:
        (ROOT / "docs" / name).write_text(render(name), encoding="utf-8")
