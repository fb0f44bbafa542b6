"""Each case in diagnostics/*.mlir is checked, and the checker's answer must match its CHECK lines.

To keep cases short, one that declares no kernel is put in a kernel with the tensors below, and one that has
no program either is the body of a threaded program on two cores.
"""

from pathlib import Path

import pytest
from filecheck.matcher import Matcher
from filecheck.options import Options

from tkc.backends.machine.engine.proof import check_kernel
from tkc.base.diagnostics import KernelError
from tkc.dialects.text import parse_ir

KERNEL = (
    "tile.kernel @k for n150 precision default { "
    "tile.tensor @x input <bf16[64, 128]> tiled in dram "
    "tile.tensor @y inout <bf16[64, 128]> tiled in dram "
)
PROGRAM = (
    "tile.program @p grid 2x1 fidelity HiFi2 dst bf16 threaded { "
    "cb.buffer @a of 4 bf16 cb.buffer @b of 4 bf16 semaphore.declare @ready semaphore.declare @sent "
)


def cases():
    for path in sorted(Path(__file__).with_name("diagnostics").glob("*.mlir")):
        line = 1
        for text in path.read_text().split("// -----"):
            yield pytest.param(text, id=f"{path.stem}:{line}")
            line += text.count("\n")


@pytest.mark.parametrize("text", list(cases()))
def test_diagnostic(text, tmp_path):
    source = text
    for op, opening in (("tile.program", PROGRAM), ("tile.kernel", KERNEL)):
        if op not in source and "tile.kernel" not in source:
            source = f"{opening}{source}\n}}"
    module = parse_ir(source, "case.mlir")
    try:
        check_kernel(module)
        answer = "proved"
    except KernelError as refusal:
        assert all(each.span for each in (*refusal.diagnostics, *refusal.diagnostics[0].notes))
        answer = str(refusal)
    (tmp_path / "checks").write_text(text)
    (tmp_path / "answer").write_text(answer + "\n")
    options = Options(str(tmp_path / "checks"), str(tmp_path / "answer"))
    assert Matcher.from_opts(options).run() == 0, answer
