"""Gives each `dim` its value, from `-D`, the inputs' shapes and the defaults, in that order."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from tkc.base.diagnostics import Diagnostic, KernelError, did_you_mean, error, quoting
from tkc.dialects.numbers import MAX_ELEMENTS, MAX_SIZE, Number
from tkc.frontends.tk import syntax as s

Shapes = Mapping[str, tuple[int, ...]]
_Equation = tuple[s.Expression, int]
_METHODS = {"+": "__add__", "-": "__sub__", "*": "__mul__", "//": "__floordiv__"}
N = TypeVar("N", int, Number)


def bind_dims(
    source: s.SourceFile, kernel: s.Kernel, defines: Mapping[str, int], shapes: Shapes
) -> dict[str, int]:
    """`shapes` may hold any of the kernel's tensors, or none."""
    check_defines(source, defines)
    with quoting({source.file: source.text}):
        dims = solve_dims(source, kernel, defines, shapes, {})
        for tensor in kernel.tensors:
            shape_of(tensor, dims)
        return dims


def check_defines(source: s.SourceFile, defines: Mapping[str, int]) -> None:
    with quoting({source.file: source.text}):
        for name, value in defines.items():
            if name in source.dtypes:
                raise error(f"`{name}` is a dtype, such as bf16, and not a size", source.dtypes[name].span)
            if name not in source.dims:
                help = did_you_mean(name, source.dims) or f"its dims are: {', '.join(source.dims) or 'none'}"
                raise error(f"{source.file} has no dim `{name}`", help=help)
            if abs(value) > MAX_SIZE:
                raise error(f"{name}={value} is past the limit of {MAX_SIZE}", source.dims[name].span)


def solve_dims(
    source: s.SourceFile,
    kernel: s.Kernel,
    fixed: Mapping[str, int],
    shapes: Shapes,
    defaults: Mapping[str, int],
) -> dict[str, int]:
    """`defaults` stand before the source's own: a called kernel takes them from its caller."""
    check_sizes(source, kernel)
    solver = _Solver(source, kernel, fixed, defaults)
    _check_given(kernel, shapes)
    dims = solver.solve(shapes)
    if dims is None:
        raise KernelError(*solver.explain(shapes))
    return dims


def shape_of(tensor: s.TensorParameter, dims: Mapping[str, int]) -> tuple[int, ...]:
    for size in tensor.shape:
        for name in _names(size):
            if name.text not in dims:
                help = f"give it a default, as in `dim {name.text} = 64`, or pass -D {name.text}=64"
                raise error(f"nothing gives `{name.text}` a value", name.span, help)
        if not 1 <= (value := size_of(size, dims)) <= MAX_SIZE:
            message = f"`{tensor.name}` would have an axis of size {value}"
            raise error(message, size.span, f"sizes run from 1 to {MAX_SIZE}")
    shape = tuple(size_of(size, dims) for size in tensor.shape)
    if math.prod(shape) > MAX_ELEMENTS:
        raise error(f"`{tensor.name}` would be {list(shape)}, which is more than 2^48 elements", tensor.span)
    return shape


def size_of(size: s.Expression, dims: Mapping[str, N], literal: Callable[[int], N] = int) -> N:
    """The value of an expression that `check_sizes` has passed."""
    if isinstance(size, s.Name):
        return dims[size.text]
    if isinstance(size, s.Literal):
        return literal(int(size.value))
    if isinstance(size, s.Unary):
        return -size_of(size.operand, dims, literal)
    assert isinstance(size, s.Binary)
    links = s.chain(size)
    value = size_of(links[0].lhs, dims, literal)
    for link in links:
        operand = size_of(link.rhs, dims, literal)
        if link.operator == "//" and int(operand) == 0:
            raise error("division by zero", link.span)
        value = getattr(value, _METHODS[link.operator])(operand)
        if abs(int(value)) >= 2**63:
            raise error(f"this size is past the limit of {MAX_SIZE}", link.span)
    return value


def check_sizes(source: s.SourceFile, kernel: s.Kernel) -> None:
    problems: list[Diagnostic] = []
    earlier: set[str] = set()
    for dim in source.dims.values():
        problems += _faults([dim.default] if dim.default else [], earlier)
        earlier.add(dim.name)
    problems += _faults([size for tensor in kernel.tensors for size in tensor.shape], earlier)
    if problems:
        first = {problem.message: problem for problem in reversed(problems)}
        raise KernelError(*(problem for problem in problems if first[problem.message] is problem))


def _faults(sizes: Iterable[s.Expression], known: set[str]) -> Iterable[Diagnostic]:
    for node in s.walk(sizes):
        match node:
            case s.Name(name) if name not in known:
                help = did_you_mean(name, known) or f"declare it first: `dim {name} = 64`"
                yield Diagnostic(f"there is no dim `{name}`", node.span, help)
            case s.Name() | s.Literal(int()) | s.Unary("-") | s.Binary("+" | "-" | "*" | "//"):
                pass
            case _:
                yield Diagnostic("a size is made of dims, whole numbers and `+ - * //`", node.span)
                return


def _check_given(kernel: s.Kernel, shapes: Shapes) -> None:
    tensors = {tensor.name: tensor for tensor in kernel.tensors}
    problems: list[Diagnostic] = []
    for name, shape in shapes.items():
        if name not in tensors:
            is_scalar = any(scalar.name == name for scalar in kernel.scalars)
            help = "it is a scalar: give it with --set" if is_scalar else did_you_mean(name, tensors)
            problems.append(Diagnostic(f"`{kernel.name}` has no tensor `{name}`", help=help))
        elif len(shape) != len(tensors[name].shape):
            message = (
                f"`{name}` is declared with rank {len(tensors[name].shape)}, but was given {list(shape)}"
            )
            problems.append(Diagnostic(message, tensors[name].span))
        elif not all(1 <= size <= MAX_SIZE for size in shape):
            help = f"sizes run from 1 to {MAX_SIZE}"
            problems.append(Diagnostic(f"`{name}` was given {list(shape)}", tensors[name].span, help))
    if problems:
        raise KernelError(*problems)


def _names(size: s.Expression) -> list[s.Name]:
    return [node for node in s.walk([size]) if isinstance(node, s.Name)]


def _unknowns(size: s.Expression, known: Mapping[str, int]) -> list[str]:
    return list(dict.fromkeys(name.text for name in _names(size) if name.text not in known))


def _swapped(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[:-2] + shape[-2:][::-1]


def _root(equation: _Equation, name: str, known: Mapping[str, int]) -> int | None:
    """The least value of `name` that satisfies an equation which rises or falls with it."""
    size, wanted = equation
    if isinstance(size, s.Name):
        return wanted

    def excess(value: int) -> int:
        try:
            return size_of(size, {**known, name: value}) - wanted
        except KernelError:
            return 2**63

    for sign in (1, -1):
        value = bisect_left(range(MAX_SIZE), 0, lo=1, key=lambda value, sign=sign: sign * excess(value))
        if excess(value) == 0:
            return value
    return 0 if excess(0) == 0 else None


class _Solver:
    def __init__(
        self, source: s.SourceFile, kernel: s.Kernel, fixed: Mapping[str, int], defaults: Mapping[str, int]
    ) -> None:
        self.source, self.kernel, self.fixed, self.defaults = source, kernel, fixed, defaults

    def solve(self, shapes: Shapes) -> dict[str, int] | None:
        given = [tensor for tensor in self.kernel.tensors if tensor.name in shapes]
        equations = [pair for each in given for pair in zip(each.shape, shapes[each.name], strict=True)]
        known = dict(self.fixed)
        while unsolved := [(each, names) for each in equations if (names := _unknowns(each[0], known))]:
            equation, names = min(unsolved, key=lambda pair: len(pair[1]))
            if len(names) == 1:
                found = self._one_unknown(
                    [each for each, others in unsolved if others == names], names[0], known
                )
            else:
                found = self._several_unknowns(equation, names, known)
            if not found:
                return None
            known |= found
        return self._completed(known) if all(size_of(size, known) == n for size, n in equations) else None

    def _completed(self, known: Mapping[str, int]) -> dict[str, int]:
        dims: dict[str, int] = {}
        for name, dim in self.source.dims.items():
            if name in known or name in self.defaults:
                dims[name] = known[name] if name in known else self.defaults[name]
            elif dim.default and not _unknowns(dim.default, dims):
                dims[name] = size_of(dim.default, dims)
        return dims

    def _one_unknown(self, equations: list[_Equation], name: str, known: Mapping[str, int]) -> dict[str, int]:
        # `N // 2` has two solutions, so the default and the other equations get a say.
        for value in (self._completed(known).get(name), *(_root(each, name, known) for each in equations)):
            if value is not None and all(size_of(size, {**known, name: value}) == n for size, n in equations):
                return {name: value}
        return {}

    def _several_unknowns(
        self, equation: _Equation, names: list[str], known: Mapping[str, int]
    ) -> dict[str, int]:
        """All but one keep their defaults."""
        defaults = self._completed(known)
        for name in names:
            others = {other: defaults[other] for other in names if other != name and other in defaults}
            if len(others) == len(names) - 1 and (
                found := self._one_unknown([equation], name, {**known, **others})
            ):
                return others | found
        return {}

    def explain(self, shapes: Shapes) -> list[Diagnostic]:
        """Accepts the tensors one by one, and blames those that contradict the ones before."""
        accepted: dict[str, tuple[int, ...]] = {}
        problems: list[Diagnostic] = []
        given = [tensor for tensor in self.kernel.tensors if tensor.name in shapes]
        for tensor in given:
            trial = accepted | {tensor.name: shapes[tensor.name]}
            if self.solve(trial) is not None:
                accepted = trial
                continue
            for suspect in (tensor, *(each for each in given if each.name in accepted)):
                shape = trial[suspect.name]
                if self.solve(mended := trial | {suspect.name: _swapped(shape)}) is not None:
                    message = (
                        f"`{suspect.name}` should be {list(_swapped(shape))}, but was given {list(shape)}"
                    )
                    help = f"it looks transposed: pass the transpose of `{suspect.name}`"
                    problems.append(Diagnostic(message, suspect.span, help))
                    accepted = mended
                    break
            else:
                problems.append(self._contradiction(tensor, shapes[tensor.name], accepted))
        return problems

    def _contradiction(
        self, tensor: s.TensorParameter, shape: tuple[int, ...], accepted: Shapes
    ) -> Diagnostic:
        origins = dict.fromkeys(self.fixed, "-D")
        for other in self.kernel.tensors:
            for name in (name for size in other.shape for name in _names(size) if other.name in accepted):
                origins.setdefault(name.text, f"`{other.name}`")
        dims = {name: value for name, value in (self.solve(accepted) or {}).items() if name in origins}
        used = dict.fromkeys(name.text for size in tensor.shape for name in _names(size))
        reasons = [f"{name}={dims[name]} comes from {origins[name]}" for name in used if name in dims]
        wanted = ", ".join(_spelt(size, dims) for size in tensor.shape)
        help = ", and ".join(reasons) or ("no dims give that shape; set them with -D" if used else None)
        return Diagnostic(
            f"`{tensor.name}` should be [{wanted}], but was given {list(shape)}", tensor.span, help
        )


def _spelt(size: s.Expression, dims: Mapping[str, int]) -> str:
    if not _unknowns(size, dims):
        return str(size_of(size, dims))
    return size.text if isinstance(size, s.Name) else "?"
