"""Writes a graph of ATen ops, at fixed sizes, as a kernel."""

from __future__ import annotations

import inspect
import linecache
import operator
import re
import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, NamedTuple, cast

from tkc.base.diagnostics import KernelError, Span, error, quoting
from tkc.base.formats import DType
from tkc.dialects.numbers import Kind
from tkc.frontends.torch.magnitudes import CASTS
from tkc.frontends.torch.maths import GIVE_MASKS, MATHS, Handler
from tkc.frontends.torch.moves import MOVES, SEED
from tkc.frontends.torch.orders import in_own_order
from tkc.frontends.torch.source import Body, Call, Term, Unsupported, listed, literal, name_of
from tkc.frontends.torch.windows import WINDOWS, filter_order

torch: Any = import_module("torch")

HANDLERS: dict[str, Handler] = MATHS | MOVES | WINDOWS

_TAKE_NUMBERS = {*MATHS, "full", "full_like", "scalar_tensor", "iota", "constant_pad_nd", "scatter"}
_IN_32_BITS = "tkc computes `int64` in 32 bits: use floats here, or keep the numbers smaller"

_LONGEST_INLINED = 90
"""Characters, with every bracket."""
_WIDTH = 110


class Input(NamedTuple):
    wish: str
    is_const: bool = False


class Formats(NamedTuple):
    """What floats are stored in, if not as the module has them."""

    weights: DType | None = None
    activations: DType | None = None


@dataclass
class Translation:
    text: str = ""
    arguments: dict[str, int | Any] = field(default_factory=dict[str, Any])
    """For each parameter of the kernel, the number of the graph's input, or else a tensor that it holds."""
    consts: set[str] = field(default_factory=set[str])
    orders: dict[str, list[int]] = field(default_factory=dict[str, list[int]])
    """Of the axes of the parameters and outputs that do not have torch's."""
    results: list[Result] = field(default_factory=list["Result"])
    takes_seed: bool = False
    faults: list[KernelError] = field(default_factory=list[KernelError])
    """If there are any, a last output says which of them happened, counting from 1."""


class Result(NamedTuple):
    like: Any
    """What tracing found: a tensor with no data, a number or None."""
    output: int | None = None
    """The kernel's output that it is."""
    given: int | None = None
    """The graph's input that it is."""
    order: Sequence[int] = ()
    """Of its axes in that output, if not torch's."""


def translate(
    module: Any, name: str, inputs: Sequence[Input], formats: Formats, checked: Collection[str]
) -> Translation:
    """Each node has its value, as a tensor with no data. Those named in `checked` may pass 32 bits."""
    return _Translator(module, formats, checked).run(name, inputs)


class _Translator:
    def __init__(self, module: Any, formats: Formats, checked: Collection[str]) -> None:
        self.module, self.formats, self.checked = module, formats, checked
        self.fault = Term("0", (), Kind.INT)
        self.body, self.found = Body(), Translation()
        self.values: dict[Any, Any] = {}
        self.parameters: list[str] = []

    def run(self, name: str, inputs: Sequence[Input]) -> Translation:
        graph, self_seed = self.module.graph, self.body.name(SEED)
        placeholders = {node: n for n, node in enumerate(graph.find_nodes(op="placeholder"))}
        (results,) = graph.output_node().args
        for node in graph.nodes:
            value = node.meta.get("val")
            if node.op == "get_attr":
                self.declare(node, Input(node.name, is_const=True), getattr(self.module, node.target))
            elif node.op == "placeholder" and torch.is_tensor(value):
                self.declare(node, inputs[placeholders[node]], placeholders[node])
            elif isinstance(value, int | float):
                self.values[node] = value
            elif node.op == "call_function" and name_of(node.target) == "_assert_async":
                holds, *words = node.args
                fault = _refusal(node, words[0] if words else "an assertion fails", "check the inputs")
                self.fail_if(f"max({self.values[holds]} == 0)", fault)
            elif node.op == "call_function":
                self.values[node] = self.compute(node)
        outputs: dict[Any, str] = {}
        for each in results:
            value = each.meta.get("val") if isinstance(each, torch.fx.Node) else each
            if each in placeholders or not torch.is_tensor(value) or not value.numel():
                self.found.results.append(Result(value, given=placeholders.get(each)))
                continue
            order = filter_order(value.dim()) if _is_gradient_of_filter(each) else []
            if each not in outputs:
                output, term = self.body.name("output"), self.values[each]
                if order:
                    term, self.found.orders[output] = term.permuted(order), order
                self.body.assign(output, term.text)
                outputs[each] = (
                    f"{output}: {_format(each, value, self.formats.activations)}{listed(term.shape)}"
                )
            self.found.results.append(Result(value, output=list(outputs).index(each), order=order))
        if self.found.faults:
            self.body.assign(output := self.body.name("first_fault"), self.fault.text)
            outputs[None] = f"{output}: i32[]"
        self.found.takes_seed = any(re.search(rf"\b{self_seed}\b", line) for line in self.body.lines)
        self.found.text = self.text(name, list(outputs.values()))
        return self.found

    def text(self, name: str, outputs: Sequence[str]) -> str:
        def wrapped(start: str, items: Sequence[str]) -> str:
            words = " ".join(f"{each},".replace(" ", "\0") for each in items).removesuffix(",")
            lines = textwrap.wrap(
                words, _WIDTH, initial_indent=start, subsequent_indent=" " * 8, break_long_words=False
            )
            return "\n".join(lines or [start]).replace("\0", " ") + ")"

        taken = wrapped(f"kernel {name}(", self.parameters + [f"{SEED}: i32"] * self.found.takes_seed)
        statements = "".join(f"    {line}\n" for line in self.body.lines)
        note = (
            "# A convolution's weights are [*window, inputs, outputs]: torch's, as `w.permute(2, 3, 1, 0)`.\n"
        )
        return f"{note * bool(self.found.orders)}{taken}\n{wrapped('    -> (', outputs)} {{\n{statements}}}\n"

    def declare(self, node: Any, input: Input, source: Any) -> None:
        value = node.meta.get("val", source)
        order = filter_order(value.dim()) if _is_filter(node) else list(range(value.dim()))
        term = Term(self.body.name(input.wish), tuple(value.shape[n] for n in order), _kind(node, value))
        is_used = any(user.op != "output" for user in node.users) or node.op == "get_attr"
        if is_used and value.numel():
            weights = self.formats.weights
            weights = DType.BF16 if weights and weights.is_block_float and term.rank < 2 else weights
            stored = _format(node, value, weights if input.is_const else self.formats.activations)
            self.parameters.append(f"{'const ' * input.is_const}{term.text}: {stored}{listed(term.shape)}")
            self.found.arguments[term.text] = source
            self.found.consts |= {term.text} if input.is_const else set()
            self.found.orders |= {term.text: order} if _is_filter(node) else {}
        if not value.numel():
            term = replace(term, text=f"full({listed(term.shape)}, {literal(0, term.kind)})")
        elif term.kind is Kind.MASK:
            term = replace(term, text=f"{term} != 0")
        self.values[node] = term.permuted([order.index(n) for n in range(term.rank)])

    def compute(self, node: Any) -> Any:
        given = self.extending(node) if name_of(node.target) == "cat" else node.args
        arguments, options = torch.fx.node.map_arg((given, node.kwargs), self.values.__getitem__)
        found = (
            arguments[0][arguments[1]]
            if node.target is operator.getitem
            else self.spelt(node, arguments, options)
        )
        if not isinstance(found, Term):
            return found
        if node.name in self.checked and 0 not in found.shape:
            self.check(node, found := self.body.bind(found, node.name), arguments, options)
        narrow = self.formats.activations
        if narrow and narrow.is_block_float and found.kind is Kind.FLOAT and _is_multiplied(node):
            found = found.rounded(narrow)
        # The last value of each module has its name.
        wish, path = _module_of(node) or node.name, _module_of(node)
        is_inner = len(node.users) == 1 and (not path or _module_of(next(iter(node.users))) == path)
        is_short = len(found.text) <= _LONGEST_INLINED and name_of(node.target) != "cat"
        return found if (is_inner and is_short) or not node.users else self.body.bind(found, wish)

    def extending(self, cat: Any) -> Sequence[Any]:
        """Its arguments, with the longest earlier concatenation of its first pieces in their place."""
        pieces, *rest = cat.args
        best, count = pieces[0], 1
        for other in (each for each in pieces[0].users if each.target is cat.target and each in self.values):
            own, *its_rest = other.args
            if len(own) > count and list(own) == list(pieces[: len(own)]) and its_rest == rest:
                best, count = other, len(own)
        return [best, *pieces[count:]], *rest

    def check(self, node: Any, result: Term, arguments: Sequence[Any], options: dict[str, Any]) -> None:
        """A result that has wrapped is a multiple of 2^32 away from the same one in floats."""
        name = name_of(node.target)
        floats = [Term(f"cast({x}, f32)", x.shape) if isinstance(x, Term) else x for x in arguments]
        if name in CASTS:
            # Torch leaves an infinity's cast undefined, and models discard it.
            is_wrong = f"isfinite({(x := floats[name == 'copy'])}) & (abs({x}) >= 2.0 ** 31)"
        else:
            call = Call(self.body, node.name, result.shape, Kind.FLOAT, node)
            is_wrong = f"~(abs(({HANDLERS[name](call, *floats, **options)}) - {result}) < 2.0 ** 31)"
        message = f"a result of `{node.target}` does not fit 32 bits"
        self.fail_if(f"max({is_wrong})", _refusal(node, message, _IN_32_BITS))

    def fail_if(self, is_wrong: str, fault: KernelError) -> None:
        self.found.faults.append(fault)
        first = f"where(({self.fault} == 0) & {is_wrong}, {len(self.found.faults)}, {self.fault})"
        self.fault = self.body.bind(Term(first, (), Kind.INT), "fault")

    def spelt(self, node: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        value, op = node.meta.get("val"), node.target
        several = cast(Sequence[Any], value) if isinstance(value, tuple | list) else [value]
        first = next((each for each in several if torch.is_tensor(each)), None)
        shape, kind = ((), Kind.FLOAT) if first is None else (tuple(first.shape), _kind(node, first))
        call = Call(self.body, _module_of(node) or node.name, shape, kind, node)
        if first is not None and first is value and not first.numel():
            return call.term(f"full({listed(shape)}, {literal(0, kind)})")
        if name_of(op) not in HANDLERS:
            raise _refusal(node, f"tkc has no `{op}`")
        if kind is Kind.INT and name_of(op) in _TAKE_NUMBERS:
            for each in (*arguments, *options.values()):
                if isinstance(each, int) and not -(2**31) <= each < 2**31:
                    raise _refusal(node, f"{each} does not fit 32 bits", _IN_32_BITS)
        try:
            inspect.signature(HANDLERS[name_of(op)]).bind(call, *arguments, **options)
        except TypeError:
            raise _refusal(node, f"tkc has no `{op}`") from None
        try:
            found = in_own_order(name_of(op), HANDLERS[name_of(op)], call, arguments, options)
        except Unsupported as lack:
            raise _refusal(node, f"tkc has `{op}`, but not {lack}") from None
        found = call.term(found) if isinstance(found, str) else found
        is_arithmetic = name_of(op) not in GIVE_MASKS and (name_of(op) not in MOVES or "put" in name_of(op))
        if kind is not Kind.MASK or not is_arithmetic:
            return found
        if isinstance(found, Term):
            return call.term(f"{found} != 0")
        return [call.term(f"{found[0]} != 0"), *found[1:]]


def _is_multiplied(node: Any) -> bool:
    places = {"convolution": 0, "mm": 0, "addmm": 1}
    calls = ((user, name_of(user.target)) for user in node.users if user.op == "call_function")
    return any(name in places and user.args[places[name]] is node for user, name in calls)


def _is_filter(node: Any) -> bool:
    places = {"convolution": 1, "convolution_backward": 2}
    calls = ((user, name_of(user.target)) for user in node.users if user.op == "call_function")
    return any(
        _is_filter(user) if name == "_to_copy" else name in places and user.args[places[name]] is node
        for user, name in calls
    )


def _is_gradient_of_filter(node: Any) -> bool:
    if node.op == "call_function" and name_of(node.target) == "_to_copy":
        return _is_gradient_of_filter(node.args[0])
    is_second = node.target is operator.getitem and node.args[1] == 1
    return is_second and name_of(node.args[0].target) == "convolution_backward"


def _format(node: Any, value: Any, wanted: DType | None) -> DType:
    kind = _kind(node, value)
    own = DType.BF16 if kind is Kind.MASK or value.dtype == torch.bfloat16 else kind.dtype
    return wanted if wanted and kind is Kind.FLOAT else own


def _kind(node: Any, value: Any) -> Kind:
    """A Python number reaches a graph as a float64 of rank 0."""
    dtype, is_computed = value.dtype, node.op == "call_function" and name_of(node.target) not in MOVES
    is_narrow = not dtype.is_floating_point and dtype != torch.bool and dtype.itemsize < 4
    is_wide = dtype == torch.float64 and value.dim() and not _is_inside_an_op(node)
    if dtype.is_complex or is_wide or (is_narrow and is_computed):
        raise _refusal(node, f"tkc cannot compute in `{dtype}`", "convert to float32, bfloat16 or int32")
    return Kind.MASK if dtype == torch.bool else Kind.FLOAT if dtype.is_floating_point else Kind.INT


def _is_inside_an_op(node: Any) -> bool:
    """Whether only a decomposition sees the value. That of `arange` widens what the user gets as float32."""
    whole = _decomposed(node)
    return bool(whole) and all(_decomposed(user) == whole for user in node.users)


def _decomposed(node: Any) -> str:
    """The op of which the node is a part, if any."""
    asked = str(node.meta.get("original_aten") or "")
    return asked if node.op == "call_function" and asked != str(node.target) else ""


def _module_of(node: Any) -> str:
    stack = node.meta.get("nn_module_stack", node.meta.get("fwd_nn_module_stack"))
    path = list(stack.values())[-1][0] if stack else ""
    name = "_".join(word for word in re.findall(r"\w+", path)[2:] if word != "_modules")
    return f"d_{name}" if name and "nn_module_stack" not in node.meta else name


def _refusal(node: Any, message: str, help: str | None = None) -> KernelError:
    """At the innermost line that is not torch's own."""
    frames = re.findall(r'File "(.+)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [each for each in frames if not each[0].startswith(torch.__path__[0])] or frames
    if asked := _decomposed(node):
        message += f", which `{asked}` needs"
    help = help or "write it with other ops, or move it into a function under `torch.compiler.disable`"
    if not own:
        return error(message, help=help)
    file, number = own[-1][0], int(own[-1][1])
    line = linecache.getline(file, number).rstrip()
    try:
        with quoting({file: "".join(linecache.getlines(file))}):
            raise error(
                message, Span(file, number, len(line) - len(line.lstrip()) + 1, len(line.strip())), help
            )
    except KernelError as quoted:
        return quoted
