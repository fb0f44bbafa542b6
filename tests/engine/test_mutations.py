"""The checker refuses a program that lacks any one synchronisation op, miscounts, or is out of order."""

import pytest
from engine.programs import changed_counts, deletions, matmul, must_keep_order, refusal, swaps

from tkc.dialects.text import print_ir


def survivors(module):
    assert refusal(module) is None
    found = [f"without {print_ir(op)}" for op in deletions(module) if not refusal(module)]
    found += [f"with {print_ir(op)}" for op in changed_counts(module) if not refusal(module)]
    found += [f"{b.name} before {a.name}" for a, b in swaps(module, must_keep_order) if not refusal(module)]
    return found


@pytest.mark.parametrize(
    ("steps", "sender", "target"), [(1, "0", "n150"), (1, "0", "p150"), (3, "k mod 2", "p150")]
)
def test_a_hand_written_matmul(steps, sender, target):
    assert survivors(matmul(steps=steps, sender=sender, target=target)) == []
