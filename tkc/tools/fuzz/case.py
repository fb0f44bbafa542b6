"""One test case: a kernel's text, how to compile it, and the seed of its data."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum

import numpy as np

from tkc.base.diagnostics import error
from tkc.base.formats import LEAST_NORMAL, DType, Precision
from tkc.base.rounding import Array, round_to
from tkc.base.schedule import Schedule, write_schedule
from tkc.dialects import tile
from tkc.dialects.records import Role, Tensor
from tkc.frontends.tk import parse
from tkc.runtime.driver import Job, Options, prepare

KERNEL = "main"

_SETTINGS, _SCHEDULE = "# settings: ", "\nschedule "

_NONZEROS = 2.5
"""Squared, about how many terms of a product of sparse tensors are not 0, however long it is."""

_SPECIAL_FLOATS = [
    np.nan,
    -np.nan,
    np.inf,
    -np.inf,
    0.0,
    -0.0,
    1e-39,
    -LEAST_NORMAL,
    3e38,
    -3e38,
    1.7e9,
    -1e20,
    1e-20,
]
_SPECIAL_INTEGERS = [-(2**31), 2**31 - 1, 2**24 + 1, -1700000001]


class Data(StrEnum):
    ORDINARY = "ordinary"
    SPARSE = "sparse"
    """Floats are 1, -1 or mostly 0, with which even a chain of products is exact."""
    SPECIAL = "special"
    """About one row in four has a NaN, an infinity, a zero, a subnormal, or a very large or small number."""


def _up_to(name: str, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """`upto1_50` is from 0 to 50, and half the time at an end of that or of a tile."""
    most = int(name.rpartition("_")[2])
    edges = np.minimum(random.choice([0, 1, 31, 32, 33, most, most], shape), most)
    return np.where(random.random(shape) < 0.5, edges, random.integers(most + 1, size=shape))


@dataclass(frozen=True)
class Case:
    text: str
    """With its schedule, if it has one."""
    target: str = "n150"
    grid: tuple[int, int] = (2, 2)
    precision: Precision = Precision.DEFAULT
    disabled: tuple[str, ...] = ()
    seed: int = 0
    """Of the data, and of the interleaving."""
    whole: bool = False
    """Whether the data are small whole numbers, which tie in comparisons and are exact in products."""
    file: str = field(default="case.tk", compare=False)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.as_file("").encode()).hexdigest()[:8]

    @property
    def flags(self) -> list[str]:
        """With these, another command compiles the text as the fuzzer does."""
        x, y = self.grid
        flags = ["--kernel", KERNEL, "--target", self.target, "--grid", f"{x}x{y}"]
        flags += ["--precision", str(self.precision)]
        return flags + [word for name in self.disabled for word in ("--disable-pass", name)]

    @property
    def has_schedule(self) -> bool:
        return _SCHEDULE in self.text

    def scheduled(self, schedule: Schedule) -> Case:
        """With this in place of its own."""
        return replace(self, text=f"{self.text.partition(_SCHEDULE)[0]}\n{write_schedule(schedule, KERNEL)}")

    def prepare(self) -> Job:
        options = Options(
            KERNEL, target=self.target, grid=self.grid, precision=self.precision, disabled=self.disabled
        )
        return prepare(parse(self.text, self.file), options)

    def data(self, job: Job, kind: Data = Data.ORDINARY) -> tuple[dict[str, Array], dict[str, float]]:
        """The tensors, rounded to their formats, and the scalars that have no default."""
        kernel, random = tile.kernel_of(job.module), np.random.default_rng(self.seed)
        inputs = {
            name: round_to(self._values(name, op.type.data, random, kind), op.type.data.dtype)
            for name, op in kernel.tensors.items()
            if op.role.data in (Role.INPUT, Role.INOUT)
        }
        unset = [name for name, op in kernel.parameters.items() if op.default is None]
        return inputs, {
            name: int(_up_to(name, (), random)) if name.startswith("upto") else random.uniform(0.25, 2)
            for name in unset
        }

    def _values(self, name: str, tensor: Tensor, random: np.random.Generator, kind: Data) -> Array:
        """The name gives the domain: `pos1` is positive, and `at1_50` indexes an axis of 50."""
        if index := re.fullmatch(r"at\d*_(\d+)", name):
            return random.integers(-int(index[1]), int(index[1]), tensor.shape)
        if name.startswith("upto"):
            return _up_to(name, tensor.shape, random)
        if name.startswith("pos"):
            return random.uniform(0.5, 3, tensor.shape)
        is_integer, longest = tensor.dtype is DType.I32, max(tensor.shape, default=1)
        if kind is Data.SPARSE and not is_integer:
            return random.choice([-1, 1], tensor.shape) * (
                random.random(tensor.shape) < _NONZEROS / longest**0.5
            )
        if is_integer or self.whole:
            values = random.integers(*((-9, 10) if is_integer else (-2, 3)), tensor.shape)
        else:
            values = random.standard_normal(tensor.shape)
        if kind is not Data.SPECIAL or tensor.dtype.is_block_float:
            return values
        specials = random.choice(_SPECIAL_INTEGERS if is_integer else _SPECIAL_FLOATS, tensor.shape)
        return np.where(random.random(tensor.shape) < 0.3 / longest, specials, values)

    def as_file(self, comment: str) -> str:
        settings = {name: value for name, value in asdict(self).items() if name not in ("text", "file")}
        lines = [f"# {line}".rstrip() for line in comment.splitlines()]
        return "\n".join([self.text, *lines, _SETTINGS + json.dumps(settings), ""])

    @staticmethod
    def from_file(text: str, file: str) -> Case:
        """A file without settings takes the defaults."""
        line = next((line for line in text.splitlines() if line.startswith(_SETTINGS)), "{}")
        try:
            given = Case(text, **json.loads(line.removeprefix(_SETTINGS)))
            (x, y), precision = given.grid, Precision(given.precision)
            grid, seed = (int(x), int(y)), abs(int(given.seed))
            return Case(text, str(given.target), grid, precision, (*given.disabled,), seed, given.whole, file)
        except (TypeError, ValueError) as failure:
            hint = "restore the line as `tkc fuzz` wrote it, or delete it"
            raise error(f"the settings in {file} are not valid: {failure}", help=hint) from None
