"""The claims of docs/validation.md about routing and flow times."""

import polars as pl
import pytest

from benchmarks import packet_level
from tests.support import sample


@pytest.fixture(autouse=True)
def _samples():
    sample("packet-level/routing.csv")


def test_adaptive_is_within_a_tenth_of_adaptive_switches_and_of_spraying_with_trimming():
    runs = packet_level.spread_rows().filter((pl.col("routing") == "adaptive") | (pl.col("queues") == "trim"))
    assert set(runs["uplink_factor"]) == {0, 0.5, 1}
    assert runs["adaptive_error"].abs().max() < 0.1


def test_spray_stands_for_blind_lossless_spraying():
    runs = packet_level.spread_rows().filter(routing="spray", queues="pfc")
    assert runs["spray_error"].abs().max() < 0.05


@pytest.mark.slow
def test_flow_times_are_close_from_100_kb_up_and_short_flows_tails_are_low():
    rows, short = packet_level.arrival_rows(), pl.col("sizes") == "under 100 kB"
    assert rows.filter(~short)["median_error"].abs().max() < 0.06
    crowded = (pl.col("load") == 80) & (pl.col("sizes") == "100 kB to 1 MB")
    assert rows.filter(~short, ~crowded)["tail_error"].abs().max() < 0.05
    assert -0.17 < rows.filter(crowded)["tail_error"].item() < 0
    assert rows.filter(short)["tail_error"].is_between(-0.35, -0.13).all()
