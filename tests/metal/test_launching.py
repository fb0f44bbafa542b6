"""Whatever is in L1, and whatever a tensor's quirks, a launch is right or is refused."""

import numpy as np
import pytest
from acceptance.case import Case, example
from acceptance.launching import HOLE, RELAUNCHED

import tkc
from tkc.backends.tensix import launch
from tkc.backends.tensix.emit import emit
from tkc.runtime.execution import device_options

ttnn = pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

from metal.test_api import RUNS, assert_holds, sharded, upload  # noqa: E402

RANDOM = np.random.default_rng(0)
A, B = RANDOM.integers(-2, 3, (2, 64, 64))


@pytest.fixture
def load(tmp_path):
    def loaded(case):
        (tmp_path / "k.tk").write_text(case.text)
        return tkc.load(tmp_path / "k.tk", grid=case.options.grid)

    return loaded


def launcher_of(case):
    return launch.Launcher(emit(case.using(**device_options(None, case.options.grid)).module).__getitem__)


def hold(kib):
    return upload(np.ones((kib * 16, 32)), sharded("HEIGHT", (0, 0, 0, 0), [kib * 16, 32]))


def test_a_freed_temporary_leaves_a_hole(load):
    x = RANDOM.integers(-30, 30, (32, 8960))
    assert_holds(load(HOLE)(upload(x)), 2 * (x - x.max()))


def test_temporaries_keep_out_of_the_models_holes(monkeypatch):
    case = (
        example("mlp")
        .sized(M=64, D=64, H=64, N=64)
        .using(grid=(2, 1))
        .pinning("spill h1; fuse h2; place h1 = l1")
    )
    launcher, addresses = launcher_of(case), {}
    (depth,) = (spec["l1_depth"] for spec in launcher.manifest["tensors"] if "l1_depth" in spec)
    gap, lowest = hold(64), hold(2)
    ttnn.deallocate(gap)
    monkeypatch.setattr(
        "tkc.backends.tensix.launch.program.Program.launch",
        lambda self, tensors, *_: addresses.update(
            {name: each.buffer_address() for name, each in tensors.items()}
        ),
    )
    launcher.launch({name: launcher.allocate(name, lowest.device()) for name in launcher.names("input")})
    assert lowest.buffer_address() - depth[1] <= addresses["h1"] < lowest.buffer_address()


def test_a_model_may_take_more_l1_between_calls(load):
    x = RANDOM.integers(-30, 30, (32, 4096))
    case = Case("kernel k(x: bf16[32, 4096]) -> (y: bf16[32, 4096]) { y = x - max(x) }", None).using(
        grid=(1, 1)
    )
    kernel, launcher = load(case), launcher_of(case)
    assert_holds(kernel(upload(x)), x - x.max())
    weights = hold(1300)
    assert_holds(kernel(upload(x)), x - x.max())
    assert_holds(kernel(upload(x)), x - x.max())
    with pytest.raises(launch.LaunchError, match="bytes of L1 below the lowest tensor"):
        launcher.launch({"x": upload(x)})
    assert_holds(weights, np.ones((1300 * 16, 32)))


@pytest.mark.parametrize(
    ("tile", "message"),
    [
        (ttnn.Tile([32, 32], transpose_tile=True), "in transposed tiles"),
        (ttnn.Tile([16, 32]), "tiles of 32x32"),
    ],
)
def test_other_tiles_are_refused_on_cold_and_warm_calls(load, tile, message):
    case = example("matmul").sized(M=64, K=64, N=64).using(grid=(1, 1))
    kernel, launcher, a, b = load(case), launcher_of(case), upload(A), upload(B)
    odd = ttnn.Tensor(B.astype(np.float32), ttnn.bfloat16, a.device(), ttnn.TILE_LAYOUT, tile=tile)
    for _ in ("cold", "warm"):
        for tensors in ({"a": a, "b": odd}, {"a": a, "b": b, "c": odd}):
            with pytest.raises(tkc.KernelError, match=message):
                kernel(a, tensors["b"], out=tensors.get("c"))
            with pytest.raises(launch.LaunchError, match=message):
                launcher.launch(tensors)
        for c in (
            kernel(a, b),
            kernel(a, b, out=upload(A)),
            launcher.launch({"a": a, "b": b, "c": upload(A)})["c"],
        ):
            assert_holds(c, A @ B)


def test_a_result_may_lie_beside_an_input_but_not_in_it(load):
    kernel = load(
        Case("dim M\nkernel k(x: bf16[M, 32]) -> (y: bf16[M, 32]) { y = x + 1 }", None).using(grid=(1, 1))
    )
    rows = 32 * launch.default_device().dram_grid_size().x
    whole = upload(np.zeros((4 * rows, 32)))
    x, inside, beside = (ttnn.narrow(whole, 0, start * rows, 2 * rows) for start in range(3))
    assert_holds(kernel(x, out=beside), np.ones((2 * rows, 32)))
    with pytest.raises(tkc.KernelError, match="or overlap it"):
        kernel(x, out=inside)


def test_products_are_throttled_as_ttnn_throttles_them(monkeypatch):
    a, b = RANDOM.integers(-1, 2, (2, 256, 256))
    case = example("matmul").sized(M=256, K=32, N=256).using(grid=(8, 7))
    defines, describe = [], ttnn.KernelDescriptor

    def recorded(**keywords):
        defines.extend(keywords["defines"])
        return describe(**keywords)

    recorded.SourceType = describe.SourceType
    monkeypatch.setattr(ttnn, "KernelDescriptor", recorded)
    monkeypatch.setenv("TT_MM_THROTTLE_PERF", "5")
    launcher = launcher_of(case.pinning("spread N over x, M over y; block M = 1, N = 1"))
    assert_holds(launcher.launch({"a": upload(a[:, :32]), "b": upload(b[:32])})["c"], a[:, :32] @ b[:32])
    assert defines == [("MM_THROTTLE", "5")]


def test_a_block_that_is_not_linked_to_its_flag(load):
    a, b = RANDOM.integers(-1, 2, (64, 640)), RANDOM.integers(-1, 2, (640, 64))
    pins = "spread N over x, M over y; block M = 1, N = 1, K = 10; sender a = first, b = first"
    case = example("matmul").sized(M=64, K=640, N=64).using(grid=(2, 2))
    launcher = launcher_of(case.pinning(f"{pins}; linked a = false, b = false"))
    assert_holds(launcher.launch({"a": upload(a), "b": upload(b)})["c"], a @ b)


@pytest.mark.parametrize("name", RELAUNCHED)
def test_a_program_that_is_launched_many_times(name):
    inputs = (case := RELAUNCHED[name]).inputs()
    results = launcher_of(case).run(inputs)
    if RUNS:
        case.check(inputs, results)
