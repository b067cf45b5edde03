"""Findings against closed forms.

In an all-to-all of 1 GB on `small_clos`, each pair exchanges 125 MB. A host sends 7 of those at 400 Gb/s, in 17.5 ms.
A leaf sends 16 up at 1600 / ratio Gb/s, in 10 ms times the ratio. The longer of the two is the job time.
"""

import json
from dataclasses import replace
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
    assert "twice their capacity, it would take 20 ms (-50%)" in said(report)
    assert report.lead.startswith("The job takes 40 ms with spraying. The leaf-spine links limit the job most")
    assert f"up to about 2.3{TIMES} today's. Then the host-leaf links are the limit" in said(report)
    assert "uneven" not in said(report)
    assert (report.settings["routing"], report.settings["seed"]) == ("spray", "7")
    assert any("max-min fair" in assumption for assumption in report.assumptions)


def test_a_run_shows_the_cost_of_routing_both_flows_over_one_spine():
    fabric = small_clos(oversubscription=2)
    pinned = [{"source": f"host{n}", "target": f"host{n + 4}", "bytes": 1e9} for n in range(2)]
    runs = (wb.report_run(fabric, wb.flows(pinned), "ecmp", seed=seed, seeds=1) for seed in range(20))
    collided = next(report for report in runs if values(report)["Job time"] == "40 ms")
    assert "Change the routing before you add capacity" in collided.lead
    assert "it would take 20 ms (-50%)" in collided.lead
    # Apart, each flow has an uplink as fast as its host's cable to itself, so doubling the uplinks gains nothing.
    several = wb.report_run(fabric, wb.flows(pinned), "ecmp", seeds=20)
    assert values(several)["Limiting tier"] == "varies"
    assert "with ECMP (seeds give 20 ms to 40 ms)" in several.lead
    assert f"takes {values(several)['Job time']} with" in several.lead


@pytest.mark.parametrize(
    "make",
    [
        lambda: wb.report_run(small_clos(), wb.compute(2)),
        lambda: wb.report_run(small_clos(oversubscription=4), ALL_TO_ALL | {"compute_s": 100}),
        lambda: wb.report_run(small_clos(oversubscription=4), ALL_TO_ALL | {"compute_s": 3}),
        lambda: wb.report_run(sample("onex/v0.0.1/sdk-ml-training.json")),
    ],
)
def test_a_job_that_only_computes_or_nearly_is_told_that_the_network_does_not_matter(make):
    report = make()
    (finding,) = report.findings
    assert finding.startswith("The network does not matter to this job.")
    assert list(report.headlines) == ["Job time", "Time owed to the network"]


def test_a_job_bound_by_latency_is_not_told_that_the_network_does_not_matter():
    report = wb.report_run(wb.clos(8, 4, latency_us=100), wb.all_reduce(8, 8))
    assert report.lead.startswith("More capacity would not shorten this job.")
    assert values(report)["Time owed to the network"] == "100%"


def test_tiers_that_are_equally_tight_are_not_ranked():
    report = wb.report_run(wb.clos(2, 1, 1, latency_us=0), wb.all_reduce(2, "1GB"), "spray")
    assert "host-leaf and leaf-spine links are equally tight" in report.lead
    assert "With every link doubled it would take 10 ms (-50%)" in report.lead


def test_on_selene_the_worst_leaves_come_first_and_routing_is_adaptive():
    fabric = wb.read_fabric(sample("infiniband/ibnetdiscover/selene-compute.txt.gz"))
    report = wb.report_run(fabric)
    uplinks = dict(fabric.oriented_links().filter(lower_level=1, upper_level=2)["lower_device"].value_counts().rows())
    shown = [uplinks[leaf] for leaf in report.tables["cabling-faults"]["node"].head(10)]
    assert shown == sorted(uplinks.values())[:10]
    assert "with adaptive routing" in report.lead


def test_copies_of_a_job_leave_out_a_cut_off_host_and_say_so():
    fabric = small_clos()
    fabric = wb.fail_links(fabric, host_link(fabric, "host0"))
    report = wb.report_oversubscription(fabric, wb.all_to_all(2, "1GB"), "spray", ratios=[1, 4], moments=2)
    assert "No job is placed on 1 cut-off host: 'host0'." in report.warnings


def test_a_stand_in_collective_leaves_out_a_cut_off_host_and_says_so():
    fabric = small_clos()
    report = wb.report_run(wb.fail_links(fabric, host_link(fabric, "host3")))
    assert "on 7 ranks" in report.subtitle
    assert "The collective leaves out 1 unreachable endpoint: host3." in report.warnings
    assert "1 cut-off endpoint and 1 down cable" in said(report)


def test_a_config_runs_its_own_workload_unless_another_is_chosen():
    own, chosen = (wb.report_run(DATA / "small.onex.yaml", workload) for workload in (None, {"ranks": 4}))
    assert set(own.tables["steps"]["name"]) == {"forward and backward", "gradient all-reduce", "expert all-to-all"}
    assert own.tables["steps"]["total_s"].is_sorted(descending=True)
    assert chosen.tables["steps"].select("name", "ranks").rows() == [("all_reduce", 4)]


def test_an_oversubscription_study_finds_the_knee():
    options = {"routing": "spray", "ratios": ["4:1", 1, "3:2", 2], "failures": False}
    report = wb.report_oversubscription(small_clos(oversubscription=2), ALL_TO_ALL, **options)
    table = report.tables["job-time"]
    assert table["goodput"].to_list() == pytest.approx([1, 1, 17.5 / 20, 17.5 / 40])
    # A cable between switches is 50 m of fibre, half a twin module at each end, and a 64th of a spine.
    uplink = 50 * 0.3 + 1399 + 38_400 / 64
    assert (table["cost"][0] - table["cost"]).to_list() == pytest.approx([n * uplink for n in (0, 8 / 3, 4, 6)])
    price, saved = f"{table['cost'][1]:,.0f}", f"{8 / 3 * uplink:,.0f}"
    assert report.lead == (
        f"Build 1.5:1 with spraying, for USD {price}: against 1:1 it saves USD {saved}, and costs no goodput."
    )
    assert values(report) == {
        "Highest ratio with spray": "1.5:1",
        "Price (USD)": price,
        "Saved (USD)": saved,
        "Goodput": "100.0%",
        "A useful GPU-hour (USD)": f"{table['cost_per_work'][1]:.4g}",
        "Job time": "17.5 ms",
        "As built": "2:1",
    }
    assert report.findings[-3:] == [
        f"The next ratio, 2:1, would save USD {4 / 3 * uplink:,.0f}, and would cost 12.5% of goodput.",
        "With adaptive routing, the answer is also 1.5:1.",
        "As built, at 2:1, goodput is 87.5%. At 1.5:1 it would be 100.0%.",
    ]
    lenient = wb.report_oversubscription(small_clos(), ALL_TO_ALL, max_slowdown=1.2, **options)
    assert (lenient.lead[:23], values(lenient)["Job time"]) == ("Build 2:1 with spraying", "20 ms")
    strict = wb.report_oversubscription(small_clos(), ALL_TO_ALL, "spray", ratios=[1, 4], failures=False)
    assert strict.lead.startswith("Build 1:1 with spraying")
    assert f"the best cheaper design, 4:1, would save USD {6 * uplink:,.0f}, and would cost 56." in strict.lead


def test_a_job_under_one_leaf_is_not_taken_as_proof_that_uplinks_can_go():
    """The fourth job of three hosts has one under each leaf of four. The block plugin makes it wait instead."""
    job = ALL_TO_ALL | {"ranks": 3}
    report = wb.report_oversubscription(wb.clos(12, 4, latency_us=0), job, "spray", ratios=[1, 8], moments=4)
    assert report.lead.startswith("Build 1:1")
    assert "With Slurm's block plugin, choose 8:1 instead, which saves" in said(report)
    assert "copies" in [assumption.code for assumption in report.assumptions]


def test_traffic_that_compute_hides_is_not_counted():
    """The copy takes 3 s at 400 Gb/s, and the first of them is hidden."""
    report = wb.report_run(small_clos(), wb.parallel(wb.compute(1), wb.broadcast(2, "150GB", name="copy")), "spray")
    assert "The job waits for the network for 67% of its time, in this traffic: copy (67%)." in report.findings


def test_a_training_job_that_does_not_fit_is_told_so_first():
    step = wb.training_step(wb.ModelShape(80, 8192, 28672, 4096), data=8, gpu="H100")
    report = wb.report_run(small_clos(), step, "spray")
    assert report.lead.startswith("As written, this job cannot run: it needs")
    step_s = wb.simulate(small_clos(), step, "spray").jct_s
    assert values(report)["Tokens a second"] == f"{8 * 4096 / step_s:,.0f}"


def test_a_cabling_change_blames_the_slow_cable():
    before = small_clos()
    report = wb.report_cabling(before, wb.scale_links(before, 0.25, links=host_link(before, "host5")), ALL_TO_ALL)
    assert report.headlines["Job time"] == (f"4.0{TIMES}", "with ECMP: 17.5 ms before, 70 ms after")
    assert "host5 runs at 100 Gb/s, not 400 Gb/s" in report.findings[0]
    assert "1 cable differs: 1 at another rate. New faults since the change: 1 slow cable." in said(report)


def test_a_slow_uplink_is_priced_under_each_routing():
    """Sprayed, it carries 1 GB at 400 Gb/s in 20 ms. Adaptive routing moves 2 GB at 1,200 Gb/s, within the 17.5 ms."""
    before = small_clos()
    report = wb.report_cabling(before, wb.scale_links(before, 0.5, links="leaf0--spine0"), ALL_TO_ALL)
    assert report.lead.startswith("With ECMP, this job is")
    assert "mean of 8 hash seeds" in report.lead
    assert "14.3% longer with spraying and the same time with adaptive routing" in said(report)
    assert all("Found in" in report.terms[term] for term in ("Adaptive routing", "Spraying", "ECMP"))


@pytest.mark.parametrize("network", ["infiniband", "roce", "adaptive-ethernet", "ideal"])
def test_spraying_is_compared_only_where_the_network_has_it(network):
    """A slow uplink makes each routing take another time, so each one that is compared is named."""
    before = small_clos(oversubscription=4, network=network)
    after = wb.scale_links(before, 0.5, links="leaf0--spine0")
    for report in (wb.report_run(after, ALL_TO_ALL, seeds=2), wb.report_cabling(before, after, ALL_TO_ALL, seeds=2)):
        assert "ECMP" in said(report)
        assert "adaptive routing" in said(report)
        assert ("spraying" in said(report)) == ("Spraying" in report.terms) == (network != "infiniband")


@pytest.mark.parametrize(("switch", "sprays"), [("QM9700", False), ("SN5600", True)])
def test_a_design_is_sprayed_only_if_its_switches_can(switch, sprays):
    report = wb.report_buying(wb.all_reduce(16, "1GB"), hosts=2, switches=switch, families="fat tree", failures=False)
    compared = {"adaptive", "ecmp", "spray"} & {*report.tables["what-can-go-wrong"].columns}
    assert compared == ({"adaptive", "ecmp", "spray"} if sprays else {"adaptive", "ecmp"})


def test_a_cable_is_blamed_under_adaptive_routing_too():
    """At 4:1 a leaf's 2 GB take 40 ms. Half of one uplink doubles that if sprayed, and else adds a third."""
    before = small_clos(oversubscription=4)
    report = wb.report_cabling(before, wb.scale_links(before, 0.5, links="leaf0--spine0"), ALL_TO_ALL, "adaptive")
    assert "With adaptive routing, this job is 33.3% slower (40 ms before, 53.33 ms after), because of" in report.lead
    assert report.tables["job-time-by-cable"]["time_with_only_this_s"][0] == pytest.approx(0.16 / 3)
    assert report.tables["job-time-by-cable-with-spraying"]["time_with_only_this_s"][0] == pytest.approx(0.08)


def test_a_run_is_told_to_repair_a_slow_cable_before_it_adds_capacity():
    fabric = wb.scale_links(small_clos(), 0.25, links=host_link(small_clos(), "host5"))
    report = wb.report_run(fabric, ALL_TO_ALL, "adaptive")
    assert report.lead == (
        "The job takes 70 ms with adaptive routing. Repair the slow cable before you add capacity: with repairs it "
        "would take 17.5 ms (-75%)."
    )
    assert "can make a higher one look free" in said(wb.report_oversubscription(fabric, ALL_TO_ALL, ratios=[1, 4]))


def test_a_ratio_that_only_adaptive_routing_allows_is_named():
    """With one uplink at half rate and 1:1, spraying is already past the hosts' 17.5 ms. Adaptive routing is not."""
    fabric = wb.scale_links(small_clos(), 0.5, links="leaf0--spine0")
    report = wb.report_oversubscription(fabric, ALL_TO_ALL, "spray", ratios=[1, 1.5, 4], max_slowdown=1.05)
    assert (values(report)["Highest ratio with spray"], values(report)["Highest ratio with adaptive routing"]) == (
        "1:1",
        "1.5:1",
    )
    assert report.tables["job-time"]["routing"].unique().to_list() == ["spray"]


def test_a_repair_has_one_figure_in_the_headline_and_the_finding():
    after = small_clos()
    report = wb.report_cabling(wb.scale_links(after, 0.25, links=host_link(after, "host5")), after, ALL_TO_ALL)
    assert values(report)["Job time"] == "-75.0%"
    assert "takes 75.0% less time" in report.lead


def test_a_tie_is_not_ranked_and_a_switch_whose_cables_cost_nothing_is_not_named():
    report = wb.report_cabling(BEFORE, AFTER, ALL_TO_ALL, "spray")
    assert all(words in report.lead for words in ("2 cables that cost the same", "leaf2 port 23", "leaf3 port 28"))
    assert "leaf1" not in said(report)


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
    pair = wb.all_reduce([cable["source"], before.endpoints[0]], "1GB", "ring")
    report = wb.report_cabling(before, after, pair, transport="ideal")
    assert report.headlines["Job time"][0] == f"100.0{TIMES}"
    assert report.figures[-1].layout.title.text == f"Close up: {cable['upper_device']}"


def test_the_same_cabling_twice_has_no_change():
    report = wb.report_cabling(small_clos(), small_clos(), ALL_TO_ALL, "spray")
    assert report.findings == ["The cabling is the same, and the job takes 17.5 ms with spraying."]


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
    options = {"generation": "Quantum", "size": "1GB", "transport": "ideal"}
    report = wb.report_sharp(tmp_path / "jobs.json", BEFORE, reservations, **options)
    assert (values(report)["Jobs"], values(report)["Jobs that contend"]) == ("2", "2")
    assert report.lead.startswith("Jobs a:1 and b:1 cannot stream at the same time")
    assert wb.report_sharp(tmp_path / "jobs.json").lead.startswith("If the switches are Quantum, jobs a:1 and b:1")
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
    assert grew.startswith("Waits grew for queue slow:")
    assert grew.endswith(f"(10.0{TIMES}). That rests on only 1 application before and 1 after.")
    assert fell.startswith("Waits fell for queue fast:")
    assert "(-67%)." in fell
    # Three one-hour jobs on 8 GPUs in the first day hold one GPU on average.
    assert "3 after, which is 3.0 and 2.8 a day. The mean number of GPUs in use went from 1.0" in said(report)
    assert report.headlines["Median wait"] == ("3 min", "5 min before (-40%), over all applications")


def test_two_queue_configs_are_compared_alone(tmp_path):
    config = "partitions:\n- name: default\n  queues: [{name: root, queues: [{name: a, maxapplications: %d}]}]\n"
    for most in (5, 9):
        (tmp_path / f"{most}.yaml").write_text(config % most)
    report = wb.make_report(tmp_path / "5.yaml", tmp_path / "9.yaml")
    assert report.findings == ["1 queue setting changed: the application limit of root.a went from 5 to 9."]


def test_one_history_is_divided_where_its_quota_was_cut():
    report = wb.make_report(DATA / "scheduler" / "week")
    assert report.settings["split"] == "2025-03-06 00:00:00 UTC"
    assert "root.research, after its GPU limit went from 160 to 80 on Thu 6 Mar 2025" in report.lead
    assert report.tables["settings-that-differ"].select("queue", "setting").row(0) == ("root.research", "max_gpus")
    assert "6 queue settings changed" in said(wb.make_report(DATA / "scheduler" / "week", split="2025-03-08"))


@pytest.mark.parametrize("table", ["queue_configs", "queues"])
def test_a_change_that_was_undone_is_still_found(table):
    early = wb.read_yunikorn(DATA / "scheduler" / "week").filter(end="2025-03-06")
    cut = (pl.col("time").dt.day() == 4) & (pl.col("queue") == "root.research")
    edited = getattr(early, table).with_columns(max_gpus=pl.when(cut).then(8.0).otherwise("max_gpus"))
    history = replace(early, **{"queue_configs": early.queue_configs.clear(), table: edited})
    changes = wb.compare_queue_configs(history).select(pl.col("time").dt.day(), "before", "after")
    assert changes.rows() == [(4, "160", "8"), (5, "8", "160")]
    assert "2 queue settings changed at 2 times" in said(wb.report_scheduler(history))
    assert "Within the two periods, 4 settings changed" in said(wb.report_scheduler(history, history))


def test_an_export_that_runs_on_after_its_last_submission_has_applications_on_both_sides():
    table = wb.report_scheduler(sample("traces/nrel-eagle-jobs.csv")).tables["by-queue"]
    before, after = table["applications_before"].sum(), table["applications_after"].sum()
    assert before + after == 1000
    assert min(before, after) >= 50


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wb.report_run(small_clos(), {"colective": "all_reduce"}), "Did you mean 'collective'"),
        (lambda: wb.report_run(small_clos(), {"ranks": 10**9}), "only 8 endpoints"),
        (lambda: wb.report_run(wb.clos(hosts=1)), "no endpoint that can reach another"),
        (lambda: wb.report_run(sample("onex/v0.0.48/sdk-qos-wred.json")), "wred.json has no fabric and no hosts"),
        (lambda: wb.report_run(small_clos(), 7), "Expected a workload"),
        (lambda: wb.report_run(small_clos(), link_gbps=100), "only be set for a file"),
        (lambda: wb.report_oversubscription(small_clos(), ratios=[2, "2:1"]), "two different ratios"),
        (lambda: wb.report_oversubscription(small_clos(), max_slowdown=0.05), "give 1.05"),
        (lambda: wb.report_oversubscription(small_clos(), seeds=10**9), "too large"),
        (lambda: wb.report_oversubscription(small_clos(), wb.all_reduce(["x", "y"], 1)), "no node or host 'x'"),
        (lambda: wb.report_cabling(BEFORE, small_clos()), "two cablings of the same fabric"),
        (lambda: wb.report_sharp(small_clos()), "must be SHARP jobs"),
        (lambda: wb.report_scheduler(DATA / "scheduler" / "week", split="2020-01-01"), "covers 2025-03-03"),
        (lambda: wb.report_scheduler(DATA / "scheduler" / "queues-after.yaml"), "Give a second history"),
    ],
)
def test_slips_are_explained(make, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        make()
