import math
from functools import partial
from statistics import fmean

import pytest

import workbench as wb
from tests.infiniband.cases import DATA, cabled, hca, sample_fabric, switch, synthetic
from tests.support import sample

RING = wb.all_reduce(3, "1GB", "ring")
ALL_TO_ALL = wb.all_to_all(24, "1GB", "direct")
impact_of = partial(wb.cabling_impact, transport="ideal")


def star(*rates, numbers=(0, 1, 2)):
    return cabled(
        *(
            (switch(1), 1 + port, hca(number), 1, rate)
            for port, (number, rate) in enumerate(zip(numbers, rates, strict=False))
        )
    )


def test_the_slow_uplink_is_named_among_harmless_changes():
    impact = impact_of(synthetic("before"), synthetic("after"), ALL_TO_ALL, "spray")
    # A host sends 23 parts at 200 Gb/s. Each uplink carries an eighth of 8 x 16 parts, now at 100 Gb/s.
    assert impact.before_s == pytest.approx(23 / 24 * 8 / 200)
    assert impact.slowdown == pytest.approx((16 / 100) / (23 / 200))
    assert impact.changes["alone_slowdown"].to_list() == pytest.approx([impact.slowdown, 1, 1, 1, 1])
    assert impact.changes["recovered"].to_list() == pytest.approx([1, 0, 0, 0, 0])
    assert impact.verdict.startswith("With spraying, this job is 39.1% slower")
    assert impact.routing == ("spray", "spray")
    assert "because of this cable: leaf2 port 23 to spine1 port 5 runs at 100 Gb/s, not 200 Gb/s." in impact.verdict
    assert wb.plot_cabling_impact(impact).data[0].text == ("+39.1%", "+39.1%", *["+0.0%"] * 4)


def test_hashed_times_equal_those_of_simulate():
    workload, states = wb.all_to_all(list(range(0, 24, 2)), "1GB", "direct"), (synthetic("before"), synthetic("after"))
    impact = wb.cabling_impact(*states, workload, "ecmp", seed=3, seeds=4, max_changes=1)
    old, new = ([wb.simulate(it, workload, "ecmp", seed=seed).jct_s for seed in range(3, 7)] for it in states)
    assert [impact.before_s, impact.after_s] == pytest.approx([fmean(old), fmean(new)])
    slowdowns = [after_s / before_s for before_s, after_s in zip(old, new, strict=True)]
    assert impact.slowdown_range == pytest.approx((min(slowdowns), max(slowdowns)))
    assert "mean of 4 hash seeds" in impact.verdict
    assert impact.changes["alone_s"].count() == 2, "Two cables that traded ports are one change."
    assert any("2 of 5 changes" in warning for warning in impact.warnings)


def test_a_cable_that_only_deals_the_hash_anew_is_not_blamed():
    impact = impact_of(synthetic("before"), synthetic("after"), ALL_TO_ALL, "ecmp")
    assert impact.changes.filter(reason="recabled")["share"].to_list() == [0, 0]
    assert impact.costliest["reason"].to_list() == ["rate"]


def test_two_equally_slow_cables_are_both_named():
    impact = impact_of(star("4xHDR", "4xHDR", "4xHDR"), star("4xHDR", "4xEDR", "4xEDR"), RING)
    assert impact.changes.select("alone_slowdown", "recovered").rows() == [pytest.approx((2, 0))] * 2
    cause, repair = impact.sentences
    assert all(words in cause for words in ("2 cables that cost the same", "h1 mlx5_0", "h2 mlx5_0"))
    assert repair == "Undoing only one of those cables does not help."


def test_a_replaced_hca_keeps_its_rank_under_a_new_name():
    ranks = wb.all_reduce(["h0 mlx5_0", "h1 mlx5_0"], "1GB", "ring")
    impact = impact_of(star("4xHDR", "4xHDR"), star("4xHDR", "4xEDR", numbers=(0, 7)), ranks)
    assert impact.slowdown == pytest.approx(2)
    assert "s1 port 2 has a new HCA, h7 mlx5_0 port 1, and runs at 100 Gb/s" in impact.verdict


def test_an_unplugged_rank_stops_the_job():
    impact = impact_of(star("4xHDR", "4xHDR", "4xHDR"), star("4xHDR", "4xHDR"), RING)
    assert impact.after_s == math.inf
    assert "can no longer run, because of this cable: s1 port 3 to h2 mlx5_0 port 1 is gone" in impact.verdict
    assert wb.plot_cabling_impact(impact).data[0].text == ("cannot run",) * 2


def test_no_change_and_a_change_for_the_better():
    slow, fast = star("4xHDR", "4xHDR", "4xEDR"), star("4xHDR", "4xHDR", "4xHDR")
    assert impact_of(fast, fast, RING).verdict.startswith("The cabling is the same")
    assert impact_of(slow, fast, RING).verdict.startswith("With adaptive routing, this job takes 50.0% less time")


def test_each_state_follows_its_own_forwarding_tables():
    states = [sample_fabric(f"ibsim/{name}.ibnetdiscover.txt") for name in ("fattree128", "degraded")]
    tables = tuple(
        wb.read_forwarding(sample(f"infiniband/ibsim/{name}.opensm-lfts.dump")) for name in ("ftree", "degraded.ftree")
    )
    hosts = states[0].endpoints
    shift = wb.flows({"source": hosts, "target": hosts[16:] + hosts[:16], "bytes": [1e9] * 128})
    impact = impact_of(*states, shift, tables)
    # One HCA fell from 100 to 32 Gb/s, and the 16 flows out of leaf0 have only 15 uplinks left.
    assert impact.changes.select("reason", "alone_slowdown").rows() == [
        ("rate", pytest.approx(100 / 32)),
        (None, pytest.approx(2)),
        ("replaced_hca", pytest.approx(1)),
    ]
    assert impact.slowdown == pytest.approx(100 / 32)


def test_assumed_rates_are_not_compared_with_known_ones():
    with pytest.raises(wb.WorkbenchError, match=r"rates of topoconfig\.conf are only assumed"):
        impact_of(wb.read_fabric(DATA / "topoconfig.conf"), synthetic("after"), RING)
    planned = wb.read_fabric(DATA / "topoconfig.conf", details=synthetic("before"))
    assert impact_of(planned, synthetic("after"), ALL_TO_ALL, "spray", max_changes=0).slowdown == pytest.approx(32 / 23)


def test_a_topoconfig_with_a_stated_rate_sees_a_slow_cable():
    planned = wb.read_fabric(DATA / "topoconfig.conf", link_gbps=200)
    assert "rate" in wb.diff_fabrics(planned, synthetic("after"))["reason"]
