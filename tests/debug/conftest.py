import pytest

SOURCE = """\
dim M = 64, K = 96, N = 64
kernel layer(x: bf16[M, K], w: bf16[K, N]) -> (y: bf16[M, N]) {
    h = x @ w  # </script><b id="injected">
    y = relu(h)
}
schedule layer { grid 2x1; fuse h; spread M over x; block M = 1, N = 2, K = 1; sender w = first }
"""


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("debug") / "layer.tk"
    path.write_text(SOURCE)
    return path
