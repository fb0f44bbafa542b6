"""Threaded, allocated IR written by hand, for the tests of the Tensix backend."""

from tkc.dialects.text import parse_ir

VECTOR = "!tile.vector<f32>"

# y = (x @ w) * (1 - alpha). Each of three cores owns a row of tiles, and core 0 multicasts w.
SCALED_PRODUCT = f"""
tile.kernel @KERNEL for TARGET precision default {{
  tile.tensor @LEFT input <bf16[70, 64]> tiled in dram
  tile.tensor @RIGHT input <bf16[64, 64]> tiled in l1
  tile.tensor @RESULT output <bf16[70, 64]> tiled in dram
  tile.parameter @SCALAR = 0.5
  tile.program @KERNEL grid 3x1 fidelity HiFi3 dst f32 threaded {{
    cb.buffer @LEFT of 2 bf16 number 0 offset 0
    cb.buffer @RIGHT of 4 bf16 number 1 offset 4096
    cb.buffer @SUM of 2 f32 direct number 2 offset 12288
    cb.buffer @RESULT of 2 bf16 number 3 offset 20480
    semaphore.declare @READY number 0
    semaphore.declare @SENT number 1
    tile.thread reader {{
      cb.reserve @LEFT, 2
      noc.read 1x2 @LEFT[core_x, tc] -> @LEFT[tc]
      noc.read_barrier
      cb.push @LEFT, 2
      tile.for LOOP to 2 {{
        cb.reserve @RIGHT, 2
        tile.if (core_x eq 0) {{
          noc.read 1x2 @RIGHT[LOOP, tc] -> @RIGHT[tc]
          noc.read_barrier
          semaphore.wait @READY for 2
          noc.multicast 2 of @RIGHT[0] to [0, 0, 2, 0] count 3 loopback linked
          noc.flush
          semaphore.broadcast @SENT to [0, 0, 2, 0] count 3 loopback
          noc.write_barrier
        }} else {{
          semaphore.increment @READY at [0, 0]
          semaphore.wait @SENT for 1
        }}
        cb.push @RIGHT, 2
      }}
      noc.atomic_barrier
    }}
    tile.thread writer {{
      cb.wait @RESULT, 2
      noc.write 1x2 @RESULT[tc] -> @RESULT[core_x, tc]
      noc.write_barrier
      cb.pop @RESULT, 2
    }}
    tile.thread compute {{
      dst.startup @RIGHT, @LEFT -> @SUM
      dst.init_matmul @LEFT, @RIGHT by 1x2 stride 1
      cb.wait @LEFT, 2
      cb.reserve @SUM, 2
      tile.for LOOP to 2 {{
        cb.wait @RIGHT, 2
        dst.accumulate if (0 < LOOP)
        dst.compute 1x2 by 1x2 {{
          dst.matmul @LEFT[LOOP], @RIGHT[tc] depth 1 -> d0
          dst.pack d0 -> @SUM[tc]
        }}
        cb.pop @RIGHT, 2
      }}
      dst.overwrite
      cb.push @SUM, 2
      cb.pop @LEFT, 2
      cb.wait @SUM, 2
      cb.reserve @RESULT, 2
      dst.format srca @SUM
      dst.format pack @RESULT
      dst.init_unpack @SUM
      dst.init_sfpu
      dst.compute 1x2 by 1x2 attributes {{label = "LABEL"}} {{
        dst.unpack @SUM[tc] -> d0
        dst.sfpu {{
          %0 = dst.load d0 {{label = "LABEL"}} : {VECTOR}
          %1 = tile.scalar (sub 1.0 @SCALAR) : {VECTOR}
          %2 = tile.map mul(%0, %1) : {VECTOR}, {VECTOR} -> {VECTOR}
          dst.store %2 -> d0 : {VECTOR}
        }}
        dst.pack d0 -> @RESULT[tc]
      }}
      cb.push @RESULT, 2
      cb.pop @SUM, 2
    }}
  }}
}}
"""

PLAIN_NAMES = {
    "KERNEL": "scaled",
    "LEFT": "x",
    "RIGHT": "w",
    "RESULT": "y",
    "SUM": "product",
    "SCALAR": "alpha",
    "READY": "ready",
    "SENT": "sent",
    "LOOP": "k",
    "LABEL": "scaled_sum",
}

HOSTILE_NAMES = {
    "KERNEL": '"../namespace"',
    "LEFT": "wait_front",
    "RIGHT": "noc_index",
    "RESULT": '"Wait.Front */ \\22\\0A#error"',
    "SUM": "MATH",
    "SCALAR": "float",
    "READY": "v_endif",
    "SENT": "grid",
    "LOOP": "tile",
    "LABEL": "int32_t\\0A#error \\\\",
}


def scaled_product(names=PLAIN_NAMES, target="n150", file="scaled.tk"):
    text = SCALED_PRODUCT.replace("TARGET", target)
    for placeholder, name in names.items():
        text = text.replace(placeholder, name)
    return parse_ir(f"builtin.module {{{text}}}", file)


def one_thread(body, thread="reader", tensor="bf16[100, 100]"):
    """A program on 4x2 cores with the tensor `a`, and the buffers `a`, `indices` and `scratch`."""
    return parse_ir(f"""builtin.module {{ tile.kernel @k for n150 precision default {{
      tile.tensor @a inout <{tensor}> tiled in dram
      tile.program @p grid 4x2 fidelity HiFi3 dst f32 threaded {{
        cb.buffer @a of 8 {tensor.split("[")[0]} number 0
        cb.buffer @indices of 8 i32 number 1
        cb.buffer @scratch of 4 bf16 number 2
        tile.thread {thread} {{ {body} }}
      }}
    }} }}""")
