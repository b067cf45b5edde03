"""Programs written for a release keep working, and the files that it stored keep opening.

Each folder here was written by keep.py on the release that it is named for; 0.1.0 is commit 90d8838. Never edit one.
"""

import json
import shutil
from pathlib import Path

import pytest

import workbench as wb
from tests.promises.surface import surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))

# Defaults that are now spelt differently, and give the same results.
RESPELT_DEFAULTS = {"WhatIf(routing)", "training_step(gpu_tflops)"}


@pytest.fixture(scope="module")
def today():
    return by_table(surface())


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


@pytest.fixture
def promised(release):
    kept = by_table(json.loads((release / "surface.json").read_text()))
    del kept["parameters"]["Result"]  # Its arguments are the engine's own records, which no program can come by.
    return kept


def by_table(described):
    """Tables that share a schema are listed together, as in `a.rows, b.rows`."""
    columns = {name: each for names, each in described["columns"].items() for name in names.split(", ")}
    return described | {"columns": columns}


def lost(promised, today):
    return [
        f"{owner}: {name}" for owner, names in promised.items() for name in names if name not in today.get(owner, ())
    ]


def call_breaks(name, old, new):
    """Why a call that fitted the old parameters may not fit the new, or may mean something else."""
    kinds, new_kinds = ({key: text.split()[0] for key, text in each.items()} for each in (old, new))
    by_position, new_by_position = (
        [key for key, kind in each.items() if "positional" in kind] for each in (kinds, new_kinds)
    )
    breaks = [] if new_by_position[: len(by_position)] == by_position else ["its positional parameters moved"]
    for key, text in old.items():
        default = text.partition(" ")[2]
        if key not in new:
            breaks.append(f"{key} is gone")
        elif "keyword" in kinds[key] and "keyword" not in new_kinds[key]:
            breaks.append(f"{key} is no keyword")
        elif default not in ("required", new[key].partition(" ")[2]) and f"{name}({key})" not in RESPELT_DEFAULTS:
            breaks.append(f"{key} had the default {default}, and is now {new[key]}")
    added = [key for key in new if key not in old and not new_kinds[key].startswith("var_")]
    breaks += [f"{key} is new and required" for key in added if new[key].endswith(" required")]
    return [f"{name}: {reason}" for reason in breaks]


def test_the_first_release_is_kept():
    assert RELEASES[0].name == "0.1.0"


def test_breaks_are_noticed():
    old = {"a": "positional_or_keyword required", "b": "positional_or_keyword 1.0", "c": "keyword_only None"}
    assert call_breaks("f", old, old | {"d": "keyword_only None"}) == []
    assert call_breaks("f", old, {"a": old["a"], "b": "keyword_only 2.0", "d": "keyword_only required"}) == [
        "f: its positional parameters moved",
        "f: b had the default 1.0, and is now keyword_only 2.0",
        "f: c is gone",
        "f: d is new and required",
    ]


@pytest.mark.parametrize("part", ["members", "bases", "parameters", "columns", "options", "routes", "keys"])
def test_nothing_is_gone(promised, today, part):
    assert set(promised[part]) - set(today[part]) == set()
    assert lost(promised[part], today[part]) == []


def test_calls_still_fit(promised, today):
    calls = {name: (old, today["parameters"].get(name, {})) for name, old in promised["parameters"].items()}
    assert [reason for name, (old, new) in calls.items() for reason in call_breaks(name, old, new)] == []


def test_columns_keep_their_types_and_none_becomes_required(promised, today):
    for table, old in promised["columns"].items():
        for column, text in today["columns"][table].items():
            kind, need = text.split()
            old_kind, old_need = old.get(column, f"{kind} optional").split()
            assert kind == old_kind, (table, column)
            assert need in ("optional", old_need), (table, column)


def test_options_keep_their_defaults_and_none_becomes_required(promised, today):
    for command, old in promised["options"].items():
        for option, default in today["options"][command].items():
            if option not in old:
                assert default != "required", (command, option)
            elif f"{command} {option}" not in RESPELT_DEFAULTS:
                assert old[option] in ("required", default), (command, option)


def test_a_recording_opens_whole(release):
    history = wb.read_yunikorn(release / "recording")
    for name, rows in json.loads((release / "recording.expected.json").read_text()).items():
        assert json.loads(getattr(history, name).select(list(rows[0])).write_json()) == rows


@pytest.mark.filterwarnings("ignore:The folder has 2 runs from an earlier version of the model")
def test_a_sweep_goes_on_in_its_folder_and_leaves_its_files(release):
    """Each of a leaf's 4 hosts sends 4 GB to the other leaf, over 1,600 / ratio Gb/s; no host takes under 0.14 s."""

    def scenario(ratio):
        return wb.clos(8, 4, oversubscription=ratio, latency_us=0), wb.all_to_all(8, "8GB")

    stored = {path: path.read_bytes() for path in (release / "sweep").iterdir()}
    runs = wb.sweep(scenario, {"ratio": [1, 2, 4]}, "spray", folder=release / "sweep")
    assert runs["jct_s"].to_list() == pytest.approx([0.14, 0.16, 0.32])
    assert {path: path.read_bytes() for path in stored} == stored


def test_a_study_file_makes_its_report(release):
    report = wb.make_report(release / "uplinks.study.yaml")
    assert report.tables["job-time"]["mean_s"].to_list() == pytest.approx([0.14, 0.32])
