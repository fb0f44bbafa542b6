"""The entry point through which `xdsl-opt` finds tkc's dialects and passes."""

from xdsl.universe import Universe

from tkc.dialects.text import DIALECTS
from tkc.passes.pipeline import PASSES

UNIVERSE = Universe(
    all_dialects={dialect.name: lambda dialect=dialect: dialect for dialect in DIALECTS},
    all_passes={name: lambda each=each: each for name, each in PASSES.items()},
)
