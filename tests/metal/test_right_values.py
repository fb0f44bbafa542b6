"""The cases of tests/frontend/right_values.py, on tt-metal."""

import os

import pytest
from frontend.right_values import CASES, run

pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

MODE = os.environ.get("TKC_RIG_MODE")


@pytest.mark.parametrize("name", ["a scalar"] if MODE in ("build-only", "wolfpine") else CASES)
def test_on_the_device(name, tmp_path):
    found = run(name, "ttnn", tmp_path)
    assert found.shape == (9,) if MODE == "build-only" else found.tolist() == list(CASES[name][2])
