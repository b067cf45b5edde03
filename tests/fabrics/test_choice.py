"""`wb.choose_fabric` and its report, for jobs that fill the cluster. test_cost_per_work.py has shared clusters."""

from functools import cache

import numpy as np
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
HOURS = 5 * 365.25 * 24
MODEL = wb.ModelShape(4, 4096, 2048, sequence=4096, experts=64, experts_per_token=4)
JOBS = {
    "experts": wb.training_step(MODEL, gpu="H100", data=64, expert=64, pipeline=2, microbatches=2),
    "all-to-all": wb.parallel(*(wb.all_to_all(list(range(first, 128, 5)), "1GB", "direct") for first in range(5))),
    "latency": wb.all_reduce(128, "1kB", "ring"),
}
OPTIONS = {"hosts": 16, "nic_gbps": 200, "switches": "QM8700", "tapers": [1, 2, 3, 7], "failures": False}


@pytest.fixture
def catalog(tmp_path):
    (tmp_path / "parts.yaml").write_text(SMALL)
    return tmp_path / "parts.yaml"


def shift(by):
    hosts = [f"host{number}" for number in range(24)]
    return wb.flows({"source": hosts, "target": hosts[by:] + hosts[:by], "bytes": [UNIT_BYTES] * 24})


def small_choice(catalog, workload, **options):
    shape = {"gpus_per_host": 1, "latency_us": 0, "families": "Fat_Tree", "tapers": [1, "3:1"]}
    shape |= {"transport": "ideal", "failures": False}
    return wb.choose_fabric(workload, hosts=24, catalog=catalog, **shape | options)


@cache
def exhaustive(job, max_slowdown):
    return wb.choose_fabric(JOBS[job], max_slowdown=max_slowdown, shortlist=1000, **OPTIONS)


@pytest.mark.parametrize(("compute_s", "ratio"), [(0, 1), (18, 1), (19, 2), (38, 2), (39, 3)])
def test_the_taper_grows_with_the_compute_that_hides_it(catalog, compute_s, ratio):
    # Every flow leaves its leaf, so the traffic takes as many seconds as the ratio, and 5% is a twentieth.
    choice = small_choice(catalog, wb.sequence(wb.compute(compute_s), shift(12)), max_slowdown=1.05)
    assert choice.candidates.select("oversubscription", "switches", "cables", "cost").rows() == [
        (3, 4 + 1, 24 + 8, 8200),
        (2, 6 + 2, 24 + 12, 11600),
        (1, 6 + 4, 24 + 24, 14800),
    ]
    assert choice.candidates["jct_s"].to_list() == pytest.approx([compute_s + 3, compute_s + 2, compute_s + 1])
    assert choice.candidates.filter("chosen")["oversubscription"].item() == ratio
    assert choice.slowdown == pytest.approx((compute_s + ratio) / (compute_s + 1))


@pytest.mark.parametrize(("gpu_price", "ratio"), [(0, 3), (2400, 3), (2420, 1)])
def test_dearer_gpus_buy_a_fuller_fabric(catalog, gpu_price, ratio):
    # The step takes 19 s and the ratio. With H for the hosts, the work costs (8,200 + H) x 22 at 3:1 and
    # (14,800 + H) x 20 at 1:1, which are equal at H = 57,800, or 2,408 a GPU. 2:1 is never the best.
    choice = small_choice(catalog, wb.sequence(wb.compute(19), shift(12)), gpu_price=gpu_price, kwh_price=0)
    assert choice.candidates.filter("chosen")["oversubscription"].item() == ratio
    assert choice.goodput == pytest.approx(20 / (19 + ratio))
    assert choice.cost_per_work == pytest.approx((choice.cost + 24 * gpu_price) / (24 * HOURS * choice.goodput))


def test_power_counts_for_the_hosts_and_the_fabric(catalog):
    choice = small_choice(catalog, shift(12), gpu_price=100, kwh_price=2, years=1)
    # 10 switches and 24 NICs draw 740 W.
    assert choice.total_cost == pytest.approx(14_800 + 2400 + (740 + 24 * 1275) / 1000 * HOURS / 5 * 2)
    assert (choice.catalog.gpu_price, choice.warnings) == (100, [])


def test_a_catalog_in_another_currency_is_told_that_the_default_prices_are_not(catalog):
    catalog.write_text(SMALL + "currency: JPY\n")
    assert [warning.code for warning in small_choice(catalog, shift(12)).warnings] == ["mixed-currencies"]
    assert small_choice(catalog, shift(12), gpu_price=6e6, kwh_price=20).warnings == []


def test_a_mix_counts_each_jobs_own_slowdown_by_its_share(catalog):
    long, short = wb.sequence(wb.compute(999), shift(1), name="long"), shift(12).named("short")
    # By mean seconds, 3:1 would cost this mix 0.2%.
    assert small_choice(catalog, {long: 1, short: 1}, max_slowdown=1.05).cost == 14800
    choice = small_choice(catalog, {long: 99, short: 1}, max_slowdown=1.05)
    assert (choice.cost, choice.goodput, choice.jct_s) == (8200, pytest.approx(0.99 + 0.01 / 3), pytest.approx(990.03))
    assert choice.workloads["slowdown"].to_list() == pytest.approx([1, 3])
    findings = " ".join(wb.report_buying(choice).findings)
    assert "Worst off is short" in findings
    assert "If all jobs were short, choose 1:1 (10 switches) instead" in findings


def test_goodput_is_against_the_fastest_network_on_offer():
    options = {"switches": ["SN5600", "Q3400-RA"], "families": "fat tree", "failures": False}
    candidates = wb.choose_fabric(wb.all_to_all(16, "1GB"), hosts=2, **options).candidates
    goodputs = dict(candidates.select("network", "goodput").rows())
    assert goodputs["adaptive-ethernet"] < goodputs["infiniband"] == pytest.approx(1)


def test_each_design_runs_under_its_own_switches_network(catalog):
    networks = ("infiniband", "roce", "adaptive-ethernet")
    switches = ", ".join(f"{{name: {name}, network: {name}, ports: {{400: 8}}, price: 1000}}" for name in networks)
    catalog.write_text(SMALL.replace("{name: eight, ports: {400: 8}, watts: 50, price: 1000}", switches))
    choice = small_choice(catalog, shift(12), transport=None, tapers=[1], seeds=3)
    for design, network, time_s in choice.candidates.select("design", "network", "jct_s").rows():
        job = wb.Job(wb.fat_tree(24, 8, gpus_per_host=1, latency_us=0, network=network), shift(12))
        assert choice.build(design).network == network
        assert time_s == pytest.approx(np.mean([wb.simulate(job, seed=seed).jct_s for seed in range(3)]))
    assert choice.candidates.sort("goodput")["network"][0] == "roce" != choice.fabric.network


def test_a_job_brings_its_hosts_and_the_settings_that_it_was_given(catalog):
    job = wb.Job(wb.clos(24), shift(12), transport="ideal")
    options = {"gpus_per_host": 1, "latency_us": 0, "families": "fat tree", "tapers": [1]}
    assert wb.choose_fabric(job, catalog=catalog, **options).jct_s == pytest.approx(1)


def test_every_candidate_is_what_its_code_builds_prices_and_simulates():
    choice = exhaustive("experts", 1.05)
    assert choice.candidates["family"].n_unique() == 6
    for row in choice.candidates.unique("family", keep="first").rows(named=True):
        fabric = eval(row["code"])
        assert fabric.links.equals(choice.build(row["design"]).links)
        assert wb.simulate(fabric, JOBS["experts"]).jct_s == pytest.approx(row["jct_s"], rel=1e-12)
        assert wb.bill_of_materials(fabric, switch=row["switch"])["price"].sum() == pytest.approx(row["cost"])
        assert wb.lint_fabric(fabric).is_empty()
    assert (
        choice.bill["price"].sum() == choice.cost == pytest.approx(wb.bill_of_materials(choice.fabric)["price"].sum())
    )


def test_the_frontier_is_the_candidates_that_none_beats():
    choice = exhaustive("experts", 1.05)
    cost, time_s = choice.candidates["cost"].to_numpy(), choice.candidates["jct_s"].to_numpy()
    for row in choice.candidates.rows(named=True):
        is_beaten = ((cost < row["cost"] - 0.01) & (time_s <= row["jct_s"])).any()
        assert not (row["on_frontier"] and is_beaten)
        assert ((choice.frontier["cost"] <= row["cost"]) & (choice.frontier["jct_s"] <= row["jct_s"] * 1.000001)).any()
    assert choice.cost == cost[time_s <= 1.05 * time_s.min()].min()


@pytest.mark.parametrize(("job", "max_slowdown"), [("experts", 1.05), ("all-to-all", None), ("latency", 1.05)])
def test_the_bounds_rule_out_nothing_that_matters(job, max_slowdown):
    whole = exhaustive(job, max_slowdown)
    pruned = wb.choose_fabric(JOBS[job], max_slowdown=max_slowdown, shortlist=1, **OPTIONS)
    assert whole.ruled_out.is_empty()
    assert pruned.ruled_out.height >= 3
    assert (pruned.cost, pruned.jct_s) == (whole.cost, pytest.approx(whole.jct_s))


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
        ({"hosts": 1}, "needs 16 GPUs, but fat tree has 8"),
        ({"hosts": 0}, "hosts"),
        ({"hosts": None}, "give hosts"),
        ({"gpu_price": -1}, "gpu_price"),
        ({"years": 0}, "years"),
        ({"placement": "tre"}, "Did you mean 'tree'"),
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
    catalog.write_text(SMALL.replace("name: eight,", "name: eight, network: adaptive-ethernet,"))
    report = wb.report_buying(small_choice(catalog, shift(12)))
    assert report.lead == (
        "Buy a fat tree of 10 eight switches at 1:1, for USD 14,800: the best cheaper design, 2:1 (8 switches), "
        "would save USD 3,200, and would cost 50.0% of goodput."
    )
    assert report.headlines["Power"][0] == "0.7 kW"  # 10 switches and 24 NICs draw 740 W.
    times_s = {
        row["case"]: (row["adaptive_s"], row["spray_s"]) for row in report.tables["what-can-go-wrong"].to_dicts()
    }
    assert times_s["a leaf-spine cable runs at half rate"] == pytest.approx((4 / 3.5, 2))
    assert times_s["a spine switch fails"] == pytest.approx((4 / 3, 4 / 3))
    assert times_s["a leaf switch fails"] == (np.inf, np.inf)
    assert "takes 14% longer with adaptive routing, 2.0× as long with spraying" in " ".join(report.findings)  # noqa: RUF001
    assert report.tables["cable-list"].height == 48
    assert len(report.figures) == 3


def test_the_report_names_the_gpu_price_at_which_the_choice_changes(catalog):
    job = wb.sequence(wb.compute(19), shift(12))
    report = wb.report_buying(small_choice(catalog, job, gpu_price=1000, kwh_price=0))
    assert report.lead == (
        "Buy a fat tree of 5 eight switches at 3:1, for USD 8,200: against 1:1 (10 switches) it "
        "saves USD 6,600, and costs 9.1% of goodput."
    )
    assert "Above USD 2,410, 1:1 (10 switches) costs less for its work." in report.findings[1]


def test_a_study_file_chooses_for_a_training_file_with_a_catalog(catalog, tmp_path):
    (tmp_path / "job.yaml").write_text(
        "version: 1\nmodel: {layers: 2, hidden: 1024, mlp_hidden: 4096, sequence: 1024}\ndata: 24\n"
    )
    (tmp_path / "study.yaml").write_text(
        "study: 1\ninputs: [parts.yaml, job.yaml]\n"
        "hosts: 24\ngpus_per_host: 1\nfamilies: fat tree\ntapers: [1:1, 3:1]\nmax_slowdown: 1.05\n"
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
