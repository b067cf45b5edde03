import json
import os
import pathlib
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.scheduler.shapes import app, assert_same_tables, at, cluster, dump, event, pod, ran, read
from tests.scheduler.stand_in import serving
from workbench.clients.recorder import record
from workbench.formats.yunikorn import recording
from workbench.formats.yunikorn.observations import Observations
from workbench.formats.yunikorn.responses import read_response


def poll(server, folder, polls=1, say=lambda line: None):
    with wb.YuniKorn(server.url, retries=0) as client:
        return record(client, folder, interval_s=0.001, polls=polls, say=say)


def store(folder, *dumps):
    recording.start_recording(folder)
    for each in dumps:
        seen = Observations()
        read_response(seen, json.dumps(each), "a poll")
        recording.write_part(folder, seen.tables())
        recording.compact(folder)


@pytest.mark.parametrize("release", ["0.12", "1.9"])
def test_outage_is_recorded_and_outlived(tmp_path, release):
    with serving(release) as server:
        lines = []

        def toggle(line):
            lines.append(line)
            server.down = len(lines) == 2

        assert poll(server, tmp_path, 4, toggle) == 3
    history = wb.read_yunikorn(tmp_path)
    assert history.polls["error"].is_null().sum() == 3
    assert (history.applications.height, history.allocations.height, history.nodes.height) == (1, 2, 6)
    assert "the scheduler is starting" in lines[2]
    assert history.gaps["detail"].str.contains("the scheduler is starting").any()


def test_events_continue_across_recorders_ring_overruns_and_restarts(tmp_path):
    with serving("1.9") as server:
        server.events = [event(number, 3, "n") for number in range(3)]
        poll(server, tmp_path)
        server.events, server.lowest = [event(number, 3, "n") for number in range(10)], 8
        poll(server, tmp_path, 2)
        server.instance, server.events, server.lowest = "second", [event(20, 3, "n")], 0
        poll(server, tmp_path)
    history = wb.read_yunikorn(tmp_path)
    assert history.events["event_id"].to_list() == [0, 1, 2, 8, 9, 0]
    assert history.gaps.select("kind", "end_time").rows() == [("events", at(8)), ("restart", at(20))]


def test_killing_the_command_loses_no_completed_poll(tmp_path):
    reported = 0
    with serving("1.9") as server:
        for pause_s in (0, 0.07):
            command = [sys.executable, "-m", "workbench", "record", server.url, str(tmp_path), "--interval", "0.001"]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
                try:
                    reported += sum("stored" in process.stdout.readline() for _ in range(2))
                    with pytest.raises(wb.WorkbenchError, match="Another recorder"):
                        poll(server, tmp_path)
                    time.sleep(pause_s)
                finally:
                    process.kill()
                reported += process.stdout.read().count("stored")
    assert wb.read_yunikorn(tmp_path).polls.height >= reported >= 4


def test_dying_at_every_step_of_a_write_and_a_compaction(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "PARTS_PER_LEVEL", 2)
    real = {"rename": pathlib.Path.rename, "fsync": os.fsync}
    for fatal_step in range(100):
        (folder := tmp_path / str(fatal_step)).mkdir()
        store(folder, dump(60))
        steps = iter(range(fatal_step))

        def dying(name, steps=steps):
            return lambda *arguments: sys.exit() if next(steps, None) is None else real[name](*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(pathlib.Path, "rename", dying("rename"))
            patch.setattr(os, "fsync", dying("fsync"))
            try:
                store(folder, dump(120))
                break
            except SystemExit:
                pass
        store(folder, dump(180))
        kept = wb.read_yunikorn(folder).polls["time"].to_list()
        assert kept == ([at(60), at(180)] if fatal_step <= 2 else [at(60), at(120), at(180)])
    assert 8 < fatal_step < 99


@settings(max_examples=8)
@given(st.lists(st.tuples(st.text(min_size=1), st.integers(0, 4), st.integers(0, 4)), max_size=3))
def test_recording_reads_as_the_dumps_do(tmp_path_factory, jobs):
    def state(name, start, length, minute):
        live = minute <= start + length
        log = ran(start * 60, None if live else (start + length) * 60 + 1)
        return app(name, start * 60, log, [pod(f"{name}-0", "n1", name)] * live)

    names = {job[0]: job for job in jobs}.values()
    dumps = [dump(m * 60, *(state(*job, m) for job in names if job[1] <= m)) for m in range(5)] + [cluster(False)]
    folder = tmp_path_factory.mktemp("recording")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recording, "PARTS_PER_LEVEL", 2)
        store(folder, *dumps)
    assert len(recording.list_parts(folder)) == 2
    assert_same_tables(wb.read_yunikorn(folder), read(tmp_path_factory.mktemp("dumps"), *dumps))


def test_a_period_loads_only_its_parts(tmp_path):
    store(tmp_path, *(cluster(False, time) for time in (600, 660, 720, 780)))
    for damaged in recording.list_parts(tmp_path)[::3]:
        (damaged / "nodes.parquet").write_bytes(b"PAR1")
    assert wb.read_yunikorn(tmp_path, start=at(650), end=at(700)).polls["time"].to_list() == [at(660)]
    with pytest.raises(wb.WorkbenchError, match=r"nodes\.parquet is damaged"):
        wb.read_yunikorn(tmp_path)


def test_other_folders_and_versions_are_refused(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(wb.WorkbenchError, match="not a recording"):
        store(tmp_path)
    (tmp_path / "recording.json").write_text(json.dumps(recording.FORMAT | {"version": 2}))
    with pytest.raises(wb.WorkbenchError, match="upgrade"):
        wb.read_yunikorn(tmp_path)


def test_a_recording_may_lie_under_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with serving("1.6") as server:
        poll(server, "~/recording")
    assert (tmp_path / "recording" / recording.MARKER).exists()
    assert wb.read_yunikorn("~/recording").polls.height == 1
