"""`wb.choose_fabric` and its report."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import workbench as wb
from tests.support import ROOT
from workbench.studies.design.mishaps import scattered

# One switch of 8 ports for 1,000; each cable is 100, and NICs are free.
SMALL = """
name: test parts
switches: [{name: eight, ports: {400: 8}, watts: 50, price: 1000}]
cables: [{name: any cable, gbps: 400, reach_m: 100, watts: 0, price: 100}]
nics: [{name: free NIC, gbps: 400, watts: 10, price: 0}]
"""
UNIT_BYTES = 400e9 / 8
MODEL = wb.ModelShape(4, 4096, 2048, sequence=4096, experts=64, experts_per_token=4)
JOBS = {
    "experts": wb.training_step(MODEL, gpu="H100", data=128, expert=64, pipeline=2, microbatches=2),
    "all-to-all": wb.parallel(*(wb.all_to_all(list(range(first, 256, 5)), "1GB") for first in range(5))),
    "latency": wb.all_reduce(256, "1kB"),
}
OPTIONS = {"hosts": 32, "switches": ["QM9700", "QM8700"], "tapers": [1, 3, 7]}


@pytest.fixture
def catalog(tmp_path):
    (tmp_path / "parts.yaml").write_text(SMALL)
    return tmp_path / "parts.yaml"


def shift(by):
    hosts = [f"host{number}" for number in range(24)]
    return wb.flows({"source": hosts, "target": hosts[by:] + hosts[:by], "bytes": [UNIT_BYTES] * 24})


def small_choice(catalog, workload, **options):
    shape = {"gpus_per_host": 1, "latency_us": 0, "families": "Fat_Tree", "tapers": [1, "3:1"]}
    return wb.choose_fabric(workload, hosts=24, catalog=catalog, **shape | options)


@cache
def exhaustive(job):
    return wb.choose_fabric(JOBS[job], shortlist=1000, **OPTIONS)


@pytest.mark.parametrize(("compute_s", "ratio"), [(0, 1), (18, 1), (19, 2), (38, 2), (39, 3)])
def test_the_taper_grows_with_the_compute_that_hides_it(catalog, compute_s, ratio):
    # Every flow leaves its leaf, so the traffic takes as many seconds as the ratio, and 5% is a twentieth.
    choice = small_choice(catalog, wb.sequence(wb.compute(compute_s), shift(12)))
    assert choice.candidates.select("oversubscription", "switches", "cables", "cost").rows() == [
        (3, 4 + 1, 24 + 8, 8200),
        (2, 6 + 2, 24 + 12, 11600),
        (1, 6 + 4, 24 + 24, 14800),
    ]
    assert choice.candidates["jct_s"].to_list() == pytest.approx([compute_s + 3, compute_s + 2, compute_s + 1])
    assert choice.candidates.filter("chosen")["oversubscription"].item() == ratio
    assert choice.slowdown == pytest.approx((compute_s + ratio) / (compute_s + 1))


def test_a_mix_counts_by_its_weights(catalog):
    local, far = shift(1).named("local"), shift(12).named("far")
    assert small_choice(catalog, {local: 1, far: 1}).cost == 14800
    choice = small_choice(catalog, {local: 99, far: 1})
    assert (choice.cost, choice.jct_s) == (8200, pytest.approx(0.99 + 0.03))
    assert choice.workloads["slowdown"].to_list() == pytest.approx([1, 3])
    assert any("Worst off is far" in finding for finding in wb.report_buying(choice).findings)


def test_every_candidate_is_what_its_code_builds_prices_and_simulates():
    choice = exhaustive("experts")
    assert choice.candidates["family"].n_unique() == 6
    for row in choice.candidates.unique("family", keep="first").rows(named=True):
        fabric = eval(row["code"])
        assert fabric.links.equals(choice.build(row["design"]).links)
        assert wb.simulate(fabric, JOBS["experts"], "adaptive").jct_s == pytest.approx(row["jct_s"], rel=1e-12)
        assert wb.bill_of_materials(fabric, switch=row["switch"])["price"].sum() == pytest.approx(row["cost"])
        assert wb.lint_fabric(fabric).is_empty()
    assert (
        choice.bill["price"].sum() == choice.cost == pytest.approx(wb.bill_of_materials(choice.fabric)["price"].sum())
    )


def test_the_frontier_is_the_candidates_that_none_beats():
    choice = exhaustive("experts")
    cost, time_s = choice.candidates["cost"].to_numpy(), choice.candidates["jct_s"].to_numpy()
    for row in choice.candidates.rows(named=True):
        is_beaten = ((cost < row["cost"] - 0.01) & (time_s <= row["jct_s"])).any()
        assert not (row["on_frontier"] and is_beaten)
        assert ((choice.frontier["cost"] <= row["cost"]) & (choice.frontier["jct_s"] <= row["jct_s"] * 1.000001)).any()
    assert choice.cost == cost[time_s <= 1.05 * time_s.min()].min()


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_gradients_rule_out_nothing_that_matters(job):
    whole, pruned = exhaustive(job), wb.choose_fabric(JOBS[job], shortlist=1, **OPTIONS)
    assert whole.ruled_out.is_empty()
    assert pruned.ruled_out.height >= 5
    assert (pruned.cost, pruned.jct_s) == (whole.cost, pytest.approx(whole.jct_s))
    for cost, time_s in whole.frontier.select("cost", "jct_s").rows():
        assert pruned.candidates.filter(pl.col("cost") <= cost + 0.01, pl.col("jct_s") <= time_s * 1.005).height


def test_a_training_step_brings_its_gpus_scale_up_rate():
    step = wb.training_step(MODEL, gpu="H800", data=16, expert=16)
    fabric = wb.choose_fabric(step, hosts=2, switches="QM9700", tapers=[1]).fabric
    assert set(fabric.links.filter(tier="scale-up")["capacity_gbps"]) == {1600}


def test_a_design_that_cannot_run_the_job_is_set_aside_with_the_reason():
    options = {"scale_up_gbps": 0, "switches": "QM9700", "families": ["rail-only", "rail_optimized"], "tapers": [1]}
    choice = wb.choose_fabric(wb.all_to_all(16, "1GB"), hosts=2, **options)
    assert choice.ruled_out["family"].to_list() == ["rail-only"]
    assert "cannot run" in choice.ruled_out["reason"][0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_slowdown": 0.05}, "give 1.05"),
        ({"hosts": 1}, "has 8 endpoints"),
        ({"hosts": 0}, "hosts"),
        ({"families": "torus"}, "Unknown family"),
        ({"families": "dragonfly", "hosts_per_domain": 2}, "does not suit"),
        ({"switches": "QM970"}, "Did you mean 'QM9700'"),
        ({"nic_gbps": 1600}, "ports of nic_gbps"),
        ({"tapers": []}, "widen the search"),
        ({"routing": {"leaf": "spray"}}, "one fabric only"),
        ({"workload": wb.compute(0)}, "takes no time"),
    ],
)
def test_what_cannot_be_chosen_says_why(options, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.choose_fabric(**{"workload": wb.all_reduce(16, "1GB"), "hosts": 2, "switches": "QM9700"} | options)


@pytest.mark.parametrize("options", [{"nics_per_host": 2}, {"hosts_per_domain": 3, "storage": 2}, {"planes": 2}])
def test_scattering_moves_whole_hosts_or_racks_to_one_anothers_ports(options):
    fabric = wb.fat_tree(20, 12, gpus_per_host=4, **options)
    moved = scattered(fabric, seed=0)
    assert moved.endpoints == fabric.endpoints
    assert moved.links.filter("internal").equals(fabric.links.filter("internal"))
    before, after = (
        each.links.filter(tier="host-leaf")["source"].str.extract_groups(r"host(\d+)\.(.*)").struct.unnest()
        for each in (fabric, moved)
    )
    assert before["2"].equals(after["2"])
    domain = (np.array([before["1"], after["1"]], int) // options.get("hosts_per_domain", 1)).T
    assert len(np.unique(domain, axis=0)) == len(np.unique(domain[:, 0])) == len(np.unique(domain[:, 1]))
    assert (domain[:, 0] != domain[:, 1]).mean() > 0.5


def test_the_report_recommends_and_prices_each_mishap_under_each_routing(catalog):
    report = wb.report_buying(small_choice(catalog, shift(12)))
    assert report.lead.startswith("Buy a fat tree of 10 eight switches at 1:1, for USD 14,800: of 3 designs")
    assert report.headlines["Power"][0] == "0.7 kW"  # 10 switches and 24 NICs draw 740 W.
    times_s = {
        row["case"]: (row["adaptive_s"], row["spray_s"]) for row in report.tables["what-can-go-wrong"].to_dicts()
    }
    assert times_s["a leaf-spine cable runs at half rate"] == pytest.approx((4 / 3.5, 2))
    assert times_s["a spine switch fails"] == pytest.approx((4 / 3, 4 / 3))
    assert times_s["a leaf switch fails"] == (np.inf, np.inf)
    assert "takes 14% longer with adaptive routing, 2.0× as long with spraying" in " ".join(report.findings)  # noqa: RUF001
    assert report.tables["cable-list"].height == 48
    assert len(report.figures) == 2


def test_a_study_file_chooses_for_a_training_file_with_a_catalog(catalog, tmp_path):
    (tmp_path / "job.yaml").write_text(
        "version: 1\nmodel: {layers: 2, hidden: 1024, mlp_hidden: 4096, sequence: 1024}\ndata: 24\n"
    )
    (tmp_path / "study.yaml").write_text(
        "study: 1\ninputs: [parts.yaml, job.yaml]\n"
        "hosts: 24\ngpus_per_host: 1\nfamilies: fat tree\ntapers: [1:1, 3:1]\n"
    )
    report = wb.make_report(tmp_path / "study.yaml")
    assert "5 eight switches at 3:1, for USD 8,200" in report.lead
    assert "parts.yaml" in report.to_html()
    with pytest.raises(wb.WorkbenchError, match="give hosts"):
        wb.make_report(ROOT / "data/training/dense.yaml", report="buying")


def test_a_catalogs_names_stay_text(catalog):
    catalog.write_text(SMALL.replace("eight", "'<b>$8$</b>'").replace("name: test parts", "currency: <i>"))
    choice = small_choice(catalog, shift(1))
    assert "<b>$8$" not in wb.report_buying(choice).to_html() + choice._repr_html_() + str(wb.plot_frontier(choice))
