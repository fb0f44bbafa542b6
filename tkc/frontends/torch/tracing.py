"""Has torch turn a captured graph into graphs of the ATen ops that tkc knows, forwards and backwards."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from tkc.frontends.torch.decompositions import decompositions
from tkc.frontends.torch.graph import Input

torch: Any = import_module("torch")
_aot: Any = import_module("torch._functorch.aot_autograd")
_partitioners: Any = import_module("torch._functorch.partitioners")
_symbols: Any = import_module("torch.fx.experimental.symbolic_shapes")
_attention: Any = import_module("torch.nn.attention")

Compiler = Callable[[Any, Sequence[Input], bool], Callable[..., Sequence[Any]]]
"""Takes a graph of ATen ops, what its placeholders are, and whether it is a backward pass."""


def trace(captured: Any, examples: Sequence[Any], compiler: Compiler) -> Callable[..., Any]:
    given = [
        _input(node, each)
        for node, each in zip(captured.graph.find_nodes(op="placeholder"), examples, strict=True)
    ]
    known: dict[str, Input] = {}

    def compiling(is_backward: bool) -> Callable[..., Any]:
        def compile(graph: Any, _: object) -> Any:
            nodes = graph.graph.find_nodes(op="placeholder")
            for node in () if is_backward else nodes:
                if (number := getattr(node.meta.get("desc"), "idx", None)) is not None:
                    known[node.name] = given[number]
            inputs = [
                known.get(node.name, Input(node.name.replace("tangents", "d_output"))) for node in nodes
            ]
            return _aot.make_boxed_func(compiler(graph, inputs, is_backward))

        return compile

    # Torch cannot decompose its fused LSTM for CPUs, nor the backward of its fused attention.
    plain_rnns = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None)
    with plain_rnns, _attention.sdpa_kernel(_attention.SDPBackend.MATH):
        return import_module("torch._dynamo.backends.common").aot_autograd(
            fw_compiler=compiling(is_backward=False),
            bw_compiler=compiling(is_backward=True),
            decompositions=decompositions(),
            partition_fn=_partitioners.min_cut_rematerialization_partition,
        )(captured, examples)


def at_sizes_of(module: Any, given: Sequence[Any]) -> Any:
    """Gives each node the value that it has with these inputs, as a tensor with no data."""
    if not any(
        _symbols.free_symbols(node.meta.get("val")) for node in module.graph.find_nodes(op="placeholder")
    ):
        return module
    mode, interpreter = (
        torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True),
        torch.fx.Interpreter(module, False),
    )
    inputs = [mode.from_tensor(each.detach()) if torch.is_tensor(each) else each for each in given]
    with mode:
        interpreter.run(*inputs)
    sized = torch.fx.GraphModule(module, copy.deepcopy(module.graph))
    for old, new in zip(module.graph.nodes, sized.graph.nodes, strict=True):
        new.meta["val"] = interpreter.env.get(old)
    return sized


def _input(node: Any, example: Any) -> Input:
    """`L['self']._modules['fc']._parameters['weight']` is `fc_weight`."""
    source = getattr(getattr(node, "_dynamo_source", None), "name", node.name)
    words = [
        word for word in re.findall(r"\w+", source)[1:] if word not in ("_modules", "_parameters", "_buffers")
    ]
    is_held = isinstance(example, torch.nn.Parameter) or "_buffers" in source
    is_trained = torch.is_grad_enabled() and getattr(example, "requires_grad", False)
    wish = "_".join(words[1:] if len(words) > 1 and (is_held or words[0] == "self") else words)
    return Input(wish or node.name, is_held and not is_trained)
