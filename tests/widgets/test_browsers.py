"""The scheduler browser, the SHARP browser and the diff viewer."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import workbench as wb
from tests.support import ROOT, sample
from tests.widgets.driving import click, click_box, click_line, click_row, listed, press, rerun, same_figure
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
    assert_frame_equal(browser.table, rerun(browser, history=week)["table"], check_row_order=False)
    click_row(browser, 0)
    assert (browser.error, listed(browser).selected) == ("", 0)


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


def test_a_history_without_times_can_be_browsed():
    browser = wb.SchedulerBrowser(wb.read_yunikorn(ROOT / "data/scheduler/queues-before.yaml"))
    for question in QUESTIONS:
        browser.question.value = question
        assert browser.error == ""


def test_a_header_sorts_the_whole_table_not_only_the_rows_sent():
    table = listed(wb.FabricExplorer(wb.scale_links(wb.clos(256), 9, links="leaf15--spine15")))
    table._handle_custom_msg({"column": table.content["header"].index("capacity (Gb/s)")}, [])
    assert table.content["rows"][0][0] == "leaf15--spine15"


def test_a_change_and_its_cable_find_each_other():
    before = wb.clos(128, 16, 2)
    after = wb.scale_links(wb.fail_links(before, "leaf2--spine0"), 0.5, links="host100--leaf6")
    viewer = wb.DiffViewer(before, after)
    assert viewer.table["change"].to_list() == ["removed", "changed"]
    click_line(viewer, "rate changed")
    assert viewer.table["new_link"].to_list() == ["host100--leaf6"]
    click_row(viewer, 0)
    assert viewer.focus == ["leaf6"]
    press(viewer, "Whole fabric")
    click_box(viewer, "spine0")
    assert viewer.table["old_link"].to_list() == ["leaf2--spine0"]
    viewer.change.value = "changed"
    assert same_figure(rerun(viewer, before=before, after=after)["figure"], viewer.figure)
    viewer.change.value = "added"
    assert (viewer.table.height, viewer.error) == (0, "")


def test_ufm_reports_and_missing_files_in_the_diff_viewer():
    report = wb.read_topo_diff(sample("infiniband/ufm-guide/diff-report-hca-only.json"))
    viewer = wb.DiffViewer(sample("infiniband/ufm-guide/topoconfig-get.conf"), report)
    click_row(viewer, 3)
    assert (viewer.table.height, viewer.error) == (4, "")
    click_line(viewer, "replaced HCA")
    assert viewer.table.height == 1
    assert "Cannot read gone.txt" in wb.DiffViewer("gone.txt", report).error


def test_a_tree_and_its_row_find_each_other():
    fabric = wb.read_fabric(INFINIBAND / "before.ibnetdiscover.txt")
    jobs = wb.read_sharp_jobs(INFINIBAND / "sharp-jobs.json")
    browser, last = wb.SharpBrowser(fabric, jobs), jobs.trees.row(-1, named=True)
    click_line(browser, f"job: {last['job']}")
    assert set(browser.table["job"]) == {last["job"]}
    click_row(browser, browser.table.height - 1)
    assert (browser.job.value, browser.tree.value) == (last["job"], last["tree_id"])
    assert [line.name for line in browser.figure.data if line.showlegend] == [last["job"]]
    assert same_figure(rerun(browser, jobs=jobs, fabric=fabric)["figure"], browser.figure)
    for view in ("contention", "aggregation_nodes", "members"):
        browser.view.value = view
        assert_frame_equal(browser.table, rerun(browser, jobs=jobs, fabric=fabric)["table"])
    assert browser.table.filter(pl.col("node").is_not_null()).height == last["members"]
    click_row(browser, 1)
    assert listed(browser).selected == 1
