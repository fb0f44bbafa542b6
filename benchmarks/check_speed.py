"""Times the proof, the bare engine and the timed engine on large kernels, in seconds of CPU time."""

import time
from collections.abc import Callable
from pathlib import Path

from tkc.backends.machine.engine import Engine
from tkc.backends.machine.engine.instances import runs_of
from tkc.backends.machine.engine.proof import check_kernel
from tkc.backends.machine.timing.run import time_kernel
from tkc.dialects.tile import ProgramOp, kernel_of
from tkc.runtime.driver import Options, compile_job, prepare, read_source

EXAMPLES = Path(__file__).parents[1] / "examples"
CASES = {
    "TinyLlama SwiGLU": ("swiglu", {"M": 2048, "D": 2048, "H": 5632}),
    **{f"matmul {n}": ("matmul", dict.fromkeys("MKN", n)) for n in (1024, 3232, 16384)},
}
MOST_BARE_STEPS = 2_000_000


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def steps_of(program: ProgramOp) -> int:
    """How many ops a whole run executes, without those of control flow."""
    ops = [step.op for code in Engine(program).listings for step in code if step.op.dialect_name() != "tile"]
    return sum(int(runs.times.sum()) for op in ops for runs in runs_of(op))


def main() -> None:
    print(f"{'kernel':18}{'ops':>12}{'proof':>8}{'timing':>8}{'bare ops/s':>12}")
    for name, (example, dims) in CASES.items():
        module = compile_job(prepare(read_source(EXAMPLES / f"{example}.tk"), Options(defines=dims))).module
        programs = kernel_of(module).programs
        steps = sum(map(steps_of, programs))
        row = f"{name:18}{steps:12,}{seconds(check_kernel, module):8.2f}{seconds(time_kernel, module):8.2f}"
        if steps <= MOST_BARE_STEPS:
            row += f"{steps / sum(seconds(Engine(program).run) for program in programs):12,.0f}"
        print(row, flush=True)


if __name__ == "__main__":
    main()
