"""Rules of the cards that no simulator enforces, held in the printed code and in the modelled time."""

import re

import pytest
from acceptance.case import example

from tkc.backends.machine.timing.run import time_kernel
from tkc.backends.tensix.emit import emit

STORES = re.compile(r"tk::(gather_\w+|zero_padding)<")


@pytest.mark.parametrize(
    "case", [example("embedding"), example("matmul").sized(M=64, K=40, N=64)], ids=["gather", "padding"]
)
def test_a_data_movers_stores_land_before_it_pushes_or_multicasts(case):
    text = "".join(
        text for name, text in emit(case.using(grid=(2, 2)).module).items() if name.endswith("er.cpp")
    )
    starts = [found.end() for found in STORES.finditer(text)]
    following = {re.compile("await_stores|cb_push_back|tk::multicast").search(text, at)[0] for at in starts}
    assert following == {"await_stores"}


def test_throttling_slows_products_on_many_cores(monkeypatch):
    case = (
        example("matmul")
        .sized(M=1024, K=512, N=1024)
        .pinning("spread N over x, M over y; block M = 4, N = 4, K = 4")
    )
    many, few = case.module, case.using(grid=(2, 2)).module
    before = [time_kernel(module).modelled_us for module in (many, few)]
    monkeypatch.setenv("TT_MM_THROTTLE_PERF", "5")
    assert time_kernel(many).modelled_us > 1.5 * before[0]
    assert time_kernel(few).modelled_us == before[1]
