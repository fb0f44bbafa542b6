"""The process that has the device, for one question: a kernel may hang, and tt-metal may abort."""

from __future__ import annotations

import json
import math
import os
import signal
import subprocess
import sys
from typing import Any

from tkc.backends.machine.timing.run import time_kernel
from tkc.backends.tensix import launch
from tkc.backends.tensix.device import as_kernel_errors, default_device, target_of
from tkc.base.diagnostics import KernelError
from tkc.runtime.execution import Executable, device_options
from tkc.runtime.measure import measured_us
from tkc.tools.doctor.selftests import SELF_TESTS, first_fault, job_of

DEVICE = "device"
"""The question that is no self-test: what is there?"""

_REPEAT_SECONDS = 1.0
_LOG_LINES = 12

Answer = dict[str, Any]
"""Its `status` is ok, wrong, error, crashed or hung. Any but the first has a `fault`."""


def ask(question: str, seconds: float) -> Answer:
    command = [sys.executable, "-P", "-m", __name__, question, str(seconds)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, env=environment
        )
    except subprocess.TimeoutExpired as late:
        return {"status": "hung", "fault": f"no answer in {seconds:g} s", "log": _last_lines(late.stderr)}
    if done.returncode == 0 and done.stdout:
        return json.loads(done.stdout)
    ending = signal.strsignal(-done.returncode) if done.returncode < 0 else f"status {done.returncode}"
    return {"status": "crashed", "fault": f"the process ended: {ending}", "log": _last_lines(done.stderr)}


def _last_lines(log: bytes | None) -> list[str]:
    return (log or b"").decode(errors="replace").splitlines()[-_LOG_LINES:]


def answer(question: str) -> Answer:
    try:
        with as_kernel_errors():
            return _describe_device() if question == DEVICE else _self_test(question)
    except KernelError as failure:
        return {
            "status": "error",
            "fault": failure.diagnostics[0].message,
            "help": failure.diagnostics[0].help,
        }


def _describe_device() -> Answer:
    device, ttnn = default_device(), launch.load_ttnn()
    return {
        "status": "ok",
        "arch": launch.arch_of(device),
        "grid": launch.grid_of(device),
        "dram_banks": device.dram_grid_size().x,
        "l1_bytes": ttnn.get_memory_view(device, ttnn.BufferType.L1).total_bytes_per_bank,
        "target": target_of(device)[0],
    }


def _self_test(name: str) -> Answer:
    job = job_of(name, **device_options(None, None))
    executable = Executable(job)
    launches, fault = first_fault(
        job, lambda inputs: executable.run("ttnn", inputs, {}).results, _REPEAT_SECONDS
    )
    found: Answer = {"status": "wrong", "fault": fault} if fault else {"status": "ok"}
    if SELF_TESTS[name].is_timed:
        found["modelled_us"] = time_kernel(executable.compiled.module).modelled_us
        found["measured_us"] = measured_us(executable.compiled)
    return found | {"launches": launches}


if __name__ == "__main__":
    signal.alarm(math.ceil(float(sys.argv[2])) + 5)  # Frees the device even if the parent has gone.
    with os.fdopen(os.dup(1), "w") as pipe:
        os.dup2(2, 1)  # tt-metal logs to standard output.
        json.dump(answer(sys.argv[1]), pipe)
