"""Small jobs whose counts are round numbers. Expected values are those derived in docs/training.md."""

import polars as pl
import pytest

import workbench as wb

SHAPE = {"layers": 4, "hidden": 1000, "mlp_hidden": 2000, "sequence": 500, "vocabulary": 3000}
DENSE, EXPERTS = wb.ModelShape(**SHAPE), wb.ModelShape(**SHAPE, experts=4, experts_per_token=2)
ACTIVATIONS = 500 * 1000 * 2
ATTENTION, MLP, TABLE = 4e6, 6e6, 3e6
LAYER_FLOPS, OUTPUT_FLOPS = 500 * 2 * (ATTENTION + MLP + 500 * 1000), 500 * 2 * TABLE
RATE = 50e9
FABRIC = wb.clos(16, 16, latency_us=0)
FREE = wb.clos(16, 16, spines=0, link_gbps=1e8, latency_us=0)


def hosts(count):
    """Eight GPUs each, with 450 GB/s between them and a NIC of `RATE` for each."""
    return wb.clos(count, count, 0, latency_us=0, gpus_per_host=8, nics_per_host=8, scale_up_gbps=3600)


def exposed(step, fabric=FABRIC):
    result = wb.simulate(fabric, step, "spray")
    table = wb.exposed_communication(result)
    assert table["exposed_s"].sum() == pytest.approx(result.jct_s)
    return dict(table.select("dimension", "exposed_s").rows())


def moved(step, fabric=FABRIC):
    """The bytes that all GPUs send, by dimension."""
    return dict(wb.simulate(fabric, step, "spray").flows.group_by("name").agg(pl.sum("bytes")).rows())
