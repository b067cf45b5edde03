from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

import workbench as wb
from tests.support import ROOT
from workbench.simulation import runs
from workbench.studies.cluster import demand
from workbench.studies.cluster.goodput import ClusterStudy

# Three leaves of two hosts, with one 100 Gb/s uplink each.
THIN = wb.clos(6, 2, spines=1, oversubscription=2, link_gbps=100, latency_us=0)
YEAR_S = 365.25 * 86_400


def history_of(*jobs):
    """Each job is a name, its hosts, and the hours of 4 March between which it ran."""
    rows = [
        {"application": name, "node": f"host{host}", "gpus": 1}
        | {"submit_time": at(start), "start_time": at(start), "end_time": at(end)}
        for name, hosts, start, end in jobs
        for host in hosts
    ]
    table = pl.DataFrame(rows).with_columns(pl.col("^.*_time$").str.to_datetime(time_unit="ns", time_zone="UTC"))
    applications = table.drop("node").unique("application", maintain_order=True)
    return wb.SchedulerHistory.from_tables({"allocations": table, "applications": applications}, "by hand")


def at(hour):
    return f"2025-03-04 {hour:02}:00:00"


def one_second(_, ranks):
    return wb.flows([{"source": ranks[0], "target": ranks[-1], "bytes": 12.5e9}])


HISTORY = history_of(("a", [0, 2], 0, 4), ("b", [1, 3], 1, 2), ("c", [4, 5], 0, 2))


def test_a_period_worked_by_hand():
    # At half of the uplinks' rate, a and b take 2 s alone and 4 s together. c stays under its leaf.
    fabric = wb.scale_links(THIN, 0.5, tier="leaf-spine")
    found = wb.replay(HISTORY, fabric, one_second, period="all", moments="all", failures=False)
    assert found.moments["goodput"].to_list() == pytest.approx([3 / 4, 1 / 2, 1 / 2])
    assert found.moments["weight"].to_list() == pytest.approx([2 / 7, 3 / 7, 2 / 7])
    assert found.goodput == pytest.approx((3 / 2 + 2 / 4 + 2) / 7)
    assert found.losses == pytest.approx({"placement": 5 / 2 / 7, "neighbours": 2 / 4 / 7, "failures": 0})
    b = found.jobs.row(0, named=True)
    assert (b["application"], b["placement_slowdown"], b["slowdown_vs_alone"]) == (
        "b",
        pytest.approx(2),
        pytest.approx(2),
    )
    assert found.links["link"].to_list() == ["leaf0--spine0", "leaf1--spine0"]
    assert found.links["lost_goodput"].to_list() == pytest.approx([3 / 14] * 2)
    assert not found.warnings

    first = wb.replay(HISTORY, fabric, one_second, period=(None, at(1)), failures=False)
    assert first.goodput_range == pytest.approx((3 / 4, 3 / 4))


def test_the_range_covers_every_moment_in_9_of_10_seeds():
    fabric = wb.clos(16, 4, spines=1, oversubscription=4, latency_us=0)
    history = wb.schedule(wb.job_stream(16, days=2, sizes={2: 1, 3: 1, 6: 1}), fabric)

    def replayed(**options):
        return wb.replay(
            history, fabric, lambda _, ranks: wb.all_to_all(ranks, "1GB"), period="all", failures=False, **options
        )

    every = replayed(moments="all")
    assert every.moments["goodput"].std() > 0.05
    ranges = [replayed(moments=16, seed=seed).goodput_range for seed in range(10)]
    assert sum(low <= every.goodput <= high for low, high in ranges) >= 9
    assert np.mean([high - low for low, high in ranges]) < 2 * every.moments["goodput"].std()


def test_stops_cost_what_dalys_formula_says():
    # 2,048 hosts at 6.5 stops in 1,000 host-days are known to give 0.793. Here two hosts fail as often.
    rates = wb.FailureRates(host_per_year=1024 * 6.5e-3 * 365.25, cable_per_year=0, switch_per_year=0)
    found = wb.replay(history_of(("c", [4, 5], 0, 2)), THIN, one_second, period="all", failures=rates)
    assert found.goodput == pytest.approx(0.793, abs=5e-4)
    assert found.losses["failures"] == pytest.approx(1 - found.goodput)


def test_a_cable_that_is_down_slows_the_jobs_that_go_round_it():
    # Each of the 4 uplinks is down a tenth of the time. The flow runs at half speed on one spine, and stands on none.
    fabric = wb.clos(4, 2, spines=2, oversubscription=2, link_gbps=100, latency_us=0)
    rates = wb.FailureRates(0, cable_per_year=1e-6, switch_per_year=0, repair_s=YEAR_S * 1e6 / 9)
    history = history_of(("a", [0, 2], 0, 4))
    found = wb.replay(history, fabric, one_second, period="all", failures=rates, moments=128, routing="spray")
    assert set((found.moments["goodput"] / 0.9).round(3)) == {0, 0.5, 1}
    # A host whose own cable is down stands idle, which takes another tenth.
    assert found.goodput_range[0] < 0.9**2 * 0.9 < found.goodput_range[1]


def test_a_second_plane_saves_the_stops_that_the_network_causes():
    rates, jobs = wb.FailureRates(0, repair_s=0), {"submit_s": [0], "hosts": [8], "duration_s": [60]}
    lost = []
    for fabric in (wb.fat_tree(8, hosts_per_leaf=4, planes=planes) for planes in (1, 2)):
        history = wb.schedule(jobs, fabric)
        lost.append(wb.replay(history, fabric, one_second, period="all", failures=rates, moments=1).losses["failures"])
    # 64 cables and 16 leaves. Checkpoints and lost work each take about sqrt(w / 2M).
    between_s = YEAR_S / (64 * 0.0144 + 16 * 0.0061)
    assert lost == pytest.approx([np.sqrt(2 * 60 / between_s) + 600 / between_s, 0], rel=0.01)


@pytest.mark.parametrize(
    "build",
    [
        lambda: wb.fat_tree(8, hosts_per_leaf=2, oversubscription=2, network="roce"),
        lambda: wb.fat_tree(8, hosts_per_leaf=2, oversubscription=2, network="adaptive-ethernet", planes=2),
        lambda: wb.dragonfly(4, 2, 1, gpus_per_host=8, gpu="H100"),
        lambda: wb.fill_hosts(wb.read_fabric(ROOT / "data/operations/after/ibnetdiscover.txt"), "dgx-a100"),
    ],
    ids=["roce", "planes", "dragonfly", "cabling"],
)
def test_the_usual_models_run_on_any_fabric(build):
    fabric = build()
    history = wb.schedule({"submit_s": [0, 0], "hosts": [3, 4], "duration_s": 3600}, fabric, "random")
    found = wb.replay(history, fabric, period="all", moments=1)
    assert found.jobs.sort("application")["ranks"].to_list() == [24, 32]
    assert found.jobs["slowdown"].min() >= 1 - 1e-3
    assert 0.3 < found.goodput < 1
    assert found.goodput + sum(found.losses.values()) == pytest.approx(1)
    assert not found.warnings


def test_bare_cabling_gets_the_gpus_that_its_nics_suggest():
    cabling = wb.read_fabric(ROOT / "data/operations/after/ibnetdiscover.txt")
    history = wb.read_sacct(ROOT / "data/operations/after/sacct.txt")
    bare, filled = (wb.replay(history, fabric) for fabric in (cabling, wb.fill_hosts(cabling, "dgx-a100")))
    assert bare.jobs["together_s"].to_list() == filled.jobs["together_s"].to_list()
    assert "guessed-server" in [each.code for each in bare.assumptions]


def test_models_take_their_shares_of_the_gpu_time():
    def loud(gpus):
        return wb.all_to_all(gpus, "1GB")

    def quiet(_):
        return wb.compute(1)

    jobs = [(f"job{hour}", [0, 2], hour, hour + 1) for hour in range(20)]
    fabric, models = wb.scale_links(THIN, 0.5, tier="leaf-spine"), {loud: 1, quiet: 3}
    found = wb.replay(history_of(*jobs), fabric, period="all", moments="all", models=models, failures=False)
    assert found.jobs["model"].to_list() == ["loud"] * 5 + ["quiet"] * 15
    assert found.goodput == pytest.approx(1 / 4 / 2 + 3 / 4)


def test_a_taper_and_scattering_cost_goodput_and_blocks_cost_waiting():
    fabrics = [wb.clos(16, 4, spines=1, oversubscription=ratio, latency_us=0) for ratio in (1, 4)]
    stream = wb.job_stream(16, days=10, sizes={1: 1, 3: 2, 4: 2})
    table = wb.compare_goodput(
        stream, fabrics, models={lambda gpus: wb.all_to_all(gpus, "1GB"): 1}, failures=False, moments=8
    )
    assert table.filter(oversubscription=1)["goodput"].to_list() == pytest.approx([1] * 3)
    tree, block, random = table.filter(oversubscription=4).rows(named=True)
    assert block["goodput"] == pytest.approx(1)
    assert 0.95 > tree["goodput"] > random["goodput"]
    assert block["mean_wait_s"] > tree["mean_wait_s"] == random["mean_wait_s"]
    assert [line.name for line in wb.plot_goodput(table).data] == ["tree", "block", "random"]


def sampled(**options):
    return wb.replay(HISTORY, THIN, one_second, period="all", moments=8, **options)


def test_threads_give_the_same_answer():
    with ThreadPoolExecutor(2) as pool:
        assert_frame_equal(sampled(executor=pool).moments, sampled().moments)


@pytest.mark.slow
def test_dask_gives_the_same_answer():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        assert_frame_equal(sampled(executor=client).jobs, sampled().jobs)


def test_an_interrupt_stops_at_once(monkeypatch):
    calls = []

    def interrupted(*_):
        calls.append(1)
        raise KeyboardInterrupt

    monkeypatch.setattr(runs, "solve", interrupted)
    with pytest.raises(KeyboardInterrupt):
        sampled()
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"period": "month"}, "start, end"),
        ({"period": (at(2), at(1))}, "empty"),
        ({"period": (at(10), at(11))}, "no allocation .* It covers"),
        ({"period": "all", "at": at(1)}, "not both"),
        ({"period": "all", "within": 0}, "within"),
        ({"period": "all", "moments": 0}, "moments"),
        ({"failures": 0.1}, "FailureRates"),
        ({"models": {"dense": 0}}, "shares"),
        ({"models": "mixtral"}, "dense"),
        ({"models": "dense", "workload_for": one_second}, "not both"),
        ({"hosts": {"host0": "n0"}}, "'n0'"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.replay(HISTORY, THIN, **options)


def test_jobs_run_without_a_host_that_is_cut_off_and_a_warning_names_it():
    fabric = wb.fail_links(wb.scale_links(THIN, 0.5, tier="leaf-spine"), "host0--leaf0")
    found = wb.replay(history_of(("a", [0, 2, 3], 0, 1)), fabric, one_second, period="all", failures=False)
    assert found.jobs["hosts"].to_list() == [["host2", "host3"]]
    assert found.goodput == pytest.approx(1)
    assert "no live path to 1 host ('host0')" in found.warnings[0]
    with pytest.raises(wb.WorkbenchError, match="no job ran elsewhere"):
        wb.replay(history_of(("a", [0], 0, 1)), fabric, one_second)


@pytest.mark.parametrize("rule", ["tree", "block", "consecutive", "random"])
def test_no_job_is_placed_on_hosts_that_are_cut_off(rule):
    fabric = wb.fail_links(THIN, "leaf0--spine0")
    history = wb.schedule({"submit_s": [0, 0], "hosts": [4, 5], "duration_s": 60}, fabric, rule)
    assert sorted(history.allocations["node"]) == ["host2", "host3", "host4", "host5"]
    assert history.applications["state"].to_list() == ["Completed", "Rejected"]
    assert "No job is placed on 2 cut-off hosts: 'host0', 'host1'." in history.warnings


@pytest.mark.parametrize("routing", ["spray", "ecmp"])
def test_joining_the_messages_of_many_copies_hardly_changes_their_goodput(routing, monkeypatch):
    fabric = wb.clos(160, 5, spines=2, oversubscription=5, latency_us=0)
    job = wb.all_to_all("host[3-6]", "1GB")

    def goodput():
        return ClusterStudy(job, fabric, routing=routing, failures=False).goodputs([fabric], moments=2)[0]

    joined = goodput()
    monkeypatch.setattr(demand, "MANY_COPIES", np.inf)
    apart = goodput()
    assert ["joined-messages" in [each.code for each in found.notices] for found in (joined, apart)] == [True, False]
    assert apart.mean < 0.9
    assert joined.mean == pytest.approx(apart.mean, rel=0.03)
