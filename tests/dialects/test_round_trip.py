"""ir/ has a file for each dialect, written as the printer writes it, with every op at least once."""

from io import StringIO
from pathlib import Path

import pytest
from xdsl.printer import Printer

from tkc.dialects.text import DIALECTS, parse_ir, print_ir

each_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)


def text_of(dialect):
    return (Path(__file__).with_name("ir") / f"{dialect.name}.mlir").read_text()


@each_dialect
def test_every_op_is_there(dialect):
    assert set(dialect.operations) - {type(op) for op in parse_ir(text_of(dialect)).walk()} == set()


@each_dialect
def test_the_custom_syntax_prints_as_it_was_read(dialect):
    assert print_ir(parse_ir(text_of(dialect))) == text_of(dialect)


@each_dialect
def test_the_generic_syntax_and_the_locations_lose_nothing(dialect):
    module, generic = parse_ir(text_of(dialect), "first.mlir"), StringIO()
    Printer(generic, print_generic_format=True, print_debuginfo=True).print_op(module)
    again = parse_ir(generic.getvalue(), "second.mlir")
    assert print_ir(again, locations=True) == print_ir(module, locations=True)
