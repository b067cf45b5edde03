"""Every kind of report, on the examples and on real files, as a reader meets it in windows of three widths."""

import re
from functools import cache
from pathlib import Path

import plotly.graph_objects as go
import polars as pl
import pytest

import workbench as wb
from tests.browser import browser_page
from tests.reports.cases import AFTER, BEFORE, DATA, SHARP_JOBS, small_clos
from tests.support import sample
from workbench.reports.registry import KINDS

WIDTHS_PX = (390, 768, 1366)
TEXT_FAULTS = (Path(__file__).parent / "text_faults.js").read_text()
# Names of the package, keywords, column names that end in a unit, and times left in seconds.
FOR_PROGRAMMERS = re.compile(
    r"\bwb\.|\b[a-z_]+=|\s\.[a-z]{3}|\b\w+_(?:s|us|gbps|bytes|gpus|reduce|all)\b|(?<!\.)\b\d[\d,]{2,} s\b"
)


def long_names():
    name = "gradient exchange of the 405B model's expert layers, bucket {}"
    steps = wb.sequence(*(wb.all_to_all(8, 1e8 * nth, name=name.format(nth)) for nth in range(1, 7)))
    fabric = small_clos(oversubscription=4).replace(name="hall-b_row-12_" * 6)
    return wb.report_run(fabric, steps)


def own_figures():
    """The plots that no ready-made report uses, in a report of the user's own."""
    fabric, job = small_clos(oversubscription=2), wb.all_to_all(8, "1GB")
    cluster = wb.clos(8, gpus_per_host=8, nics_per_host=8, scale_up_gbps=3600, rail_optimized=True)
    figures = [
        wb.plot_sensitivity(wb.sensitivity(fabric, job)),
        wb.plot_failures(wb.failure_impact(fabric, job, "spray")),
        wb.plot_frontier(wb.optimize(fabric, job, "spray", max_slowdown=1.1, per="tier")),
        wb.plot_calibration(wb.calibrate(cluster, wb.read_nccl_tests(DATA / "nccl" / "all_reduce.log"))),
    ]
    report = wb.Report("Own figures").add_finding("Four figures and a wide table.", lead=True)
    for figure in figures:
        report.add_figure(figure)
    return report.add_table(wb.simulate(fabric, job).links.with_columns(note=pl.lit("x" * 200)), "Links", rows=3)


def small_training():
    return wb.training_step(wb.ModelShape(8, 1024, 4096, 2048), data=2, tensor=2, pipeline=4, microbatches=8)


def small_replay():
    fabric = wb.fat_tree(16, hosts_per_leaf=4, oversubscription=4)
    return wb.report_replay(wb.schedule(wb.job_stream(16, days=3), fabric), fabric, moments=4)


def ibsim(name):
    return sample(f"infiniband/ibsim/{name}.ibnetdiscover.txt")


# Each name starts with the report's kind.
REPORTS = {
    "run": lambda: wb.make_report(DATA / "small.onex.yaml"),
    "run, Selene": lambda: wb.make_report(sample("infiniband/ibnetdiscover/selene-compute.txt.gz")),
    "run, compute-bound": lambda: wb.make_report(sample("onex/v0.0.1/sdk-ml-training.json")),
    "run, long names": long_names,
    "run, training": lambda: wb.report_run(wb.fat_tree(4, switch_ports=8, gpus_per_host=4), small_training()),
    "run, trace": lambda: wb.make_report(DATA / "small.onex.yaml", sample("workload-traces/kineto/dlrm-8-ranks")),
    "oversubscription": lambda: wb.make_report(DATA / "oversubscription.study.yaml"),
    "cabling": lambda: wb.make_report(BEFORE, AFTER),
    "cabling, ibsim": lambda: wb.make_report(ibsim("fattree128"), ibsim("degraded"), seeds=1),
    "cabling, UFM's diff": lambda: wb.make_report(sample("infiniband/ufm-guide/diff-report-full.json")),
    "sharp": lambda: wb.make_report(SHARP_JOBS, BEFORE),
    "scheduler": lambda: wb.make_report(DATA / "scheduler" / "week"),
    "scheduler, Eagle": lambda: wb.make_report(sample("traces/nrel-eagle-jobs.csv")),
    "diagnosis": lambda: wb.make_report(DATA / "operations"),
    "buying": lambda: wb.make_report(DATA / "buying.study.yaml"),
    "replay": small_replay,
    "own": own_figures,
}


@cache
def report_of(name):
    return REPORTS[name]()


@pytest.fixture(scope="module")
def browser():
    with browser_page() as opened:
        yield opened


def show(page, report, folder, width_px):
    page.set_viewport_size({"width": width_px, "height": 900})
    page.goto(report.write(folder / "report.html").as_uri())
    page.wait_for_selector("main[aria-busy=false]", timeout=120_000)


def resize(page, width_px):
    page.set_viewport_size({"width": width_px, "height": 900})
    page.wait_for_function(
        """() => document.querySelector("main").ariaBusy === "false" &&
            [...document.querySelectorAll(".plot")].every((plot) => plot.layout.width === plot.clientWidth)""",
        timeout=120_000,
    )


def test_every_kind_of_report_is_covered():
    assert {name.partition(",")[0] for name in REPORTS} >= set(KINDS)


@pytest.mark.slow
@pytest.mark.parametrize("name", REPORTS)
def test_no_text_overlaps_or_is_cut_at_any_width(browser, tmp_path, name):
    (page, problems), report = browser, report_of(name)
    problems.clear()
    show(page, report, tmp_path, WIDTHS_PX[0])
    faults = {}
    for width_px in WIDTHS_PX:
        resize(page, width_px)
        faults[width_px] = page.evaluate(TEXT_FAULTS)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        areas = page.evaluate("[...document.querySelectorAll('.plot')].map((plot) => plot._fullLayout._size)")
        assert len(areas) == len(report.figures)
        assert all(area["w"] >= 0.3 * min(width_px, 1000) and area["h"] >= 60 for area in areas)
    assert faults == {width_px: [] for width_px in WIDTHS_PX}
    assert problems == []


@pytest.mark.slow
@pytest.mark.parametrize("name", REPORTS)
def test_a_report_leads_with_one_finding_and_has_no_words_for_programmers(name):
    report = report_of(name)
    assert report.lead == report.findings[0]
    page = report.to_html().partition("<header>")[2].partition("</main>")[0]
    text = re.sub(r"<pre>.*?</pre>|<code>.*?</code>|<[^>]*>", " ", page, flags=re.DOTALL)
    assert FOR_PROGRAMMERS.findall(text) == []


def test_the_check_finds_text_that_overlaps_or_is_cut(browser, tmp_path):
    page, _ = browser
    figure = go.Figure(go.Scatter(x=[0, 0], y=[0, 0], text=["one", "two"], mode="text"))
    show(page, wb.Report("A title").add_figure(figure), tmp_path, 390)
    page.evaluate("""() => {
        document.querySelector("h1").style.cssText = "width: 40px; white-space: nowrap; overflow: hidden";
        document.querySelector(".ytick text").setAttribute("x", -2);
    }""")
    cut_title, cut_tick, *others = sorted(
        page.evaluate(TEXT_FAULTS), key=lambda fault: (fault[0], "title" not in fault)
    )
    assert (cut_title, cut_tick[:4], others) == ("cut: A title", "cut:", ["overlap: one | two"])
