"""Index expressions against plain integer arithmetic, at every point of their variables' ranges."""

import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from xdsl.context import Context
from xdsl.parser import Parser

from tkc.dialects.attributes import ExprAttr
from tkc.dialects.index import Condition, Expr, apply, delinearise, linearise

NAMES = "a", "b", "c"
quick = settings(max_examples=50, derandomize=True, deadline=None, database=None)

SIZES = st.sampled_from([1, 2, 3, 4, 6, 8, 32, 64])
FORMULAS = st.recursive(
    st.sampled_from(NAMES) | st.integers(-40, 40),
    lambda inner: (
        st.tuples(st.sampled_from(["add", "sub", "min", "max"]), inner, inner)
        | st.tuples(st.sampled_from(["mul", "floordiv", "mod"]), inner, SIZES)
    ),
    max_leaves=8,
)
RANGE = st.builds(lambda low, more: (low, low + more), st.integers(-3, 3), st.sampled_from([0, 1, 3, 7, 31]))
RANGES = st.fixed_dictionaries(dict.fromkeys(NAMES, RANGE))


def build(formula):
    if not isinstance(formula, tuple):
        return Expr.of(formula)
    name, lhs, rhs = formula
    if name in ("min", "max"):
        return apply(name, build(lhs), build(rhs))
    return getattr(operator, name)(build(lhs), build(rhs) if name in ("add", "sub") else rhs)


def compute(formula, values):
    if not isinstance(formula, tuple):
        return values.get(formula, formula)
    name, lhs, rhs = formula
    function = {"min": np.minimum, "max": np.maximum}.get(name) or getattr(operator, name)
    return function(compute(lhs, values), compute(rhs, values))


def points(ranges):
    return dict(
        zip(ranges, np.meshgrid(*(np.arange(low, high + 1) for low, high in ranges.values())), strict=True)
    )


@quick
@given(FORMULAS, RANGES)
def test_simplifying_keeps_the_value_and_bounds_hold_it(formula, ranges):
    values = points(ranges)
    wanted = compute(formula, values)
    for expr in (build(formula), build(formula).simplify(ranges)):
        assert np.all(expr.evaluate(values) == wanted)
        low, high = expr.bounds(ranges)
        assert low <= np.min(wanted) and np.max(wanted) <= high


@quick
@given(FORMULAS, FORMULAS, RANGES)
def test_substituting_is_composing(outer, inner, ranges):
    values = points(ranges)
    composed = build(outer).substitute({"a": build(inner)}, ranges)
    assert np.all(composed.evaluate(values) == compute(outer, values | {"a": compute(inner, values)}))


@quick
@given(FORMULAS, RANGES)
def test_a_stride_is_the_step_everywhere(formula, ranges):
    values, stride = points(ranges), build(formula).stride("a")
    step = compute(formula, values | {"a": values["a"] + 1}) - compute(formula, values)
    assert stride is None or np.all(step == stride)


@quick
@given(FORMULAS, FORMULAS)
def test_equal_sums_are_equal_and_survive_printing(first, second):
    a, b = build(first), build(second)
    assert a + b == b + a and hash(a + b) == hash(b + a) and a + b - b == a
    assert ExprAttr.parse_parameter(Parser(Context(), str(a - b))) == a - b


@quick
@given(FORMULAS, st.sampled_from(["<", "==", "!="]), FORMULAS, RANGES)
def test_a_decided_condition_is_so_everywhere(lhs, relation, rhs, ranges):
    values, decided = points(ranges), Condition(build(lhs), relation, build(rhs)).decided(ranges)
    compare = {"<": operator.lt, "==": operator.eq, "!=": operator.ne}[relation]
    assert decided is None or np.all(compare(compute(lhs, values), compute(rhs, values)) == decided)


@quick
@given(st.lists(SIZES, min_size=3, max_size=3))
def test_a_reshape_and_its_inverse_simplify_to_nothing(shape):
    ranges = {name: (0, size - 1) for name, size in zip(NAMES, shape, strict=True)}
    index = [Expr.of(name).simplify(ranges) for name in NAMES]
    assert [expr.simplify(ranges) for expr in delinearise(linearise(index, shape), shape)] == index


def test_a_reshape_that_keeps_tiles_whole_is_linear_in_the_lanes():
    position, ranges = Expr.of("tile") * 32 + Expr.of("col"), {"tile": (0, 9), "col": (0, 31)}
    assert (position // 64).simplify(ranges) == Expr.of("tile") // 2
    assert (position % 64).simplify(ranges) == Expr.of("tile") % 2 * 32 + Expr.of("col")
