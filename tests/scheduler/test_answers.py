"""Analyses against sums done by hand, and their figures."""

from datetime import date

import polars as pl
import pytest

import workbench as wb
from tests.scheduler.shapes import app, at, cluster, dump, event, pod, ran, read, size
from tests.support import ROOT

HOUR = 3600
ANSWERS = (
    *("wait_times", "gpu_hours", "application_timeline", "pending_reasons"),
    *("queue_use", "queue_tree", "node_use", "stranded_gpus"),
)


@pytest.fixture
def history(tmp_path):
    """a holds 4 GPUs from 1 h to 3 h, b 2 GPUs from 2.5 h to the end at 4 h, and c 8 GPUs for 15 unseen minutes."""
    a_running, a_done = (
        app("a", 0, ran(HOUR), [pod("a0", "n1", "a", 2), pod("a1", "n1", "a", 2)]),
        app("a", 0, ran(HOUR, 3 * HOUR)),
    )
    b = app("b", 2 * HOUR, ran(2.5 * HOUR), [pod("b0", "n2", "b", 2)], "root.a", "bo")
    c = app("c", 3.25 * HOUR, ran(3.25 * HOUR, 3.5 * HOUR), queue="root.ab", maxUsedResource=size(8))
    return read(tmp_path, dump(2 * HOUR, a_running), dump(4 * HOUR, a_done, b, c))


def test_wait_times(history):
    table = wb.wait_times(history).select("queue", "applications", "median_wait_s", "p95_wait_s", "max_run_s")
    assert table.rows() == [("root.a", 2, 2700, 1800 + 0.95 * 1800, 2 * HOUR), ("root.ab", 1, 0, 0, 900)]
    assert wb.wait_times(history, ["Queue", "user"]).height == 3
    assert wb.wait_times(history.filter(at(HOUR)))["applications"].to_list() == [1, 1]


def test_gpu_hours_are_cut_to_periods_and_intervals(history):
    assert wb.gpu_hours(history, "application")["gpu_hours"].to_list() == [8, 3, 2]
    assert wb.gpu_hours(history, "application")["node_hours"].to_list() == [2, 1.5, 0]
    assert wb.gpu_hours(history.filter(at(2 * HOUR), at(2.75 * HOUR)), "user")["gpu_hours"].to_list() == [3, 0.5]
    hourly = wb.gpu_hours(history, "partition", every="1h")
    assert hourly.select("time", "gpu_hours").rows() == [(at(HOUR), 4), (at(2 * HOUR), 5), (at(3 * HOUR), 4)]
    wb.set_limits(table_rows=100)
    with pytest.raises(wb.LimitError):
        wb.gpu_hours(history, every="1m")


def test_filter(history):
    assert "has no user 'anna'. Did you mean 'ana'?" in history.filter(user="anna").warnings[-1]
    assert history.filter(queue="root.a").applications["application"].to_list() == ["a", "b"]
    assert history.filter(queue="root", user=["bo"]).state_changes["application"].to_list() == ["b"]
    assert history.filter("2025-03-03T04:10+01:00", date(2025, 3, 4)).applications["application"].to_list() == [
        "b",
        "c",
    ]
    for options, message in [
        ({"queue": "ab"}, "root.ab"),
        ({"start": "3/4/25"}, "Cannot read"),
        ({"start": at(9), "end": at(1)}, "empty"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            history.filter(**options)


def test_timeline(history):
    phases = wb.application_timeline(history.filter(user="bo")).select("phase", "start_time", "end_time")
    assert phases.rows() == [("waiting", at(2 * HOUR), at(2.5 * HOUR)), ("running", at(2.5 * HOUR), at(4 * HOUR))]


def test_two_periods(history):
    table = wb.compare_histories(history.filter(end=at(2 * HOUR)), history.filter(at(2 * HOUR)))
    hours = table.filter(figure="gpu_hours").select("queue", "before", "after", "difference", "ratio")
    assert hours.rows() == [("root.a", 4, 7, 3, 1.75), ("root.ab", 0, 2, 2, None)]
    assert table.filter(figure="mean_gpus")["before"][0] == 2


def test_queues_inherit_the_tightest_maximum(tmp_path):
    tree = wb.queue_tree(read(tmp_path, cluster(False)))
    assert tree.select("depth", "used", "guaranteed", "maximum").rows() == [
        (0, 8, None, 16),
        (1, 8, None, 12),
        (2, 8, 4, 12),
    ]


def test_stranded_gpus(tmp_path):
    def node(name, free, schedulable=True):
        return {"nodeID": name, "capacity": size(8, 64, 512), "available": free, "schedulable": schedulable}

    nodes = [
        node("a", size(6, 9, 500)),
        node("b", size(6, 60, 15)),
        node("c", size(8, 64, 512), False),
        node("d", size(2, 8, 32)),
    ]
    history = read(tmp_path, dump(9, app("x", 0, ran(1), [pod("p", "a", "x", 2, 8, 32)]), nodes=nodes))
    stranded = wb.stranded_gpus(history).select("stranded_gpus", "cause")
    assert stranded.rows() == [(4, "vcores"), (6, "memory"), (8, "unschedulable"), (0, None)]
    assert wb.stranded_gpus(history, vcores_per_gpu=1, memory_per_gpu="5GB")["stranded_gpus"].to_list() == [0, 3, 8, 0]


def test_pending_reasons(tmp_path):
    def waiting(name, queue, gpus, *log):
        request = pod(name, "", name, gpus) | {"allocationLog": [{"message": line} for line in log]}
        return app(name, 10, [(11, "Accepted")], queue=queue, requests=[request])

    state = cluster(False)
    state["applications"] = [
        waiting("fits", "root.ml.vision", 4),
        waiting("large", "root.ml.vision", 5),
        waiting("limited", "root.ml.vision", 1),
        waiting("tainted", "root.ml.vision", 5, "node(s) had taint", "didn't match Pod's node affinity"),
    ]
    history = read(tmp_path, state, event(20, 2, "limited", 0, 213))
    assert wb.pending_reasons(history).select("reason", "evidence", "wait_s").rows() == [
        ("not recorded", None, 590),
        ("queue quota", "inferred", 590),
        ("application limit", "scheduler", 590),
        ("node constraints", "scheduler", 590),
    ]
    assert wb.pending_reasons(history, at=at(5)).is_empty()
    assert wb.pending_reasons(history, at=at(110))["wait_s"].to_list() == [100] * 4


def test_synthetic_week_agrees_with_itself():
    week = wb.read_yunikorn(ROOT / "data/scheduler/week")
    assert week.gaps["kind"].to_list() == ["polls", "restart", "history"]
    thursday = week.filter("2025-03-06", "2025-03-07")
    sampled_hours = wb.node_use(thursday)["used"].sum() / 6
    assert wb.gpu_hours(thursday)["gpu_hours"].sum() == pytest.approx(sampled_hours, rel=0.02)
    files = [wb.read_yunikorn(ROOT / f"data/scheduler/queues-{name}.yaml") for name in ("before", "after")]
    changes = wb.compare_queue_configs(*files)
    assert changes.equals(wb.compare_queue_configs(week.filter(end="2025-03-06"), thursday))
    assert ("max_gpus", "160", "80") in changes.filter(queue="root.research").select(
        "setting", "before", "after"
    ).rows()


@pytest.mark.parametrize("answer", ANSWERS)
def test_figures_keep_names_as_text_and_explain_when_empty(tmp_path, answer):
    name = "<b>x</b>"
    queue = {"queuename": name, "isLeaf": True, "allocatedResource": size(1)}
    jobs = [app(name, 0, ran(5), [pod("p", name, name)], name, name), app("w", 1, queue=name)]
    history = read(
        tmp_path, dump(60, *jobs, queues=[queue], nodes=[{"nodeID": name, "capacity": size(8), "available": size(7)}])
    )
    analyse, plot = getattr(wb, answer), getattr(wb, f"plot_{answer}")
    text = str(plot(analyse(history).to_pandas()).to_dict())
    assert name not in text
    assert "&lt;b&gt;x" in text
    empty = plot(analyse(history.filter("2030-01-01")))
    assert not empty.data
    assert empty.layout.annotations[0].text
    with pytest.raises(wb.WorkbenchError, match=answer):
        plot(history.polls)


def test_figures_show_the_tables_numbers_and_break_at_gaps(history):
    assert list(wb.plot_gpu_hours(wb.gpu_hours(history)).data[0].x) == [11, 2]
    sides = wb.compare_histories(history.filter(end=at(2 * HOUR)), history.filter(at(2 * HOUR)))
    figure = wb.plot_history_comparison(sides, ("<i>", "later"))
    assert [(bars.name, list(bars.x)) for bars in figure.data[2:4]] == [("&lt;i&gt;", [4, 0]), ("later", [7, 2])]
    counts = pl.DataFrame({"time": [at(60 * m) for m in (0, 1, 2, 9, 10)], "applications": 1, "containers": 1})
    assert pl.Series(wb.plot_running_counts(counts).data[0].y).is_nan().to_list() == [False] * 3 + [True] + [False] * 2
