"""From a kernel's syntax tree to terms, with every call inlined."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tkc.diagnostics import Span, error, quoting
from tkc.formats import DType, Precision
from tkc.frontend import elaborate
from tkc.frontend import syntax as s
from tkc.frontend.builtins import parameters_of
from tkc.frontend.dims import solve_dims
from tkc.frontend.numbers import fold
from tkc.frontend.scope import CONSTANTS, MARKERS, callee_of, inout_arguments
from tkc.grad import terms
from tkc.grad.sizes import ZERO, Atom, Cut, Shape, Size, product
from tkc.grad.spelling import inline
from tkc.grad.terms import Term, lift
from tkc.targets import TARGETS

_ON_SIZES: dict[str, Callable[[Size, Size], Size]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": Size.__floordiv__,
    "%": lambda a, b: a - a // b * b,
}


@dataclass
class Trace:
    source: s.SourceFile
    kernel: s.Kernel
    dims: Mapping[str, int]
    parameters: dict[str, Term] = field(default_factory=dict[str, Term])
    results: dict[str, Term] = field(default_factory=dict[str, Term])
    """The last value of each output and `inout`, which may still have to be broadcast to its shape."""
    shapes: dict[str, Shape] = field(default_factory=dict[str, Shape])
    names: dict[Term, str] = field(default_factory=dict[Term, str])
    """The variable that holds a term."""
    spans: dict[Term, Span] = field(default_factory=dict[Term, Span])
    """Where each term first appears, in that order."""


def trace(source: s.SourceFile, kernel: s.Kernel, dims: Mapping[str, int]) -> Trace:
    # Elaborating reports every mistake, so what follows can trust the kernel. Any target will do.
    elaborate(source, kernel, dims, next(iter(TARGETS)), Precision.DEFAULT)
    traced = Trace(source, kernel, dims)
    call = _Call(traced, kernel, {name: Size.of(Atom(name, size)) for name, size in dims.items()})
    traced.shapes = {each.name: call.shape_of(each) for each in kernel.tensors}
    for each in kernel.parameters:
        is_float = isinstance(each, s.ScalarParameter) or each.dtype is not DType.I32
        traced.parameters[each.name] = terms.parameter(each.name, traced.shapes.get(each.name, ()), is_float)
    with quoting({source.file: source.text}):
        traced.results = call.run_kernel(kernel, traced.parameters)
    return traced


@dataclass
class _Call:
    """Its values are terms, sizes for the whole numbers known now, and what else an argument can be."""

    trace: Trace
    definition: s.Definition
    dims: Mapping[str, Size]
    variables: dict[str, Any] = field(default_factory=dict[str, Any])
    results: dict[str, s.TensorParameter] = field(default_factory=dict[str, s.TensorParameter])
    named: set[Term] = field(default_factory=set[Term])
    """The terms that this call or a caller has named. A caller's name replaces a callee's."""

    def shape_of(self, tensor: s.TensorParameter) -> Shape:
        scope = _Call(self.trace, self.definition, self.dims)
        return tuple(scope.value(size) for size in tensor.shape)

    def run_kernel(self, kernel: s.Kernel, arguments: Mapping[str, Term]) -> dict[str, Term]:
        self.variables = {**arguments, **dict.fromkeys((each.name for each in kernel.outputs), ZERO)}
        self.results = {each.name: each for each in kernel.inouts + kernel.outputs}
        self.run(kernel.body)
        return {name: lift(self.variables[name]) for name in self.results}

    def run(self, statements: Sequence[s.Statement]) -> None:
        for statement in statements:
            if isinstance(statement, s.Loop):
                help = "write it on whole tensors, or write its backward kernel by hand"
                raise error("a loop cannot be differentiated yet", statement.span, help)
            value = self.value(statement.value)
            values = [value] if len(statement.targets) == 1 else value
            for target, each in zip(statement.targets, values, strict=True):
                if target.index is not None:
                    entries = tuple(self.value(entry) for entry in target.index)
                    each = terms.store(self.whole(target.name), entries, lift(each))
                self.assign(target.name, each)

    def assign(self, name: str, value: Any) -> None:
        self.variables[name] = value
        if isinstance(value, Term) and value not in self.named:
            self.named.add(value)
            self.trace.names[value] = name

    def whole(self, name: str) -> Term:
        """A variable as a tensor, which for a result has its declared shape and kind."""
        x = lift(self.variables[name])
        if name not in self.results:
            return x
        declared = self.results[name]
        if declared.dtype is DType.I32:
            x = terms.cast(x, DType.I32)
        elif not x.is_float:
            x = terms.elementwise("*", x, 1.0) if x.literal is None else lift(float(x.literal))
        return terms.full(self.shape_of(declared), x)

    def value(self, e: s.Expression) -> Any:
        return self.noted(self.compute(e), e.span)

    def noted(self, value: Any, span: Span) -> Any:
        if isinstance(value, Term):
            self.trace.spans.setdefault(value, span)
        return value

    def compute(self, e: s.Expression) -> Any:
        match e:
            case s.Literal():
                return Size.of(e.value) if isinstance(e.value, int) else lift(e.value)
            case s.Name() if e.text in CONSTANTS and e.text not in (*self.variables, *self.dims):
                return lift(CONSTANTS[e.text])
            case s.Name():
                return next(
                    scope[e.text] for scope in (self.variables, self.dims, MARKERS) if e.text in scope
                )
            case s.Unary():
                return _apply("neg" if e.operator == "-" else "~", self.value(e.operand))
            case s.Binary():
                links = s.chain(e)
                value = self.value(links[0].lhs)
                for link in links:
                    value = self.noted(_apply(link.operator, value, self.value(link.rhs)), link.span)
                return value
            case s.Attribute():
                x = self.value(e.base)
                return terms.transpose(x, terms.last_two_swapped(x.rank))
            case s.Slice():
                return Cut(*[part and self.value(part) for part in (e.start, e.stop, e.step)])
            case s.Subscript():
                x, entries = lift(self.value(e.base)), [self.value(entry) for entry in e.index]
                marked = tuple(terms.LOOKUP if isinstance(each, Term) else each for each in entries)
                return terms.index(x, marked, [each for each in entries if isinstance(each, Term)])
            case s.Items():
                return tuple([self.value(item) for item in e.items])
            case s.Call():
                return self.call(e)

    def call(self, call: s.Call) -> Any:
        assert isinstance(call.function, s.Name)
        name, callee = call.function.text, callee_of(call, self.trace.source, self.definition)
        if callee is None:
            names = list(parameters_of(name))
        else:
            names = [each.text if isinstance(each, s.Name) else each.name for each in callee.parameters]
        given = dict(zip(names, [self.value(argument) for argument in call.arguments], strict=False))
        given |= {keyword.name: self.value(keyword.value) for keyword in call.keywords}
        if callee is None:
            return _builtin(name, given)
        inner = _Call(self.trace, callee, self.dims, given, named=set(self.named))
        if isinstance(callee, s.Kernel):
            return self.call_kernel(call, callee, inner)
        inner.run(callee.body)
        return inner.value(callee.result)

    def call_kernel(self, call: s.Call, kernel: s.Kernel, inner: _Call) -> Any:
        given = inner.variables
        arguments = {each.name: self.stored(lift(given[each.name]), each.dtype) for each in kernel.inputs}
        inner.dims = self.dims_of(kernel, {name: x.shape for name, x in arguments.items()})
        for scalar in kernel.scalars:
            x = lift(given.get(scalar.name, scalar.default))
            arguments[scalar.name] = x if x.is_float else terms.elementwise("*", x, 1.0)
        inner.run_kernel(kernel, arguments)
        results = {name: self.stored(inner.whole(name), each.dtype) for name, each in inner.results.items()}
        for parameter, argument in inout_arguments(call, kernel).items():
            assert isinstance(argument, s.Name)
            self.assign(argument.text, results[parameter])
        outputs = tuple(results[output.name] for output in kernel.outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def stored(self, x: Term, dtype: DType) -> Term:
        """`x` rounded as a kernel's boundary rounds it, unless it is in that format already."""
        declared = {self.trace.parameters[each.name]: each.dtype for each in self.trace.kernel.inputs}
        held = x.detail if x.op == "cast" else declared.get(x)
        return x if held is dtype or (dtype is DType.F32 and x.is_float) else terms.cast(x, dtype)

    def dims_of(self, kernel: s.Kernel, shapes: Mapping[str, Shape]) -> dict[str, Size]:
        """A called kernel's dims. The front end finds their values; this finds them in the caller's terms."""
        values = solve_dims(
            self.trace.source,
            kernel,
            {},
            {name: tuple(size.value for size in shape) for name, shape in shapes.items()},
            {name: size.value for name, size in self.dims.items()},
        )
        dims = {name: Size.of(value) for name, value in values.items()}
        dims |= {name: size for name, size in self.dims.items() if size.value == values[name]}
        solved: set[str] = set()
        equations = [pair for x in kernel.inputs for pair in zip(x.shape, shapes[x.name], strict=True)]
        for written, size in sorted(equations, key=lambda pair: not isinstance(pair[0], s.Name)):
            names = [n.text for n in s.walk([written]) if isinstance(n, s.Name) and n.text not in solved]
            if names and _Call(self.trace, kernel, dims).value(written) != size:
                name = min(names, key=lambda each: not dims[each].is_constant)
                dims[name] = self.root(written, size, name, dims)
            solved.update(names)
        return dims

    def root(self, written: s.Expression, size: Size, name: str, dims: Mapping[str, Size]) -> Size:
        """What `name` must be for `written` to equal `size`: exactly if it is linear, and else as it is."""
        at_0, at_1, at_2 = (
            _Call(self.trace, self.definition, {**dims, name: Size.of(n + 1)}).value(written)
            for n in range(3)
        )
        slope = at_1 - at_0
        if slope.value == 0 or at_2 - at_1 != slope:
            return dims[name]
        root = (size - at_0 + slope) // slope
        return root if root.value == dims[name].value else dims[name]


def _apply(op: str, *values: Any) -> Term | Size:
    if op in (*_ON_SIZES, "neg") and all(isinstance(value, Size) for value in values):
        return ZERO - values[0] if op == "neg" else _ON_SIZES[op](*values)
    if op == "@":
        return terms.matmul(*values)
    term = terms.elementwise(op, *values)
    known = _known(term)
    if type(known) is int:
        return Size.of(Atom(f"({inline(term)})", known) if _has_dims(term) else known)
    return term if known is None or op != "neg" or _has_dims(term) else lift(known)


def _known(term: Term) -> float | None:
    """The value at the present sizes of arithmetic on numbers alone."""
    if term.op in ("size", "number"):
        return term.detail.value if term.op == "size" else term.detail
    if term.shape or term.detail is not None or term.op in (*terms.VIEWS, "@"):
        return None
    values = [_known(each) for each in term.operands if not each.is_float or each.op == "number"]
    known = [value for value in values if value is not None]
    return fold("not" if term.op == "~" else term.op, *known) if len(known) == len(term.operands) else None


def _has_dims(term: Term) -> bool:
    return any(each.op == "size" and each.literal is None for each in terms.in_order([term]))


def _listed(value: Any) -> tuple[Any, ...]:
    return tuple[Any, ...](value) if type(value) is tuple else (value,)  # pyright: ignore[reportUnknownArgumentType]


def _builtin(name: str, given: dict[str, Any]) -> Term | Size:
    match name:
        case "zeros" | "full":
            return terms.full(_listed(given["shape"]), lift(given.get("value", 0.0)))
        case "arange" | "hadamard":
            return terms.constant(name, given["n"])
        case "concatenate":
            return terms.concatenate([lift(each) for each in given["tensors"]], given.get("axis", ZERO).value)
        case "cast":
            return terms.cast(lift(given["x"]), given["dtype"])
        case "reshape":
            x, shape = lift(given["x"]), _listed(given["shape"])
            rest = product(x.shape) // product(size for size in shape if size.value != -1)
            return terms.reshape(x, tuple(rest if size.value == -1 else size for size in shape))
        case "transpose":
            x = lift(given["x"])
            return terms.transpose(x, _axes(given.get("axes"), range(x.rank)[::-1]))
        case _ if name in terms.REDUCTIONS:
            x, keepdims = lift(given["x"]), bool(_known(lift(given.get("keepdims", ZERO))))
            return terms.reduce(name, x, _axes(given.get("axis"), range(x.rank)), keepdims)
        case _:
            return _apply(name, *(given[each] for each in parameters_of(name)))


def _axes(value: Any, default: range) -> list[int]:
    return list(default) if value is None else [axis.value for axis in _listed(value)]
