import shutil

import pytest

import workbench as wb
from tests.infiniband.cases import DATA as INFINIBAND
from tests.operations.cases import DATA

BEFORE, AFTER = DATA / "before", DATA / "after"
CABLINGS = [INFINIBAND / f"{side}.ibnetdiscover.txt" for side in ("before", "after")]


def sides(report):
    return sorted((entry.role.partition(":")[0], entry.name) for entry in report.inputs)


@pytest.mark.parametrize(
    "inputs", [[BEFORE, AFTER], [DATA], [*sorted(BEFORE.iterdir()), *sorted(AFTER.iterdir())]], ids=len
)
def test_two_days_files_give_a_diagnosis_however_they_are_named(inputs):
    report = wb.make_report(*inputs)
    assert sides(report) == sorted((day.name, file.name) for day in (BEFORE, AFTER) for file in day.iterdir())
    assert report.lead.endswith("is a noisy neighbour: job 4703 (shuffle).")
    assert report.tables["causes"]["kind"].to_list() == ["noisy neighbour", "slow host", "flapping cable"]
    assert report.settings["routing"] == "adaptive"
    assert "Unexplained" not in report.headlines, "The stand-in has no compute, so it costs more than was measured."


def test_of_two_loose_files_of_a_kind_the_first_is_from_before():
    report = wb.make_report(*(AFTER / name for name in ("counters-1.csv", "ibnetdiscover.txt", "counters-2.csv")))
    assert sides(report) == [("after", "counters-2.csv"), ("after", "ibnetdiscover.txt"), ("before", "counters-1.csv")]
    assert report.tables["faulty-links"]["status"].to_list() == ["flapping"]


def test_two_cablings_are_a_diagnosis_once_a_slowdown_is_given():
    assert wb.make_report(*CABLINGS, max_changes=0, seeds=1).title == "Cabling change"
    assert wb.make_report(*CABLINGS, slowdown=1.3, hosts="gpu[00-23]").headlines["Job time"] == ("+30%", "measured")


def test_the_study_file_at_its_end_makes_it_again(tmp_path):
    shutil.copytree(DATA, tmp_path, dirs_exist_ok=True)
    report = wb.make_report(tmp_path / "before", tmp_path / "after", job=[4100, 4700], workload={"compute_s": 0.02})
    (tmp_path / "study.yaml").write_text(report.study)
    assert wb.make_report(tmp_path / "study.yaml").findings == report.findings


def test_with_nothing_to_blame_it_asks_for_a_file():
    report = wb.report_diagnosis(CABLINGS[0], CABLINGS[0], slowdown=1.3, hosts="gpu[00-23]")
    assert "nothing in these files is to blame" in report.lead
    assert report.findings[1].startswith("Next, get two timed readings")
    assert (report.headlines["Unexplained"][0], report.figures) == ("100%", [])


def test_a_trace_among_the_inputs_is_the_workload():
    report = wb.make_report(*CABLINGS, DATA.parent / "training" / "two-layers.simai.txt", slowdown=1.3)
    assert report.title == "Why the job got slower"
    assert ("workload", "two-layers.simai.txt") in sides(report)
    assert report.settings["workload"].startswith("SimAI trace of 16 ranks")
