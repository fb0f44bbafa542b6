"""Print a kernel's backward kernel as .tk source.

It takes the inputs and d_<output>, and returns d_<input>.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from tkc.tools.cli import options
from tkc.tools.cli.report import Report


def add_arguments(parser: ArgumentParser) -> None:
    options.add_kernel_options(parser)
    parser.add_argument(
        "--wrt", help="the inputs to differentiate by; default: every tensor of floats", **options.NAMES
    )


def run(args: Namespace) -> Report:
    from tkc.frontends.grad import backward_source
    from tkc.frontends.tk import bind_dims
    from tkc.runtime.driver import read_source

    defines, source = options.by_name(args.defines, "-D"), read_source(args.file)
    kernel = source.pick_kernel(args.kernel)
    text = backward_source(source, kernel, bind_dims(source, kernel, defines, {}), args.wrt, defines)
    return Report(text.rstrip("\n"), {"kernel": f"{kernel.name}_backward", "source": text})
