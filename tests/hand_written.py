"""Device programs written by hand, and inputs for them, to test the interpreters without the passes."""

import numpy as np

from tkc.base.rounding import round_to
from tkc.dialects import tile
from tkc.dialects.text import parse_ir


def kernel(body):
    return parse_ir(
        f"builtin.module {{ tile.kernel @k for n150 precision default {{\n{body}\n}} }}", "k.mlir"
    )


def random_inputs(module, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: round_to(rng.standard_normal(op.type.data.shape), op.type.data.dtype)
        for name, op in tile.kernel_of(module).tensors.items()
        if op.role.data in ("input", "inout")
    }


def relative_error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


def matmul(m, k, n, *, cores=1, steps=1, fidelity="HiFi3", dst="f32", operands="bf16", result="bf16"):
    """`c = a @ b`, with sizes in tiles. Core 0 multicasts `b`, and the packer adds up the `steps` of K."""
    rows, depth, others = m // cores, k // steps, cores - 1
    share_b = f"""
        tile.if (core_x eq 0) {{
          semaphore.wait @ready for {others}
          noc.multicast {depth * n} of @b[0] to [1, 0, {others}, 0] count {others}
          noc.flush
          semaphore.broadcast @sent to [1, 0, {others}, 0] count {others}
          noc.write_barrier
        }} else {{
          semaphore.increment @ready at [0, 0]
          semaphore.wait @sent for 1
          noc.atomic_barrier
        }}"""
    return kernel(f"""
      tile.tensor @a input <{operands}[{m * 32}, {k * 32}]> tiled in dram
      tile.tensor @b input <{operands}[{k * 32}, {n * 32}]> tiled in dram
      tile.tensor @c output <{result}[{m * 32}, {n * 32}]> tiled in dram
      tile.program @p grid {cores}x1 fidelity {fidelity} dst {dst} threaded {{
        cb.buffer @a of {2 * rows * depth} {operands}
        cb.buffer @b of {2 * depth * n} {operands}
        cb.buffer @c of {rows * n} {result}
        semaphore.declare @ready
        semaphore.declare @sent
        tile.thread reader {{
          tile.for k to {steps} {{
            cb.reserve @a, {rows * depth}
            cb.reserve @b, {depth * n}
            noc.read {rows}x{depth} @a[core_x * {rows} + tr, k * {depth} + tc] -> @a[tr * {depth} + tc]
            tile.if (core_x eq 0) {{
              noc.read {depth}x{n} @b[k * {depth} + tr, tc] -> @b[tr * {n} + tc]
            }}
            noc.read_barrier
            {share_b if others else ""}
            cb.push @a, {rows * depth}
            cb.push @b, {depth * n}
          }}
        }}
        tile.thread compute {{
          cb.reserve @c, {rows * n}
          tile.for k to {steps} {{
            cb.wait @a, {rows * depth}
            cb.wait @b, {depth * n}
            dst.accumulate if (k ne 0)
            dst.compute {rows}x{n} by 1x1 {{
              dst.matmul @a[tr * {depth} + tk], @b[tk * {n} + tc] depth {depth} -> d0
              dst.pack d0 -> @c[tr * {n} + tc]
            }}
            cb.pop @a, {rows * depth}
            cb.pop @b, {depth * n}
          }}
          dst.overwrite
          cb.push @c, {rows * n}
        }}
        tile.thread writer {{
          cb.wait @c, {rows * n}
          noc.write {rows}x{n} @c[tr * {n} + tc] -> @c[core_x * {rows} + tr, tc]
          noc.write_barrier
          cb.pop @c, {rows * n}
        }}
      }}""")
