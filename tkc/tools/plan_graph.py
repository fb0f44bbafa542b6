"""Draws a compiled kernel for Graphviz: its stages, the tensors between them, and the cores of each stage."""

from __future__ import annotations

import html
from collections.abc import Iterator, Mapping
from itertools import count, cycle
from typing import NamedTuple

from xdsl.ir import Operation

from tkc.backends.machine.engine.state import Place
from tkc.base.schedule.writer import spell
from tkc.dialects import tile
from tkc.dialects.base import label_of
from tkc.dialects.index import CORE_X, CORE_Y
from tkc.dialects.records import Role
from tkc.passes.device.streams.graph import reads_of, writes_of

_COLOURS = "#a6cee3", "#b2df8a", "#fdbf6f", "#cab2d6", "#fb9a99", "#ffff99", "#8dd3c7", "#d9d9d9"


class _Stage(NamedTuple):
    name: str
    code: list[Operation]
    cores: list[Place]


def draw(kernel: tile.KernelOp) -> str:
    """Nodes are numbered, and a name from the source appears only escaped, in a label."""
    tensors = {name: f"tensor{n}" for n, name in enumerate(kernel.tensors)}
    title = _label(f"{kernel.symbol.data} on {kernel.target.name}")
    lines = [f"label={title} labelloc=t fontname=sans", "node [fontname=sans fontsize=11]"]
    lines += [f"{tensors[name]} [{_tensor(op)}]" for name, op in kernel.tensors.items()]
    nodes, colours = (f"stage{n}" for n in count()), cycle(_COLOURS)
    for number, launch in enumerate(tile.launches_of(kernel), 1):
        program, is_first = launch.program, launch.op is launch.program
        times = f", {program.times} times" * (program.times > 1)
        inside = [f"label={_label(f'launch {number}{times}')} labeljust=l style=rounded"]
        painted: dict[Place, str] = {}
        for stage, node, colour in zip(_stages(program), nodes, colours, strict=False):
            title = stage.name if is_first else launch.op.symbol.data
            cores = f"{len(stage.cores)} core{'s' * (len(stage.cores) > 1)}"
            inside.append(
                f'{node} [label={_label(title, cores)} shape=box style=filled fillcolor="{colour}"]'
            )
            painted |= dict.fromkeys(stage.cores, colour)
            for name in dict.fromkeys(launch.tensor(name) for op in stage.code for name in reads_of(op)):
                lines.append(f"{tensors[name]} -> {node}")
            for name in dict.fromkeys(launch.tensor(name) for op in stage.code for name in writes_of(op)):
                lines.append(f"{node} -> {tensors[name]}")
                inside += [tensors[name]] * kernel.tensors[name].memory.data.is_stream
        inside.append(f"grid{number} [shape=plain label=<{''.join(_grid(program, painted))}>]")
        lines += [f"subgraph cluster{number} {{", *(f"    {line}" for line in inside), "}"]
    return "\n".join(["digraph plan {", *(f"    {line}" for line in lines), "}\n"])


def _label(*lines: str) -> str:
    return "<" + "<br/>".join(map(html.escape, lines)) + ">"


def _tensor(op: tile.TensorOp) -> str:
    storage, name = op.storage, op.symbol.data
    if storage.memory.is_stream:
        ring = f"stream, {storage.l1_bytes_per_core / 1024:.4g} KiB a core"
        return f"label={_label(name, ring)} style=bold"
    where = ", ".join([spell(storage.memory), *["row-major"] * storage.row_major])
    style = "dashed" if op.role.data is Role.TEMPORARY else "solid"
    return (
        f"label={_label(f'{name}: {storage.tensor.dtype}{list(storage.tensor.shape)}', where)} style={style}"
    )


def _stages(program: tile.ProgramOp) -> list[_Stage]:
    """In a pipeline, each thread has a labelled branch for each stage."""
    stages: dict[str, _Stage] = {}
    for op in (op for thread in program.threads.values() for op in thread.body.ops):
        if isinstance(op, tile.IfOp) and (name := label_of(op)):
            tests = op.conditions.data
            cores = [
                (x, y) for x, y in program.cores if all(t.evaluate({CORE_X: x, CORE_Y: y}) for t in tests)
            ]
            stages.setdefault(name, _Stage(name, [], cores)).code.append(op)
    return list(stages.values()) or [_Stage(program.symbol.data, [program], program.cores)]


def _grid(program: tile.ProgramOp, painted: Mapping[Place, str]) -> Iterator[str]:
    width, height = map(max, program.grid.data, tile.kernel_of(program).target.grid)
    yield '<table border="0" cellborder="1" cellspacing="1" color="gray">'
    for y in range(height):
        fills = (painted.get((x, y), "white") for x in range(width))
        yield "<tr>" + "".join(f'<td width="9" height="9" bgcolor="{fill}"></td>' for fill in fills) + "</tr>"
    yield "</table>"
