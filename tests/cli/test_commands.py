"""What every command promises: its exit status, one JSON object, and errors in words."""

import json
import os
import pty
import resource
import select
import subprocess
import sys
from importlib.util import find_spec
from io import BytesIO, TextIOWrapper
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.command import tkc

from tkc.tools.cli import COMMANDS, main, progress

ON_A_FILE = {"compile": ["-o", "out"]} | {
    name: [] for name in ("run", "check", "plan", "profile", "opt", "bisect")
}
FIGURES = {"modelled_us", "dram_read_bytes", "dram_write_bytes", "l1_peak_bytes", "multicasts", "cores"}


def process(*words, **options):
    return subprocess.run([sys.executable, "-m", "tkc", *words], text=True, timeout=120, **options)


@pytest.mark.parametrize("command", ON_A_FILE)
def test_json_is_one_object_whether_it_works_or_not(command):
    report = tkc(command, "k.tk", *ON_A_FILE[command], "--json").json
    assert report["ok"] is True
    assert command not in ("run", "profile") or report.keys() >= FIGURES
    Path("k.tk").write_text("kernel k(x: bf16[4]) -> (y: bf16[4]) {\n  a = sine(x)\n  y = xx + a\n}")
    failed = tkc(command, "k.tk", *ON_A_FILE[command], "--json", status=1)
    assert failed.json["ok"] is False
    assert [(each["line"], each["help"]) for each in failed.json["errors"]] == [
        (2, "did you mean `sin`?"),
        (3, "did you mean `x`?"),
    ]
    assert "    2 |   a = sine(x)\n      |       ^^^^" in failed.err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("rnu k.tk", 2, "invalid choice"),
        ("run", 2, "FILE"),
        ("run k.tk --grid 4", 2, "such as 4x4"),
        ("run k.tk --target n151", 2, "n150"),
        ("run k.tk -D M", 2, "expected NAME=INTEGER"),
        ("run k.tk -D M=1 -D M=2", 2, "two values"),
        ("run k.tk --set alpha=two", 2, "expected NAME=NUMBER"),
        ("run k.tk --disable-pass multicats", 2, "did you mean `multicast`?"),
        ("compile k.tk", 2, "-o"),
        ("run k.tk --bakend numpy", 2, "did you mean `--backend`?"),
        ("grad k.tk --target p150", 2, "see `tkc grad --help`"),
        ("compile k.tk -o k.tk/out", 1, "k.tk is not a folder"),
        ("plan k.tk --top 0", 2, "from 1 up"),
        ("run k.tk --out y=y.npy --out z=./y.npy", 2, "the same file twice"),
        ("profile k.tk --html=", 1, "an empty name"),
        ("run missing.tk", 1, "cannot read missing.tk"),
        ("run .", 1, "cannot read ."),
        ("run k.tk --kernel saxy", 1, "did you mean `saxpy`?"),
        ("run k.tk -D MM=1", 1, "did you mean `M`?"),
        ("run k.tk --set alfa=1", 1, "did you mean `alpha`?"),
        ("run k.tk --out x=x.npy", 1, "`x` is one of its inputs"),
        ("run k.tk --out y=nowhere/y.npy", 1, "there is no folder nowhere"),
        ("run k.tk --schedule missing.tk", 1, "cannot read missing.tk"),
        ("check k.tk --grid 40x40", 1, "n150"),
        ("check k.tk --l1-budget 1K", 1, "bytes of L1"),
    ],
)
def test_a_mistake_has_its_status_and_its_words(line, status, message):
    result = tkc(*line.split(), status=status)
    assert message in result.err and "error: " in result.err and "internal" not in result.err
    assert not result.out
    assert tkc(*line.split(), "--json", status=status).json["errors"]


def test_an_option_before_the_command_is_told_its_place():
    assert "go after the command" in tkc("--json", "run", "k.tk", status=2).err


@pytest.mark.skipif(find_spec("ttnn") is not None, reason="ttnn is installed")
def test_without_ttnn_it_says_what_to_install():
    assert "pip install ttnn" in tkc("run", "k.tk", "--backend", "ttnn", status=1).err


def test_without_a_card_it_says_what_to_install(monkeypatch):
    def open_device(device_id):
        raise RuntimeError("TT_FATAL @ cluster.cpp:1\ninfo:\nNo chips detected\nbacktrace:\n --- main")

    ttnn = SimpleNamespace(GetDefaultDevice=lambda: None, MeshDevice=type("Mesh", (), {}))
    ttnn.open_device = open_device
    monkeypatch.setitem(sys.modules, "ttnn", ttnn)
    err = tkc("run", "k.tk", "--backend", "ttnn", status=1).err
    assert "device (No chips detected)\nhelp: it needs a card, its driver tt-kmd" in err


def test_a_schedule_file_that_does_not_apply_is_warned_of():
    Path("s.tk").write_text("schedule saxpy for p150 { depth x = 3 }")
    assert "warning: s.tk pins nothing of `saxpy` for n150" in tkc("plan", "k.tk", "--schedule", "s.tk").err
    assert not tkc("plan", "k.tk", "--schedule", "s.tk", "--target", "p150").err


def test_help_lists_every_command_without_importing_the_compiler():
    script = "import sys\nfrom tkc.tools.cli import main\n"
    script += "try: main(['--help'])\nfinally: print(*sys.modules, file=sys.stderr)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert set(COMMANDS) <= set(result.stdout.split())
    assert not {"numpy", "xdsl", "lark", "rich", "tabulate"} & set(result.stderr.split())


def test_a_reader_that_leaves_early_gets_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    result = process("run", "missing.tk", "--json", stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr.count("\n")) == (141, 1)


def test_closed_streams_keep_errors_out_of_the_json(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", None)
    monkeypatch.setattr(sys, "stderr", None)
    assert main(["check", "-", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["errors"][0]["message"] == "<stdin> has no kernel"


def test_standard_input_is_read_as_a_file_is(monkeypatch):
    monkeypatch.setattr(sys, "stdin", TextIOWrapper(BytesIO(Path("k.tk").read_text().encode("utf-16"))))
    assert "no hang" in tkc("check", "-").out
    with open("/dev/zero") as endless:
        monkeypatch.setattr(sys, "stdin", endless)
        assert "larger than the limit" in tkc("check", "-", status=1).err


def test_a_read_only_file_is_refused_before_the_run(monkeypatch):
    Path("y.npy").write_text("mine")
    monkeypatch.setattr(os, "access", lambda path, mode: path != "y.npy")  # A mode does not stop root.
    assert "y.npy: Permission denied" in tkc("run", "k.tk", "--out", "y=y.npy", status=1).err
    assert Path("y.npy").read_text() == "mine"


def test_progress_shows_on_a_terminal_and_is_erased(monkeypatch):
    screen, terminal = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(terminal, "w") as stream, os.fdopen(screen, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stderr", stream)
        with progress.on_terminal():
            progress.show("planning [x]")
            text = b""
            while b"planning [x] ... " not in text:
                assert select.select([shown], [], [], 30)[0]
                text += shown.read(4096)
            assert text.rfind(b"\x1b[?25h") > text.rfind(b"\x1b[?25l"), "the cursor is hidden"
        stream.write("end")
        stream.flush()
        while not text.endswith(b"end"):
            text += shown.read(4096)
    assert text.endswith(b"\x1b[2Kend")


LIMITS = {
    "-D M=2000000000 -D N=4096": "and n150 has",
    "-D M=40000 -D N=40000": "and the host has",
    "-D M=400000 -D N=400000 --backend numpy": "and the host has",
    "-D M=20000000 -D N=1": "and the host has",
    "-D M=3000000000": "past the limit",
    "--in x=sparse.npy": "and the host has",
}


def test_past_a_limit_the_refusal_fits_in_4_gb():
    with open("sparse.npy", "wb") as stream:
        header = {"descr": "<f2", "fortran_order": False, "shape": (30_000, 30_000)}
        np.lib.format.write_array_header_1_0(stream, header)
        stream.truncate(stream.tell() + 2 * 30_000**2)
    script = "import sys\nfrom tkc.tools.cli import main\n"
    script += "for line in sys.argv[1:]: main(['run', 'k.tk', *line.split()])"
    result = subprocess.run(
        [sys.executable, "-c", script, *LIMITS],
        capture_output=True,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9)),
    )
    errors = [line for line in result.stderr.splitlines() if "error: " in line]
    for line, wanted in zip(errors, LIMITS.values(), strict=True):
        assert wanted in line


@pytest.mark.parametrize("damage", [b"", b"\xff\0", None], ids=["empty", "binary", "altered"])
def test_a_damaged_cache_does_no_harm(damage, monkeypatch):
    monkeypatch.setenv("TKC_CACHE_DIR", "cache")
    plan = tkc("plan", "k.tk").out
    for entry in Path("cache").iterdir():
        entry.write_bytes(entry.read_bytes().replace(b"N = 2", b"N = 1") if damage is None else damage)
    assert tkc("plan", "k.tk").out == plan


def test_a_cache_that_cannot_be_written_does_no_harm(monkeypatch):
    monkeypatch.setenv("TKC_CACHE_DIR", "k.tk/cache")
    assert "schedule saxpy" in tkc("plan", "k.tk").out


def test_processes_that_share_a_cache_write_the_same_bytes():
    """They differ in their folders and in the order of their sets."""
    os.mkdir("elsewhere")
    Path("elsewhere/k.tk").write_text(Path("k.tk").read_text())
    running = [
        subprocess.Popen(
            [sys.executable, "-m", "tkc", "compile", file, "-o", f"out{seed}"],
            env=os.environ | {"TKC_CACHE_DIR": "cache", "PYTHONHASHSEED": str(seed)},
        )
        for seed, file in enumerate(["k.tk", os.path.abspath("elsewhere/k.tk")])
    ]
    assert [each.wait(120) for each in running] == [0, 0]
    first, second = ({path.name: path.read_bytes() for path in Path(f"out{n}").iterdir()} for n in range(2))
    assert first == second and json.loads(first["manifest.json"])["format"] == 1
    assert all(path.name.startswith("plan-") for path in Path("cache").iterdir())
