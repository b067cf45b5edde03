"""Buying for a cluster that many jobs share. It has 32 hosts of one GPU, and switches of 16 ports."""

import re
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import workbench as wb
from tests.reports.cases import sacct
from workbench.studies.cluster.demand import enough_moments
from workbench.studies.design.changes import price_changes

HOSTS = 32
PARTS = """
version: 2
switches: [{name: sixteen, ports: {400: 16}, watts: 50, price: 8000}]
cables: [{name: any cable, gbps: 400, reach_m: 100, watts: 0, price: 1000}]
nics: [{name: free NIC, gbps: 400, watts: 10, price: 0}]
"""
SIZES = {1: 0.1, 6: 0.5, 11: 0.4}


def exchange(ranks):
    return wb.sequence(wb.compute(0.02), wb.all_to_all(ranks, "1GB", "direct"))


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    catalog = tmp_path_factory.mktemp("parts") / "parts.yaml"
    catalog.write_text(PARTS)
    return {"hosts": HOSTS, "catalog": catalog, "gpus_per_host": 1, "families": "fat tree", "tapers": [1, 2, 4, 8]}


def for_stream(options, seed=0, **more):
    stream = wb.job_stream(HOSTS, days=10, sizes=SIZES, seed=seed)
    return wb.choose_fabric(stream, workload_for=lambda job, ranks: exchange(ranks), seed=seed, **options | more)


@pytest.fixture(scope="module")
def choice(options):
    return for_stream(options)


def test_the_choice_has_the_least_cost_for_its_work_and_all_the_moments(choice):
    best = choice.candidates.sort("cost_per_work").row(0, named=True)
    assert (best["design"], best["chosen"], best["moments"]) == (choice.design, True, 16)
    assert choice.goodput_range[0] < choice.goodput < choice.goodput_range[1]
    rough = choice.candidates.filter(pl.col("moments") < 8)
    assert rough.height == rough["goodput_low"].null_count() > 0
    assert (choice.jct_s, choice.warnings) == (None, [])


def test_under_another_seed_the_choice_loses_no_more_than_its_saving_pays_for(options, choice):
    other = for_stream(options, seed=1).candidates
    own = other.filter(design=choice.design).row(0, named=True)
    best = other.sort("goodput").row(-1, named=True)
    assert own["goodput"] >= 0.97 * best["goodput"] or own["cost_per_work"] <= best["cost_per_work"]
    assert own["cost_per_work"] <= 1.01 * other["cost_per_work"].min()
    assert other["goodput"].min() < 0.9 * best["goodput"]  # So a bad choice was on offer.


def test_the_goodput_is_that_of_a_replay_on_the_chosen_fabric(choice):
    history = wb.schedule(wb.job_stream(HOSTS, days=10, sizes=SIZES), choice.fabric)
    month = wb.replay(history, choice.fabric, lambda job, ranks: exchange(ranks), period="all")
    assert choice.goodput == pytest.approx(month.goodput, abs=0.02)


def test_an_executor_changes_nothing(options):
    few = {"tapers": [1, 4], "moments": 4}
    with ThreadPoolExecutor(2) as executor:
        assert for_stream(options, executor=executor, **few).candidates.equals(for_stream(options, **few).candidates)


def test_a_job_smaller_than_the_cluster_is_not_alone_in_it(options):
    job = exchange(10)
    choice = wb.choose_fabric(job, **options, max_slowdown=1.01, moments=4)
    cheapest = choice.candidates.row(0, named=True)
    # Alone and packed it stays under one leaf, where no taper can slow it.
    assert wb.simulate(choice.build(cheapest["design"]), job).jct_s == pytest.approx(
        wb.simulate(choice.fabric, job).jct_s
    )
    assert cheapest["slowdown"] > 1.01 >= choice.slowdown


def test_failures_cost_goodput_unless_they_are_left_out(options):
    few = {"tapers": [1], "moments": 2}
    assert for_stream(options, **few).goodput < for_stream(options, failures=False, **few).goodput <= 1 + 1e-9


def test_a_headline_its_tile_and_its_table_come_from_one_value(options):
    choice = for_stream(options, gpu_price=3000, moments=4)
    report = wb.report_buying(choice)
    table = report.tables["all-candidates-the-best-first"]
    own, full = table.row(0, named=True), table.filter(oversubscription=1).row(0, named=True)
    saved, lost = full["cost"] - own["cost"], 1 - own["goodput"] / full["goodput"]
    assert (own["cost"], own["goodput"], own["cost_per_work"]) == (choice.cost, choice.goodput, choice.cost_per_work)
    assert saved > 0
    assert f"for USD {own['cost']:,.0f}: " in report.lead
    assert report.lead.endswith(f"saves USD {saved:,.0f}, and costs {lost:.1%} of goodput.")
    assert [value for value, _ in report.headlines.values()][:4] == [
        f"{own['cost']:,.0f}",
        f"{saved:,.0f}",
        f"{own['goodput']:.1%}",
        f"{own['cost_per_work']:.4g}",
    ]
    assert f">{own['goodput']:.1%}</td>" in report.to_html()
    assert own["goodput"] in [y for trace in report.figures[0].data for y in trace.y]
    below, above = price_changes(choice._trials)
    named = table.filter(pl.col("design").is_in([change.design.name for change in (below, above) if change]))
    assert set(named["moments"]) == {4}
    assert ["GPU price" in report.findings[1], "placement rule" in report.findings[3]] == [True, True]
    scattered = report.tables["other-jobs-and-placements"].filter(pl.col("case").str.contains("random hosts"))
    assert scattered["goodput"].item() < own["goodput"]


def test_the_oversubscription_report_takes_a_history_from_a_study_file(tmp_path):
    jobs = sacct(tmp_path / "jobs.sacct", [("a", day, 1) for day in (1, 1, 2)])
    jobs.write_text(jobs.read_text().replace("n1|cpu=8,gres/gpu=8,node=1", "n[1-2]|cpu=8,gres/gpu=16,node=2"))
    (tmp_path / "study.yaml").write_text(
        "study: 1\ninputs: [jobs.sacct]\nfat_tree: {hosts: 4, switch_ports: 16, rails: none}\n"
        "ratios: [1:1, 8:1]\nmoments: 2\ngpu_price: 30000\n"
    )
    report = wb.make_report(tmp_path / "study.yaml")
    own = report.tables["each-ratio"].filter("chosen").row(0, named=True)
    assert report.lead.startswith(
        f"Build {own['oversubscription']:g}:1 with adaptive routing, for USD {own['cost']:,.0f}"
    )
    assert report.headlines["Goodput"][0] == f"{own['goodput']:.1%}"
    assert "3 jobs" in report.subtitle
    assert "jobs.sacct" in [entry.name for entry in report.inputs]
    with pytest.raises(wb.WorkbenchError, match="Both history and stream"):
        wb.make_report(tmp_path / "study.yaml", stream={"days": 1})


def test_the_buying_report_takes_a_table_of_jobs_from_a_study_file(tmp_path):
    (tmp_path / "jobs.csv").write_text("submit_s,gpus,duration_s\n0,16,600\n60,16,600\n")
    (tmp_path / "study.yaml").write_text(
        "study: 1\ninputs: [jobs.csv]\nhosts: 4\nswitches: QM9700\nfamilies: fat tree\nmodels: {dense: 1}\nmoments: 2\n"
    )
    report = wb.make_report(tmp_path / "study.yaml")
    assert report.lead.startswith("Buy a fabric of one QM9700 switch")
    assert "jobs.csv (2 jobs)" in report.subtitle


def test_a_service_is_bought_for_among_copies_and_paced_requests_are_warned_of(options):
    def choose(arrival_s):
        requests = {"arrival_s": arrival_s, "prompt_tokens": [4000] * 4, "output_tokens": [2] * 4}
        shape = wb.ModelShape(8, 2048, 8192, sequence=4096)
        pool = {"instances": 2, "tensor": 1}
        service = wb.serving(shape, requests, gpu="H100", prefill=pool, decode=pool)
        return wb.choose_fabric(service, **options | {"tapers": [1, 8]}, placement="random", moments=2)

    at_once, paced = choose([0.0] * 4), choose([0.0, 10, 20, 30])
    assert at_once.candidates["slowdown"].max() > 1.01 > paced.candidates["slowdown"].max()
    assert "copies" in [assumption.code for assumption in at_once.assumptions]
    assert ["paced-requests" in [each.code for each in found.warnings] for found in (at_once, paced)] == [False, True]


ONE_TREE = {"switches": "QM9700", "families": "fat tree", "moments": 2}


def jobs_of(*hosts):
    return pl.DataFrame({"submit_s": 0, "hosts": hosts, "duration_s": 600})


def test_jobs_that_leave_most_of_the_cluster_idle_are_warned_of():
    (idle,) = wb.choose_fabric(jobs_of(1, 1), hosts=8, **ONE_TREE).warnings
    assert idle.code == "idle-cluster"
    assert "25% of the 64 GPUs" in idle
    assert wb.choose_fabric(jobs_of(*[1] * 6), hosts=8, **ONE_TREE).warnings == []


@pytest.mark.parametrize(
    ("given", "codes"),
    [({"gpu": "B200"}, ["default-gpu-price"]), ({"gpu": "B200", "gpu_price": 38_000}, []), ({"gpu": "H100"}, [])],
)
def test_another_gpu_is_not_priced_as_an_h100_in_silence(given, codes):
    choice = wb.choose_fabric(jobs_of(1, 1), hosts=2, **ONE_TREE, **given)
    assert [each.code for each in choice.warnings] == codes


def test_the_report_says_what_traffic_it_assumed_and_tries_wider_expert_groups():
    # Each leaf has 8 hosts, so groups of 64 GPUs stay under one, and a group of 128 cannot.
    fabric, mix = wb.fat_tree(16, hosts_per_leaf=8), {"dense": 0.999, "moe": 0.001}
    report = wb.report_oversubscription(
        fabric, history=jobs_of(16), models=mix, ratios=[1, 8], moments=2, failures=False
    )
    (assumed,) = [each for each in report.findings if "assumed traffic" in each]
    assert "groups of at most 64 GPUs" in assumed
    cases = {case: rest for case, *rest in report.tables["other-jobs-and-placements"].rows()}
    usual, wide = (
        cases[f"all jobs are a mixture {each}"] for each in ("of experts", "with expert groups of up to 128 GPUs")
    )
    assert report.lead.startswith("Build 8:1")
    assert wide[0] < 0.6 < usual[0]
    assert wide[1].startswith("1:1")


def test_the_report_chooses_again_with_ranks_that_do_not_follow_the_cabling():
    # Eight pairs of neighbours, each under its own leaf until the order is lost.
    def in_pairs(gpus):
        return wb.flows({"source": range(0, gpus, 2), "target": range(1, gpus, 2), "bytes": 1e9})

    fabric, jobs = wb.clos(16, 2, spines=1, latency_us=0), {"submit_s": [0], "hosts": [16], "duration_s": [60]}
    options = {"models": {in_pairs: 1}, "ratios": [1, 8], "moments": 2, "failures": False}
    report = wb.report_oversubscription(fabric, history=pl.DataFrame(jobs), routing="spray", **options)
    assert report.lead.startswith("Build 8:1")
    (finding,) = [each for each in report.findings if "random order" in each]
    # At 8:1 an uplink has a quarter of a host's rate, for one flow or two.
    assert re.search(r"choose 1:1 instead, which lifts goodput from (12\.5|25\.0)% to 100\.0%", finding)


@pytest.mark.parametrize(("ranks", "moments"), [(1, 4), (4, 8), (16, 16)])
def test_many_copies_of_a_job_need_fewer_moments(ranks, moments):
    # 90% of 300 hosts hold 270, 67.5 and 17 copies, and 512 are enough.
    assert enough_moments(wb.all_reduce(ranks, "1GB"), wb.clos(300, 30), 16) == moments
