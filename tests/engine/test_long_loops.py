"""Leaving out the repeats of a long loop never changes the checker's verdict."""

import pytest
from engine.programs import changed_counts, deletions, matmul, matmul_text, refusal, swaps

from tkc.backends.machine.checks.lockstep import Lockstep
from tkc.backends.machine.checks.windows import Windows
from tkc.dialects.text import parse_ir


def test_the_verdict_is_that_of_a_whole_run(monkeypatch):
    module = matmul(steps=10, sender="k mod 2")

    def verdicts():
        return [refusal(module) is None for way in (deletions, changed_counts, swaps) for _ in way(module)]

    shortened = verdicts()
    monkeypatch.setattr(Lockstep, "pauses", lambda self, loop: False)
    assert shortened == verdicts()
    assert True in shortened and False in shortened


@pytest.mark.parametrize("sender", ["0", "k mod 2"])
def test_the_work_does_not_grow_with_the_loops(sender, monkeypatch):
    pushes, push = [], Windows.push
    monkeypatch.setattr(Windows, "push", lambda *arguments: pushes.append(push(*arguments)))
    assert refusal(matmul(blocks=20, steps=1000, sender=sender)) is None
    assert len(pushes) < 4000


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("noc.read_barrier", "tile.if (k ne 613) { noc.read_barrier }", "may still be writing"),
        ("noc.read_barrier", "tile.if (k + m * 1000 + core_y ne 5613) { noc.read_barrier }", "may still be"),
        ("noc.read_barrier", "tile.if (k mod 300 ne 299) { noc.read_barrier }", "may still be writing"),
        ("cb.wait @a, 4", "cb.wait @a, 4 - k floordiv 999", "but 3 are awaited"),
        ("@a[tr * 2 + tk]", "@a[tr * 2 + tk + n floordiv 6]", "uses tiles 1 to 4"),
        ("if (k ne 0)", "if (k + n floordiv 5 ne 0)", "is added to before"),
        ("k * 2 + tc]", "k * 2 + tc + k floordiv 999]", "is outside `a`"),
        ("-> @c[(m", "-> @c[(min(m, 6)", "a race on"),
    ],
)
def test_a_fault_in_one_late_iteration_is_found(right, wrong, message):
    steps = 2 if message == "a race on" else 1000
    assert message in refusal(parse_ir(matmul_text(blocks=8, steps=steps).replace(right, wrong)))


@pytest.mark.parametrize(("rounds", "message"), [(100, None), (200, "takes `sent` from 200 to 101")])
def test_semaphores_count_the_iterations_that_are_left_out(rounds, message):
    """Each row has a loop of its own, and then one core broadcasts to both."""

    def loop(row, count):
        return f"""tile.if (core_y eq {row}) {{ tile.for k to {count} {{
          tile.if (core_x eq 0) {{
            semaphore.wait @ready for 1
            semaphore.broadcast @sent to [0, {row}, 1, {row}] count 1
            noc.write_barrier
          }} else {{
            semaphore.increment @ready at [0, {row}]
            semaphore.wait @sent for 1
          }}
        }} }}"""

    text = f"""tile.kernel @k for n150 precision default {{
      tile.program @p grid 2x2 fidelity LoFi dst bf16 threaded {{
        semaphore.declare @ready semaphore.declare @sent semaphore.declare @done
        tile.thread reader {{
          {loop(0, 100)}
          {loop(1, rounds)}
          tile.if (core_x + core_y eq 0) {{
            semaphore.wait @done for 3
            semaphore.broadcast @sent to [0, 0, 1, 1] count 3
          }} else {{
            semaphore.increment @done at [0, 0]
            semaphore.wait @sent for 1
          }}
          noc.write_barrier noc.atomic_barrier
        }}
      }}
    }}"""
    found = refusal(parse_ir(text))
    assert found is None if message is None else message in found
