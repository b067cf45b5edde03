"""Bottlenecks, failures and comparisons."""

import numpy as np
import polars as pl
import pytest

import workbench as wb
from tests.studies.cases import all_to_all, sprayed_s


def flow(source, target, **options):
    return wb.flows({"source": [f"host{source}"], "target": [f"host{target}"], "bytes": [1e9]}, **options)


def test_each_step_has_its_own_tier_and_the_upgrade_ends_where_the_closed_form_turns():
    fabric, shuffle = all_to_all(7)
    job = wb.repeat(wb.sequence(shuffle, wb.compute(1), flow(0, 1, name="local")), 3)
    shuffled, computed, local = wb.bottlenecks(fabric, job, "spray").rows(named=True)
    assert shuffled == {
        "step": 0,
        "name": "all_to_all",
        "time_s": pytest.approx(3 * sprayed_s(7)),
        "tier": "leaf-spine",
        "elasticity": pytest.approx(-1),
        "useful_upgrade": pytest.approx(7 / 1.75),
        "floor_s": pytest.approx(3 * sprayed_s(1)),
        "next_tier": "host-leaf",
    }
    assert (computed["time_s"], computed["tier"], computed["useful_upgrade"]) == (pytest.approx(3), None, None)
    assert (local["tier"], local["useful_upgrade"], local["next_tier"]) == ("host-leaf", np.inf, None)


def test_tied_tiers_gain_nothing_alone():
    (row,) = wb.bottlenecks(*all_to_all(1.75), "spray").rows(named=True)
    assert ({row["tier"], row["next_tier"]}, row["useful_upgrade"]) == ({"host-leaf", "leaf-spine"}, 1)


def test_latency_lowers_the_elasticity_but_not_the_useful_upgrade():
    fabric = wb.clos(2, 1, 1, 4, latency_us=20_000)
    (row,) = wb.bottlenecks(fabric, flow(0, 1)).rows(named=True)
    assert [row["elasticity"], row["useful_upgrade"], row["floor_s"]] == pytest.approx([-0.5, 4, 0.02 + 0.08])


def test_by_link_finds_each_steps_slow_cable():
    fabric = wb.scale_links(wb.clos(8, 4, 2, latency_us=0), 0.1, links=["host1--leaf0", "leaf1--spine1"])
    table = wb.bottlenecks(fabric, wb.sequence(flow(0, 1), flow(2, 6)), "spray", by="link")
    assert table["name", "link"].rows() == [("flows", "host1--leaf0"), ("flows #2", "leaf1--spine1")]
    np.testing.assert_allclose(table["elasticity"], -1)


def test_single_failures_are_ranked_with_partitions_first():
    fabric = wb.clos(8, 4, 4, 4, latency_us=0)
    table = wb.failure_impact(fabric, wb.all_to_all(7, 1e9), "spray")
    assert table.height == fabric.links.height + 6
    assert table["slowdown"].round(9).is_sorted(descending=True)
    cut = table.filter("partitioned")
    assert set(cut["failed"]) == {"leaf0", "leaf1", *(f"host{host}--leaf{host // 4}" for host in range(7))}
    assert cut["slowdown"].is_infinite().all()
    # Three of the four spines are left for the traffic between the two leaves.
    np.testing.assert_allclose(table.filter(pl.col("tier").is_in(["spine", "leaf-spine"]))["slowdown"], [4 / 3] * 12)
    assert table.row(-1, named=True)["link"] == "host7--leaf1"
    assert table["slowdown"][-1] == pytest.approx(1)


def test_random_trials_follow_the_seed_and_the_closed_form():
    fabric, job = wb.clos(8, 4, 4, 4, latency_us=0), wb.all_to_all(8, 1e9)
    table = wb.failure_impact(fabric, job, "spray", tier="leaf-spine", failures=[2, 5], trials=6)
    assert table["failures"].value_counts()["count"].to_list() == [6, 6]
    for failed, slowdown in table["failed", "slowdown"].rows():
        spines_left = 4 - len({link.split("--")[1] for link in failed.split("; ")})
        assert slowdown == pytest.approx(4 / spines_left if spines_left else np.inf)
    again, other = (
        wb.failure_impact(fabric, job, "spray", seed=s, tier="leaf-spine", failures=2, trials=6) for s in (0, 1)
    )
    assert set(again["failed"]) == set(table.filter(failures=2)["failed"]) != set(other["failed"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"failures": 99}, "only 16 can fail"),
        ({"failures": 2, "trials": 10**9}, "limit"),
        ({"tier": "spin"}, "'spine'"),
    ],
)
def test_bad_failure_studies_say_what_to_do(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.failure_impact(*all_to_all(), **options)


def test_compare_matches_steps_by_name_and_keeps_the_unmatched():
    (fast, shuffle), (slow, _) = all_to_all(2), all_to_all(4)
    results = {
        "slow": wb.simulate(slow, wb.sequence(wb.compute(1, name="whole job"), shuffle), "spray"),
        "fast": wb.simulate(fast, shuffle, "spray"),
    }
    table = wb.compare(results, baseline="fast")
    assert table["step"].to_list() == ["whole job"] * 2 + ["whole job #2"] * 2 + ["all_to_all"] * 2
    assert table["time_s"].to_list() == pytest.approx([1 + sprayed_s(4), sprayed_s(2), 1, None, 0.032, 0.016])
    assert table["slowdown"].to_list()[2:] == pytest.approx([None, None, 2, 1])
    with pytest.raises(wb.WorkbenchError, match="by name"):
        wb.compare(list(results.values()))
