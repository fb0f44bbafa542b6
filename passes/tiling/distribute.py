"""Deals a stage's parallel loops to the cores."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping

from tkc.base.diagnostics import error
from tkc.base.formats import ceil_div
from tkc.base.schedule import Kind, Spread
from tkc.base.schedule.choices import Deal
from tkc.dialects.index import CORE_X, CORE_Y, UNIT, Expr, apply, delinearise
from tkc.passes.tiling.context import StageContext
from tkc.passes.tiling.nest import Scope


def distribute(
    context: StageContext, counts: Mapping[str, int], default: Spread, sweeps: Container[str | None]
) -> tuple[list[Scope], dict[str, Expr]]:
    """The program's body, then the open loops in it, and each parallel loop's iteration number there.

    Every core makes the same rounds, so that cores which share a block meet at every handshake. A round past
    the end of a loop has an index outside the tensors, so it writes nothing.
    """
    if context.is_streamed:
        return _in_units(context, counts, sweeps)
    asked = context.choices.ask(Kind.SPREAD, "", default)
    spreadable = {name for name, count in counts.items() if count > 1 and name in context.survey.parallel}
    spread = Spread(*(tuple(name for name in group if name in spreadable) for group in asked))
    units = [math.prod(counts[name] for name in group) for group in spread]
    context.grid = width, height = _grid(context, *units)
    core_x, core_y = (
        Expr.of(name) if size > 1 else Expr() for name, size in ((CORE_X, width), (CORE_Y, height))
    )
    cores = ((core_x, width), (core_y, height), (core_y * width + core_x, width * height))
    groups = {group: core for group, core in zip(spread, cores, strict=True) if group}

    scopes = context.outermost_scopes()
    numbers: dict[str, Expr] = {}
    # A loop that is also reduced goes inside the others, so that the reduction is done once for all of it.
    whole = set(counts).difference(*spread)
    inner = whole if whole & context.survey.reduced else set[str]()
    for name in sorted(counts, key=inner.__contains__):
        if name in numbers:
            continue
        group = next((group for group in groups if name in group), (name,))
        core, size = groups.get(group, (Expr(), 1))
        rounds, round_ = ceil_div(math.prod(counts[member] for member in group), size), Expr()
        if rounds > 1:
            is_sweep = name in inner or (len(group) == 1 and name in sweeps)
            scopes.append(scopes[-1].open("_".join(group), rounds, is_sweep))
            round_ = Expr.of(scopes[-1].variable)
        deal = context.choices.ask(Kind.DEAL, "", Deal.STRIDED) if rounds > 1 and size > 1 else Deal.STRIDED
        if deal in (Deal.SNAKE, Deal.BACKWARDS):
            turned = round_ % 2 * size
            core = apply("max", apply("max", core - turned, turned - core - 1), Expr())
        unit = core * rounds + round_ if deal is Deal.BAND else round_ * size + core
        index = delinearise(unit, (counts[member] for member in group))
        if deal is Deal.BACKWARDS:
            index = Expr.of(counts[group[0]] - 1) - index[0], *index[1:]
        numbers |= {
            member: expr.simplify(scopes[-1].ranges) for member, expr in zip(group, index, strict=True)
        }
    return scopes, numbers


def _in_units(
    context: StageContext, counts: Mapping[str, int], sweeps: Container[str | None]
) -> tuple[list[Scope], dict[str, Expr]]:
    """One core does all of a streamed stage, unit by unit, until `join-streams` deals the units to more."""
    context.grid = _grid(context, 1, 1, 1)
    asked = context.choices.ask(Kind.SPREAD, "", Spread())
    dealt = [name for name in (*asked.y, *asked.x, *asked.all) if counts.get(name, 1) > 1]
    scopes = [Scope(None, {CORE_X: (0, 0), CORE_Y: (0, 0)})]
    if dealt:
        units = math.prod(counts[name] for name in dealt)
        scopes.append(
            Scope(scopes[0], scopes[0].ranges | {UNIT: (0, units - 1)}, UNIT, Expr.of(units), depth=1)
        )
    numbers = dict(zip(dealt, delinearise(Expr.of(UNIT), (counts[name] for name in dealt)), strict=True))
    for name, count in counts.items():
        if name not in dealt and count > 1:
            scopes.append(scopes[-1].open(name, count, is_sweep=name in sweeps))
        numbers.setdefault(name, Expr.of(scopes[-1].variable if count > 1 else 0))
    return scopes, numbers


def _grid(context: StageContext, along_x: int, along_y: int, over_all: int) -> tuple[int, int]:
    """The part of the schedule's grid that has work."""
    target = context.target
    width, height = context.choices.ask(Kind.GRID, "", target.grid)
    if width > target.max_grid[0] or height > target.max_grid[1]:
        hint = f"it has {target.max_grid[0]}x{target.max_grid[1]} cores at most"
        raise error(f"{target.name} has no {width}x{height} grid", context.choices.span(Kind.GRID), hint)
    if over_all > 1:
        return min(width, over_all), min(height, ceil_div(over_all, width))
    return min(width, along_x), min(height, along_y)
