"""A multicast matmul written by hand, and ways to break any device program."""

from xdsl.rewriter import InsertPoint, Rewriter

from tkc.backends.machine.engine.proof import check_kernel
from tkc.base.diagnostics import KernelError
from tkc.dialects import cb, noc, semaphore
from tkc.dialects.attributes import CountAttr, ExprAttr
from tkc.dialects.base import ops_in
from tkc.dialects.text import parse_ir

SYNCHRONISATION = (
    cb.QueueOp | noc.BarrierOp | semaphore.IncrementOp | semaphore.WaitOp | semaphore.BroadcastOp
)


def matmul_text(side=2, blocks=1, steps=2, sender="0", target="n150"):
    """On `side` by `side` cores, each with `blocks` by `blocks` output blocks of 2x2 tiles."""
    size, others, last = 64 * side * blocks, side - 1, side - 1
    row, column = f"(m * {side} + core_y) * 2 + tr", f"(n * {side} + core_x) * 2 + tc"

    def stream(name, index, along, rectangle, origin):
        return f"""tile.for k to {steps} {{
          cb.reserve @{name}, 4
          tile.if ({along} eq {sender}) {{
            noc.read 2x2 @{name}[{index}] -> @{name}[tr * 2 + tc]
            noc.read_barrier
            semaphore.wait @{name}_ready for {others}
            {"noc.write_barrier" if steps * blocks > 1 else ""}
            noc.multicast 4 of @{name}[0] to [{rectangle}] count {others} linked
            {"noc.flush" if target == "p150" else ""}
            semaphore.broadcast @{name}_sent to [{rectangle}] count {others}
            noc.flush
          }} else {{
            semaphore.increment @{name}_ready at [{origin}]
            semaphore.wait @{name}_sent for 1
          }}
          cb.push @{name}, 4
        }}"""

    def each_block(body):
        return f"tile.for m to {blocks} {{ tile.for n to {blocks} {{ {body} }} }}"

    read = stream("a", f"{row}, k * 2 + tc", "core_x", f"0, core_y, {last}, core_y", f"{sender}, core_y")
    write = stream("b", f"k * 2 + tr, {column}", "core_y", f"core_x, 0, core_x, {last}", f"core_x, {sender}")
    write += f"""
        cb.wait @c, 4
        noc.write 2x2 @c[tr * 2 + tc] -> @c[{row}, {column}]
        noc.flush
        cb.pop @c, 4"""
    multiply = f"""
        cb.reserve @c, 4
        tile.for k to {steps} {{
          cb.wait @a, 4
          cb.wait @b, 4
          dst.accumulate if (k ne 0)
          dst.compute 2x2 by 1x2 {{
            dst.matmul @a[tr * 2 + tk], @b[tk * 2 + tc] depth 2 -> d0
            dst.pack d0 -> @c[tr * 2 + tc]
          }}
          cb.pop @a, 4
          cb.pop @b, 4
        }}
        dst.overwrite
        cb.push @c, 4"""
    return f"""tile.kernel @k for {target} precision default {{
      tile.tensor @a input <bf16[{size}, {64 * steps}]> tiled in dram
      tile.tensor @b input <bf16[{64 * steps}, {size}]> tiled in dram
      tile.tensor @c output <bf16[{size}, {size}]> tiled in dram
      tile.program @p grid {side}x{side} fidelity HiFi2 dst bf16 threaded {{
        {" ".join(f"cb.buffer @{name} of 8 bf16" for name in "abc")}
        {" ".join(f"semaphore.declare @{name}_{use}" for name in "ab" for use in ("ready", "sent"))}
        tile.thread reader {{ {each_block(read)} noc.write_barrier noc.atomic_barrier }}
        tile.thread writer {{ {each_block(write)} noc.write_barrier noc.atomic_barrier }}
        tile.thread compute {{
          dst.startup @b, @a -> @c
          dst.init_matmul @a, @b by 1x2 stride 2
          {each_block(multiply)}
        }}
      }}
    }}"""


def matmul(**options):
    return parse_ir(matmul_text(**options))


def refusal(module):
    """The checker's message, or None if it accepts."""
    try:
        check_kernel(module)
    except KernelError as error:
        return error.diagnostics[0].message
    return None


def deletions(module):
    """Yields each synchronisation op while the module lacks it."""
    for op in ops_in(module, SYNCHRONISATION):
        place = InsertPoint.after(op)
        op.detach()
        yield op
        Rewriter.insert_op(op, place)


def changed_counts(module):
    """Yields each counted op while it counts one too few, and each that hands over while one too many."""
    for op in ops_in(module, cb.QueueOp | semaphore.WaitOp | noc.RectangleOp):
        field = next(name for name in ("count", "more", "tiles") if name in op.properties)
        right = op.properties[field]
        for change in (-1,) if isinstance(op, cb.ReserveOp | cb.WaitOp) else (-1, 1):
            op.properties[field] = (ExprAttr if isinstance(op, cb.QueueOp) else CountAttr)(
                right.data + change
            )
            yield op
        op.properties[field] = right


def swaps(module, matters=lambda first, second: True):
    """Yields neighbouring ops while they stand in the wrong order."""
    for op in list(module.walk()):
        following = op.next_op
        if following is not None and matters(op, following):
            op.detach()
            Rewriter.insert_op(op, InsertPoint.after(following))
            yield op, following
            op.detach()
            Rewriter.insert_op(op, InsertPoint.before(following))


def must_keep_order(first, second):
    """Whether two neighbours depend on each other in the compiler's protocol."""
    if isinstance(first, cb.ReserveOp | cb.WaitOp):
        return first.buffer.data in _buffers_used(second)
    if isinstance(second, cb.PushOp | cb.PopOp) and second.buffer.data in _buffers_used(first):
        return True
    pairs = (
        (noc.ReadOp, noc.ReadBarrierOp),
        (noc.WriteOp | noc.RectangleOp, noc.FlushOp),
        (semaphore.IncrementOp, semaphore.WaitOp),
        (semaphore.WaitOp, noc.MulticastOp),
        (noc.MulticastOp | noc.FlushOp, semaphore.BroadcastOp),
    )
    return any(isinstance(first, earlier) and isinstance(second, later) for earlier, later in pairs)


def _buffers_used(root):
    windows = [op.properties.get(name) for op in root.walk() for name in ("window", "lhs", "rhs")]
    return {window.data.symbol for window in windows if hasattr(getattr(window, "data", None), "symbol")}
