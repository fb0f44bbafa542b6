"""What the builder notes on each op about how it was written, until `canonicalise` drops it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from xdsl.ir import Data, Operation
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from tkc.base.diagnostics import Span


class Written(NamedTuple):
    span: Span
    owner: str
    """The variable that was being assigned."""
    what: str
    """What the op does. A view is an `index`, `transpose`, `reshape`, `full`, `windows` or a `piece`."""
    form: Any = None
    """The arguments that are not tensors, which unlike the op's properties hold at any sizes."""
    variable: str = ""
    """What the result is called."""
    depth: float = math.inf
    """How many calls deep that variable is. Infinite, if the name is only a suggestion."""


@irdl_attr_definition
class _WrittenAttr(Data[Written]):
    name = "tile.written"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Written:
        parser.raise_error("only the builder makes this attribute")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data.owner}.{self.data.what}>")


def written_of(op: Operation) -> Written:
    attribute = op.attributes["written"]
    assert isinstance(attribute, _WrittenAttr)
    return attribute.data


def set_written(op: Operation, written: Written) -> None:
    op.attributes["written"] = _WrittenAttr(written)
