"""An index out of range is refused wherever the host has the data. `acceptance` has what a core does."""

import numpy as np
import pytest

import tkc
from tkc.backends import numpy as numpy_backend
from tkc.backends.tensix.index_checks import index_checks
from tkc.backends.tensix.launch import LaunchError
from tkc.backends.tensix.launch.inputs import check_index
from tkc.frontends.tk import parse
from tkc.runtime.driver import Options, prepare

HEADING = "kernel k(t: f32[9], i: i32[6], m: i32[4, 6]) -> (y: f32[6])"
OF_INTEGERS = [
    "y = t[i]",
    "y = t[2 * i - 1]",
    "y = t[m[2]] + t[m.mT[::-1, 0]]",
    "y = t[reshape(m, [24])[3:21:3]]",
    "y = t[where((i > 3) & (i != 7), -i, abs(i) + arange(6))]",
    "y = t[minimum(i, 8)]",
    "y = t[m[1, minimum(abs(i), 5)]]",
    "y = sum(t[m[:2] + i], axis=0)",
    "parallel b in blocks(6) { y[b] = t[i[b] + 1] }",
    "s = t[:6]; for r in 3 { s = s + t[m[r] - r] }; y = s",
]
OF_ANYTHING = [
    "y = t[cast(i * 1.5, i32)]",
    "y = t[sum(m, axis=0)]",
    "n = i; for r in 2 { n = n + m[r] }; y = t[n]",
]


def module_of(body):
    return prepare(parse(f"{HEADING} {{ {body} }}"), Options()).module


def draws():
    rng = np.random.default_rng(0)
    for most in [2, 3, 4, 5, 9, 10, 11, 12] * 5:
        i, m = (rng.integers(-most, most, shape, np.int32) for shape in [6, (4, 6)])
        yield {"t": np.ones(9, np.float32), "i": i, "m": m}


def refuses(function, *arguments):
    try:
        function(*arguments)
    except (tkc.KernelError, LaunchError) as failure:
        assert "out of range" in str(failure)
        return True
    return False


@pytest.mark.parametrize("body", OF_INTEGERS + OF_ANYTHING)
def test_the_checks_refuse_just_what_numpy_does(body):
    module, outcomes = module_of(body), set()
    checks = list(index_checks(module))
    assert bool(checks) == (body in OF_INTEGERS)
    for inputs in draws():
        outcomes.add(is_bad := refuses(numpy_backend.run, module, inputs, {}))
        assert refuses(numpy_backend.check_indices, module, inputs, {}) == is_bad
        assert not checks or any(refuses(check_index, each, inputs) for each in checks) == is_bad
    assert outcomes == {False, True}


def test_the_launcher_does_not_judge_an_index_that_the_kernel_has_replaced():
    text = "kernel k(t: f32[9], inout i: i32[6]) -> (y: f32[2, 6]) { for r in 2 { i[0] = 0; y[r] = t[i] } }"
    module, inputs = (
        prepare(parse(text), Options()).module,
        {"t": np.ones(9), "i": np.int32([99, 1, 1, 1, 1, 1])},
    )
    assert not any(refuses(check_index, each, inputs) for each in index_checks(module))
    assert not refuses(numpy_backend.check_indices, module, inputs, {})


@pytest.mark.parametrize("backend", ["numpy", "sim", "ttnn"])
def test_every_backend_refuses_before_it_compiles(backend, tmp_path, monkeypatch):
    (tmp_path / "k.tk").write_text(f"{HEADING} {{ y = t[i + 1] }}")
    monkeypatch.setattr("tkc.runtime.api.device_options", lambda *_: {})
    with pytest.raises(tkc.KernelError, match=r"index 9 at position \[4\] is out of range .* size 9"):
        tkc.load(tmp_path / "k.tk", backend=backend)(np.ones(9), [0, 1, 2, 3, 8, 5], np.ones((4, 6)))
