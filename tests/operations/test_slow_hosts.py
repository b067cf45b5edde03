from itertools import combinations, pairwise

import numpy as np
import pytest

import workbench as wb
from benchmarks.diagnosis import slow_host_scores

FABRIC = wb.clos(hosts=16, hosts_per_leaf=4)
HOSTS = [f"host{number}" for number in range(16)]
RING, ALL_PAIRS = list(pairwise([*HOSTS, HOSTS[0]])), list(combinations(HOSTS, 2))


def runs(groups, is_slow, noise=0.02, seed=0, share=0.6):
    random = np.random.default_rng(seed)
    return [
        {"run": "+".join(hosts), "collective": "all_reduce", "ranks": len(hosts), "host_names": list(hosts)}
        | {"size_bytes": 2.0**30, "time_us": 1e4 / (share if is_slow(set(hosts)) else 1) * random.normal(1, noise)}
        for hosts in groups
    ]


def found(table):
    return table.select("kind", "suspect", "certain").rows()


def leaves(hosts):
    return {HOSTS.index(host) // 4 for host in hosts}


@pytest.mark.parametrize(
    "groups", [RING, ALL_PAIRS, [HOSTS[n::4] for n in range(4)] + [HOSTS[n : n + 4] for n in (0, 4, 8, 12)]]
)
def test_one_slow_host(groups):
    table = wb.slow_hosts(runs(groups, lambda hosts: "host5" in hosts))
    assert found(table) == [("host", "host5", True)]
    assert table["relative_bandwidth"][0] == pytest.approx(0.6, rel=0.06)


def test_a_host_between_two_slow_ones_is_not_blamed():
    table = wb.slow_hosts(runs(RING, lambda hosts: hosts & {"host4", "host6"}))
    assert found(table) == [("host", "host4", True), ("host", "host6", True)]


def test_hosts_that_only_ran_together_cannot_be_told_apart():
    table = wb.slow_hosts(runs(RING[::2], lambda hosts: "host5" in hosts))
    assert found(table) == [("host", "host4", False), ("host", "host5", False)]
    assert "cannot tell it from host5" in table["verdict"][0]


@pytest.mark.parametrize(
    ("is_slow", "expected"),
    [
        (lambda hosts: 1 in leaves(hosts), ("switch", "leaf1", True)),
        (lambda hosts: 1 in leaves(hosts) and len(leaves(hosts)) > 1, ("uplinks", "leaf1", True)),
        (lambda hosts: len(leaves(hosts)) > 1, ("spines", "the spine tier", True)),
    ],
)
def test_parts_of_the_fabric(is_slow, expected):
    assert found(wb.slow_hosts(runs(ALL_PAIRS, is_slow), FABRIC)) == [expected]


def test_one_slow_run_among_sound_ones_blames_no_host():
    assert found(wb.slow_hosts(runs(RING, lambda hosts: hosts == {"host1", "host2"}))) == [
        ("run", "host1+host2", False)
    ]


@pytest.mark.parametrize("noise", [0.01, 0.03, 0.06])
def test_noise_blames_no_host(noise):
    for seed in range(10):
        assert wb.slow_hosts(runs(ALL_PAIRS, lambda _: False, noise, seed), FABRIC).is_empty()


def test_a_host_that_no_single_run_shows_is_found_by_the_mean_of_its_runs():
    for seed in range(10):
        table = wb.slow_hosts(runs(ALL_PAIRS, lambda hosts: "host0" in hosts, 0.06, seed, share=0.8))
        assert found(table) == [("host", "host0", True)]
    assert [figure for figure in slow_host_scores(range(5)) if not figure[3]] == []


def test_runs_too_few_for_their_scatter_clear_nobody():
    with pytest.warns(wb.WorkbenchWarning, match="Smaller losses are not ruled out. Run each host"):
        wb.slow_hosts(runs(RING, lambda _: False, noise=0.12))


def test_a_baseline_tells_a_host_that_got_slow_from_one_that_was():
    earlier = runs(ALL_PAIRS, lambda hosts: "host1" in hosts, seed=1)
    table = wb.slow_hosts(runs(ALL_PAIRS, lambda hosts: hosts & {"host1", "host9"}), baseline=earlier).sort("suspect")
    assert table.select("suspect", "is_new").rows() == [("host1", False), ("host9", True)]
    assert table["baseline_bandwidth"].to_list() == pytest.approx([0.6, 1], abs=0.02)


def test_only_a_baseline_shows_that_everything_is_slow():
    slow, sound = runs(RING, lambda _: True), runs(RING, lambda _: False, seed=1)
    assert wb.slow_hosts(slow).is_empty()
    assert wb.slow_hosts(slow, baseline=sound)["kind"].to_list() == ["everything"]


def test_runs_that_cannot_be_judged():
    with pytest.raises(wb.WorkbenchError, match="Could not judge 1 run"):
        wb.slow_hosts(runs(RING[:1], lambda _: False))
    with pytest.warns(UserWarning, match="Could not judge 1 run"):
        wb.slow_hosts(runs([*RING, HOSTS], lambda _: False))
    with pytest.raises(wb.WorkbenchError, match="host_names"):
        wb.slow_hosts([{"run": "a", "size_bytes": 1, "time_us": 1}])
