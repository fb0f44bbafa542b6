"""A 1024-cubed bf16 matmul with 2D multicast on 8x8 cores, for `tt-lang-sim` to run.

Like `tkc run`, it draws its inputs, runs every core's threads, and compares the result with float64.
"""

import torch
import ttl
import ttnn

SIZE, CORES, BLOCK = 1024, 8, 4
STEPS = SIZE // 32 // BLOCK


def tiles(block):
    return slice(block * BLOCK, (block + 1) * BLOCK)


def fetch_or_receive(net, tensor, row, col, block):
    def send(pipe):
        ttl.copy(tensor[tiles(row), tiles(col)], block).wait()
        ttl.copy(block, pipe).wait()

    net.if_src(send)
    net.if_dst(lambda pipe: ttl.copy(pipe, block).wait())


@ttl.operation(grid=(CORES, CORES))
def matmul(a, b, c):
    a_blocks, b_blocks, totals, c_blocks = (
        ttl.make_dataflow_buffer_like(tensor, shape=(BLOCK, BLOCK), block_count=2) for tensor in (a, b, c, c)
    )
    rows = ttl.PipeNet([ttl.Pipe((0, y), (slice(1, CORES), y)) for y in range(CORES)])
    columns = ttl.PipeNet([ttl.Pipe((x, 0), (x, slice(1, CORES))) for x in range(CORES)])

    @ttl.compute()
    def compute():
        with a_blocks.wait() as left, b_blocks.wait() as right, totals.reserve() as total:
            total.store(left @ right)
        for step in range(1, STEPS):
            into = c_blocks if step == STEPS - 1 else totals
            with (
                a_blocks.wait() as left,
                b_blocks.wait() as right,
                totals.wait() as old,
                into.reserve() as new,
            ):
                new.store(old + left @ right)

    @ttl.datamovement()
    def reader():
        x, _ = ttl.node(dims=2)
        for step in range(STEPS):
            with b_blocks.reserve() as block:
                fetch_or_receive(columns, b, step, x, block)

    @ttl.datamovement()
    def writer():
        x, y = ttl.node(dims=2)
        for step in range(STEPS):
            with a_blocks.reserve() as block:
                fetch_or_receive(rows, a, y, step, block)
        with c_blocks.wait() as block:
            ttl.copy(block, c[tiles(y), tiles(x)]).wait()


device = ttnn.open_device(device_id=0)
arrays = [torch.randn(SIZE, SIZE).bfloat16() for _ in range(2)] + [torch.zeros(SIZE, SIZE).bfloat16()]
tensors = [
    ttnn.from_torch(each, dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=device) for each in arrays
]
matmul(*tensors)
wanted = arrays[0].double() @ arrays[1].double()
error = (ttnn.to_torch(tensors[2]).double() - wanted).norm() / wanted.norm()
assert error < 1e-2, error
