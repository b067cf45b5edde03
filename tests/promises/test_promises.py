"""Programs written for a release keep working, and the files that it stored keep opening.

Each folder here was written by keep.py on the release that it is named for: 0.1.0 is commit 90d8838, and 0.2.0 is
fac504a. Never edit one.
"""

import json
import shutil
from pathlib import Path

import pytest

import workbench as wb
from tests.support import ROOT
from workbench.cli.lab import copy_examples
from workbench.simulation import runs

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/recording"))
LATEST = RELEASES[-1]
MANUAL = json.loads((LATEST / "manual.json").read_text())


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


def test_every_release_is_kept():
    assert [folder.name for folder in RELEASES] == ["0.1.0", "0.2.0"]


def test_the_names_in_its_manual_remain():
    assert set(MANUAL["names"]) - set(wb.__all__) == set()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
@pytest.mark.parametrize("page", MANUAL["programs"])
def test_the_programs_in_its_manual_still_run(page, tmp_path, monkeypatch):
    copy_examples(ROOT, tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in MANUAL["programs"][page]:
        exec(code, names)
    assert names["wb"] is wb


def test_training_files_and_a_catalog_open_whole():
    expected = json.loads((LATEST / "expected.json").read_text())
    steps = {name: wb.read_training_step(LATEST / name) for name in expected["steps"]}
    assert {name: {"gpus": step.gpus, "tokens": step.tokens} for name, step in steps.items()} == expected["steps"]
    assert wb.bill_of_materials(wb.fat_tree(64), catalog=LATEST / "catalog.yaml")["price"].sum() == pytest.approx(
        expected["price"]
    )


def test_a_recording_opens_whole(release):
    history = wb.read_yunikorn(release / "recording")
    for name, rows in json.loads((release / "recording.expected.json").read_text()).items():
        assert json.loads(getattr(history, name).select(list(rows[0])).write_json()) == rows


def test_a_sweep_goes_on_in_its_folder_and_reuses_only_runs_of_the_current_model(release, monkeypatch):
    """Each of a leaf's 4 hosts sends 4 GB to the other leaf, over 1,600 / ratio Gb/s; no host takes under 0.14 s."""

    def sweep(ratios):
        def scenario(ratio):
            return wb.clos(8, 4, oversubscription=ratio, latency_us=0), wb.all_to_all(8, "8GB")

        return wb.sweep(scenario, {"ratio": ratios}, "spray", folder=release / "sweep")["jct_s"].to_list()

    solved, solve = [], runs.solve
    monkeypatch.setattr(runs, "solve", lambda *given: solved.append(given) or solve(*given))
    stored = {path: path.read_bytes() for path in (release / "sweep").iterdir()}
    with pytest.warns(wb.WorkbenchWarning, match="2 runs from an earlier version"):
        assert (sweep([2, 4]), len(solved)) == (pytest.approx([0.16, 0.32]), 2)
    with pytest.warns(wb.WorkbenchWarning, match="2 runs from an earlier version"):
        assert (sweep([1, 2, 4]), len(solved)) == (pytest.approx([0.14, 0.16, 0.32]), 3)
    assert {path: path.read_bytes() for path in stored} == stored


def test_a_study_file_makes_its_report(release):
    report = wb.make_report(release / "uplinks.study.yaml")
    assert report.tables["job-time"]["mean_s"].to_list() == pytest.approx([0.14, 0.32])
