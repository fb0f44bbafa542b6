"""tt-train's two SwiGLUs on one chip of an n300: the hand-written fused kernel, and five ttnn ops.

Their source (tt-metal PR 34172) names no card. Both are timed as they were written, without the barriers that
tkc puts between multicasts. The composite's plans are not published. They are taken to be what ttnn's source
chooses for a matmul that is given the grid, and its SiLU is costed as tkc's, which is cheaper.
"""

from pathlib import Path

from peers import eltwise, matmul
from peers.plan import Plan, block
from tkc.base.formats import DType, Fidelity
from tkc.base.targets import TARGETS

TARGET = "n300"

_EXAMPLES = Path(__file__).parents[2] / "examples"

_FIVE_OPS = """\
dim M, D, H
kernel swiglu(x: bf16[M, D], w1: bf16[D, H], w3: bf16[D, H], w2: bf16[H, D]) -> (y: bf16[M, D]) {
    gate = cast(x @ w1, bf16)
    up = cast(x @ w3, bf16)
    active = cast(silu(gate), bf16)
    h = cast(active * up, bf16)
    y = h @ w2
}
"""


def handwritten(rows: int, embed: int, hidden: int) -> Plan:
    files = _EXAMPLES / "swiglu.tk", _EXAMPLES / "schedules" / "swiglu_handwritten.tks"
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    return Plan(text, TARGET, {"M": rows, "D": embed, "H": hidden})


def composite(rows: int, embed: int, hidden: int) -> Plan:
    """Every op goes from DRAM to DRAM. tt-train gives each matmul the grid, and ttnn chooses the rest."""
    grid, sizes = TARGETS[TARGET].grid, {"M": rows, "D": embed, "H": hidden}

    def product(lhs: str, rhs: str, result: str, loops: str) -> list[str]:
        m, k, n = (sizes[loop] for loop in loops)
        problem = matmul.Problem(TARGET, grid, m, k, n, DType.BF16, Fidelity.HIFI4, DType.F32)
        return matmul.statements(problem, matmul.grid_config(problem), (lhs, rhs, result), loops)

    streaming = eltwise.statements(grid, DType.BF16, "M", "H")
    stages = {
        "gate": product("x", "w1", "gate", "MDH"),
        "up": product("x", "w3", "up", "MDH"),
        "active": streaming,
        "h": streaming,
        "y": product("h", "w2", "y", "MHD"),
    }
    lines = ["spill gate, up, active, h"]
    for name, statements in stages.items():
        lines += block(f"stage {name}", statements).splitlines()
    return Plan(_FIVE_OPS + block("schedule swiglu", lines), TARGET, sizes)
