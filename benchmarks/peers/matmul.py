"""ttnn's multicast matmuls. Sizes are in tiles unless they are called `m`, `k` or `n`."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from peers.plan import Plan, block
from tkc.base.formats import TILE, DType, Fidelity, ceil_div
from tkc.base.targets import TARGETS

Pair = tuple[int, int]

_TWO_D, _TALL, _WIDE = "{m} over y, {n} over x", "{m} over all", "{n} over all"
_NARROW = 8  # a result with a greater ratio of sides gets a 1D plan


class Problem(NamedTuple):
    target: str
    grid: Pair  # x by y
    m: int
    k: int
    n: int
    dtype: DType
    fidelity: Fidelity
    dst: DType = DType.BF16

    @property
    def tiles(self) -> tuple[int, int, int]:
        return ceil_div(self.m, TILE), ceil_div(self.k, TILE), ceil_div(self.n, TILE)


class Config(NamedTuple):
    """What ttnn calls a program config."""

    per_core: Pair  # rows by columns of the result
    block: Pair
    depth: int  # `in0_block_w`
    subblock: Pair
    spread: str = _TWO_D


def statements(
    problem: Problem,
    config: Config,
    tensors: Sequence[str],
    loops: Sequence[str],
    sharded: Sequence[str] = (),
) -> list[str]:
    """One core in each row sends the left operand along it, and one in each column the right operand.

    That is the first core, or the one that holds the block if the operand is sharded.
    """
    (lhs, rhs, result), (m, k, n), (rows, cols) = tensors, loops, config.block
    shared = {_TWO_D: (lhs, rhs), _TALL: (rhs,), _WIDE: (lhs,)}[config.spread]
    return [
        "grid {}x{}".format(*problem.grid),
        f"spread {config.spread.format(m=m, n=n)}",
        "deal band",
        f"block {m} = {rows}, {n} = {cols}, {k} = {config.depth}",
        "subblock {}x{}".format(*config.subblock),
        f"fidelity {problem.fidelity}",
        f"dst {problem.dst}",
        f"recompute {lhs}, {rhs}",
        f"mover {lhs} = writer, {rhs} = reader",
        f"depth {lhs} = 2, {rhs} = 2, {result} = 1",
        *(f"sender {name} = {'rotate' if name in sharded else 'first'}" for name in shared),
        *(f"linked {name} = true" for name in shared),
    ]


def placements(problem: Problem, config: Config, sharded: str) -> list[str]:
    """`sharded` names those of `a`, `b` and `c` that are block-sharded over the grid's L1."""
    (width, height), (rows, cols), depth = problem.grid, config.per_core, problem.tiles[1]
    shards = {"a": (rows, ceil_div(depth, width)), "b": (ceil_div(depth, height), cols), "c": (rows, cols)}
    return ["place {} = shards {}x{} on {}x{}".format(name, *shards[name], width, height) for name in sharded]


def plan(problem: Problem, config: Config, sharded: str = "") -> Plan:
    a, b, c = (f"{problem.dtype}[{dims}]" for dims in ("M, K", "K, N", "M, N"))
    text = f"dim M, K, N\nkernel matmul(a: {a}, b: {b}) -> (c: {c}) {{ c = a @ b }}\n"
    lines = placements(problem, config, sharded) + statements(problem, config, "abc", "MKN", list(sharded))
    dims = {"M": problem.m, "K": problem.k, "N": problem.n}
    return Plan(text + block("schedule matmul", lines), problem.target, dims)


def default_config(problem: Problem) -> Config:
    """The choice of `ttnn.matmul` for interleaved DRAM, after tt-metal's `matmul_program_config.cpp`."""
    (rows, depth, cols), (width, height) = problem.tiles, problem.grid
    side = next(side for side in (16, 8, 4, 2, 1) if _fits(problem, (side, side), 2))
    down, across = ceil_div(rows, side), ceil_div(cols, side)
    pairs = [2 - depth % 2]
    if cols // rows > _NARROW or (down == 1 and 1 < across <= width):
        return _fitted(problem, _WIDE, pairs)
    if rows // cols > _NARROW or (across == 1 and 1 < down <= height):
        return _fitted(problem, _TALL, pairs)
    return _fitted(problem, _TWO_D, _divisors(depth // width) if depth % width == 0 else [1])


def grid_config(problem: Problem) -> Config:
    """Its choice when the caller passes `core_grid`, after the same file."""
    (rows, depth, cols), (width, height) = problem.tiles, problem.grid
    spread = _WIDE if cols // rows > _NARROW else _TALL if rows // cols > _NARROW else _TWO_D
    deepest = 4 if spread == _TWO_D else ceil_div(depth, width * height)
    return _fitted(problem, spread, [each for each in _divisors(depth) if each <= deepest])


def _fitted(problem: Problem, spread: str, depths: list[int]) -> Config:
    """The deepest, and then the largest and squarest, block that fits L1."""
    (rows, _, cols), (width, height) = problem.tiles, problem.grid
    down, across = {_TWO_D: (height, width), _TALL: (width * height, 1), _WIDE: (1, width * height)}[spread]
    per_core = ceil_div(rows, down), ceil_div(cols, across)
    shapes = sorted(product(*map(_divisors, per_core)), key=_preference)
    depth, shape = next(each for each in product(depths, shapes) if _fits(problem, each[1], each[0]))
    slots = TARGETS[problem.target].dst_tiles // (2 if problem.dst.is_32_bit else 1)
    subblocks = [(r, c) for r, c in product(*map(_divisors, shape)) if r * c <= slots]
    return Config(per_core, shape, depth, min(subblocks, key=_preference), spread)


def _preference(shape: Pair) -> tuple[int, int, int]:
    rows, cols = shape
    return -rows * cols, max(shape), -rows


def _fits(problem: Problem, shape: Pair, depth: int) -> bool:
    """Two blocks of each operand, one of the result, and one of partial sums."""
    rows, cols = shape
    stored = (2 * depth * (rows + cols) + rows * cols) * problem.dtype.tile_bytes
    return stored + rows * cols * problem.dst.tile_bytes < TARGETS[problem.target].l1_bytes


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(number, 0, -1) if number % divisor == 0]
