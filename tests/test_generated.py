"""examples/generated holds each example's schedule and kernels, so that a change to them shows in review.

The test compiles from the schedule that is checked in. Run as a script, by `make generated`, this file plans
each example afresh and rewrites the folder.
"""

import shutil
from pathlib import Path

import pytest

from tkc.backends.tensix.emit import emit
from tkc.base.schedule import write_schedule
from tkc.frontends.tk import parse, read_text
from tkc.runtime.driver import Options, compile_job, prepare

EXAMPLES = Path(__file__).parents[1] / "examples"
GENERATED = EXAMPLES / "generated"
NAMES = sorted(path.stem for path in EXAMPLES.glob("*.tk"))
SCHEDULE = "schedule.tk"
KERNELS = ("_reader.cpp", "_compute.cpp", "_writer.cpp")
STALE = "examples/generated is stale: run `make generated`"


def compile_example(name, schedule=None):
    source = parse(read_text(EXAMPLES / f"{name}.tk"), f"{name}.tk")
    return compile_job(prepare(source, Options(schedule=schedule)))


def kernels_of(compiled):
    return {name: text for name, text in emit(compiled.module).items() if name.endswith(KERNELS)}


def test_each_example_has_a_folder():
    assert sorted(path.name for path in GENERATED.iterdir()) == NAMES, STALE


@pytest.mark.parametrize("name", NAMES)
def test_the_kernels_are_up_to_date(name):
    folder = GENERATED / name
    checked_in = {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.cpp")}
    assert checked_in == kernels_of(compile_example(name, folder / SCHEDULE)), STALE


def regenerate():
    folders = {}
    for name in NAMES:
        print(f"planning {name}", flush=True)
        compiled = compile_example(name)
        job = compiled.job
        schedule = write_schedule(compiled.schedule, job.kernel.name, job.options.target, job.dims)
        folders[GENERATED / name] = kernels_of(compiled) | {SCHEDULE: schedule}
    shutil.rmtree(GENERATED, ignore_errors=True)
    for folder, files in folders.items():
        folder.mkdir(parents=True)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    regenerate()
