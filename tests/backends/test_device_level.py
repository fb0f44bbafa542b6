import numpy as np
import pytest
from hand_written import kernel, matmul, random_inputs, relative_error

from tkc.backends.numpy import check_indices, run
from tkc.backends.numpy.blocks import BLOCK_MEANINGS
from tkc.backends.numpy.compute import COMPUTE_MEANINGS
from tkc.backends.numpy.device import MOVER_MEANINGS, TRANSFER_MEANINGS
from tkc.backends.numpy.kernel import KERNEL_MEANINGS
from tkc.backends.sim import simulate
from tkc.base.diagnostics import KernelError
from tkc.base.formats import DType
from tkc.base.rounding import round_to, truncate
from tkc.dialects import cb, noc, semaphore, tile
from tkc.dialects.text import DIALECTS

V, N = "!tile.vector<f32>", "!tile.vector<i32>"


def simulated(module, inputs, scalars):
    return simulate(module, inputs, scalars).outputs


on_both = pytest.mark.parametrize("backend", [run, simulated])


def test_every_op_has_a_meaning():
    without_data = (
        tile.CompositeOp,  # It is spelt out before any backend sees it.
        tile.KernelOp,
        tile.LaunchOp,
        tile.ThreadOp,
        cb.BufferOp,
        cb.QueueOp,
        noc.BarrierOp,
        *semaphore.SEMAPHORE_DIALECT.operations,
    )
    known = {*KERNEL_MEANINGS, *BLOCK_MEANINGS, *COMPUTE_MEANINGS, *TRANSFER_MEANINGS, *MOVER_MEANINGS}
    ops = {op for dialect in DIALECTS for op in dialect.operations}
    assert {op for op in ops if not issubclass(op, without_data)} == known


def one_tile(steps, x="f32[32, 64]", held="f32 direct", dst="f32", fill="noc.read 1x2 @x[0, tc] -> @x[tc]"):
    """Fills two tiles from `x`, and makes one tile of `y` from them."""
    return kernel(f"""
      tile.tensor @x input <{x}> tiled in dram
      tile.tensor @y output <f32[32, 32]> tiled in dram
      tile.parameter @alpha = 3.0
      tile.program @p grid 1x1 fidelity HiFi3 dst {dst} {{
        cb.buffer @x of 2 {held}
        cb.buffer @y of 1 f32
        cb.buffer @scratch of 4 bf16
        tile.thread reader {{ cb.reserve @x, 2  {fill}  noc.read_barrier  cb.push @x, 2 }}
        cb.wait @x, 2
        cb.reserve @y, 1
        dst.compute 1x1 by 1x1 {{ {steps}  dst.pack d0 -> @y[0] }}
        cb.push @y, 1
        cb.pop @x, 2
        tile.thread writer {{
          cb.wait @y, 1  noc.write 1x1 @y[0] -> @y[0, 0]  noc.write_barrier  cb.pop @y, 1
        }}
      }}""")


def x_and_y(backend, module):
    inputs = random_inputs(module)
    return inputs["x"], backend(module, inputs, {})["y"]


@on_both
@pytest.mark.parametrize(
    ("steps", "formula"),
    [
        ("dst.unpack @x[1] flipped -> d0", lambda x: x[:, 32:].T),
        ("dst.unpack @x[0] -> d0  dst.spread d0 over cols", lambda x: x[:, :1]),
        ("dst.combine add @x[tk] depth 2 -> d0 using d1", lambda x: x[:, :32] + x[:, 32:]),
        (
            "dst.unpack @x[0] -> d0  dst.mask d0 keep (row < 5) else -inf  dst.fold maximum d0 over rows",
            lambda x: x[:5, :32].max(0),
        ),
        (
            f"""dst.unpack @x[0] -> d1
            dst.sfpu {{ %n = tile.iota row * 32 + col : {N}  dst.store %n -> d0 : {N} }}
            dst.mask d0 integers keep (col < 2) else 0.0
            dst.fold iadd d0 over cols
            dst.sfpu {{
              %n = dst.load d0 : {N}
              %x = dst.load d1 : {V}
              %alpha = tile.scalar (neg @alpha) : {V}
              %f = tile.map to_float(%n) : {N} -> {V}
              %y = tile.map maximum(%x, %alpha) : {V}, {V} -> {V}
              %z = tile.map add(%y, %f) : {V}, {V} -> {V}
              dst.store %z -> d0 : {V}
            }}""",
            lambda x: np.maximum(x[:, :32], -3) + np.arange(1, 2048, 64, np.float32)[:, None],
        ),
    ],
)
def test_each_step(backend, steps, formula):
    x, y = x_and_y(backend, one_tile(steps))
    np.testing.assert_array_equal(y, np.broadcast_to(formula(x), y.shape))


@on_both
def test_padding_and_skipped_tiles_are_poison_until_zeroed(backend):
    read = "noc.read 1x2 @x[0, tc] clipped -> @x[tc]  noc.read_barrier"
    steps = "dst.combine add @x[tk] depth 2 -> d0 using d1"
    assert np.isnan(x_and_y(backend, one_tile(steps, "f32[32, 20]", fill=read))[1]).all()
    zeroed = f"{read}  cb.zero_padding 1x2 @x[tc] keep (tc * 32 + col < 20)"
    x, y = x_and_y(backend, one_tile(steps, "f32[32, 20]", fill=zeroed))
    assert np.array_equal(y, np.pad(x, [(0, 0), (0, 12)]))


@on_both
def test_a_gather_leaves_anything_outside_the_tensor(backend):
    fill = "noc.gather 1x1 @x[row + 1, col * 2] -> @x[0] through @scratch"
    x, y = x_and_y(backend, one_tile("dst.unpack @x[0] -> d0", "f32[30, 50]", fill=fill))
    assert np.array_equal(y, np.pad(x[1:, ::2], [(0, 3), (0, 7)], constant_values=np.nan), equal_nan=True)


@pytest.mark.parametrize(
    ("fill", "message"),
    [
        ("noc.read 1x2 @x[0, tc + 1] -> @x[tc]", "outside `x`"),
        ("noc.read 1x2 @x[0, tc] -> @x[tc + 1]", "slots 1 to 2 of `x`, which has 2"),
        ("noc.read 1x2 @x[0, tc] -> @x[tc - 1]", "slots -1 to 0"),
    ],
)
def test_a_transfer_out_of_range_is_refused(fill, message):
    with pytest.raises(KernelError, match=message):
        x_and_y(run, one_tile("dst.unpack @x[0] -> d0", fill=fill))


@pytest.mark.parametrize(
    ("held", "dst", "bits"), [("f32 direct", "f32", 23), ("f32", "f32", 10), ("f32", "bf16", 7)]
)
def test_only_sim_truncates_what_it_unpacks(held, dst, bits):
    module = one_tile("dst.unpack @x[0] -> d0", held=held, dst=dst)
    x, y = x_and_y(simulated, module)
    assert np.array_equal(y, truncate(x, bits)[:, :32])
    assert np.array_equal(x_and_y(run, module)[1], x[:, :32])


@pytest.mark.parametrize(
    "steps",
    [
        "dst.combine add @x[tk] depth 2 -> d0 using d1",
        f"dst.sfpu {{ %c = tile.constant 257.0 : {V}  dst.store %c -> d0 : {V} }}",
    ],
)
def test_narrow_dst_rounds_ties_away(steps):
    x = np.repeat(np.float32([256, 1]), 32) * np.ones((32, 1), np.float32)
    assert (simulated(one_tile(steps, held="f32", dst="bf16"), {"x": x}, {})["y"] == 258).all()


def test_numpy_multiplies_exactly_whatever_the_fidelity():
    module = matmul(6, 8, 2, cores=3, steps=4, fidelity="LoFi", dst="bf16", result="f32")
    inputs = random_inputs(module)
    assert relative_error(run(module, inputs, {})["c"], inputs["a"].astype(float) @ inputs["b"]) < 1e-6


def test_sim_gives_the_same_bits_in_any_interleaving():
    module = matmul(6, 8, 2, cores=3, steps=4)
    inputs = random_inputs(module)
    first, *others = (simulate(module, inputs, {}, seed=seed) for seed in (None, 1, 2, 3))
    assert relative_error(first.outputs["c"], inputs["a"] @ inputs["b"]) < 5e-3
    assert all(np.array_equal(first.outputs["c"], other.outputs["c"]) for other in others)
    assert first.timing.dram_read_bytes == (6 * 8 + 8 * 2) * 2048 and first.timing.modelled_us > 0


def test_a_missing_barrier_shows_in_some_interleaving():
    module = matmul(1, 4, 1, steps=4)
    next(op for op in module.walk() if isinstance(op, noc.ReadBarrierOp)).detach()
    inputs = random_inputs(module)
    assert not all(np.isfinite(simulate(module, inputs, {}, seed=n).outputs["c"]).all() for n in range(8))


# ttnn.matmul's errors on ttsim's Wormhole, for the same inputs and settings.
@pytest.mark.parametrize(
    ("fidelity", "dst", "operands", "result", "on_chip"),
    [
        ("HiFi3", "f32", "bf16", "bf16", 1.68e-03),
        ("HiFi3", "f32", "bf16", "f32", 3.19e-04),
        ("HiFi2", "bf16", "bf16", "bf16", 2.34e-02),
        ("HiFi2", "bf16", "bf16", "f32", 2.34e-02),
        ("LoFi", "bf16", "bfp8", "bf16", 1.79e-02),
        ("LoFi", "f32", "bfp8", "f32", 1.86e-02),
        ("LoFi", "bf16", "bfp4", "bf16", 3.27e-02),
        ("LoFi", "f32", "bfp4", "f32", 0.00e00),
        ("HiFi2", "f32", "bfp8", "f32", 2.49e-04),
        ("HiFi2", "f32", "bfp8", "bfp8", 8.19e-03),
        ("LoFi", "f32", "bfp4", "bfp4", 2.11e-01),
    ],
)
def test_sim_errs_as_much_as_the_chip(fidelity, dst, operands, result, on_chip):
    module = matmul(8, 32, 8, fidelity=fidelity, dst=dst, operands=operands, result=result)
    inputs = random_inputs(module)
    found = relative_error(simulated(module, inputs, {})["c"], inputs["a"].astype(float) @ inputs["b"])
    assert on_chip / 1.5 <= found <= on_chip * 1.5


@pytest.mark.parametrize(("dst", "total"), [("f32", 6144), ("bf16", 8192)])
def test_a_long_sum_of_ones_drifts_only_in_narrow_dst(dst, total):
    module = matmul(1, 192, 1, fidelity="HiFi2", dst=dst)
    ones = {name: np.ones_like(array) for name, array in random_inputs(module).items()}
    assert (simulated(module, ones, {})["c"] == total).all()


def test_a_product_with_the_identity_is_exact():
    module, identity = matmul(2, 2, 2, result="f32"), np.eye(64, dtype=np.float32)
    x = round_to(np.random.default_rng(0).standard_normal((64, 64)), DType.BF16)
    assert np.array_equal(simulated(module, {"a": x, "b": identity}, {})["c"], x)
    assert np.array_equal(simulated(module, {"a": identity, "b": x}, {})["c"], x)


def test_sim_checks_gather_indices_with_the_source_but_cannot_run_it():
    source = kernel("""tile.tensor @x input <f32[32, 64]> tiled in dram
        %x = tile.load @x : !tile.tensor<f32[32, 64]>
        %n = tile.iota d.0 * 16 : !tile.tensor<i32[3]>
        %y = tile.gather %x[%n] : !tile.tensor<f32[32, 64]>, !tile.tensor<i32[3]>
            -> !tile.tensor<f32[3, 64]>""")
    with pytest.raises(KernelError, match=r"index 32 at position \[2\] is out of range"):
        check_indices(source, random_inputs(source), {})
    with pytest.raises(KernelError, match="cannot run on a core"):
        simulate(source, random_inputs(source), {})


@on_both
def test_looked_up_tiles_packed_onto_one_slot_add_up(backend):
    module = kernel("""
      tile.tensor @t input <f32[100]> tiled in dram
      tile.tensor @n input <i32[32, 96]> tiled in dram
      tile.tensor @y output <f32[32, 32]> tiled in dram
      tile.program @p grid 1x1 fidelity HiFi3 dst f32 {
        cb.buffer @n of 3 i32
        cb.buffer @t of 3 f32 direct
        cb.buffer @y of 1 f32
        cb.buffer @scratch of 4 bf16
        tile.thread reader {
          cb.reserve @n, 3  noc.read 1x3 @n[0, tc] -> @n[tc]  noc.read_barrier  cb.push @n, 3  cb.wait @n, 3
          cb.reserve @t, 3  noc.gather 1x3 @t[0, lookup.0] with (@n[tc]) -> @t[tc] through @scratch
          cb.push @t, 3  cb.pop @n, 3
        }
        cb.wait @t, 3  cb.reserve @y, 1
        dst.compute 1x1 by 1x1 { dst.unpack @t[0] -> d0  dst.pack d0 -> @y[0] }
        dst.accumulate if (core_x eq 0)
        dst.compute 1x2 by 1x1 { dst.unpack @t[tc + 1] -> d0  dst.pack d0 -> @y[0] }
        dst.overwrite  cb.push @y, 1  cb.pop @t, 3
        tile.thread writer {
          cb.wait @y, 1  noc.write 1x1 @y[0] -> @y[0, 0]  noc.write_barrier  cb.pop @y, 1
        }
      }""")
    table, n = np.arange(100, dtype=np.float32) ** 2, np.random.default_rng(0).integers(0, 100, (32, 96))
    found = backend(module, {"t": table, "n": n.astype(np.int32)}, {})["y"]
    assert np.array_equal(found, table[n].reshape(32, 3, 32).sum(1))
