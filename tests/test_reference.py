"""`python tests/test_reference.py` rewrites docs/dialects.md and docs/passes.md from the definitions."""

import inspect
import re
from pathlib import Path

import pytest

from tkc.dialects.text import DIALECTS
from tkc.passes.pipeline import OPTIONAL, PASSES
from tkc.tools.debug.pipelines import option_names, summary_of

ROOT = Path(__file__).parents[1]
NOTICE = "<!-- Made from the docstrings by `python tests/test_reference.py`. Do not edit. -->"


def first_sentence(definition):
    """Of its own docstring, never an inherited one."""
    paragraph = " ".join(inspect.cleandoc(definition.__doc__ or "").partition("\n\n")[0].split())
    return re.split(r"(?<=[^.]\.) (?=[A-Z`])", paragraph)[0]


def dialects_page():
    yield "# The dialects"
    yield NOTICE
    yield "Each op's docstring in `dialects/` has the rest, and `tests/dialects/ir/` has its syntax."
    types = [each for dialect in DIALECTS for each in dialect.attributes if each.__name__.endswith("Type")]
    yield "\n".join(f"- {first_sentence(each)}" for each in types)
    for dialect in DIALECTS:
        yield f"## {dialect.name}"
        yield "\n".join(f"- `{op.name}`: {first_sentence(op)}" for op in dialect.operations)


def passes_page():
    yield "# The passes"
    yield NOTICE
    yield (
        "In order. Their files in `passes/` say how they work, and `tests/filecheck/passes/` has examples.\n"
        "`--disable-pass` takes those in bold: without them a program is slower, and still right."
    )

    def entry(name):
        options = f" Options: {', '.join(f'`{o}`' for o in option_names(name))}." * bool(option_names(name))
        return f"1. {f'**`{name}`**' if name in OPTIONAL else f'`{name}`'}: {summary_of(name)}{options}"

    yield "\n".join(map(entry, PASSES))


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
