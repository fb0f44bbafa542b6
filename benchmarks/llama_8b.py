"""The modelled rate at which Llama-3.1-8B decodes for 32 users, beside Tenstorrent's measured ones.

    python benchmarks/llama_8b.py [TARGET ...]

It is the first token after a prompt of 128, chosen greedily. The published rates include the host's share,
and tkc's do not. They are from tt-metal's `models/README.md` at 0206815, and its issue 54242.
"""

import sys
import time
from pathlib import Path

import numpy as np

from tkc.backends.machine.timing.run import time_kernel
from tkc.dialects.run_time import integers_from
from tkc.runtime.driver import Options, compile_job, prepare, read_source

CALLS = {"embed": 1, "layer": 32, "choose": 1}
PUBLISHED = {"n150": 26.0, "p150": 42.0}


def main() -> None:
    source = read_source(Path(__file__).with_suffix(".tk"))
    for target in sys.argv[1:] or PUBLISHED:
        start = time.process_time()
        modules = {
            name: compile_job(prepare(source, Options(kernel=name, target=target))).module for name in CALLS
        }
        seconds = time.process_time() - start
        with integers_from({"pos": np.full(32, 128)}.get):
            times = {name: time_kernel(module).modelled_us for name, module in modules.items()}
        rate = 1e6 / sum(CALLS[name] * us for name, us in times.items())
        parts = ", ".join(f"{name} {us:.0f} us" for name, us in times.items())
        print(
            f"{target}: {rate:.1f} tokens a second for each user, modelled; {PUBLISHED.get(target)} published"
        )
        print(f"  {parts}; compiled and proved in {seconds:.0f} s of CPU time", flush=True)


if __name__ == "__main__":
    main()
