"""Files as people save them, dims as people give them, and text that makes no sense."""

import contextlib
import random
import re
from pathlib import Path

import pytest

from tkc.base.diagnostics import KernelError, Span
from tkc.base.formats import Precision
from tkc.dialects.text import print_ir, verify_ir
from tkc.frontends.tk import bind_dims, elaborate, parse, read_text

EXAMPLES = Path(__file__).parents[2] / "examples"
SWIGLU = read_text(EXAMPLES / "swiglu.tk")
COMMENTED = "# 核 ядро نواة 🙂\n" + SWIGLU


def lowered(text):
    source = parse(text)
    kernel = source.pick_kernel()
    return elaborate(source, kernel, bind_dims(source, kernel, {}, {}), "n150", Precision.DEFAULT)


SAVED = {
    **{name: COMMENTED.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")},
    "utf-16 with no mark and little ASCII": ("#" + "核" * 9999 + "\n" + SWIGLU).encode("utf-16-le"),
    "cp1252": ("# café\n" + SWIGLU).encode("cp1252"),
    "crlf": SWIGLU.replace("\n", "\r\n").encode(),
    "cr": SWIGLU.replace("\n", "\r").encode(),
    "tabs": SWIGLU.replace(" ", "\t").encode(),
    "no final newline": SWIGLU.rstrip().encode(),
    "trailing commas": SWIGLU.replace("]", ",]").replace(",])", ",],)").replace("1024", "1024,").encode(),
    "broken lines": SWIGLU.replace("(", "(\n").replace(" {", "\n\n{").replace(" ->", "\n->").encode(),
    "semicolons": SWIGLU.replace("\n    ", ";; ").replace("\n}", "}").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_saved_file(way, tmp_path):
    (tmp_path / "k.tk").write_bytes(SAVED[way])
    assert print_ir(lowered(read_text(tmp_path / "k.tk"))) == print_ir(lowered(SWIGLU))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "cannot read"),
        (b"\x93NUMPY\x01\0" + bytes(99), "not a text file"),
        (b"\x93NUMPY" + b"\1\0" * 99, "not a text file"),
        (b"dim M = 1" + b" " * 90 + b"\0", "not a text file"),
        (b" " * 2**21, "larger than"),
    ],
    ids=["missing", "binary", "small integers", "one zero", "huge"],
)
def test_unusable_file(data, message, tmp_path):
    if data:
        (tmp_path / "k.tk").write_bytes(data)
    with pytest.raises(KernelError, match=message):
        read_text(tmp_path / "k.tk")


def test_schedules_are_kept_as_text():
    schedule = "schedule swiglu for n150 { # }\n  stage y { grid 8x8 $ }\n}"
    source = parse(f"\n  {schedule}\n{SWIGLU}", "k.tk")
    assert source.schedules == ((schedule, Span("k.tk", 2, 3, 8)),)
    assert source.pick_kernel().span.line == 8


def bound(name, defines, **shapes):
    source = parse(read_text(EXAMPLES / f"{name}.tk"), name)
    return bind_dims(source, source.pick_kernel(), defines, shapes)


def test_dims_are_solved():
    assert bound("rope", {}, x=(7, 96), cos=(7, 32)) == {"S": 7, "H": 3, "D": 32}
    assert bound("rope", {}, x=(7, 128)) == {"S": 7, "H": 2, "D": 64}
    assert bound("rope", {"H": 4}, x=(7, 128)) == {"S": 7, "H": 4, "D": 32}
    assert bound("stencil", {}, v=(5, 6)) == {"H": 7, "W": 8}
    assert bound("maxpool", {}, x=(1, 9, 8, 3), y=(1, 4, 4, 3)) == {"B": 1, "H": 9, "W": 8, "C": 3}


@pytest.mark.parametrize(
    ("defines", "shapes", "message", "help"),
    [
        ({"HH": 1}, {}, "swiglu has no dim `HH`", "did you mean `H`?"),
        ({"M": 0}, {}, "`x` would have an axis of size 0", "sizes run from 1 to 2147483647"),
        ({"M": 2**40}, {}, "M=1099511627776 is past the limit of 2147483647", None),
        ({"M": 5}, {"x": (6, 8)}, "`x` should be [5, D], but was given [6, 8]", "M=5 comes from -D"),
        ({}, {"x": (6,)}, "`x` is declared with rank 2, but was given [6]", None),
        ({}, {"x": (0, 8)}, "`x` was given [0, 8]", "sizes run from 1 to 2147483647"),
        ({}, {"xx": (6, 8)}, "`swiglu` has no tensor `xx`", "did you mean `x`?"),
        (
            {},
            {"x": (6, 8), "w1": (7, 9)},
            "`w1` should be [8, H], but was given [7, 9]",
            "D=8 comes from `x`",
        ),
        (
            {},
            {"x": (6, 8), "w1": (9, 8)},
            "`w1` should be [8, 9], but was given [9, 8]",
            "it looks transposed: pass the transpose of `w1`",
        ),
    ],
)
def test_dims_are_refused(defines, shapes, message, help):
    with pytest.raises(KernelError) as caught:
        bound("swiglu", defines, **shapes)
    assert [(each.message, each.help) for each in caught.value.diagnostics] == [(message, help)]


def mutant(generator, texts):
    words = re.findall(r"\w+|\s+|.", generator.choice(texts))
    spare = [
        *words,
        "None",
        "...",
        "0",
        "-1",
        "1e999",
        "true",
        "i32",
        "[]",
        "é",
        "\0",
        "99999999999",
        "::",
        "~",
    ]
    for _ in range(generator.randint(1, 2)):
        place = generator.choice([n for n, word in enumerate(words) if word.strip()])
        alike = [word for word in spare if word.strip() and word.isalnum() == words[place].isalnum()]
        words[place] = generator.choice(
            [*[generator.choice(alike)] * 6, "", words[place] + generator.choice(spare)]
        )
    return "".join(words)


@pytest.mark.slow
def test_mutants_give_valid_ir_or_an_error():
    generator = random.Random(0)
    texts = [re.sub(r"#.*", "", read_text(path)) for path in sorted(EXAMPLES.glob("*.tk"))]
    modules = []
    for _ in range(1000):
        with contextlib.suppress(KernelError):
            modules.append(lowered(mutant(generator, texts)))
    assert len(modules) > 20
    for module in modules:
        verify_ir(module)
