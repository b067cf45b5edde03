"""Findings against closed forms.

In an all-to-all of 1 GB on `small_clos`, each pair exchanges 125 MB. A host sends 7 of those at 400 Gb/s, in 17.5 ms.
A leaf sends 16 up at 1600 / ratio Gb/s, in 10 ms times the ratio. The longer of the two is the job time.
"""

import json
from datetime import date

import polars as pl
import pytest

import workbench as wb
from tests.reports.cases import AFTER, BEFORE, DATA, SHARP_JOBS, sacct, small_clos
from tests.support import sample
from workbench.units import TIMES

ALL_TO_ALL = {"collective": "all_to_all", "size": "1GB"}


def said(report):
    return " ".join(report.findings)


def values(report):
    return {label: value for label, (value, _) in report.headlines.items()}


def host_link(fabric, host):
    return fabric.links.filter(pl.any_horizontal(pl.col("source", "target") == host))["link"]


def test_a_run_names_its_time_its_limit_and_what_an_upgrade_gains():
    report = wb.report_run(small_clos(oversubscription=4), ALL_TO_ALL, "spray", seed=7)
    assert values(report) == {
        "Job time": "40 ms",
        "Bus bandwidth": "21.88 GB/s",
        "Limiting tier": "leaf-spine",
        "Busiest link": "100%",
    }
    assert "twice their capacity, the job would take 20 ms (-50%)" in said(report)
    assert f"host-leaf links take over at about 2.3{TIMES}" in said(report)
    assert "no hot spot" in said(report)
    assert (report.settings["routing"], report.settings["seed"]) == ("spray", "7")
    assert any("max-min fair" in assumption for assumption in report.assumptions)


def test_a_run_shows_the_cost_of_routing_both_flows_over_one_spine():
    fabric = small_clos(oversubscription=2)
    pinned = [{"source": f"host{n}", "target": f"host{n + 4}", "bytes": 1e9} for n in range(2)]
    runs = (wb.report_run(fabric, wb.flows(pinned), "ecmp", seed=seed) for seed in range(20))
    collided = next(report for report in runs if values(report)["Job time"] == "40 ms")
    assert "sprayed over all shortest paths, the job would take 20 ms (-50%)" in said(collided)


def test_a_run_of_compute_alone_has_no_limiting_link():
    report = wb.report_run(small_clos(), wb.compute(2))
    assert report.findings == ["The job takes 2 s.", "No link limits this job, so more capacity would not shorten it."]


def test_a_stand_in_collective_leaves_out_a_cut_off_host_and_says_so():
    fabric = small_clos()
    report = wb.report_run(wb.fail_links(fabric, host_link(fabric, "host3")))
    assert "on 7 ranks" in report.subtitle
    assert "The collective leaves out 1 unreachable endpoint: host3." in report.assumptions
    assert "1 cut-off endpoint and 1 down cable" in said(report)


def test_a_config_runs_its_own_workload_unless_another_is_chosen():
    own, chosen = (wb.report_run(DATA / "small.onex.yaml", workload) for workload in (None, {"ranks": 4}))
    assert own.tables["steps"]["name"].to_list() == ["forward and backward", "gradient all-reduce", "expert all-to-all"]
    assert chosen.tables["steps"].select("name", "ranks").rows() == [("all_reduce", 4)]


def test_an_oversubscription_study_finds_the_knee():
    options = {"routing": "spray", "ratios": ["4:1", 1, "3:2", 2], "seeds": 1}
    report = wb.report_oversubscription(small_clos(oversubscription=2), ALL_TO_ALL, **options)
    assert values(report) == {"Highest ratio with spray": "1.5:1", "As built": "2:1"}
    assert report.findings == [
        "With spray, the job takes 17.5 ms at 1:1 and stays within 5% of that up to 1.5:1, which needs 33% less "
        f"uplink capacity. It takes 20 ms at 2:1 (+14%) and 40 ms at 4:1 (2.3{TIMES})."
    ]
    lenient = wb.report_oversubscription(small_clos(), ALL_TO_ALL, max_slowdown=1.2, **options)
    assert values(lenient)["Highest ratio with spray"] == "2:1"


def test_a_cabling_change_blames_the_slow_cable():
    before = small_clos()
    report = wb.report_cabling(before, wb.scale_links(before, 0.25, links=host_link(before, "host5")), ALL_TO_ALL)
    assert report.headlines["Job time"] == (f"4.0{TIMES}", "17.5 ms before, 70 ms after")
    assert "host5 runs at 100 Gb/s, not 400 Gb/s" in report.findings[0]
    assert "1 cable differs: 1 at another rate. New faults since the change: 1 slow cable." in said(report)


def test_a_host_that_is_unplugged_is_named_and_the_rest_are_still_timed():
    before = small_clos()
    report = wb.report_cabling(before, wb.fail_links(before, host_link(before, "host5")))
    assert "The change leaves 1 endpoint gone or cut off: host5." in report.findings
    assert values(report)["Job time"] == "unchanged"


def test_the_example_change_counts_what_its_script_made():
    report = wb.report_cabling(BEFORE, AFTER, max_changes=0)
    kinds = report.tables["changed-cables"]["change"].to_list()
    assert sorted(kinds) == ["rate", "recabled", "recabled", "removed", "replaced HCA"]
    assert "on 32 ranks" in report.subtitle
    assert [entry.name for entry in report.inputs] == [BEFORE.name, AFTER.name]


def test_selene_gets_a_close_up_of_the_switch_with_the_slow_cable():
    before = wb.read_fabric(sample("infiniband/ibnetdiscover/selene-compute.txt.gz"))
    cable = before.oriented_links().filter(lower_level=0).row(700, named=True)
    after = wb.scale_links(before, 0.01, links=cable["link"])
    report = wb.report_cabling(before, after, wb.all_reduce([cable["source"], before.endpoints[0]], "1GB"))
    assert report.headlines["Job time"][0] == f"100.0{TIMES}"
    assert report.figures[1].layout.title.text == f"Close up: {cable['upper_device']}"


def test_the_same_cabling_twice_has_no_change():
    report = wb.report_cabling(small_clos(), small_clos(), ALL_TO_ALL)
    assert report.findings == ["The cabling is the same, and the job takes 17.5 ms.", "No cable differs."]


def test_ufms_diff_is_counted_without_a_fabric():
    report = wb.make_report(sample("infiniband/ufm-guide/diff-report-full.json"))
    assert values(report) == {
        "Cables added": "1",
        "Cables removed": "2",
        "Cables changed": "1",
        "Cables that differ": "4",
    }


def test_a_diff_is_drawn_on_its_fabric():
    report = wb.report_topo_diff(wb.diff_fabrics(wb.read_fabric(BEFORE), wb.read_fabric(AFTER)), AFTER)
    assert report.findings[0].startswith("5 cables differ: 1 removed")
    assert {"removed", "replaced HCA"} <= {trace.name for trace in report.figures[0].data}


def test_sharp_use_names_rivals_idle_reservations_and_the_gain(tmp_path):
    job = next(iter(json.loads(SHARP_JOBS.read_text()).values()))
    twins = {f"{name}:1": job | {"reservation_key": name, "job_id": 1} for name in "ab"}
    (tmp_path / "jobs.json").write_text(json.dumps(twins))
    reservations = {"app_id": ["a", "idle", "idle"], "guid": ["0x1", "0x2", "0x3"]}
    report = wb.report_sharp(tmp_path / "jobs.json", BEFORE, reservations, generation="Quantum", size="1GB")
    assert (values(report)["Jobs"], values(report)["Jobs that contend"]) == ("2", "2")
    assert "one streaming tree for each switch, jobs a:1 and b:1 contend" in said(report)
    assert "No job is running in 1 of 2 reservations, holding 2 ports: idle." in report.findings
    # A ring sends 2(N-1)/N of the buffer over each host's 200 Gb/s cable, and SHARP sends it once.
    times = report.tables["all-reduce-times"].row(0, named=True)
    assert times["sharp_s"] == pytest.approx(0.04)
    assert times["speedup"] == pytest.approx(2 * (times["ranks"] - 1) / times["ranks"])


def test_sharp_jobs_on_the_wrong_cabling_are_reported_not_drawn():
    report = wb.report_sharp(SHARP_JOBS, small_clos())
    assert "no live cable" in said(report)
    assert report.figures == []


def test_a_scheduler_comparison_names_the_queues_whose_waits_moved(tmp_path):
    jobs = [("slow", 1, 5), ("fast", 1, 9), ("same", 1, 2), ("slow", 3, 50), ("fast", 3, 3), ("same", 3, 2)]
    report = wb.report_scheduler(sacct(tmp_path / "jobs.txt", jobs), split=date(2025, 3, 2))
    grew, fell = report.findings[:2]
    assert grew.startswith("Waits grew most for queue slow:")
    assert grew.endswith(f"(10.0{TIMES}).")
    assert fell.startswith("Waits fell most for queue fast:")
    assert fell.endswith("(-67%).")
    # Three one-hour jobs on 8 GPUs in the first day hold one GPU on average.
    assert "3 after, which is 3.0 and 2.8 a day. The mean number of GPUs in use went from 1.0" in said(report)
    assert report.headlines["Median wait"][1].endswith("(-40%)")


def test_two_queue_configs_are_compared_alone(tmp_path):
    config = "partitions:\n- name: default\n  queues: [{name: root, queues: [{name: a, maxapplications: %d}]}]\n"
    for most in (5, 9):
        (tmp_path / f"{most}.yaml").write_text(config % most)
    report = wb.make_report(tmp_path / "5.yaml", tmp_path / "9.yaml")
    assert report.findings == ["1 queue setting changed: max_applications of root.a went from 5 to 9."]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wb.report_run(small_clos(), {"colective": "all_reduce"}), "Did you mean 'collective'"),
        (lambda: wb.report_run(small_clos(), {"ranks": 10**9}), "only 8 endpoints"),
        (lambda: wb.report_run(wb.clos(hosts=1)), "no endpoint that can reach another"),
        (lambda: wb.report_run(sample("onex/v0.0.48/sdk-qos-wred.json")), "wred.json has no fabric and no hosts"),
        (lambda: wb.report_run(small_clos(), "all_reduce"), "Expected a workload"),
        (lambda: wb.report_run(small_clos(), link_gbps=100), "only be set for a file"),
        (lambda: wb.report_oversubscription(small_clos(), ratios=[2, "2:1"]), "two different ratios"),
        (lambda: wb.report_oversubscription(small_clos(), max_slowdown=0.05), "give 1.05"),
        (lambda: wb.report_oversubscription(small_clos(), seeds=10**9), "too large"),
        (lambda: wb.report_oversubscription(small_clos(), wb.all_reduce(["x", "y"], 1)), "cannot run at 1:1"),
        (lambda: wb.report_sharp(small_clos()), "must be SHARP jobs"),
        (lambda: wb.report_scheduler(DATA / "scheduler" / "week", split="2020-01-01"), "covers 2025-03-03"),
        (lambda: wb.report_scheduler(DATA / "scheduler" / "queues-after.yaml"), "Give a second history"),
    ],
)
def test_slips_are_explained(make, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        make()
