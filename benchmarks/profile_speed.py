"""The CPU time and memory of `tkc profile` on large kernels, with and without the plan in the cache."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
CASES = {
    "TinyLlama SwiGLU": ("swiglu.tk", "-DM=2048", "-DD=2048", "-DH=5632"),
    "matmul 16384": ("matmul.tk", "-DM=16384", "-DK=16384", "-DN=16384"),
}


def cost(words: tuple[str, ...], folder: str) -> str:
    command = [sys.executable, "-m", "tkc", "profile", *words, "--html", f"{folder}/page.html"]
    environment = os.environ | {"TKC_CACHE_DIR": folder}
    with subprocess.Popen(command, cwd=EXAMPLES, env=environment, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return f"{usage.ru_utime + usage.ru_stime:8.1f} s{usage.ru_maxrss / 1024:6.0f} MiB"


def main() -> None:
    print(f"{'kernel':18}{'with planning':>20}{'plan cached':>20}")
    for name, words in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name:18}{cost(words, folder)}{cost(words, folder)}", flush=True)


if __name__ == "__main__":
    main()
