"""Times whole `tkc` processes with no plan cache, against the time that its libraries take to import.

    python benchmarks/speed_of_use.py [--repeats 3] [--tt-lang-sim PATH]

Each time is the least CPU time of the repeats, with one BLAS thread and Python's bytecode already written, as
after an install. PATH is the `tt-lang-sim` command of an environment with tt-lang-sim 1.1.6.
Exits with 1 if a figure misses its limit.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent / "examples"
ENVIRONMENT = os.environ | {"TKC_CACHE_DIR": "", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
ENVIRONMENT.pop("PYTHONDONTWRITEBYTECODE", None)
SHORT_SOURCE = 30
"""Statements. The long source has ten times as many."""

Command = list[str | Path]
Row = tuple[str, Command, str, Command, float]
"""What is timed, what it is compared with, and the limit of their ratio."""


def tkc(*words: str | Path) -> Command:
    return [sys.executable, "-m", "tkc", *words]


def example(name: str, **dims: int) -> Command:
    return [EXAMPLES / f"{name}.tk", *(f"-D{dim}={size}" for dim, size in dims.items())]


def compiling(*words: str | Path) -> Command:
    return tkc("compile", *words, "-o", "out")


def chain(statements: int, folder: Path) -> Path:
    body = "".join(f"    v{n + 1} = tanh(v{n}) * {n + 2} + v{n // 2}\n" for n in range(statements))
    path = folder / f"chain{statements}.tk"
    path.write_text(f"kernel chain(v0: bf16[1024, 1024]) -> (v{statements}: bf16[1024, 1024]) {{\n{body}}}\n")
    return path


def rows(folder: Path, tt_lang_sim: str | None) -> Iterator[Row]:
    unit = "the imports", [sys.executable, "-c", "import numpy, lark, xdsl.dialects.scf, xdsl.dialects.func"]
    matmul = example("matmul", M=1024, K=1024, N=1024)
    (folder / "plan.tk").write_bytes(subprocess.check_output(tkc("plan", *matmul), env=ENVIRONMENT))
    yield "`tkc --help`", tkc("--help"), *unit, 1
    yield "Compile a 1024-cubed matmul", compiling(*matmul), *unit, 5
    yield "The same, with its schedule pinned", compiling(*matmul, "--schedule", "plan.tk"), *unit, 3
    yield "Compile TinyLlama's SwiGLU", compiling(*example("swiglu", M=2048, D=2048, H=5632)), *unit, 25
    larger = compiling(*example("matmul", M=3232, K=3232, N=3232))
    yield "Compile a matmul of ten times the elements", larger, "1024-cubed", compiling(*matmul), 3
    long, short = (compiling(chain(count, folder)) for count in (10 * SHORT_SOURCE, SHORT_SOURCE))
    yield f"Compile {10 * SHORT_SOURCE} statements", long, f"{SHORT_SOURCE} of them", short, 10
    if tt_lang_sim:
        peer: Command = [tt_lang_sim, HERE / "peers" / "tt_lang_matmul.py"]
        yield "Plan, prove and run that matmul on `sim`", tkc("run", *matmul), "tt-lang-sim", peer, 1
        pinned = tkc("run", *matmul, "--schedule", "plan.tk")
        yield "The same, with its schedule pinned", pinned, "tt-lang-sim", peer, 1


def cpu_seconds(command: Command, folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tt-lang-sim", metavar="PATH", type=os.path.abspath)
    options = parser.parse_args()
    known: dict[tuple[str | Path, ...], float] = {}
    holds = True
    print("| Work | CPU s | Against | CPU s | Ratio | Limit |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        for work, command, base, base_command, limit in rows(Path(name), options.tt_lang_sim):
            for each in (command, base_command):
                if tuple(each) not in known:
                    known[tuple(each)] = min(cpu_seconds(each, Path(name)) for _ in range(options.repeats))
            ours, theirs = known[tuple(command)], known[tuple(base_command)]
            print(
                f"| {work} | {ours:.2f} | {base} | {theirs:.2f} | {ours / theirs:.2f} | {limit} |", flush=True
            )
            holds &= ours / theirs <= limit
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
