"""What adaptive routing promises on any fabric, tried on trees, planes and dragonflies with random damage."""

import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013

import workbench as wb
from benchmarks.routing import FABRICS, best_s, damaged, flows, random_rows

every_fabric = pytest.mark.parametrize("name", FABRICS)


def run(fabric, workload, routing="adaptive", **settings):
    return wb.simulate(fabric, workload, routing, "ideal", progress=False, **settings)


def cases(name, count, *, is_even=False):
    sound = FABRICS[name]()
    for seed in range(count):
        random = np.random.default_rng([seed, 7])
        fabric = damaged(sound, random)
        yield fabric, random_rows(fabric, random, is_even=is_even), random


@every_fabric
def test_the_same_traffic_takes_the_same_time_however_it_is_written(name):
    for fabric, rows, random in cases(name, 3):
        whole, halves = flows(fabric, rows), [flows(fabric, rows[::2]), flows(fabric, rows[1::2])]
        late = wb.flows(whole.table.with_columns(start_s=1.0))
        fork = wb.graph({"wait": wb.compute(1), "a": halves[0], "b": halves[1]}, {"a": ["wait"], "b": ["wait"]})
        time_s = run(fabric, whole).jct_s
        for workload, expected_s in [
            (flows(fabric, [rows[at] for at in random.permutation(len(rows))]), time_s),
            (wb.parallel(*(flows(fabric, [row]) for row in rows)), time_s),
            (wb.parallel(wb.parallel(halves[0], wb.compute(0)), wb.sequence(halves[1])), time_s),
            (wb.graph(dict(zip("ab", halves, strict=True)), {}), time_s),
            (fork, 1 + time_s),
            (late, 1 + time_s),
            (wb.repeat(whole, 3), 3 * time_s),
        ]:
            assert run(fabric, workload).jct_s == approx(expected_s, rel=1e-9)


@every_fabric
def test_steps_that_follow_one_another_take_what_each_takes_alone(name):
    for fabric, rows, random in cases(name, 3):
        first, second = flows(fabric, rows), flows(fabric, random_rows(fabric, random, is_even=True))
        steps = {"a": first, "b": second, "both": wb.parallel(first, second)}
        total_s = sum(run(fabric, step).jct_s for step in steps.values())
        assert run(fabric, wb.sequence(*steps.values())).jct_s == approx(total_s, rel=1e-9)
        assert run(fabric, wb.graph(steps, {"b": ["a"], "both": ["b"]})).jct_s == approx(total_s, rel=1e-9)


@every_fabric
def test_a_collective_takes_what_its_flows_take(name):
    for fabric, _, _ in cases(name, 2):
        rows = [(source, target, 1e8) for source in range(12) for target in range(12) if source != target]
        assert run(fabric, wb.all_to_all(12, 12e8, "direct")).jct_s == approx(run(fabric, flows(fabric, rows)).jct_s)


@every_fabric
def test_traffic_that_no_links_join_to_a_flow_does_not_change_it(name):
    for fabric, rows, random in cases(name, 4):
        last = len(fabric.endpoints) - 1  # It and the host before it hang from the same switches.
        rows = [row for row in rows if max(row[:2]) < last - 1]
        far = (last - 1, last, random.choice([1e3, 1e12]))
        alone_s = run(fabric, flows(fabric, rows)).flows["fct_s"].to_list()
        assert run(fabric, flows(fabric, [*rows, far])).flows["fct_s"][:-1].to_list() == approx(alone_s, rel=1e-9)

        a, b, c = (flows(fabric, rows[first::3] or rows) for first in range(3))
        job = wb.sequence(wb.parallel(wb.sequence(a, b), c), a)
        alone_s = run(fabric, job).step_totals["total_s"].to_list()
        beside = run(fabric, wb.parallel(job, wb.repeat(flows(fabric, [far]), 5)))
        assert beside.step_totals["total_s"][:4].to_list() == approx(alone_s, rel=1e-9)


def test_traffic_in_another_pod_does_not_change_a_pods_split():
    for fabric, rows, _ in cases("three tiers", 6):
        near, far = ([row for row in rows if row[0] // 16 == row[1] // 16 == pod] for pod in (0, 1))
        if near:
            together_s = run(fabric, flows(fabric, near + far)).flows["fct_s"][: len(near)].to_list()
            assert together_s == approx(run(fabric, flows(fabric, near)).flows["fct_s"].to_list(), rel=1e-9)


@every_fabric
@pytest.mark.parametrize("is_even", [True, False])
def test_a_lone_step_is_never_over_a_hundredth_slower_than_under_spray(name, is_even):
    for fabric, rows, _ in cases(name, 10 if is_even else 40, is_even=is_even):
        assert run(fabric, flows(fabric, rows)).jct_s <= 1.01 * run(fabric, flows(fabric, rows), "spray").jct_s


@every_fabric
def test_a_lone_collective_on_a_real_transport_is_not_slower_than_under_spray_either(name):
    for fabric, _, random in cases(name, 4):
        slow = fabric.replace(links=fabric.links.with_columns(latency_us=1.0))
        collective = random.choice([wb.all_reduce, wb.all_gather, wb.all_to_all])
        job = collective(random.permutation(len(fabric.endpoints))[:20].tolist(), 10 ** random.uniform(3, 9))
        ours, sprayed = (wb.simulate(slow, job, each, "infiniband").jct_s for each in ("adaptive", "spray"))
        assert ours <= 1.01 * sprayed


def test_small_messages_take_no_detour_that_is_not_worth_its_latency():
    fabric = wb.dragonfly(9, 4, 2, 2)
    for size_bytes in np.geomspace(1e2, 1e6, 17):
        job = flows(fabric, [(host, 8 + host, size_bytes) for host in range(8)])
        assert run(fabric, job).jct_s <= 1.01 * run(fabric, job, "spray").jct_s
    assert run(fabric, job).jct_s < 0.3 * run(fabric, job, "spray").jct_s


@every_fabric
def test_equal_flows_come_near_the_linear_programs_bound(name):
    for fabric, rows, _ in cases(name, 3, is_even=True):
        assert 1 - 1e-6 <= run(fabric, flows(fabric, rows)).jct_s / best_s(fabric, rows) <= 1.07


def busiest_core_link(fabric, rows):
    links = run(fabric, flows(fabric, rows)).links.filter(~pl.col("tier").str.starts_with("host"))
    return links.sort("forward_bytes").row(-1, named=True)


@every_fabric
def test_background_load_and_other_jobs_move_the_split(name):
    for fabric, _, _ in cases(name, 3):
        rows = [(host, host + 12, 1e9) for host in range(8)]
        link = busiest_core_link(fabric, rows)
        ends = {"source": link["source"], "target": link["target"], "path": [link["source"], link["target"]]}
        cables = fabric.links.filter(source=link["source"], target=link["target"])["capacity_gbps"]
        load = wb.background([ends | {"rate_gbps": 0.9 * cables.sum()}])
        loaded = run(fabric, flows(fabric, rows), background=load).links.filter(link=link["link"])
        assert loaded["forward_bytes"].item() < 0.7 * link["forward_bytes"]

        both = run(fabric, wb.parallel(flows(fabric, rows), wb.flows([ends | {"bytes": 1e10}])))
        assert both.step_links.filter(step=0, link=link["link"])["bytes"].sum() < 0.7 * link["forward_bytes"]


def test_planes_with_room_are_used_in_full():
    fabric = wb.fail_switch(wb.fat_tree(128, 128, 200, planes=2, latency_us=0), [f"spine{n}" for n in range(4)])
    assert run(fabric, flows(fabric, [(0, 512, 1e9)])).jct_s == approx(0.02)
    ring = wb.all_reduce(1024, "1GB", "ring")
    assert run(fabric, ring).jct_s == approx(run(fabric, ring, "spray").jct_s, rel=1e-3)
    across = flows(fabric, [(gpu, (gpu + 512) % 1024, 1e9) for gpu in range(1024)])
    assert run(fabric, across).jct_s == approx(0.02 / 0.75)


def test_a_group_that_sends_to_the_next_fills_its_nics():
    fabric, rows = wb.dragonfly(9, 4, 2, 2, latency_us=0), [(host, 8 + host, 1e9) for host in range(8)]
    assert run(fabric, wb.parallel(*(flows(fabric, [row]) for row in rows))).jct_s == approx(0.02, rel=0.005)
    assert run(fabric, flows(fabric, [*rows, (70, 71, 8e9)])).flows["fct_s"][:8].max() == approx(0.02, rel=0.005)


@pytest.mark.parametrize(("rate_gbps", "left_gbps"), [(600, 1000), (800, 800), (900, 800)])
def test_a_job_has_all_the_capacity_that_the_background_leaves(rate_gbps, left_gbps):
    fabric = wb.clos(8, 4, 2, latency_us=0)
    load = wb.background([{"source": "leaf0", "target": "spine0", "rate_gbps": rate_gbps}])
    job = flows(fabric, [(host, 4 + host, 1e9) for host in range(4)])
    assert run(fabric, job, background=load).jct_s == approx(32 / left_gbps)


def test_two_jobs_share_a_leafs_uplinks_so_that_both_end_at_the_bound():
    fabric = wb.fail_links(wb.clos(24, 8, 4, 2, latency_us=0), "leaf1--spine0")
    cut, free = ([(first + host, 8 + 2 * first + host, 1e9) for host in range(4)] for first in (0, 4))
    jobs = flows(fabric, cut), flows(fabric, free)
    assert run(fabric, wb.parallel(*jobs)).jct_s == approx(64 / 1600, rel=1e-3)
    # A job of a higher class cannot be held back, and so keeps the split that it has alone.
    ranked = run(fabric, wb.parallel(jobs[0], jobs[1].prioritized(1)))
    assert ranked.step_totals["total_s"][1] == approx(0.02)


def test_a_step_that_runs_in_two_companies_keeps_its_own_columns():
    fabric = wb.clos(8, 4, 2)
    tagged = wb.flows([{"source": "host0", "target": "host4", "bytes": 1e9, "tag": "mine"}])
    result = run(fabric, wb.sequence(tagged, wb.parallel(tagged, flows(fabric, [(1, 5, 1e9)]))))
    assert result.flows.sort("step")["tag"].to_list() == ["mine", "mine", None]


def test_traffic_that_spreads_over_too_many_links_is_refused():
    fabric = wb.clos(64, 16, 8, 2, latency_us=0)
    rates = fabric.links["capacity_gbps"].to_numpy() * np.random.default_rng(0).uniform(0.5, 1, fabric.links.height)
    earlier = wb.set_limits(route_entries=20_000)  # 3,072 pairs cross 16 links of the core each.
    try:
        with pytest.raises(wb.LimitError, match="route_entries"):
            run(fabric.with_capacity(rates), wb.all_to_all(64, "1GB", "direct"))
    finally:
        wb.set_limits(**earlier)
