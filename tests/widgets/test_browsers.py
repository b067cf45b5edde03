"""The scheduler browser, the SHARP browser and the diff viewer."""

import polars as pl
import pytest

import workbench as wb
from tests.support import ROOT, sample
from tests.widgets.driving import assert_agrees, click, click_box, click_line, click_row, listed, parts, press
from workbench.widgets.parts import Canvas
from workbench.widgets.scheduler_browser import COMPARISON, QUESTIONS

INFINIBAND = ROOT / "data/infiniband"


@pytest.fixture(scope="module")
def week():
    return wb.read_yunikorn(ROOT / "data/scheduler/week")


@pytest.mark.parametrize("question", QUESTIONS)
def test_each_question_is_what_its_code_gives_and_links_to_its_figure(week, question):
    browser = wb.SchedulerBrowser(week)
    browser.period.index, browser.queue.value, browser.question.value = (24, 96), "root.research", question
    assert browser.table.height
    click_row(browser, 0)
    assert (browser.error, listed(browser).selected) == ("", 0)
    assert_agrees(browser)


@pytest.mark.parametrize("question", [name for name in QUESTIONS if name != COMPARISON])
def test_two_periods_share_units_ranges_and_colours(week, question):
    browser = wb.SchedulerBrowser(week)
    browser.compare.value, browser.question.value = True, question
    figures = [canvas.figure for canvas in parts(browser, Canvas)]
    for one, other in zip(*([*figure.select_xaxes(), *figure.select_yaxes()] for figure in figures), strict=True):
        assert (one.title.text, one.categoryarray) == (other.title.text, other.categoryarray)
        if one.range:
            assert one.range[1] - one.range[0] == other.range[1] - other.range[0]
    assert all(figure.layout.xaxis.range for figure in figures)
    one, other = ({bar.name: bar.marker.color for bar in figure.select_traces({"type": "bar"})} for figure in figures)
    assert all(one[name] == other[name] for name in one.keys() & other.keys())


def test_the_headline_counts_what_the_table_lists(week):
    browser = wb.SchedulerBrowser(week)
    browser.period.index = (72, 144)
    submitted = week.applications.filter(pl.col("submit_time").dt.day().is_between(6, 8)).height
    assert submitted < browser.history.applications.height
    assert browser.headline["applications submitted"] == str(submitted) == str(browser.table["applications"].sum())


def test_a_view_that_cannot_be_filtered_by_user_offers_no_such_filter(week):
    browser = wb.SchedulerBrowser(week)
    for question in QUESTIONS:
        browser.user.value, browser.question.value = None, question
        of_all = browser.table
        browser.user.index = 1
        assert browser.table.equals(of_all) == browser.user.disabled == (browser.user.layout.display == "none")
    browser.user.index = 0
    assert (browser.user.label, browser.user.value, browser.user.index) == ("all", None, 0)


def test_a_row_of_stranded_gpus_shows_its_node(week):
    browser = wb.SchedulerBrowser(week)
    browser.question.value = "stranded GPUs"
    node, most = browser.table.select("node", "stranded_gpus").row(0)
    click_row(browser, 0)
    assert browser.figure.layout.title.subtitle.text == f"Only {node}"
    assert max(pl.Series(line.y).max() for line in browser.figure.data) == most > 0


def test_the_period_on_show_is_replayed_on_a_fabric():
    fabric = wb.fat_tree(8, hosts_per_leaf=2, oversubscription=2)
    history = wb.schedule(wb.job_stream(8, days=2), fabric, placement="random")
    browser = wb.SchedulerBrowser(history, fabric)
    browser.period.index, browser.question.value = (6, 12), "goodput on the fabric"
    expected = wb.replay(history, fabric, period=browser.period.value)
    assert (browser.error, browser.headline["goodput"]) == ("", f"{expected.goodput:.1%}")
    assert browser.table.equals(expected.jobs)
    click_row(browser, 0)
    assert_agrees(browser)
    browser.compare.value = True
    assert browser.table["period"].n_unique() == 2
    assert "goodput on the fabric" not in wb.SchedulerBrowser(history).question.options


def test_filters_narrow_the_history(week):
    browser, user = wb.SchedulerBrowser(week), week.applications["user"][0]
    browser.user.value = user
    assert browser.history.applications.equals(week.applications.filter(user=user))


def test_a_bar_and_its_row_find_each_other(week):
    browser = wb.SchedulerBrowser(week)
    queues = browser.table["queue"].to_list()
    click_row(browser, 2)
    bar = browser.figure.data[0]
    assert [bar.y[point] for point in bar.selectedpoints] == [queues[2]]
    click(browser, "median", 0, [queues[0], "median"])
    assert browser.table["queue"].to_list() == queues[:1]
    press(browser, "Clear the selection")
    assert browser.table["queue"].to_list() == queues


def test_comparing_starts_with_the_two_halves(week):
    browser = wb.SchedulerBrowser(week)
    browser.compare.value = True
    assert browser.question.value == COMPARISON
    assert browser.period.value[1] == browser.other_period.value[0] == "2025-03-06 12:00"
    counts = browser.table.filter(figure="applications")
    assert counts["before"].sum() + counts["after"].sum() == week.applications.height
    browser.question.value = "queue tree"
    assert browser.table["period"].n_unique() == 2
    browser.compare.value = False
    assert "period" not in browser.table.columns
    assert browser.history.applications.height == week.applications.height


def test_a_history_without_times_can_be_browsed():
    browser = wb.SchedulerBrowser(ROOT / "data/scheduler/queues-before.yaml")
    assert (browser.question.value, browser.error) == ("queue tree", "")
    for question in QUESTIONS:
        browser.question.value = question
        assert ("has no record of" in browser.error) == (question != "queue tree")


def test_a_header_sorts_the_whole_table_not_only_the_rows_sent():
    explorer = wb.FabricExplorer(wb.scale_links(wb.clos(256), 9, links="leaf15--spine15"))
    table = listed(explorer)
    stale = table.content["revision"]
    table._handle_custom_msg({"column": table.content["header"].index("capacity")}, [])
    assert table.content["rows"][0][0] == "leaf15--spine15"
    assert_agrees(explorer)
    table._handle_custom_msg({"row": 0, "revision": stale}, [])
    assert explorer.selected == []


def test_a_change_and_its_cable_find_each_other():
    before = wb.clos(128, 16, 2)
    after = wb.scale_links(wb.fail_links(before, "leaf2--spine0"), 0.5, links="host100--leaf6")
    viewer = wb.DiffViewer(before, after)
    assert viewer.table["change"].to_list() == ["removed", "changed"]
    click_line(viewer, "now 200 Gb/s, was 400 Gb/s")
    assert viewer.table["new_link"].to_list() == ["host100--leaf6"]
    press(viewer, "Whole fabric")
    click_row(viewer, 1)
    assert viewer.focus == ["leaf6"]
    press(viewer, "Whole fabric")
    click_box(viewer, "spine0")
    assert viewer.table["old_link"].to_list() == ["leaf2--spine0"]
    viewer.change.value = "changed"
    assert_agrees(viewer)
    viewer.change.value = "added"
    assert (viewer.table.height, viewer.error) == (0, "")


def test_each_change_is_listed_with_its_cost():
    before = wb.clos(8, 4, 2, latency_us=0)
    after = wb.scale_links(wb.scale_links(before, 0.5, links="host0--leaf0"), 0.25, links="host5--leaf1")
    viewer = wb.DiffViewer(before, after, wb.all_to_all(8, "1GB"), routing="spray")
    assert viewer.table["new_link"].to_list() == ["host5--leaf1", "host0--leaf0"]
    assert [row[2] for row in listed(viewer).content["rows"]] == ["+300.0%", "+100.0%"]
    assert_agrees(viewer)
    unpriced = wb.DiffViewer(before, viewer.diff, wb.all_to_all(8, "1GB"))
    assert "Give the later fabric" in unpriced.error
    assert unpriced.table.height == 2


def test_ufm_reports_and_missing_files_in_the_diff_viewer():
    report = sample("infiniband/ufm-guide/diff-report-hca-only.json")
    viewer = wb.DiffViewer(sample("infiniband/ufm-guide/topoconfig-get.conf"), report)
    click_row(viewer, 3)
    assert (viewer.table.height, viewer.error) == (4, "")
    click_line(viewer, "replaced HCA")
    assert viewer.table.height == 1
    assert "Cannot read gone.txt" in wb.DiffViewer("gone.txt", report).error


def test_a_tree_and_its_row_find_each_other():
    browser = wb.SharpBrowser(INFINIBAND / "before.ibnetdiscover.txt", INFINIBAND / "sharp-jobs.json")
    last = browser.jobs.trees.row(-1, named=True)
    color = next(browser.figure.select_traces({"name": last["job"]})).line.color
    click_line(browser, f"job: {last['job']}")
    assert set(browser.table["job"]) == {last["job"]}
    click_row(browser, browser.table.height - 1)
    assert (browser.job.value, browser.tree.value) == (last["job"], last["tree_id"])
    assert [(line.name, line.line.color) for line in browser.figure.data if line.showlegend] == [(last["job"], color)]
    browser.tree.value = None
    for view in ("contention", "aggregation_nodes", "members"):
        browser.view.value = view
        assert_agrees(browser)
    assert browser.headline["members"] == str(last["members"])
    assert browser.table.filter(pl.col("node").is_not_null()).height == last["members"]
    click_row(browser, 1)
    assert listed(browser).selected == 1


def test_what_a_history_does_not_record_is_not_called_zero(tmp_path):
    export = tmp_path / "sacct.txt"
    job = "7|ann|batch|COMPLETED|2025-03-03T10:00:00|2025-03-03T10:00:00|2025-03-03T11:00:00|4\n"
    export.write_text("JobID|User|Partition|State|Submit|Start|End|AllocCPUS\n" + job)
    browser = wb.SchedulerBrowser(export)
    browser.question.value = "GPU-hours"
    assert browser.headline == {"GPU-hours": "unknown", "core-hours": "4"}
    browser.question.value = "stranded GPUs"
    assert (browser.headline, browser.figure) == ({}, None)
    assert "no record of nodes" in browser.error


def test_the_timeline_counts_tasks_that_share_a_name():
    browser = wb.SchedulerBrowser(sample("traces/nrel-eagle-jobs.csv"))
    browser.question.value = "application timeline"
    assert browser.headline["applications that waited or ran"] == "1,000"


def test_a_diff_of_another_fabric_says_so():
    viewer = wb.DiffViewer(wb.clos(4, 2), sample("infiniband/ufm-guide/diff-report-full.json"))
    assert viewer.figure.layout.title.text.startswith("No device of this diff")
