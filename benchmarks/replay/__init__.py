"""Predictors for published measurements from real cards: one module for each source."""

from replay import dram_scaling, dram_wormhole, eltwise, matmul, noc, swiglu, ttnn_ops

DATASETS = (
    matmul.TUNED,
    matmul.DEFAULT,
    swiglu.DATASET,
    eltwise.DATASET,
    noc.DATASET,
    dram_scaling.DATASET,
    dram_wormhole.DATASET,
    ttnn_ops.DATASET,
)
