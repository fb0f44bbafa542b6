"""The parts of the two launchers that need no device."""

import ast
import itertools
import runpy
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from tensix_ir import scaled_product

from tkc.backends import tensix
from tkc.backends.tensix import launch
from tkc.backends.tensix.descriptor import spell_formula
from tkc.backends.tensix.device import DeviceKernel
from tkc.backends.tensix.emit import emit
from tkc.backends.tensix.launch.devices import throttle_level
from tkc.backends.tensix.launch.scalars import evaluate
from tkc.backends.tensix.standalone import standalone_launcher
from tkc.base.diagnostics import KernelError
from tkc.base.formats import DType
from tkc.dialects.functions import FUNCTIONS

ARRAYS = {"x": np.ones((70, 64)), "w": np.ones((64, 64))}
without_ttnn = pytest.mark.skipif(find_spec("ttnn") is not None, reason="ttnn is installed")


def formulas_and_values():
    """Every function that a scalar formula can hold, at a few points."""
    for function in FUNCTIONS.values():
        if DType.I32 not in function.operands and function.name not in (
            "mad",
            "exp_at_rate",
            "ordinal",
            "half_ordinal",
            "quotient",
            "round_away",
            "truncate",
        ):  # only vector loops have that
            for point in itertools.product((-1.37, 0.0, 2.6), repeat=len(function.operands)):
                with np.errstate(all="ignore"):
                    value = float(function.meaning(*map(np.float64, point)))
                yield {"function": function.name, "operands": [{"number": x} for x in point]}, value


def test_python_formulas_mean_what_the_functions_do():
    formulas, values = zip(*formulas_and_values(), strict=True)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose([evaluate(formula, {}) for formula in formulas], values, rtol=1e-8)


@pytest.mark.skipif(shutil.which("g++") is None, reason="needs g++")
def test_cpp_formulas_mean_what_the_functions_do(tmp_path):
    formulas, values = zip(*formulas_and_values(), strict=True)
    prints = "".join(f'printf("%.17g\\n", {spell_formula(formula, {})});' for formula in formulas)
    source = f'#include <cstdio>\n#include "tk_formula.h"\nint main() {{ {prints} }}'
    include = Path(tensix.__file__).with_name("include")
    command = ["g++", "-std=c++20", f"-I{include}", "-xc++", "-", "-o", tmp_path / "formulas"]
    subprocess.run(command, input=source, text=True, check=True)
    printed = subprocess.check_output([tmp_path / "formulas"], text=True)
    np.testing.assert_allclose([float(word) for word in printed.split()], values, rtol=1e-8)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"x": ARRAYS["x"]}, "the tensor `w` is missing"), ({**ARRAYS, "z": 0}, "has no tensor `z`")],
)
def test_wrong_names_are_refused(inputs, message):
    with pytest.raises(KernelError, match=message):
        DeviceKernel(scaled_product()).run(inputs)


def test_another_manifest_format_is_refused():
    with pytest.raises(launch.LaunchError, match="format 2 only"):
        launch.Launcher(lambda name: '{"format": 3}')


@without_ttnn
def test_without_ttnn_the_error_says_what_to_install():
    with pytest.raises(KernelError, match="pip install ttnn"):
        DeviceKernel(scaled_product()).run(ARRAYS)


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """Runs `launch.py` with no tkc to import, and gives its exit status."""
    for name, text in emit(scaled_product()).items():
        (tmp_path / name).write_text(text)
    for name, array in (ARRAYS | {"huge": ARRAYS["w"] * 1e39}).items():
        np.save(tmp_path / name, array)
    (tmp_path / "k.tk").write_text("# mine")

    def run(line):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.chdir(tmp_path)
            patch.setattr(sys, "argv", ["launch.py", *line.split()])
            for name in [name for name in sys.modules if name.partition(".")[0] == "tkc"]:
                patch.setitem(sys.modules, name, None)
            runpy.run_path("launch.py", run_name="__main__")
        return stop.value.code

    return run


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        pytest.param("--in x=x.npy --in w=w.npy", 1, "error: cannot import ttnn", marks=without_ttnn),
        ("--in x", 2, "expected NAME=FILE.npy"),
        ("--set alpha=two", 2, "expected NAME=NUMBER"),
        ("--in x=x.npy --in w=w.npy --set beta=2", 1, "has no scalar `beta`; it has alpha"),
        ("--in x=manifest.json", 1, "manifest.json is not a whole .npy file"),
        ("--in x=missing.npy", 1, "missing.npy"),
        ("--out x=x.npy", 1, "has no output `x`"),
        ("--out y=nowhere/y.npy", 1, "cannot write nowhere/y.npy"),
        ("--out y=manifest.json", 1, "it would replace a source"),
        ("--out y=launch.py", 1, "it would replace a source"),
        ("--out y=k.tk", 1, "it would replace a source"),
        ("--in x=x.npy --in w=w.npy --set alpha=1e400", 1, "`alpha` is f32, but was given 1e+400"),
        ("--in x=x.npy --in w=huge.npy", 1, "`w` is bf16, but was given 1e+39 at [0, 0]"),
    ],
)
def test_the_shipped_launcher_refuses_before_it_opens_a_device(shipped, line, status, message, capsys):
    assert shipped(line) == status
    assert message in capsys.readouterr().err


def test_the_launchers_modules_share_one_namespace():
    body = ast.parse(standalone_launcher()).body
    names = [node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    names += [target.id for node in body if isinstance(node, ast.Assign) for target in node.targets]
    assert "Launcher" in names and len(names) == len(set(names))


@pytest.mark.parametrize(
    ("array", "message"),
    [([0.5], "is i32"), ([2**31], "is i32"), ([np.nan], "is i32"), ([1j], "not real numbers")],
)
def test_the_launcher_never_rounds_an_index(array, message):
    with pytest.raises(launch.LaunchError, match=message):
        launch.upload(array, {"name": "n", "dtype": "i32", "shape": [1], "layout": "tiled"}, None)


@pytest.mark.parametrize(
    ("arch", "cores", "level"), [("wormhole", 48, 0), ("wormhole", 49, 4), ("blackhole", 1, 4)]
)
def test_products_are_throttled_where_ttnn_does_it(arch, cores, level, monkeypatch):
    monkeypatch.setenv("TT_MM_THROTTLE_PERF", "4")
    assert throttle_level(arch, cores) == level
    monkeypatch.setenv("TT_MM_THROTTLE_PERF", "fast")
    with pytest.raises(launch.LaunchError, match="from 0 to 5"):
        throttle_level(arch, cores)
