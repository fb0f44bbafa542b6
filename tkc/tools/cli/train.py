"""Plan a training step for a stack of one kernel within a DRAM budget, and run it.

The kernel's first input is the output of the layer before, and its other tensors of floats are each layer's
own parameters, which --in and --out call LAYER.NAME, such as 0.w1.
"""

from __future__ import annotations

import math
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import TYPE_CHECKING

from tkc.base.formatting import plural
from tkc.tools.cli import options, progress
from tkc.tools.cli.report import Report, UsageError

if TYPE_CHECKING:
    from tkc.runtime.train.layers import Definition

_layers = options.checked(int, lambda count: 1 <= count <= 256, "from 1 to 256 layers")
_bandwidth = options.checked(
    lambda text: text if text == "measure" else float(text),
    lambda rate: isinstance(rate, str) or 0 < rate < math.inf,
    "GB/s, such as 12.5, or `measure`",
)


def add_arguments(parser: ArgumentParser) -> None:
    options.add_kernel_options(parser, "a .tk file with the layer")
    group = parser.add_argument_group("the step")
    group.add_argument("--layers", metavar="N", type=_layers, default=1, help="default: 1")
    group.add_argument("--loss", metavar="FILE", help="default: the mean squared error against `target`")
    group.add_argument("--optimiser", metavar="FILE", help="default: none, and the gradients go to the host")
    group.add_argument("--wrt", help="the parameters to train; default: all", **options.NAMES)
    group.add_argument("--dram-budget", metavar="BYTES", type=options.size, help="such as 512M or 8G")
    group.add_argument("--host-bandwidth", metavar="GB_S", type=_bandwidth, help="a number, or `measure`")
    group.add_argument("--steps", metavar="N", type=options.natural, default=0, help="default: 0, only plan")
    group.add_argument("--backend", choices=("sim", "numpy", "ttnn"), default="sim", help="default: sim")
    group.add_argument("--out", dest="outputs", help="save a parameter", **options.named("FILE.npy", str))
    options.add_data_options(parser)
    options.add_compile_options(parser)


def run(args: Namespace) -> Report:
    from tkc.base.targets import TARGETS
    from tkc.runtime.arrays import write_npy
    from tkc.runtime.train.layers import assemble
    from tkc.runtime.train.plan import plan_step
    from tkc.runtime.train.samples import check_names, sample
    from tkc.runtime.train.trainer import Trainer, bind_scalars, link_of

    scalars, outputs = options.by_name(args.scalars, "--set"), options.by_name(args.outputs, "--out")
    if outputs and not args.steps:
        raise UsageError("--out saves parameters after training, and no step would run", "give --steps")
    if args.schedule is not None:
        raise UsageError("a schedule does not apply to the kernels that a step derives")
    options.check_outputs(args, list(outputs.values()), "--out")
    given = options.arrays_of(args)
    layer, loss, optimiser = _definitions(args, {name: array.shape for name, array in given.items()})
    assembly = assemble([layer] * args.layers, [{}] * args.layers, loss, optimiser, args.wrt)
    check_names(assembly, given, outputs)
    if args.steps or scalars:
        bind_scalars(assembly, scalars, steps_taken=0)
    target = TARGETS[layer.options.target]
    progress.show("planning")
    plan = plan_step(
        assembly.model, target, link_of(args.host_bandwidth, target, args.backend), args.dram_budget
    )
    losses, drawn = list[float](), list[str]()
    if args.steps:
        x, batch, parameters = sample(assembly, layer, loss, given, args.seed)
        names = [
            assembly.layers[0].x_name,
            *batch,
            *(f"{n}.{w}" for n, own in enumerate(parameters) for w in own),
        ]
        drawn = [name for name in names if name not in given]
        trainer = Trainer(assembly, plan.step, args.backend, parameters)
        for n in range(args.steps):
            progress.show(f"step {n + 1} of {args.steps}")
            losses.append(trainer.step(x, batch, scalars)[0])
        trained = {
            f"{n}.{name}": array for n, own in enumerate(trainer.parameters()) for name, array in own.items()
        }
        for name, path in outputs.items():
            write_npy(path, trained[name])
    job = layer.job()
    lines = [f"{plural(args.layers, 'layer')} of {options.heading(job)}", "", str(plan)]
    lines += ["", f"on {args.backend}"] * bool(losses) + options.say_random(args, drawn)
    lines += [f"  step {n}: loss {value:.6g}" for n, value in enumerate(losses, 1)]
    return Report(
        "\n".join(lines), options.identity(job) | plan.figures() | {"losses": losses, "random_tensors": drawn}
    )


def _definitions(
    args: Namespace, shapes: dict[str, tuple[int, ...]]
) -> tuple[Definition, Definition, Definition | None]:
    """The layer, at the sizes of the files that are given; the loss; the optimiser."""
    from tkc.frontends.tk import bind_dims, bind_dtypes
    from tkc.runtime.driver import read_source
    from tkc.runtime.train.layers import Definition
    from tkc.runtime.train.samples import check_repeatable, squared_error

    chosen = options.options_of(args)
    source, chosen = bind_dtypes(read_source(args.file), chosen.dtypes), replace(chosen, dtypes={})
    kernel = source.pick_kernel(chosen.kernel)
    by_name = {name.rpartition(".")[2]: shape for name, shape in shapes.items()}
    known = {each.name: by_name[each.name] for each in kernel.inputs if each.name in by_name}
    layer = Definition(source, replace(chosen, defines=bind_dims(source, kernel, chosen.defines, known)))
    check_repeatable(layer, args.layers)
    others = replace(chosen, kernel=None, defines={})
    loss = Definition(read_source(args.loss) if args.loss else squared_error(layer), others)
    return layer, loss, Definition(read_source(args.optimiser), others) if args.optimiser else None
