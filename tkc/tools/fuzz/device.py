"""Runs cases through ttnn in a worker process, since a kernel may hang or abort its process."""

from __future__ import annotations

import math
import multiprocessing
import os
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tkc.backends.numpy.memory import from_tiles, to_tiles
from tkc.base.diagnostics import KernelError, error
from tkc.base.formats import FACE, TILE
from tkc.base.rounding import Array
from tkc.dialects import tile
from tkc.dialects.records import Role
from tkc.dialects.text import parse_ir, print_ir
from tkc.tools.fuzz.case import Case
from tkc.tools.fuzz.properties import Failure

_POISONS = (math.nan, 1e30, -1e30)

_PATIENCE = 300
"""Seconds to open the device, or to build and run one kernel."""


class Worker:
    """Keeps the device open from case to case, and starts afresh after one that fails to return."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()
        try:
            self.target, self.grid = self._answer()
        except Failure as failure:
            raise error(f"cannot open the device: {failure.summary}") from None

    def _answer(self) -> Any:
        try:
            if self._pipe.poll(_PATIENCE):
                answer = self._pipe.recv()
                if isinstance(answer, KernelError):
                    raise answer
                return answer
            problem = f"no answer in {_PATIENCE} s"
        except (EOFError, ConnectionError):
            problem = "the process that had the device died"
        self._process.kill()
        self._process.join()
        raise Failure("ttnn", problem)

    def launch(
        self, case: Case, module: ModuleOp, inputs: Mapping[str, Array], scalars: Mapping[str, float]
    ) -> dict[str, Array]:
        if not self._process.is_alive():
            self._start()
        tensors = tile.kernel_of(module).tensors
        # Poison would take over the exponent that it shares with a block float's last elements.
        shares_exponents = any(
            tensors[name].type.data.dtype.is_block_float and np.atleast_1d(array).shape[-1] % FACE
            for name, array in inputs.items()
        )
        poison = 0.0 if shares_exponents else _POISONS[case.seed % len(_POISONS)]
        self._pipe.send((print_ir(module, locations=True), inputs, scalars, poison))
        return {name: _unpadded(tensors[name], padded) for name, padded in self._answer().items()}

    def close(self) -> None:
        self._pipe.close()
        self._process.join(_PATIENCE)
        self._process.kill()


def _unpadded(tensor: tile.TensorOp, padded: Array) -> Array:
    storage = tensor.storage
    if storage.row_major:
        return padded.reshape(storage.tensor.shape)
    pages = padded.reshape(-1, TILE, storage.tile_grid[-1], TILE).swapaxes(1, 2).reshape(-1, TILE, TILE)
    result = from_tiles(pages, storage)
    # An `inout` that the kernel leaves as it is keeps its poison.
    if tensor.role.data is Role.OUTPUT and not np.array_equal(to_tiles(result, storage, 0), pages, True):
        raise Failure("ttnn", "an output's padding is not zeros", f"in `{tensor.symbol.data}`")
    return result


def _serve(pipe: Connection) -> None:
    from tkc.backends.tensix.device import DeviceKernel, default_device, target_of

    os.dup2(2, 1)  # tt-metal logs to standard output.
    try:
        pipe.send(target_of(default_device()))
    except KernelError as failure:
        pipe.send(failure)
        return
    while True:
        try:
            text, inputs, scalars, poison = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(DeviceKernel(parse_ir(text)).run_padded(inputs, scalars, poison))
        except KernelError as failure:
            pipe.send(failure)
