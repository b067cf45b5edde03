import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import workbench as wb
from tests.support import ROOT, sample

RULES = ("tree", "block", "consecutive", "random")
SMALL = wb.clos(12, 4, gpus_per_host=4)


def hosts_of(history, job):
    return sorted(int(node[4:]) for node in history.allocations.filter(application=str(job))["node"])


def hosts_given(free, wanted, rule, fabric, **options):
    """Jobs of one host fill the cluster, and those on the `free` hosts end first."""
    count = len(fabric.endpoints)
    jobs = {"submit_s": [0] * count + [20], "hosts": [1] * count + [wanted], "duration_s": [100] * (count + 1)}
    filled = wb.schedule(jobs, fabric, rule, **options)
    jobs["duration_s"][:count] = [10 if hosts_of(filled, job + 1)[0] in free else 100 for job in range(count)]
    history = wb.schedule(jobs, fabric, rule, **options)
    return hosts_of(history, count + 1), history.applications["wait_s"][-1]


@pytest.mark.parametrize(
    ("wanted", "hosts"), [(4, [8, 9, 10, 11]), (10, [0, 1, *range(16, 24)]), (3, [0, 1, 2]), (6, range(16, 22))]
)
def test_the_tree_rule_with_3_5_and_8_free(wanted, hosts):
    free = [0, 1, 2, *range(8, 13), *range(16, 24)]
    assert hosts_given(free, wanted, "tree", wb.clos(24, 8)) == (list(hosts), 0)


def test_the_tree_rule_stays_in_the_pod_that_holds_the_job():
    # The first pod has the emptiest leaf, but only the second has 6 hosts.
    free = [0, 1, 2, 3, 4, 8, 9, 10, 12, 13, 14]
    assert hosts_given(free, 6, "tree", wb.clos(16, 4, leaves_per_pod=2))[0] == [8, 9, 10, 12, 13, 14]


@pytest.mark.parametrize(("wanted", "hosts"), [(3, [9, 10, 11]), (2, [0, 1]), (7, [0, 1, 3, 4, 5, 6, 7])])
def test_without_a_topology_the_smallest_run_that_fits_wins_or_else_the_largest(wanted, hosts):
    assert hosts_given([0, 1, 3, 4, 5, 6, 7, 9, 10, 11], wanted, "consecutive", wb.clos(12, 4))[0] == hosts


def test_the_block_rule_waits_where_the_tree_rule_scatters():
    fabric, free = wb.clos(16, 4), [2, 3, 4, 5, 8, 9, 10]
    assert hosts_given(free, 4, "tree", fabric) == ([2, 8, 9, 10], 0)
    assert hosts_given(free, 4, "block", fabric) == ([12, 13, 14, 15], 80)
    # The fewest free hosts that suffice, and the last on a tie.
    assert hosts_given(free, 2, "block", fabric) == ([4, 5], 0)
    assert hosts_given(free, 4, "block", fabric, block_hosts=8) == ([2, 3, 4, 5], 0)


def test_backfill_never_delays_an_earlier_job():
    jobs = {"submit_s": [0, 1, 2, 3], "hosts": [6, 8, 2, 2], "duration_s": [100, 10, 99, 97]}
    assert wb.schedule(jobs, wb.clos(8)).applications["wait_s"].to_list() == [0, 99, 108, 0]


def seconds(history, table, *columns):
    origin = history.applications["submit_time"].min()
    return table.with_columns((pl.col(*columns) - origin).dt.total_seconds())


JOBS = st.lists(st.tuples(st.integers(0, 20), st.integers(1, 48) | st.integers(1, 4), st.integers(1, 30)), min_size=2)


def table_of(jobs):
    gaps, gpus, duration_s = zip(*jobs, strict=True)
    return pl.DataFrame({"submit_s": np.cumsum(gaps) - gaps[0], "gpus": gpus, "duration_s": duration_s})


@given(JOBS, st.sampled_from(RULES))
def test_no_gpu_is_given_twice_and_no_job_starts_early_or_starves(jobs, rule):
    table = table_of(jobs)
    history = wb.schedule(table, SMALL, rule)
    held, used = seconds(history, history.allocations, "start_time", "end_time"), np.zeros((12, 51 * len(jobs)))
    for node, start, end, gpus in held.select("node", "start_time", "end_time", "gpus").rows():
        used[int(node[4:]), start:end] += gpus
    assert used.max() <= 4
    assert used.sum() == table["gpus"].dot(table["duration_s"])
    waits = history.applications["wait_s"]
    assert waits.null_count() == 0
    assert waits.min() >= 0
    # Later jobs cannot starve one: without them it starts at the same time.
    assert wb.schedule(table.head(len(jobs) // 2), SMALL, rule).applications["wait_s"].equals(waits[: len(jobs) // 2])


@settings(max_examples=20)
@given(JOBS)
def test_each_job_takes_the_first_second_with_room(jobs):
    table = table_of(jobs).with_columns(hosts=(pl.col("gpus") + 3) // 4).drop("gpus")
    free, waits = np.full(51 * len(jobs), 12), []
    for submit, duration, hosts in table.rows():
        start = next(at for at in range(submit, len(free)) if free[at : at + duration].min() >= hosts)
        free[start : start + duration] -= hosts
        waits.append(start - submit)
    assert wb.schedule(table, SMALL).applications["wait_s"].to_list() == waits


def test_a_queue_deeper_than_the_backfill_window():
    history = wb.schedule({"submit_s": [0] * 3000, "gpus": 1, "duration_s": 10}, SMALL)
    assert history.applications["wait_s"].to_list() == pytest.approx([10 * (job // 48) for job in range(3000)])


def test_a_stream_has_its_load_and_sizes_and_follows_its_seed():
    def stream(seed):
        return wb.job_stream(64, days=20, load=0.7, sizes={2: 1, 16: 3}, seed=seed).applications

    hours = stream(0).group_by("nodes").agg(hours=(pl.col("nodes") * pl.col("run_s")).sum() / 3600).sort("nodes")
    assert hours["hours"].to_list() == pytest.approx([share * 0.7 * 64 * 480 for share in (0.25, 0.75)])
    assert_frame_equal(stream(1), stream(1))
    assert not stream(0).equals(stream(1))


def test_the_pretraining_preset_follows_kalos():
    kalos = pl.read_csv(sample("gpu-clusters/kalos-job-sizes.csv"))
    jobs = wb.job_stream(512).applications.with_columns(gpu_seconds=pl.col("gpus") * pl.col("run_s"))
    for least in (16, 200, 400, 800):
        ours, theirs = (
            t.filter(pl.col("gpus") > least)["gpu_seconds"].sum() / t["gpu_seconds"].sum() for t in (jobs, kalos)
        )
        assert ours == pytest.approx(theirs, abs=0.002)


def test_philly_runs_whole():
    history = wb.schedule(sample("gpu-clusters/philly-2017-11.csv"), wb.fat_tree(64))
    assert history.applications["state"].value_counts().rows() == [("Completed", 21_318)]
    assert wb.gpu_hours(history)["gpu_hours"].sum() == pytest.approx(252_558.7, abs=0.1)
    assert history.applications["wait_s"].max() > 0  # Its peak is 973 GPUs, and the cluster has 512.


@pytest.mark.parametrize("path", ["operations/after/sacct.txt", "scheduler/week"])
def test_a_real_history_keeps_every_job(path):
    real = (wb.read_sacct if path.endswith("txt") else wb.read_yunikorn)(ROOT / "data" / path)
    history = wb.schedule(real, wb.fat_tree(64), "block")
    assert history.applications["application"].equals(real.applications["application"])
    ran = (
        history.applications.filter(state="Completed")
        .join(real.applications, on="application")
        .drop_nulls("run_s_right")
    )
    assert ran.height
    assert ran["run_s"].to_list() == pytest.approx(ran["run_s_right"].to_list())


def test_jobs_that_cannot_run_are_named():
    jobs = {"job": ["fits", "huge", "none"], "submit_s": 0, "gpus": [4, 49, 0], "duration_s": 5}
    history = wb.schedule(jobs, SMALL)
    assert history.applications["state"].to_list() == ["Completed", "Rejected", "Rejected"]
    assert "larger than the cluster of 12 hosts with 4 GPUs each): 'huge'" in history.warnings[0]
    assert "'none'" in history.warnings[1]


ONE = {"submit_s": [0], "gpus": [1], "duration_s": [1]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wb.job_stream(8, load=0), "load"),
        (lambda: wb.job_stream(8, load=90), "For 90%, give 0.9"),
        (lambda: wb.job_stream(8, days=-1), "days"),
        (lambda: wb.job_stream(8, sizes={16: 1}), "larger than the cluster"),
        (lambda: wb.job_stream(8, sizes={2: 0}), "no share"),
        (lambda: wb.job_stream(8, sizes="pretrain"), "pretraining"),
        (lambda: wb.schedule(ONE, SMALL, "packed"), "tree"),
        (lambda: wb.schedule(ONE, SMALL, block_hosts=4), "placement='block'"),
        (lambda: wb.schedule(ONE, SMALL, "block", block_hosts=[2, 6]), "power of two"),
        (lambda: wb.schedule(SMALL, ONE), "second argument"),
        (lambda: wb.schedule(ONE | {"gpus": [99]}, SMALL), "No job .*larger than the cluster"),
        (lambda: wb.schedule(ONE | {"duration_s": [-1]}, SMALL), "at least 0"),
        (lambda: wb.schedule({"submit_time": [45720.4], "gpus": 1, "duration_s": 1}, SMALL), "count of days"),
        (lambda: wb.schedule({"submit_s": 0, "gpus": 1, "duration_s": ["97", "2.817"]}, SMALL), "thousands"),
        (lambda: wb.schedule({"gpus": [1]}, SMALL), "needs a column submit_s"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        call()


@pytest.mark.parametrize(
    "text",
    [
        "submit_s,gpus,duration_s\n0,48,1.5\n1,2,3\n",
        "Our jobs\r\n\r\nSubmit_S;GPUs;Duration (s)\r\n0;48;1,5\r\n;;\r\n1;2;3\r\n",
        "Submit;GPUs;Duration\n04.03.2025 10:00:00;48;1,5\n4 Mar 2025 10:00:01;2;3\n",
        "submit_time\tnum_gpus\tduration\n2025-03-04T10:00:00Z\t48\t1.5\n2025-03-04 11:00:01+01:00\t2\t3\n",
    ],
)
def test_a_table_as_users_save_it(tmp_path, text):
    (tmp_path / "jobs.csv").write_bytes(text.encode())
    jobs = wb.schedule(tmp_path / "jobs.csv", SMALL).applications
    assert jobs.select("gpus", "wait_s", "run_s").rows() == [(48, 0, 1.5), (2, 0.5, 3)]


@pytest.fixture(scope="module")
def scheduled():
    stream, fabric = wb.job_stream(16, days=2, sizes="research"), wb.fat_tree(16, hosts_per_leaf=4)
    return stream, wb.schedule(stream, fabric), wb.schedule(stream, fabric, "block")


@pytest.mark.parametrize(
    "name",
    [
        "application_timeline",
        "gpu_hours",
        "wait_times",
        "node_use",
        "queue_tree",
        "queue_use",
        "stranded_gpus",
        "pending_reasons",
    ],
)
def test_every_scheduler_table_and_plot_takes_a_scheduled_history(scheduled, name):
    table = getattr(wb, name)(scheduled[1])
    assert table.height
    # Jobs of whole hosts strand no GPU.
    assert bool(getattr(wb, f"plot_{name}")(table).data) == (name != "stranded_gpus")


def test_scheduled_histories_compare(scheduled):
    stream, tree, block = scheduled
    assert wb.gpu_hours(block)["gpu_hours"].sum() == pytest.approx(0.9 * 16 * 8 * 48)
    assert wb.gpu_hours(stream)["gpu_hours"].sum() == pytest.approx(0.9 * 16 * 8 * 48)
    assert wb.plot_running_counts(tree.history).data
    assert wb.plot_history_comparison(wb.compare_histories(tree, block)).data
    assert wb.report_scheduler(tree, block).findings
    assert tree.filter(end="2025-01-02").applications.height < tree.applications.height
