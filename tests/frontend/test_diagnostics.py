"""Each case in diagnostics/ is some source, then its exact errors on lines that start with `#>`."""

from pathlib import Path

import pytest

from tkc.base.diagnostics import KernelError
from tkc.base.formats import Precision
from tkc.frontends.tk import bind_dims, elaborate, parse

AROUND_STATEMENTS = """dim M = 6, N = 10, L
kernel k(x: bf16[M, N], v: f32[N], n: i32[N], s: f32) -> (y: bf16[M, N]) {{
{}
}}
fn twice(a) = a + a.mT
kernel bump(inout a: f32[L], b: i32[L], by: f32 = 1) {{ a = a + b * by }}
"""

CASES = [
    pytest.param(path.stem, case, id=f"{path.stem}-{number}")
    for path in sorted(Path(__file__).with_name("diagnostics").glob("*.txt"))
    for number, case in enumerate(path.read_text(encoding="utf-8").strip().split("\n\n"))
]


def errors(text):
    with pytest.raises(KernelError) as caught:
        source = parse(text, "k.tk")
        kernel = source.pick_kernel("k" if "bump" in text else None)
        elaborate(source, kernel, bind_dims(source, kernel, {}, {}), "n150", Precision.DEFAULT)
    return str(caught.value)


@pytest.mark.parametrize(("topic", "case"), CASES)
def test_message(topic, case):
    text, *expected = case.split("\n#> ")
    assert errors(text if topic == "declarations" else AROUND_STATEMENTS.format(text)) == "\n".join(expected)


SYNTAX_ERRORS = {
    "in statements and in signatures": (
        "dim M = 4 4\nkernel a(x: f16[M]) -> (y: bf16[M]) {\ny += x\nfor i in M {\nz = x $ 2\n}\ny = 2x\n}\n"
        "fn f(a) = a\nfn g(a b) = a",
        [1, 2, 3, 5, 7, 10],
    ),
    "not in the rest of a broken line": ("fn f(a) {\nb = a +\na\nreturn b $ 2\n}", [2, 4]),
    "not in the body of a Python function": ("def f(a):\n  b = a\n  return b\ndim 4", [1, 4]),
    "not after a lost bracket": ("fn f(a) {\nb = (a\nc = a\nd += a\n}", [3]),
    "no more than the limit": ("fn f(a) {\n" + "a += 1\n" * 30 + "}", list(range(2, 22))),
}


@pytest.mark.parametrize("name", SYNTAX_ERRORS)
def test_several_syntax_errors_are_reported(name):
    text, lines = SYNTAX_ERRORS[name]
    with pytest.raises(KernelError) as caught:
        parse(text)
    assert [each.span.line for each in caught.value.diagnostics] == lines


def functions(count, body, first="= sin(a)"):
    chain = "".join(f"fn f{n + 1}(a) = {body.replace('f', f'f{n}')}\n" for n in range(count))
    return f"fn f0(a) {first}\n{chain}kernel k(x: f32[4]) -> (y: f32[4]) {{ y = f{count}(x) }}"


LIMITS = {
    "nested more than 64 deep": AROUND_STATEMENTS.format("y = " + "-" * 5000 + "x"),
    "loops are nested more than 8 deep": AROUND_STATEMENTS.format("for i in 2 {" * 2000 + "}" * 2000),
    "calls are nested more than 32 deep": functions(40, "f(a)"),
    "nested more than 128 deep": functions(30, "sin(" * 20 + "f(a)" + ")" * 20),
    "more than 50000 operations": functions(30, "f(f(a))", "= a" + " * a" * 500),
    "more than 250000 expressions": functions(30, "f(f(a))", "{ t = [" + "a," * 500 + "]; return a }"),
    "stopping after 20 errors": AROUND_STATEMENTS.format("y = z\n" * 30),
    "larger than the limit of 1 MiB": "#" * 2**21,
}


@pytest.mark.parametrize("message", LIMITS)
def test_limit(message):
    assert message in errors(LIMITS[message])
