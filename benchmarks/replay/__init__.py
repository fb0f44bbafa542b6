"""Predictors for published measurements from real cards: one module for each CSV file."""

from replay import dram_scaling, dram_wormhole, noc

DATASETS = (noc.DATASET, dram_scaling.DATASET, dram_wormhole.DATASET)
