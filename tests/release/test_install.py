"""A wheel and a git URL of the last commit each install into an empty environment, and run from elsewhere.

`TKC_PYTHONS` lists the interpreters to try, and is this one by default. Python 3.12 gets numpy 1.26, which
ttnn pins. It downloads the dependencies, so only `make release-check` runs it.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHONS = os.environ.get("TKC_PYTHONS", "").split() or [sys.executable]
MOST_BYTES = 250e6
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def run(*command, cwd=None):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return subprocess.check_output(list(map(str, command)), cwd=cwd, env=clean, text=True, timeout=900)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    run("git", "clone", "--quiet", ROOT, folder / "clone")
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, folder / "clone")
    return {"wheel": next(folder.glob("tkc-*.whl")), "git": f"git+{(folder / 'clone').as_uri()}"}


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("python", PYTHONS)
def test_it_installs_and_runs(python, source, sources, tmp_path):
    venv = tmp_path / "venv"
    run(python, "-m", "venv", "--without-pip", venv)
    (packages,) = venv.glob("lib/python*/site-packages")
    pins = ["numpy==1.26.4"] if packages.parent.name == "python3.12" else []
    run(*PIP, "--python", venv / "bin/python", "install", sources[source], *pins)

    (record,) = packages.glob("tkc-*.dist-info/RECORD")
    owned = {line.split("/")[0] for line in record.read_text().splitlines() if not line.startswith("../")}
    assert owned == {"tkc", record.parent.name}
    tracked = run("git", "ls-files", "tkc", "dialects", "passes", "backends", cwd=ROOT).split()
    assert not [name for name in tracked if not (packages / "tkc" / name.removeprefix("tkc/")).exists()]
    size = sum(path.stat().st_size for path in packages.rglob("*"))
    print(f"{packages.parent.name}, from {source}: {size / 1e6:.0f} MB")
    assert size < MOST_BYTES

    shutil.copy(ROOT / "examples/swiglu.tk", tmp_path)
    kernel = ["swiglu.tk", "-D", "M=77", "-D", "D=50", "-D", "H=133", "--grid", "2x2", "--json"]
    assert json.loads(run(venv / "bin/tkc", "run", *kernel, cwd=tmp_path))["relative_error"] < 5e-3
    assert json.loads(run(venv / "bin/tkc", "compile", *kernel, "-o", "out", cwd=tmp_path))["ok"]
    assert json.loads(run(venv / "bin/tkc", "fuzz", "--examples", "1", "--json", cwd=tmp_path))["ok"]
    shutil.rmtree(venv)
