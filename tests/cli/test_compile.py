"""`tkc compile` changes only its own files, and all of them or none."""

import errno
import os
from pathlib import Path

import pytest
from support.command import tkc

OUT = Path("out")


def compile_it(*options, status=0):
    return tkc("compile", "k.tk", "-o", OUT, *options, status=status)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_check_fails_when_the_output_is_stale_and_writes_nothing():
    assert "no such folder" in compile_it("--check", status=1).err
    compile_it()
    before = contents()
    assert "up to date" in compile_it("--check").out
    assert "y_reader.cpp differs" in compile_it("--check", "-D", "M=99", status=1).err
    assert contents() == before
    (OUT / "launch.py").unlink()
    assert "launch.py is missing" in compile_it("--check", status=1).err


def test_an_update_drops_old_files_and_keeps_strangers_and_times():
    compile_it()
    (OUT / "notes.txt").write_text("mine")
    os.utime(OUT / "launch.py", (0, 0))
    Path("k.tk").write_text(Path("k.tk").read_text().replace("saxpy", "axpy"))
    assert "saxpy_descriptor.cpp is no longer needed" in compile_it("--check", status=1).err
    compile_it()
    compile_it("--check")
    assert sorted(path.name for path in OUT.glob("*_descriptor.cpp")) == ["axpy_descriptor.cpp"]
    assert (OUT / "notes.txt").read_text() == "mine" and (OUT / "launch.py").stat().st_mtime == 0


@pytest.mark.parametrize("way", ["foreign", "edited", "link", "record"])
def test_a_file_that_tkc_did_not_write_is_never_overwritten(way):
    if way == "edited":
        compile_it()
    OUT.mkdir(exist_ok=True)
    path = OUT / ("tkc.sha256" if way == "record" else "y_reader.cpp")
    path.symlink_to("../k.tk") if way == "link" else path.write_text("// mine\n")
    before = contents()
    assert f"{path} was not written by tkc" in compile_it("-D", "M=99", status=1).err
    assert contents() == before


@pytest.mark.parametrize("is_update", [False, True])
def test_a_full_disk_leaves_things_as_they_were(is_update, monkeypatch):
    if is_update:
        compile_it()
    before, write = contents(), Path.write_bytes

    def write_until_full(path, data):
        if path.name == "manifest.json":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    assert "No space left" in compile_it("-D", "M=99", status=1).err
    assert contents() == before and OUT.exists() == is_update


def test_an_interrupted_update_can_be_run_again(monkeypatch):
    compile_it()
    rename = Path.replace

    def rename_until_interrupted(path, target):
        if Path(target).name == "manifest.json":
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename_until_interrupted)
        compile_it("-D", "M=99", status=130)
    compile_it("-D", "M=99", "--check", status=1)
    compile_it("-D", "M=70")
    compile_it("-D", "M=70", "--check")


def test_names_that_are_keywords_of_python_or_cpp():
    Path("k.tk").write_text(
        "kernel class(int: bf16[4], lambda: f32) -> (new: bf16[4]) { def = int * lambda; new = def }"
    )
    compile_it("--grid", "1x1")
    assert "tk::host::TensorView int_2;" in (OUT / "class_2_descriptor.hpp").read_text()
