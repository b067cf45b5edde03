"""Waits that have not ended, and exports with ragged ends. Expected estimates are worked by hand, or SciPy's."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from scipy import stats

import workbench as wb

HOUR = 3600
STEADY = [(hour, hour + 1, hour + 2) for hour in range(192)]
STARVED = [(hour, hour + 1 / 30, hour + 1) if hour % 4 == 0 else (hour, None, None) for hour in range(96, 192)]


def at(hours):
    return "Unknown" if hours is None else f"{datetime(2025, 3, 3) + timedelta(hours=hours):%FT%TZ}"


def line(submit, start, end, queue="gpu", *, is_held=False):
    state = "COMPLETED" if start is not None else "PENDING" if end is None else "CANCELLED by 1"
    times = "|".join(map(at, (submit, None if is_held else submit, start, end)))
    return f"{queue}|{state}|{times}|{'None assigned|' if start is None else 'n1|gres/gpu=8'}"


@pytest.fixture
def export(tmp_path):
    def write(jobs, name="jobs.txt"):
        """Each job is a line, or the hours of its submission, start and end."""
        lines = [f"{number}|{job if isinstance(job, str) else line(*job)}" for number, job in enumerate(jobs, 1)]
        header = "JobID|Partition|State|Submit|Eligible|Start|End|NodeList|AllocTRES"
        (tmp_path / name).write_text("\n".join([header, *lines]))
        return tmp_path / name

    return write


def waits(path):
    return wb.wait_times(wb.read_sacct(path)).row(0, named=True)


def test_a_wait_that_has_not_ended_passes_its_weight_to_longer_ones(export):
    """Of 1, more than 2, 3 and 5 hours, the last two each stand for 3/8."""
    found = waits(export([(0, 1, 2), (8, None, None), (0, 3, 4), (0, 5, 10)]))
    assert found["mean_wait_s"] == pytest.approx((1 / 4 + 3 * 3 / 8 + 5 * 3 / 8) * HOUR)
    assert (found["median_wait_s"], found["median_is_lower_bound"]) == (3 * HOUR, False)
    assert (found["started"], found["waiting"], found["oldest_waiting_s"]) == (3, 1, 2 * HOUR)


def test_the_estimate_is_scipys_and_near_the_truth_where_started_jobs_alone_are_not(export):
    random = np.random.default_rng(0)
    submit, wait = random.integers(0, 24 * 60, 3000) / 60, random.exponential(8 * 60, 3000).round() / 60
    has_started = submit + wait < 24
    jobs = [(a, a + b, 24) if ran else (a, None, None) for a, b, ran in zip(submit, wait, has_started, strict=True)]
    found = waits(export(jobs))
    curve = stats.ecdf(stats.CensoredData(wait[has_started], right=24 - submit[~has_started])).cdf
    assert found["median_wait_s"] / HOUR == pytest.approx(curve.quantiles[curve.probabilities >= 0.5][0], abs=0.05)
    assert found["median_wait_s"] / HOUR == pytest.approx(8 * np.log(2), rel=0.07)
    assert np.median(wait[has_started]) < 0.7 * 8 * np.log(2)


def test_past_the_last_start_a_wait_is_the_least_that_it_can_be(export):
    found = waits(export(STARVED))
    so_far = [(191 - submit if start is None else start - submit) * HOUR for submit, start, _ in STARVED]
    assert found["p95_wait_s"] == pytest.approx(np.quantile(so_far, 0.95), rel=0.01)
    assert found["median_is_lower_bound"]
    assert found["p95_is_lower_bound"]
    assert set(wb.plot_wait_times(wb.wait_times(wb.read_sacct(export(STARVED)))).data[0].text) == {"at least"}


def test_a_held_job_is_not_in_the_queue_and_one_that_gave_up_was(export):
    held = waits(export([(0, 1, 50), line(0, None, None, is_held=True), line(0, None, 40, is_held=True)]))
    assert (held["waiting"], held["held"], held["max_wait_s"], held["oldest_waiting_s"]) == (1, 1, HOUR, None)
    gave_up = waits(export([(0, 1, 50), (0, None, 40)]))
    assert (gave_up["waiting"], gave_up["max_wait_s"], gave_up["max_is_lower_bound"]) == (0, 40 * HOUR, True)


def test_a_period_does_not_cut_short_the_wait_of_its_jobs(export):
    first_day = wb.read_sacct(export([(0, None, None), (48, 49, 50)])).filter(end="2025-03-04")
    assert wb.wait_times(first_day)["oldest_waiting_s"].to_list() == [50 * HOUR]


def test_a_starving_queue_is_told_that_its_waits_grew(export):
    report = wb.report_scheduler(export(STEADY[:96] + STARVED))
    assert report.lead.startswith("Waits grew for queue gpu: the 95th percentile went from 1 h to at least 3 days")
    assert report.headlines["Still waiting"][0] == "72"
    assert "At the end, 72 applications had not started." in report.findings[1]


@pytest.mark.parametrize(
    ("jobs", "lead"),
    [
        # The later jobs are too young to show whether they will wait as long as the earlier ones.
        ([(n, n + 150, n + 151) for n in range(24)] + [(n, None, None) for n in range(170, 194)], "Too many"),
        ([(n, None, None) if n % 2 else (n, n, n + 1) for n in range(192)], "Too many"),
        (STEADY + [(n, None, None, "new") for n in range(100, 130)], "At the end, 30 applications had not started"),
        ([*STEADY[:-1], (191, None, None)], "Waits held steady"),
    ],
)
def test_waits_that_have_not_ended_are_never_good_news(export, jobs, lead):
    assert wb.report_scheduler(export(jobs)).lead.startswith(lead)


@pytest.mark.parametrize("ragged", [[], [(-180, -179, 3)], [(191, 192, 400)], [(-180, -179, 400), (-50, -49, 9)]])
def test_jobs_that_reach_past_the_window_of_an_export_do_not_stretch_it(export, ragged):
    path = export(STEADY[: -1 if ragged == [(191, 192, 400)] else None] + ragged)
    for report in (wb.report_scheduler(path), wb.report_scheduler(path, path)):
        assert report.headlines["Applications a day"] == ("24.0", "24.0 before (unchanged)")
        assert any("older application" in said for said in report.assumptions) == any(job[0] < 0 for job in ragged)


def test_the_mean_use_of_an_export_is_over_its_window(export):
    plain, ragged = (wb.read_sacct(export(jobs)) for jobs in (STEADY, [(-180, -179, 3), *STEADY]))
    means = wb.compare_histories(plain, ragged).filter(figure="mean_gpus").select("before", "after").row(0)
    assert means == pytest.approx((8 * 191 / 192, 8 * 194 / 192))


def test_an_export_without_a_header_gets_the_readers_advice(export):
    path = export(STEADY)
    path.write_text(path.read_text().partition("\n")[2])
    for make in (wb.report_scheduler, wb.make_report, lambda file: wb.diagnose(None, file)):
        with pytest.raises(wb.WorkbenchError, match=r"no header with JobID.*columns="):
            make(path)


@pytest.mark.parametrize("unstarted", ["gpu,short|PENDING|{0}|{0}|Unknown|Unknown", "gpu|DEADLINE|{0}|{0}|None|{1}"])
def test_jobs_in_two_partitions_or_past_their_deadline_waited_too(export, unstarted):
    later = [job if job[1] else unstarted.format(at(job[0]), at(job[0] + 6)) + "|None assigned|" for job in STARVED]
    history = export(STEADY[:96] + later)
    assert wb.report_scheduler(history).lead.startswith("Waits grew for queue gpu")
