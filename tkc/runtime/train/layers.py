"""From the user's kernels to the layers of a step: their tensors, and the kernels derived for them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from tkc.backends.machine.engine.memory import tensor_dram_bytes
from tkc.base.diagnostics import did_you_mean, error, quoting
from tkc.base.formats import DType, Precision
from tkc.base.targets import TARGETS, Target
from tkc.dialects import records
from tkc.dialects.builder import Builder
from tkc.dialects.records import Dim, Storage
from tkc.frontends.grad import gradient_dtype
from tkc.frontends.grad.saving import Pieces
from tkc.frontends.tk import Kernel, SourceFile, TensorParameter, as_written, bind_dims
from tkc.frontends.tk.dims import shape_of
from tkc.runtime.driver import Job, Options, prepare
from tkc.runtime.train.optimiser import update_for
from tkc.runtime.train.program import Program, program_of
from tkc.runtime.train.step import Launch, Layer, Model, Phase, Tensor, Use, Variant

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Definition:
    """A kernel, and how the user wants it compiled."""

    source: SourceFile
    options: Options

    @cached_property
    def kernel(self) -> Kernel:
        return self.source.pick_kernel(self.options.kernel)

    def job(self, shapes: Shapes | None = None) -> Job:
        return prepare(self.source, self.options, shapes)

    def program(self, derived: Builder) -> Program:
        return program_of(derived, self.kernel.name, self.options, {self.source.file: self.source.text})

    @property
    def parameters(self) -> list[TensorParameter]:
        """Those that it has as a layer."""
        return [each for each in self.kernel.inputs[1:] if each.dtype is not DType.I32]


class _Cut(NamedTuple):
    """The programs of a Variant, which equal layers share."""

    forward: list[Program]
    backward: Program
    saved: dict[str, Program]


@dataclass
class Assembly:
    """A model, and which of its tensors are which."""

    wrt: Collection[str] | None
    optimiser: Definition | None
    layers: list[Layer] = field(default_factory=list[Layer])
    parameters: list[dict[str, Tensor]] = field(default_factory=list[dict[str, Tensor]])
    gradients: dict[Tensor, Tensor] = field(default_factory=dict[Tensor, Tensor])
    masters: dict[Tensor, Tensor] = field(default_factory=dict[Tensor, Tensor])
    """The optimiser's copy of a parameter."""
    state: list[Tensor] = field(default_factory=list[Tensor])
    batch: dict[str, Tensor] = field(default_factory=dict[str, Tensor])
    kernels: list[Kernel] = field(default_factory=list[Kernel])
    """The user's own: the layers, the loss and the optimiser."""
    texts: dict[str, str] = field(default_factory=dict[str, str])
    """Their files, which an error may point into."""
    has_loss: bool = False
    _cuts: dict[str, list[_Cut]] = field(default_factory=dict[str, list[_Cut]])

    @property
    def model(self) -> Model:
        return Model(self.layers, self.state, list(self.batch.values()), returns_d_x=not self.has_loss)

    def add(self, definition: Definition, shapes: Shapes, *, is_last: bool, is_loss: bool = False) -> None:
        """`shapes` are those of the parameters that are known."""
        source, kernel, target = definition.source, definition.kernel, TARGETS[definition.options.target]
        before = self.layers[-1] if self.layers else None
        check_form(definition, is_loss)
        first, output = kernel.inputs[0], kernel.outputs[0]
        if before is not None:
            if first.dtype is not (dtype := before.y.dtype):
                message = f"`{first.name}` is {first.dtype}, but `{before.name}` before it gives {dtype}"
                raise error(message, first.span, f"declare it {dtype}")
            shapes = {**shapes, first.name: before.y.shape}
        dims = bind_dims(source, kernel, definition.options.defines, shapes)

        def declared(each: TensorParameter, use: Use) -> Tensor:
            return _tensor(each.name, use, each.dtype, shape_of(each, dims), target)

        own = {each.name: declared(each, Use.PARAMETERS) for each in definition.parameters if not is_loss}
        if not is_loss:
            self.parameters.append(own)
        self.state += own.values()
        self.kernels.append(kernel)
        x, y = before.y if before else declared(first, Use.ACTIVATIONS), declared(output, Use.ACTIVATIONS)
        tensors = {first.name: x, output.name: y, **own}
        for each in kernel.inputs[1:]:
            if each.name not in own:
                tensors[each.name] = self._shared(each, declared(each, Use.ACTIVATIONS))
        trained = [name for name in own if self.wrt is None or name in self.wrt]
        self.gradients |= {own[name]: _gradient(own[name], target) for name in trained}
        # With a loss, nobody reads the gradient of the first layer's input.
        is_unread = before is None and self.has_loss and trained
        d_x = None if is_unread else before.d_y if before else _gradient(x, target)
        wrt = [first.name] * (d_x is not None) + trained
        d_y = _gradient(y, target)
        tensors |= {f"d_{name}": self.gradients[own[name]] for name in trained}
        tensors |= {f"d_{output.name}": d_y} | ({f"d_{first.name}": d_x} if d_x else {})
        if (key := repr((source.text, definition.options, dims, wrt, is_loss))) not in self._cuts:
            self._cuts[key] = _cuts(definition, dims, wrt, is_loss)
        variants = [_variant(cut, tensors) for cut in self._cuts[key]]
        updates = {self.gradients[own[name]]: self._update(own[name]) for name in trained}
        self.layers.append(
            Layer(kernel.name, first.name, x, y, d_x, d_y, variants, updates, before is None, is_last)
        )

    def _shared(self, declared: TensorParameter, tensor: Tensor) -> Tensor:
        known = self.batch.setdefault(tensor.name, tensor)
        if known.storage != tensor.storage:
            message = f"another input of the step is called `{tensor.name}`, and has another type"
            raise error(message, declared.span, "rename one of them")
        return known

    def _update(self, parameter: Tensor) -> Launch | None:
        if self.optimiser is None:
            return None
        gradient = self.gradients[parameter]
        source, kernel, options = self.optimiser.source, self.optimiser.kernel, self.optimiser.options
        update = update_for(source, kernel, options, parameter.shape, parameter.dtype, gradient.dtype)
        tensors = {update.parameter: parameter, update.gradient: gradient}
        launch = _launch(self.optimiser.program(update.kernel), tensors, Phase.UPDATE)
        self.state += [tensor for tensor in tensors.values() if tensor.use is Use.OPTIMISER]
        if update.master is not None:
            self.masters[parameter] = tensors[update.master]
        return launch


def _cuts(definition: Definition, dims: Mapping[str, int], wrt: Sequence[str], is_loss: bool) -> list[_Cut]:
    """One that saves every activation, one that saves the products, and one that saves nothing."""
    kernel, options = definition.kernel, definition.options
    is_wide = kernel.inputs[0].dtype is DType.F32 or options.precision is Precision.EXACT
    dtype = DType.F32 if is_wide else DType.BF16
    pieces = Pieces(
        as_written(definition.source, kernel, dims, options.target, options.precision), wrt, dtype
    )
    program = definition.program

    def cut(saved: Sequence[str]) -> _Cut:
        forward = [pieces.saving(saved), pieces.forward(saved)] if saved else [pieces.forward(saved)]
        again = {name: program(pieces.recomputing(name, saved)) for name in saved}
        return _Cut(list(map(program, forward)), program(pieces.backward(saved)), again)

    # A loss saves nothing, since its backward pass comes straight after its forward pass.
    ways = [()] if is_loss else [pieces.activations, pieces.products, ()]
    return [cut(saved) for saved in dict.fromkeys(ways)]


def _variant(cut: _Cut, tensors: dict[str, Tensor]) -> Variant:
    forward = [_launch(program, tensors, Phase.FORWARD) for program in cut.forward]
    again = {tensors[name]: _launch(program, tensors, Phase.RECOMPUTE) for name, program in cut.saved.items()}
    return Variant(forward, _launch(cut.backward, tensors, Phase.BACKWARD), again)


def _launch(program: Program, tensors: dict[str, Tensor], phase: Phase) -> Launch:
    """Adds to `tensors` those of the program that are new."""
    use, declared = Use.OPTIMISER if phase is Phase.UPDATE else Use.ACTIVATIONS, program.kernel.tensors
    for name, op in declared.items():
        if name not in tensors:
            tensors[name] = _tensor(name, use, op.type.data.dtype, op.type.data.shape, program.kernel.target)
    return Launch(program, {name: tensors[name] for name in declared}, phase)


def assemble(
    layers: Sequence[Definition],
    shapes: Sequence[Shapes],
    loss: Definition | None = None,
    optimiser: Definition | None = None,
    wrt: Collection[str] | None = None,
) -> Assembly:
    """Everything is compiled for the first layer's chip."""
    known = list(dict.fromkeys(each.name for layer in layers for each in layer.parameters))
    for name in wrt or ():
        if name not in known:
            help = did_you_mean(name, known) or f"their parameters are: {', '.join(known) or 'none'}"
            raise error(f"no layer has a parameter `{name}`", help=help)
    chip = layers[0].options

    def on_chip(each: Definition) -> Definition:
        options = replace(each.options, target=chip.target, grid=each.options.grid or chip.grid)
        return replace(each, options=options)

    assembly = Assembly(wrt, optimiser and on_chip(optimiser), has_loss=loss is not None)
    chain = [*layers, loss] if loss else layers
    assembly.texts = {each.source.file: each.source.text for each in (*chain, optimiser) if each}
    for n, each in enumerate(chain):
        is_loss, is_last = n == len(layers), n + 1 == len(chain)
        with quoting(assembly.texts):
            assembly.add(on_chip(each), {} if is_loss else shapes[n], is_last=is_last, is_loss=is_loss)
    assembly.kernels += [optimiser.kernel] if optimiser else []
    with quoting(assembly.texts):
        _check_namesakes(assembly.kernels)
    return assembly


def _check_namesakes(kernels: Sequence[Kernel]) -> None:
    """A scalar is given by its kernel's name and its own."""
    known: dict[str, object] = {}
    for kernel in kernels:
        scalars = [each.name for each in kernel.scalars]
        if known.setdefault(kernel.name, scalars) != scalars:
            message = f"two kernels with different scalars are called `{kernel.name}`"
            raise error(message, kernel.span, "rename one")


def check_form(definition: Definition, is_loss: bool) -> None:
    kernel = definition.kernel
    ends = (*kernel.inputs[:1], *kernel.outputs)
    has_float_ends = all(each.dtype is not DType.I32 for each in ends)
    if kernel.inouts or not kernel.inputs or len(kernel.outputs) != 1 or not has_float_ends:
        help = "its first input and its only output must be floats, and nothing may be `inout`"
        raise error(f"`{kernel.name}` cannot be a {'loss' if is_loss else 'layer'}", kernel.span, help)
    if is_loss and kernel.outputs[0].shape:
        raise error("a loss is one number", kernel.outputs[0].span, "take its mean, and declare it `f32[]`")


def _tensor(name: str, use: Use, dtype: DType, shape: tuple[int, ...], target: Target) -> Tensor:
    storage = Storage(records.Tensor(dtype, tuple(map(Dim, shape))))
    return Tensor(name, use, storage, tensor_dram_bytes(storage, target))


def _gradient(of: Tensor, target: Target) -> Tensor:
    return _tensor(f"d_{of.name}", Use.GRADIENTS, gradient_dtype(of.dtype), of.shape, target)
