"""Checks a kernel at fixed sizes and writes it as `tile` ops on whole tensors, with every call inlined."""

from __future__ import annotations

import keyword
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from xdsl.dialects.builtin import ModuleOp

from tkc.base.diagnostics import Diagnostic, KernelError, Span, did_you_mean, quoting
from tkc.base.formats import Precision
from tkc.dialects import tile
from tkc.dialects.base import Names, flag
from tkc.dialects.builder import Builder, Value
from tkc.dialects.builder.values import Argument, Block, Cut, Position, Quoted, describe
from tkc.dialects.index import Expr, stop_of
from tkc.dialects.numbers import FUNCTION_OF, Number
from tkc.dialects.records import Role
from tkc.frontends.tk import calls, dtypes, limits, loops, masked, suggestions
from tkc.frontends.tk import syntax as s
from tkc.frontends.tk.builtins import BUILTINS, parameters_of
from tkc.frontends.tk.dims import check_sizes
from tkc.frontends.tk.scope import CONSTANTS, MARKERS, callee_of, inout_arguments, library, rebound_in
from tkc.frontends.tk.variables import AlreadyReported, Frame
from tkc.passes.tensor.canonicalise import canonicalise


class LimitError(KernelError):
    """An error after which there is no point in looking for more."""


def elaborate(
    source: s.SourceFile, kernel: s.Kernel, dims: Mapping[str, int], target: str, precision: Precision
) -> ModuleOp:
    with quoting({source.file: source.text}):
        return canonicalise(as_written(source, kernel, dims, target, precision, for_printing=False))


def as_written(
    source: s.SourceFile,
    kernel: s.Kernel,
    dims: Mapping[str, int | Number],
    target: str,
    precision: Precision,
    for_printing: bool = True,
) -> Builder:
    """A builder that holds the kernel, with an op for each operation of the source. `for_printing`, a loop
    over blocks takes its axis whole, which cannot change a result that `elaborate` accepts."""
    numbers = {name: size if isinstance(size, Number) else Number(size, name) for name, size in dims.items()}
    b = Builder(tile.KernelOp(kernel.name, target, Precision(precision)).at(kernel.span), kernel.span)
    b.is_for_printing = for_printing
    with quoting({source.file: source.text}):
        check_sizes(source, kernel)
        dtypes.check_bound(source, kernel)
        _Elaborator(source, Frame(b, kernel, numbers, 0, Names())).run(kernel)
    return b


class _Elaborator:
    def __init__(self, source: s.SourceFile, frame: Frame) -> None:
        self.source, self.b, self.frames = source, frame.b, [frame]
        self.call_sites: list[Span] = []
        self.loop_names = Names(loops.RESERVED | source.dims.keys())
        self.problems: dict[tuple[Span | None, str], Diagnostic] = {}
        self.extents: dict[tuple[Span, ...], int] = {}
        """Of each loop, by its place and those of the calls around it."""
        self.depth = self.evaluated = 0

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def at(self, span: Span) -> Builder:
        self.b.span = self.frame.library_call or span
        return self.b

    def run(self, kernel: s.Kernel) -> None:
        for parameter in (*kernel.parameters, *kernel.outputs):
            self.declare(parameter)
        if self.b.is_for_printing:
            own = [each.name for each in (*kernel.parameters, *kernel.outputs)]
            self.loop_names.taken |= {
                *own,
                *(f"d_{name}" for name in own),
                *CONSTANTS,
                *MARKERS,
                *keyword.kwlist,
            }
        try:
            self.block(kernel.body)
            for output in kernel.inouts + kernel.outputs:
                with self.recovering():
                    self.b.store(output.name, self.frame.result(output.name))
        except LimitError as failure:
            raise KernelError(*self.problems.values(), *failure.diagnostics) from None
        if self.problems:
            raise KernelError(*self.problems.values())

    def declare(self, parameter: s.TensorParameter | s.ScalarParameter) -> None:
        b, name = self.at(parameter.span), parameter.name
        if isinstance(parameter, s.ScalarParameter):
            self.frame.bind(name, b.scalar(name, parameter.default, parameter.dtype))
        elif parameter.role is Role.OUTPUT:
            b.declare(name, parameter.role, calls.declare(self.frame, parameter))
        else:
            self.frame.bind(name, b.input(name, calls.declare(self.frame, parameter), parameter.role))
            b.kernel.tensors[name].const = flag(parameter.is_const)

    @contextmanager
    def recovering(self, statement: s.Statement | None = None) -> Generator[None]:
        """Notes an error and goes on. What the statement would have assigned raises no more of them."""
        depth = self.depth
        try:
            yield
        except LimitError:
            raise
        except (KernelError, AlreadyReported) as failure:
            self.depth = depth
            for problem in failure.diagnostics if isinstance(failure, KernelError) else ():
                self.report(problem)
            for node in s.walk([statement] if statement else []):
                for target in node.targets if isinstance(node, s.Assign) else ():
                    self.frame.spoil(target.name)

    def report(self, problem: Diagnostic) -> None:
        if len(self.problems) == limits.MAX_ERRORS:
            raise LimitError(Diagnostic(f"stopping after {limits.MAX_ERRORS} errors"))
        sites = [span for span in self.call_sites[::-1] if span != problem.span]
        notes = (*problem.notes, *(Diagnostic("in this call", span) for span in sites[:3]))
        self.problems.setdefault((problem.span, problem.message), replace(problem, notes=notes))

    def block(self, statements: Sequence[s.Statement]) -> None:
        for statement in statements:
            with self.recovering(statement):
                if isinstance(statement, s.Loop):
                    self.loop(statement)
                else:
                    self.assign(statement)

    def loop(self, loop: s.Loop) -> None:
        self.b.owner = loop.variable
        stop = self.evaluate(loop.stop)
        rebound = rebound_in(loop, self.source, self.frame.definition)
        b, depth, place = self.at(loop.stop.span), self.depth, (loop.span, *self.call_sites)

        def run_body() -> None:
            self.depth = depth
            self.block(loop.body)

        if b.is_for_printing and isinstance(stop, Value | Position):
            loops.run_masked(self.frame, loop, stop, self.measured[place], rebound, self.loop_names, run_body)
        else:
            extent = loops.run_loop(self.frame, loop, b.position(stop), rebound, self.loop_names, run_body)
            self.extents[place] = extent.size

    @cached_property
    def measured(self) -> dict[tuple[Span, ...], int]:
        """The extents that the loops have when the kernel is compiled."""
        kernel, b = self.frames[0].definition, self.b
        assert isinstance(kernel, s.Kernel)
        sizes = {name: Number(size.value, size.name) for name, size in self.frames[0].dims.items()}
        plain = _Elaborator(self.source, Frame(b.sibling(kernel.name), kernel, sizes, 0, Names()))
        plain.b.is_for_printing = False
        plain.run(kernel)
        return plain.extents

    def assign(self, statement: s.Assign) -> None:
        targets, frame = statement.targets, self.frame
        if targets and not frame.library_call:
            self.b.owner = targets[0].name
        value = self.evaluate(statement.value, is_statement=True)
        values = value if isinstance(value, tuple) and len(targets) != 1 else (value,)
        if not targets and values:
            raise self.at(statement.span).error("this value is never used", "assign it, as in `y = ...`")
        if len(values) != len(targets) or (targets and value == ()):
            count = len(value) if isinstance(value, tuple) else 1
            raise self.at(statement.span).error(
                f"expected {len(targets)} on the right of `=`, but there are {count}"
            )
        for target, each in zip(targets, values, strict=True):
            if target.index is None:
                self.at(target.span)
                frame.assign(target.name, each)
                continue
            entries = [self.evaluate(entry) for entry in target.index]
            self.at(target.span).owner = target.name
            if target.name not in frame.variables:
                help = (
                    did_you_mean(target.name, frame.variables)
                    or f"make it first: `{target.name} = zeros([...])`"
                )
                raise self.b.error(f"`{target.name}` is not defined", help)
            frame.store(target.name, entries, each)

    def evaluate(self, expression: s.Expression, is_statement: bool = False) -> Argument:
        self.depth += 1
        self.evaluated += 1
        if self.depth > limits.MAX_INLINED_NESTING:
            message = f"with its calls inlined, this is nested more than {limits.MAX_INLINED_NESTING} deep"
            raise LimitError(Diagnostic(message, self.at(expression.span).span))
        if self.evaluated > limits.MAX_EXPRESSIONS:
            message = f"with its calls inlined, the kernel has more than {limits.MAX_EXPRESSIONS} expressions"
            raise LimitError(Diagnostic(message, self.frames[0].definition.span))
        if self.b.count > limits.MAX_OPS:
            raise LimitError(Diagnostic(f"the kernel has more than {limits.MAX_OPS} operations", self.b.span))
        value = (
            self.call(expression, is_statement)
            if isinstance(expression, s.Call)
            else self.compute(expression)
        )
        self.depth -= 1
        return value

    def compute(self, e: s.Expression) -> Argument:
        match e:
            case s.Literal():
                return Number(e.value)
            case s.String():
                return Quoted(e.text)
            case s.Name():
                return self.name(e)
            case s.Unary():
                operand = self.evaluate(e.operand)
                return self.at(e.span).elementwise("neg" if e.operator == "-" else "not", operand)
            case s.Binary():
                return self.chain(e)
            case s.Attribute():
                return self.attribute(e)
            case s.Slice():
                return Cut(*[part and self.evaluate(part) for part in (e.start, e.stop, e.step)])
            case s.Subscript():
                return self.subscript(e)
            case _:
                assert isinstance(e, s.Items)
                items = tuple([self.evaluate(item) for item in e.items])
                if any(
                    isinstance(inner, tuple) for item in items if isinstance(item, tuple) for inner in item
                ):
                    raise self.at(e.span).error("a list cannot hold lists of lists")
                return items

    def chain(self, expression: s.Binary) -> Argument:
        links = s.chain(expression)
        value = self.evaluate(links[0].lhs)
        for link in links:
            rhs, b = self.evaluate(link.rhs), self.at(link.span)
            if link.operator == "@":
                value = b.matmul(value, rhs)
            elif link.operator in FUNCTION_OF:
                value = b.elementwise(FUNCTION_OF[link.operator], value, rhs)
            else:
                value = b.whole_division(link.operator, value, rhs)
        return value

    def name(self, name: s.Name) -> Argument:
        b, frame, text = self.at(name.span), self.frame, name.text
        if text in frame.variables:
            return frame.read(text)
        if text in frame.dims:
            return frame.dims[text]
        if text in self.source.dtypes:
            return dtypes.value_of(self.source, name)
        if text in CONSTANTS:
            return Number(CONSTANTS[text])
        if text in MARKERS:
            return MARKERS[text]
        if text in self.source.dims:
            raise b.error(f"nothing gives `{text}` a value", f"give it a default, or pass -D {text}=64")
        if text in frame.expired:
            raise b.error(
                f"`{text}` exists only inside its loop", "to carry it out, give it a value before the loop"
            )
        if text in self.functions:
            raise b.error(f"`{text}` is a function", f"call it: `{text}(...)`")
        known = [*frame.variables, *frame.dims, *CONSTANTS, *MARKERS]
        raise b.error(f"`{text}` is not defined", suggestions.NAMES.get(text) or did_you_mean(text, known))

    @property
    def functions(self) -> frozenset[str]:
        return frozenset([*BUILTINS, *library(), *self.source.definitions])

    def attribute(self, e: s.Attribute) -> Argument:
        if e.name not in ("mT", "start", "stop"):
            base = e.base.text if isinstance(e.base, s.Name) else None
            raise self.at(e.span).error(
                f"there is no `.{e.name}`", suggestions.for_attribute(base, e.name, self.functions)
            )
        value = self.evaluate(e.base)
        b = self.at(e.span)
        if e.name == "mT" and isinstance(value, Value) and len(value.dims) >= 2:
            return b.swap_last_two(value)
        if e.name != "mT" and isinstance(value, Block) and value.cut:
            return (value.cut.start or Number(0)) if e.name == "start" else value.cut.stop
        if e.name != "mT" and isinstance(value, Block):
            return Position(Expr.of(value.dim.name if e.name == "start" else stop_of(value.dim.name)))
        needs = "two axes or more" if e.name == "mT" else "a block loop's variable"
        raise b.error(f"`.{e.name}` needs {needs}, not {describe(value)}")

    def subscript(self, e: s.Subscript) -> Argument:
        if isinstance(e.base, s.Name) and e.base.text in self.frame.variables:
            entries = [self.evaluate(entry) for entry in e.index]
            self.at(e.span)
            return self.frame.read(e.base.text, entries)
        base, entries = self.evaluate(e.base), [self.evaluate(entry) for entry in e.index]
        b, x = self.at(e.span), self.b.tensor(base)
        return b.index(*masked.without_windows(b, x, entries)) if b.is_for_printing else b.index(x, entries)

    def call(self, call: s.Call, is_statement: bool) -> Argument:
        if not isinstance(call.function, s.Name):
            self.evaluate(call.function)
            raise self.at(call.span).error("only a function or a kernel can be called")
        name, callee = call.function.text, callee_of(call, self.source, self.frame.definition)
        b = self.at(call.span)
        if callee is None and name not in BUILTINS:
            if name != self.frame.definition.name:
                raise b.error(
                    f"there is no function `{name}`",
                    suggestions.for_function(name) or did_you_mean(name, self.functions),
                )
            callee = self.frame.definition
        if any(frame.definition is callee for frame in self.frames):
            raise b.error(
                f"`{name}` calls itself", "calls are inlined, so they cannot recurse; use a `for` loop"
            )
        parameters = calls.parameters_of(callee) if callee else parameters_of(name, len(call.arguments))
        for each in call.arguments[callee is None and name == "einsum" :]:
            if isinstance(each, s.String):
                raise self.at(each.span).error(f"`{name}` takes no string here", suggestions.NO_STRINGS)
        given = calls.match_arguments(b, name, call, parameters)
        arguments = {parameter: self.evaluate(argument) for parameter, argument in given.items()}
        self.at(call.span)
        if callee is None:
            return BUILTINS[name](b, **arguments)
        if len(self.frames) > limits.MAX_CALL_DEPTH:
            raise LimitError(Diagnostic(f"calls are nested more than {limits.MAX_CALL_DEPTH} deep", b.span))
        frame = Frame(b, callee, self.frame.dims, len(self.frames), self.frame.symbols)
        if isinstance(callee, s.Kernel):
            calls.check_inouts(self.frame, callee, given, is_statement)
            return self.call_kernel(call, callee, frame, arguments)
        if callee is not self.source.definitions.get(name):
            frame.library_call = b.span
        with self.entering(frame) as owner:
            site, left_out = b.span, (each for each in callee.defaults.items() if each[0] not in arguments)
            arguments |= {parameter: self.evaluate(default) for parameter, default in left_out}
            b.span = site
            for parameter, value in arguments.items():
                frame.bind(parameter, value)
            self.block(callee.body)
            b.owner = owner
            return self.evaluate(callee.result)

    def call_kernel(
        self, call: s.Call, kernel: s.Kernel, frame: Frame, arguments: dict[str, Argument]
    ) -> Argument:
        self.b.owner = self.b.owner or kernel.name
        dtypes.check_bound(self.source, kernel)
        calls.pass_arguments(self.source, frame, kernel, arguments)
        with self.entering(frame):
            self.block(kernel.body)
            unrounded = {each: frame.result(each.name) for each in kernel.inouts + kernel.outputs}
        results = {each.name: self.b.cast(value, each.dtype) for each, value in unrounded.items()}
        for parameter, argument in inout_arguments(call, kernel).items():
            assert isinstance(argument, s.Name)
            self.frame.assign(argument.text, results[parameter])
        outputs = tuple(results[each.name] for each in kernel.outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    @contextmanager
    def entering(self, frame: Frame) -> Generator[str]:
        span, owner = self.b.span, self.b.owner
        self.frames.append(frame)
        self.call_sites.append(span)
        try:
            yield owner
        except LimitError:
            raise
        except KernelError as failure:
            for problem in failure.diagnostics:
                self.report(problem)
            raise AlreadyReported from None
        finally:
            self.frames.pop()
            self.b.span, self.b.owner = self.call_sites.pop(), owner
