import json
import subprocess
import sys
from pathlib import Path

import pytest
from replay import eltwise, matmul, swiglu, ttnn_ops

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "silicon.py"
COLUMNS = "arch,op,noc,issuing_cores,rect,loopback,count,bytes"
ROWS = ["wormhole,dram_read_interleaved,0,20,,,7,3000", "blackhole,mcast_linked,1,1,3x4,0,5,20000"]


def replay(directory, lines):
    (directory / "noc.csv").write_text("\n".join(lines))
    return subprocess.run(
        [sys.executable, SCRIPT, "--data", directory, "--json"], capture_output=True, text=True
    )


def test_predictions_need_no_measured_column_and_ignore_one(tmp_path):
    without = json.loads(replay(tmp_path, [COLUMNS, *ROWS]).stdout)
    assert len(without["noc"]) == len(ROWS)
    measured = [f"{COLUMNS},cycles", f"{ROWS[0]},1", f"{ROWS[1]},hidden"]
    assert json.loads(replay(tmp_path, measured).stdout) == without


def test_a_row_that_cannot_be_replayed_is_named_and_spares_the_others(tmp_path):
    result = replay(tmp_path, [COLUMNS, ROWS[0], ROWS[0].replace("wormhole", "grayskull")])
    assert result.returncode == 1
    assert result.stderr.startswith("noc.csv:3: cannot replay")
    good, bad = json.loads(result.stdout)["noc"]
    assert good > 0 and bad is None


@pytest.mark.parametrize(
    ("dataset", "row"),
    [
        (matmul.TUNED, "p100,3,2,256,384,192,bfp8_b,HiFi3,L1,L1,DRAM,2,4,2,2,2,1,2"),
        (matmul.DEFAULT, "n300,8,7,100,70,5000,fp32,HiFi4"),
        (swiglu.DATASET, "96,160,352,fused"),
        (swiglu.DATASET, "96,160,352,composite"),
    ],
)
def test_an_unfamiliar_row_is_predicted(dataset, row):
    assert dataset.predict(dict(zip(dataset.inputs, row.split(","), strict=True))) > 0


def test_an_op_that_tkc_cannot_spell_costs_its_traffic():
    def predict(op):
        row = {"arch": "wormhole", "dtype": "bf16", "op": op, "inputs": "2", "elements": "65536"}
        return eltwise.DATASET.predict(row)

    assert predict("never heard of") == predict("add") < predict("pow")


_SHARDED_SUM = {
    "profile": "p100",
    "arch": "blackhole",
    "op": "Binary",
    "fidelity": "HiFi4",
    **{f"{name}_shape": "1x1x128x64" for name in ("in0", "in1", "out")},
    **{f"{name}_dtype": "BFLOAT8_B" for name in ("in0", "in1", "out")},
    **{f"{name}_memory": "L1_HEIGHT_SHARDED" for name in ("in0", "in1", "out")},
    "in2_shape": "",
    "config": "ADD RELU",
}


def test_a_profiled_op_keeps_its_formats_and_places():
    text = ttnn_ops.source(_SHARDED_SUM)
    assert (
        "y = relu(((a) + b))" in text
        and "place b = shards 1x2 on 11x10" in text
        and "a: bfp8[128, 64]" in text
    )
    assert ttnn_ops.DATASET.predict(_SHARDED_SUM) > 0 and ttnn_ops.stand_in(_SHARDED_SUM) is None


def test_a_profiled_op_that_tkc_cannot_express_is_listed(tmp_path):
    rows = [_SHARDED_SUM | {"kernel_ns": "100"}, _SHARDED_SUM | {"config": "ATAN", "kernel_ns": "100"}]
    (tmp_path / "ttnn_ops.csv").write_text(
        "\n".join(map(",".join, [rows[0], *(row.values() for row in rows)]))
    )
    report = subprocess.check_output([sys.executable, SCRIPT, "--data", tmp_path], text=True)
    assert "ttnn_ops.csv:2: Binary takes" in report
    assert "ttnn_ops.csv:3: Binary is left out: the language has no atan" in report
