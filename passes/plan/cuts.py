"""Where a kernel may be cut into stages, and where it is cut before any search."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator

from xdsl.ir import Operation, SSAValue

from tkc.base.placement import Memory
from tkc.base.schedule import Key, Kind, Schedule
from tkc.dialects import tile
from tkc.dialects.base import label_of, ops_in, reached, tensor_of
from tkc.dialects.records import Role
from tkc.passes.base import (
    GENERATED,
    WORTH_STORING,
    behind_views,
    is_padding,
    pieces_of,
    producer,
    schedule_of,
    users,
)
from tkc.passes.plan.homes import LIKELY_SHARE, goes_through_scores
from tkc.passes.tensor.look_up import transposed_table
from tkc.passes.tensor.operands import (
    LARGE_OPERAND,
    is_shared_with_products,
    may_round_operands,
    operand_label,
)
from tkc.passes.tensor.partition import Cut, Part
from tkc.passes.tensor.rewriting import is_fixed, moves_whole_tiles
from tkc.passes.tensor.scores import unstored_scores
from tkc.passes.tensor.spills import FREE, is_result, spill, values_of
from tkc.passes.tensor.split_reductions import Reduction
from tkc.passes.tensor.ties import ties_of
from tkc.passes.tensor.view_costs import regrouping_cycles
from tkc.passes.tiling.running import running_in
from tkc.passes.tiling.vectors import is_long_vector, is_only_repeated

_LONG_ROW = 64
"""Tiles. A core reduces a shorter row in about the time that another stage would add."""

_COSTLY = 12
"""Cycles of the SFPU for a vector. Fewer are hidden behind reading it from DRAM."""

_WIDE_PRODUCT = 256
"""Elements. A narrower result goes to one core, which then makes each tile of the operand once."""

_FEWEST_COPIED = 8
"""Tiles for each core. Fewer are read again in the time that a stage to copy them would add."""


def stored_on_purpose(kernel: tile.KernelOp) -> set[Key]:
    """What passes over scores hand on. Fused into a later stage, each would have fewer cores to go round."""
    takers = ([op for op in each.takers if isinstance(op, tile.MatmulOp)] for each in unstored_scores(kernel))
    ends = (_end_of_epilogue(op) for products in takers if len(products) > 1 for op in products)
    return {*map(spill, ends), *(spill(op) for op in values_of(kernel) if WORTH_STORING in op.attributes)}


def never_stored(kernel: tile.KernelOp) -> set[Key]:
    """Scores, and what would take a maximum and the sums under it to different stages."""
    ops = {op for scores in unstored_scores(kernel) for op in scores.ops}
    for group in running_in(kernel):
        has_products = any(isinstance(op, tile.MatmulOp) for op in group.sums)
        rows = (
            [op for op in group.reductions if isinstance(op, tile.ReduceOp)] if has_products else [group.peak]
        )
        ops |= {*group.terms, *map(_end_of_epilogue, rows)}
    return {spill(op) for op in ops if WORTH_STORING not in op.attributes}


def natural_cuts(kernel: tile.KernelOp) -> dict[Key, bool]:
    """The values that may be better in memory, and whether to start with them there.

    The start is what a library of separate ops would do with products, each with its elementwise epilogue.
    """
    cuts: dict[Key, bool] = {}
    after_reduction: set[Operation] = set()
    # A stage's pins name its gathers as if they were tensors, and mean them to stay there.
    has_stages = any(key.stage for key in schedule_of(kernel).answers)
    for op in values_of(kernel):
        follows = any(producer(value) in after_reduction for value in op.operands)
        if isinstance(op, tile.ReduceOp) or (follows and not isinstance(op, tile.MatmulOp)):
            after_reduction.add(op)
        if isinstance(op, Reduction) and (vector := _as_long_vector(_end_of_epilogue(op))):
            cuts[spill(vector)] = True
        elif isinstance(op, Reduction) and not is_result(end := _end_of_epilogue(op)):
            last = len(tensor_of(op.operands[0]).dims) - 1
            along_rows = isinstance(op, tile.ReduceOp) and op.axes.data == (last,)
            if not (along_rows and last > 0 and tensor_of(op.results[0]).tiles > 1):
                cuts[spill(end)] = True
            elif _is_needed_by_other_cores(op, end, math.prod(kernel.target.grid)):
                cuts.setdefault(spill(end), False)
        for value in op.operands if isinstance(op, tile.MatmulOp) else ():
            source = _behind_free_views(value)
            if isinstance(view := producer(value), tile.ViewOp) and _is_remade_by_many(view, op):
                cuts.setdefault(spill(view), True)
            if source is not None and not isinstance(source, FREE | tile.LoopOp | tile.ScatterOp):
                cuts.setdefault(spill(source), source in after_reduction or isinstance(source, tile.InsertOp))
        if isinstance(op, tile.MapOp) and _is_read_more_than_once(op) and _is_costly(op, cuts):
            cuts.setdefault(spill(op), False)
        if WORTH_STORING in op.attributes or _is_joined_again(op):
            cuts[spill(op)] = True
        if isinstance(op, tile.GatherOp) and not has_stages and len(set(users(op.result))) > 1:
            cuts.setdefault(spill(op), _is_read_more_than_once(op))
        if isinstance(op, tile.ScanOp) and any(
            isinstance(each, tile.ScanOp | Reduction) for each in _after(op)
        ):
            cuts[spill(op)] = True
        if isinstance(op, tile.GatherOp) and (rows := transposed_table(op)) is not None:
            cuts[spill(rows)] = True
        if isinstance(op, tile.ViewOp) and _spreads_statistics(op):
            cuts.setdefault(spill(op), True)
        if isinstance(op, tile.ViewOp) and _flattens_a_function(op):
            cuts.setdefault(spill(behind_views(op.input) or op), False)
        if isinstance(op, tile.ViewOp) and _scatters(op):
            # Fused, every tensor behind it would be gathered, and again for each sweep that uses it.
            if isinstance(source := behind_views(op.input), tile.MapOp):
                cuts.setdefault(spill(source), True)
            if len(set(users(op.result))) > 1 or any(isinstance(each, Reduction) for each in _after(op)):
                cuts.setdefault(spill(op), True)
    always = set(map(spill, (*ties_of(kernel).stored, *ops_in(kernel, tile.ConvertOp))))
    shared = {spill(op) for op in values_of(kernel) if _products_of(op) > 1}
    decided = always | never_stored(kernel)
    decided |= {spill(op) for op in values_of(kernel) if pieces_of(op.results[0])}
    return {key: start or key in shared for key, start in cuts.items() if key not in decided}


def operand_copies(kernel: tile.KernelOp, cuts: Container[Key], pins: Schedule) -> Iterator[Key]:
    """The values that may be in memory, and that products could take in bf16. A schedule that says more of
    one than that it is spilled means the value itself."""
    named = {key.name for key in pins.answers if key.kind is not Kind.SPILL}
    if not may_round_operands(kernel) or any(key.stage for key in pins.answers):
        return
    for op in values_of(kernel):
        is_state = isinstance(op, tile.LoadOp) and kernel.tensors[op.tensor.data].role.data is Role.TEMPORARY
        is_shared = (is_state or spill(op) in cuts) and is_shared_with_products(op.results[0])
        if is_shared and tensor_of(op.results[0]).tiles >= LARGE_OPERAND and label_of(op) not in named:
            yield Key("", Kind.SPILL, operand_label(op))


def _behind_free_views(value: SSAValue) -> Operation | None:
    op = producer(value)
    if isinstance(op, tile.ViewOp) and WORTH_STORING not in op.attributes:
        return _behind_free_views(op.input)
    return op


def _after(op: Operation) -> set[Operation]:
    def following(each: Operation) -> Iterator[Operation]:
        return (user for value in each.results for user in users(value))

    return reached(following(op), following)


def _is_joined_again(op: Operation) -> bool:
    """Whether a concatenation is read, and is a piece of a longer one. Each reader of each link in such a
    chain would otherwise put all the earlier pieces together again."""
    if not isinstance(op, tile.InsertOp) or is_padding(op):
        return False
    readers = users(op.result)
    outer = (each for each in readers if isinstance(each, tile.InsertOp) and each.piece is op.result)
    following = (user for each in outer for user in users(each.result))
    return len(set(readers)) > 1 and any(isinstance(each, tile.InsertOp) for each in following)


def _is_remade_by_many(view: tile.ViewOp, product: Operation) -> bool:
    """Whether an operand's tiles must be cut or shuffled, by each of the cores that would share them."""
    shape, source = tensor_of(view.result).shape, tensor_of(view.input).shape
    across = tensor_of(product.results[0]).shape[-1 if view.result is product.operands[0] else -2]
    is_part = tensor_of(view.result).tiles >= LARGE_OPERAND and math.prod(shape) < math.prod(source)
    return is_part and across >= _WIDE_PRODUCT and is_fixed(view) and not moves_whole_tiles(view)


def _is_needed_by_other_cores(op: Reduction, end: Operation, cores: int) -> bool:
    """Whether a reduction of each row is broadcast to more than it read, has too few rows to go round, or
    goes into a reduction of each column. The cores that share a row would then each reduce it."""
    source, rows = tensor_of(op.operands[0]), tensor_of(op.result).tiles
    near = reached([end], lambda each: users(each.results[0]) if _is_narrow(each, op) else ())
    sizes = (math.prod(tensor_of(each.result).shape) for each in near if isinstance(each, tile.MapOp))
    widest, read = max(sizes, default=0), math.prod(source.shape)
    if widest == read and _goes_down_columns(end):
        return True
    return widest > read or (widest == read and rows <= cores // 2 and source.tiles >= _LONG_ROW * rows)


def _goes_down_columns(op: Operation) -> bool:
    def following(each: Operation) -> Iterable[Operation]:
        return users(each.results[0]) if each is op or isinstance(each, tile.MapOp | tile.ViewOp) else ()

    reductions = (each for each in reached([op], following) if isinstance(each, tile.ReduceOp))
    return any(len(tensor_of(each.input).dims) - 1 not in each.axes.data for each in reductions)


def _is_narrow(op: Operation, reduction: Reduction) -> bool:
    count = math.prod(tensor_of(reduction.result).shape)
    is_light = op is reduction or isinstance(op, tile.ViewOp | tile.MapOp)
    return is_light and math.prod(tensor_of(op.results[0]).shape) == count


def _is_read_more_than_once(op: tile.MapOp | tile.GatherOp) -> bool:
    """Whether its slices overlap, as a stencil's do. Each would compute its own part of it."""
    near = (
        each for user in users(op.result) for each in (users(user.result) if is_padding(user) else [user])
    )
    views = {user for user in near if isinstance(user, tile.ViewOp)}
    taken = sum(math.prod(tensor_of(view.result).shape) for view in views)
    return len(views) > 1 and taken >= 1.5 * math.prod(tensor_of(op.result).shape)


def _is_costly(op: Operation, cuts: dict[Key, bool]) -> bool:
    """Whether making a value from what is stored takes much longer than reading it."""

    def makers(op: Operation) -> Iterator[Operation]:
        return (maker for maker in map(producer, op.operands) if maker and not cuts.get(spill(maker)))

    cone = reached([op], makers)
    cycles = sum(each.routine.least_cycles for each in cone if isinstance(each, tile.MapOp))
    is_shifted = sum(isinstance(each, tile.ViewOp | tile.InsertOp) for each in cone) > 2
    return (
        cycles >= _COSTLY or is_shifted or any(isinstance(each, Reduction | tile.GatherOp) for each in cone)
    )


def products_in(cut: Cut) -> int:
    """How often its stages compute one. Copies that are stored on purpose are each of several places."""
    return sum(
        1 + any(WORTH_STORING in each.attributes for each in _moves_after(op, part))
        for part in cut.parts
        for op in part.ops
        if isinstance(op, tile.MatmulOp)
    )


def _moves_after(op: Operation, part: Part) -> Iterator[Operation]:
    later = reached([op], lambda each: (u for v in each.results for u in users(v) if u in part.ops))
    return (each for each in later if isinstance(each, tile.ViewOp | tile.InsertOp))


def redone(cut: Cut) -> Iterator[Key]:
    """The values that more stages compute than any of their users, if much work is behind them."""
    counts = Counter[Operation](op for part in cut.parts for op in part.ops if isinstance(op, tile.MathOp))
    again = {op for op, count in counts.items() if count > 1 and not isinstance(op, FREE)}

    def makers(op: Operation) -> Iterator[Operation]:
        return filter(None, (producer(value) for value in op.operands if value not in cut.spilled))

    def as_often(op: Operation) -> Iterator[Operation]:
        return (maker for maker in makers(op) if counts[maker] <= counts[op] or maker not in again)

    behind = reached((maker for op in again for maker in as_often(op)), as_often)
    stored = {spill(op): True for op in map(producer, cut.spilled) if op}
    return (
        spill(op) for op in cut.graph.order if op in again and op not in behind and _is_costly(op, stored)
    )


def read_again(cut: Cut, l1_budget: int) -> Iterator[Key]:
    """The large arguments that several stages read from DRAM, and that L1 has room for a copy of. If they
    all take one slice of it, that is copied instead."""
    parts = (part for part in cut.parts if not goes_through_scores(part))
    counts = Counter(
        op for part in parts for op in part.ops if isinstance(op, tile.LoadOp) and users(op.result)
    )
    cores = math.prod(cut.graph.kernel.target.grid)
    for op, count in counts.items():
        storage, (view, *others) = cut.storages[op.tensor.data], users(op.result)
        share = (
            tensor_of(view.result).tiles / tensor_of(op.result).tiles if isinstance(view, tile.ViewOp) else 1
        )
        copied, share = (view, share) if share < 1 and not others else (op, 1)
        pages, size = share * storage.pages, share * storage.bytes
        is_worth_it = pages >= _FEWEST_COPIED * cores and size < LIKELY_SHARE * l1_budget * cores
        is_plain = storage.memory == Memory() and not storage.tensor.dtype.is_block_float
        if count > 1 and is_worth_it and is_plain and op.tensor.data in cut.arguments:
            yield spill(copied)


def fused_together(kernel: tile.KernelOp, cuts: dict[Key, bool]) -> Iterator[list[Key]]:
    """Like reductions, such as a mean and a variance. Until the last is fused, their input is read again."""
    groups = defaultdict[Hashable, list[Key]](list)
    for op in values_of(kernel):
        if isinstance(op, tile.ReduceOp) and cuts.get(key := spill(_end_of_epilogue(op))):
            groups[tensor_of(op.input).shape, op.axes.data].append(key)
    return (list(dict.fromkeys(keys)) for keys in groups.values() if len(set(keys)) > 1)


def slides(kernel: tile.KernelOp, cuts: dict[Key, bool]) -> Iterator[tuple[Key, list[Key]]]:
    """Each fused value that could take over the cuts behind it, since they lead nowhere else."""

    def makers(op: Operation) -> Iterator[Operation]:
        return filter(None, map(producer, () if cuts.get(spill(op)) else op.operands))

    for op in values_of(kernel):
        if cuts.get(spill(op)) is False:
            behind = reached([op], makers)
            earlier = [each for each in behind if cuts.get(spill(each))]
            inner = (each for each in behind - {op} if not isinstance(each, FREE) or each in earlier)
            if earlier and all(behind.issuperset(users(each.results[0])) for each in inner):
                yield spill(op), sorted(map(spill, earlier))


def _scatters(view: tile.ViewOp) -> bool:
    """Whether a view is a reshape or a permutation whose tiles a data mover must put together."""
    result, source = tensor_of(view.result).shape, tensor_of(view.input).shape
    is_whole = len(result) > 1 and math.prod(result) == math.prod(source)
    return is_whole and not _is_never_made(view) and regrouping_cycles(view.index.data, result, source)[1]


def _flattens_a_function(view: tile.ViewOp) -> bool:
    """Whether a computed matrix becomes a long vector, for which each operand would be shuffled."""
    result, source = tensor_of(view.result), tensor_of(view.input).shape
    is_whole = is_long_vector(result) and max(source, default=0) < math.prod(source) == result.shape[0]
    return is_whole and isinstance(behind_views(view.input), tile.MapOp) and not _is_never_made(view)


def _is_never_made(view: tile.ViewOp) -> bool:
    """Whether demand passes through a view with no tiles of its shape: it only readies a broadcast, or what
    is behind it is a reduction, or a function of smaller values that can be computed in any arrangement."""
    result, source = tensor_of(view.result).shape, tensor_of(view.input).shape
    is_widened = 1 in result[-2:] and [n for n in result if n > 1] == [n for n in source if n > 1]

    def makers(op: Operation) -> Iterator[Operation]:
        return filter(None, map(producer, op.operands if isinstance(op, tile.MapOp | tile.ViewOp) else ()))

    leaves = (
        op for op in reached([view], makers) if not isinstance(op, tile.MapOp | tile.ViewOp | GENERATED)
    )
    largest = max((math.prod(tensor_of(value).shape) for op in leaves for value in op.results), default=0)
    return (
        is_widened or isinstance(behind_views(view.input), tile.ReduceOp) or 2 * largest < math.prod(source)
    )


def _spreads_statistics(view: tile.ViewOp) -> bool:
    """Whether a data mover must lay a few computed numbers along a tile, for many tiles that share it."""
    result, source = tensor_of(view.result), tensor_of(view.input)
    wide = (tensor_of(user.result).tiles for user in users(view.result) if isinstance(user, tile.MapOp))
    if isinstance(producer(view.input), FREE) or max(wide, default=0) < _LONG_ROW * result.tiles:
        return False
    return (
        max((1, *result.shape[-2:])) > 1 and regrouping_cycles(view.index.data, result.shape, source.shape)[1]
    )


def _products_of(op: Operation) -> int:
    """How many products take the value, each of which would compute it again."""
    following = set(users(op.results[0]))
    return sum(
        _products_of(user) if isinstance(user, tile.ViewOp) else isinstance(user, tile.MatmulOp)
        for user in following
    )


def _end_of_epilogue(op: Operation) -> Operation:
    shape = tensor_of(op.results[0]).shape
    while len(following := set(users(op.results[0]))) == 1:
        (user,) = following
        if (
            not isinstance(user, tile.MapOp)
            or user.parent is not op.parent
            or tensor_of(user.result).shape != shape
        ):
            break
        op = user
    return op


def _as_long_vector(op: Operation) -> Operation | None:
    """The view that makes a reduction's results a vector, if that goes on flat. Stored, it is a row."""
    view, *others = users(op.results[0])
    is_vector = not others and isinstance(view, tile.ViewOp) and is_long_vector(tensor_of(view.result))
    is_squeeze = is_vector and max(tensor_of(op.results[0]).shape) == tensor_of(view.results[0]).shape[0]
    return view if is_squeeze and not is_only_repeated(view.results[0]) else None
