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
    from tkc.frontends.tk import bind_dims, bind_dtypes
    from tkc.runtime.driver import read_source

    defines = options.sizes_in(args.defines)
    source = bind_dtypes(read_source(args.file), options.dtypes_in(args.defines))
    kernel = source.pick_kernel(args.kernel)
    text = backward_source(source, kernel, bind_dims(source, kernel, defines, {}), args.wrt, defines)
    return Report(text.rstrip("\n"), {"kernel": f"{kernel.name}_backward", "source": text})
