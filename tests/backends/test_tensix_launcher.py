"""The parts of the two launchers that need no device."""

import itertools
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from tensix_ir import scaled_product

from tkc.backends.tensix import launch
from tkc.backends.tensix.descriptor import spell_formula
from tkc.backends.tensix.device import DeviceKernel
from tkc.backends.tensix.emit import emit
from tkc.diagnostics import KernelError
from tkc.dialects.functions import FUNCTIONS
from tkc.formats import DType

ARRAYS = {"x": np.ones((70, 64)), "w": np.ones((64, 64))}
without_ttnn = pytest.mark.skipif(find_spec("ttnn") is not None, reason="ttnn is installed")


def formulas_and_values():
    """Every function that a scalar formula can hold, at a few points."""
    for function in FUNCTIONS.values():
        if DType.I32 not in function.operands and function.name != "mad":  # only vector loops have that
            for point in itertools.product((-1.37, 0.0, 2.6), repeat=len(function.operands)):
                with np.errstate(all="ignore"):
                    value = float(function.meaning(*map(np.float64, point)))
                yield {"function": function.name, "operands": [{"number": x} for x in point]}, value


def test_python_formulas_mean_what_the_functions_do():
    formulas, values = zip(*formulas_and_values(), strict=True)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose([launch.evaluate(formula, {}) for formula in formulas], values, rtol=1e-8)


@pytest.mark.skipif(shutil.which("g++") is None, reason="needs g++")
def test_cpp_formulas_mean_what_the_functions_do(tmp_path):
    formulas, values = zip(*formulas_and_values(), strict=True)
    prints = "".join(f'printf("%.17g\\n", {spell_formula(formula, {})});' for formula in formulas)
    source = f'#include <cstdio>\n#include "tk_formula.h"\nint main() {{ {prints} }}'
    include = Path(launch.__file__).parent / "include"
    command = ["g++", "-std=c++20", f"-I{include}", "-xc++", "-", "-o", tmp_path / "formulas"]
    subprocess.run(command, input=source, text=True, check=True)
    printed = subprocess.check_output([tmp_path / "formulas"], text=True)
    np.testing.assert_allclose([float(word) for word in printed.split()], values, rtol=1e-8)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"x": ARRAYS["x"]}, "the tensor `w` is missing"), ({**ARRAYS, "z": 0}, "takes no tensor `z`")],
)
def test_wrong_names_are_refused(inputs, message):
    with pytest.raises(KernelError, match=message):
        DeviceKernel(scaled_product()).run(inputs)


def test_another_manifest_format_is_refused():
    with pytest.raises(launch.LaunchError, match="format 1 only"):
        launch.Launcher(lambda name: '{"format": 2}')


@without_ttnn
def test_without_ttnn_the_error_says_what_to_install():
    with pytest.raises(KernelError, match="pip install ttnn"):
        DeviceKernel(scaled_product()).run(ARRAYS)


@without_ttnn
def test_the_shipped_launcher_stands_alone(tmp_path):
    for name, text in emit(scaled_product()).items():
        (tmp_path / name).write_text(text)
    for name, array in ARRAYS.items():
        np.save(tmp_path / name, array)
    script = "import runpy, sys; sys.modules['tkc'] = None; runpy.run_path('launch.py', run_name='__main__')"
    command = [sys.executable, "-c", script, "--in", "x=x.npy", "--in", "w=w.npy"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr[:25]) == (1, "error: cannot import ttnn")


@pytest.mark.parametrize(
    ("array", "message"),
    [([0.5], "cannot hold"), ([2**31], "cannot hold"), ([np.nan], "cannot hold"), ([1j], "not real numbers")],
)
def test_the_launcher_never_rounds_an_index(array, message, monkeypatch):
    monkeypatch.setattr(launch, "load_ttnn", lambda: None)
    with pytest.raises(launch.LaunchError, match=message):
        launch.upload(array, {"name": "n", "dtype": "i32", "shape": [1], "layout": "tiled"}, None)
