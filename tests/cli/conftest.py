import pytest

SAXPY = """dim M = 40, N = 50
kernel saxpy(x: bf16[M, N], n: i32[N], alpha: f32 = 2) -> (y: bf16[M, N]) { y = alpha * x + n }
schedule saxpy { grid 1x1; spread M over all; block M = 1, N = 2 }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test runs in a folder of its own, which holds the kernel `k.tk`."""
    (tmp_path / "k.tk").write_text(SAXPY)
    monkeypatch.chdir(tmp_path)
    return tmp_path
