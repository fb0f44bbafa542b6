"""Runs the fenced blocks of a Markdown page in order, in the current folder, as a reader would.

- `sh` is commands, and so is a plain block that starts with `tkc`. `console` is commands after `$ `, each
  with its output, in which a line of `...` stands for any lines and numbers may drift a little.
- `python` is run, and a page's blocks share their variables.
- `tk`, or a plain block that starts with a declaration, is parsed, and its kernels are checked. A block whose
  first line is a comment with a file's name, such as `# norm.tk`, is saved there instead. So is
  a file of a package. After `pip install ./FOLDER`, that package is there for commands with a pipe.

A block that needs a device or torch runs only with ttnn or torch installed. Commands that set up, test or
benchmark are not run, but the files and targets that they name must exist.
"""

import math
import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import entry_points
from importlib.util import find_spec
from io import StringIO
from pathlib import Path

from tkc.base.schedule import read_schedules
from tkc.frontends.tk import parse
from tkc.runtime.driver import Options, prepare
from tkc.tools.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NEEDS = {
    "ttnn": re.compile(r"\bttnn\b|launch\.py|import Launcher"),
    "torch": re.compile(r"\bimport torch\b|\btorch\.\w"),
}

_NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?")
_DRIFT = 0.2


def run_page(page, refresh=False):
    """How many blocks were tried. `refresh` rewrites each output without `...`, instead of comparing it."""
    Path("examples").symlink_to(ROOT / "examples")
    variables, tried = {}, []

    def run(block):
        kind, text = _kind_of(*block.groups()), block[2]
        if kind in ("sh", "console", "python") and lacking(text):
            return block[0]
        if kind in ("python", "toml") and (name := re.match(r"# (\w+/\w+\.(?:py|toml))\n", text)):
            Path(name[1]).parent.mkdir(exist_ok=True)
            Path(name[1]).write_text(text)
        elif kind == "python":
            exec(compile(text, f"a block of {page.name}", "exec"), variables)
        elif kind == "tk":
            _check_source(text)
        elif kind == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                _run_command(line, may_fail=False)
        elif kind == "console":
            text = "".join(_run_session(part, refresh) for part in re.split(r"(?m)^\$ ", text)[1:])
        tried.append(kind in ("python", "tk", "sh", "console"))
        return f"```{block[1]}\n{text}```"

    fresh = FENCE.sub(run, page.read_text(encoding="utf-8"))
    if refresh:
        page.write_text(fresh, encoding="utf-8")
    return sum(tried)


def lacking(text):
    """The optional packages that some code needs, and that are not installed."""
    return [name for name, sign in NEEDS.items() if sign.search(text) and not find_spec(name)]


def _kind_of(language, text):
    if not language and text.startswith("tkc "):
        return "sh"
    if not language and re.match(r"(#.*\n)*(dim|fn|kernel|schedule) ", text):
        return "tk"
    return {"bash": "sh", "py": "python"}.get(language, language)


def _check_source(text):
    if name := re.match(r"# ([\w.]+\.tks?)\n", text):
        Path(name[1]).write_text(text)
        return
    source = parse(text)
    for schedule, start in source.schedules:
        read_schedules(schedule, start)
    for name in source.kernels:
        prepare(source, Options(kernel=name))


def _run_session(part, refresh):
    line, _, shown = part.partition("\n")
    printed = _run_command(line, may_fail="error:" in shown)
    if printed is None or (refresh and "...\n" in shown):
        return f"$ {part}"
    assert refresh or _matches(shown, printed), f"`{line}` prints\n{printed}\nrun `make generated`"
    return f"$ {line}\n{printed}"


def _matches(shown, printed):
    def pattern(line):
        pieces = (r"\s+".join(map(re.escape, re.split(" +", piece))) for piece in _NUMBER.split(line))
        return r"(?:.*\n)*?" if line.strip() == "..." else f"({_NUMBER.pattern})".join(pieces) + r"\n"

    found = re.fullmatch("".join(map(pattern, shown.splitlines())), printed)
    return found and all(
        math.isclose(*(float(number.replace(",", "")) for number in pair), rel_tol=_DRIFT)
        for pair in zip(_NUMBER.findall(shown), found.groups(), strict=True)
    )


def register_package(folder, project=None):
    """Stands in for pip: with `folder` on the path, the project's entry points are found."""
    project = project or tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    (metadata := folder / f"{project['name'].replace('-', '_')}-0.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Name: {project['name']}\nVersion: 0\n")
    entries = (f"{name} = {value}\n" for name, value in project["entry-points"]["xdsl.universe"].items())
    (metadata / "entry_points.txt").write_text("[xdsl.universe]\n" + "".join(entries))


def _run_command(line, may_fail):
    """What it prints, or None if it is not one to run."""
    words = shlex.split(line, comments=True)
    words[:1] = [word.removeprefix(".venv/bin/") for word in words[:1]]
    if words[:2] == ["pip", "install"] and words[-1].startswith("./"):
        register_package(Path(words[-1]))
    if not words or words[0] in ("pip", "git", "cd", ".", "source", "export"):
        return None
    if words[0] == "xdsl-opt" and not entry_points(group="xdsl.universe", name="tkc"):
        return None  # It finds tkc only where tkc is installed.
    if words[0] == "make":
        targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
        assert all("=" in word or word in targets for word in words[1:]), line
        return None
    if own := [word for word in words if word.startswith(("benchmarks/", "tests/", ".ci/"))]:
        assert all((ROOT / word).exists() for word in own), line
        return None
    output = StringIO()
    if words[0] == "tkc" and "|" not in words:
        words, file = (words[:-2], words[-1]) if words[-2] == ">" else (words, None)
        with redirect_stdout(StringIO() if file else output) as out, redirect_stderr(output):
            status = main(words[1:])
        if file:
            Path(file).write_text(out.getvalue())
    else:
        script = f'PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"; set -o pipefail; {line}'
        packages = [str(each.parent.absolute()) for each in Path().glob("*/*.dist-info")]
        env = os.environ | {
            "PYTHONPATH": os.pathsep.join([*packages, *filter(None, [os.getenv("PYTHONPATH")])])
        }
        result = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True, timeout=600)
        status = result.returncode
        output.write(result.stdout + result.stderr * bool(status))
    assert bool(status) == may_fail, f"`{line}` exits with {status}:\n{output.getvalue()}"
    return output.getvalue()
