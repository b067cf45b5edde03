import base64
import copy
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.scheduler.shapes import app, assert_same_tables, at, batch, cluster, dump, event, ns, pod, ran, read, size
from tests.scheduler.stand_in import CONFIG, STACK


def test_one_cluster_in_old_and_new_shapes_gives_equal_tables(tmp_path):
    old, new = read(tmp_path, cluster(old=True)), read(tmp_path, cluster(old=False))
    assert_same_tables(old, new)
    assert old.warnings == new.warnings == []
    assert old.allocations.select("node", "queue", "gpus", "vcores", "memory_bytes").rows() == [
        (node, "root.ml.vision", 4, 1.5, 64 * 10**9) for node in ("n1", "n2")
    ]
    assert old.applications["submit_time"].dt.epoch("ns")[0] == ns(1) + 7
    assert old.partitions["state_time"].dt.epoch("ns")[0] == ns(0) + 123
    assert old.history.rows() == [(at(540), None, 2), (at(600), 1, 2)]
    assert old.queues["max_gpus"].to_list() == [16, 12, None]


@pytest.mark.parametrize("between", ["", "\n"])
def test_appended_dumps_with_a_cut_off_last_one(tmp_path, between):
    dumps = [json.dumps(cluster(True, time), indent=2) for time in (600, 660, 720)]
    path = tmp_path / "yunikorn-state.txt"
    for cut in (1, 17, 400, 1001, len(dumps[2]) - 1):
        path.write_text(between.join([*dumps[:2], dumps[2][:cut]]))
        history = wb.read_yunikorn(path)
        assert history.polls["time"].to_list() == [at(600), at(660)]
        assert "cut off" in history.warnings[0]
    assert (history.applications.height, history.allocations.height, history.nodes.height) == (1, 2, 4)
    assert history.history["time"].to_list() == [at(540), at(600), at(660)]


def test_dumps_after_one_that_a_crash_cut_off_are_read(tmp_path):
    dumps = [json.dumps(cluster(True, time), indent=2) for time in (600, 660, 720)]
    path = tmp_path / "yunikorn-state.txt"
    path.write_text(dumps[0] + dumps[1][:700] + dumps[2])
    history = wb.read_yunikorn(path)
    assert history.polls["time"].to_list() == [at(600), at(720)]
    assert f"line {dumps[0].count(chr(10)) + 1}" in history.warnings[0]


def test_times_come_from_the_state_log(tmp_path):
    log = [
        (1, "Accepted"),
        (10, "Running"),
        (50, "Completing"),
        (60, "Running"),
        (110, "Completing"),
        (140, "Completed"),
    ]
    never = app("never", 5, [(6, "Accepted")], startTime=-62135596800000)
    no_log = app("no-log", 7, startTime=ns(9) // 10**6)
    history = read(tmp_path, dump(200, app("a", 0, log, startTime=ns(60) // 10**6), never, no_log))
    assert history.applications.select("wait_s", "run_s", "finish_time").rows() == [
        (10, 100, at(140)),
        (None, None, None),
        (2, None, None),
    ]
    assert history.state_changes.height == 7


def test_reused_id_is_two_applications_and_a_lowered_submission_time_is_one(tmp_path):
    first = app("a", 5, ran(20, 100))
    polls = [
        dump(60, app("a", 10, ran(20), [pod("p1", "n1", "a")])),
        dump(120, app("a", 5, [(20, "Running"), (100, "Completing")])),
        dump(180, first, app("a", 150, ran(170), [pod("p2", "n1", "a")], user="bo")),
    ]
    history = read(tmp_path, *polls)
    assert history.applications.select("submit_time", "state", "first_seen").rows() == [
        (at(5), "Completed", at(60)),
        (at(150), "Running", at(180)),
    ]
    assert history.allocations.select("user", "start_time", "end_time").rows() == [
        ("ana", at(20), at(100)),
        ("bo", at(170), None),
    ]
    assert history.state_changes["submit_time"].to_list() == [at(5)] * 3 + [at(150)]
    assert_same_tables(history, read(tmp_path, *reversed(polls), *polls))


def test_one_request_placed_twice_on_a_node_counts_twice(tmp_path):
    pods = [pod("p", "n1", "a") | {"uuid": uuid} for uuid in "xy"]
    nodes = [{"nodeID": "n1", "allocations": pods[::-1]}]
    assert read(tmp_path, dump(60, app("a", 0, ran(1), pods), nodes=nodes)).allocations.height == 2


def test_events_tell_of_an_application_that_no_poll_saw(tmp_path):
    events = [
        event(10, 2, "brief", 2, 203),
        event(10.5, 4, "root.b", 2, 405, "brief"),
        event(12, 2, "brief", 2, 200, "p", gpus=2),
        event(12, 3, "n1", 2, 303, "p", gpus=2),
        event(13, 2, "brief", 1, 206),
        event(30, 2, "brief", 3, 500, "p", gpus=2),
        event(31, 2, "brief", 1, 207),
        event(40, 2, "polled", 2, 203),
    ]
    history = read(tmp_path, batch("one", 0, events), *events, dump(60, app("polled", 39.9)))
    assert history.events["event_id"].sort().to_list() == list(range(8))
    assert history.applications.select("application", "queue", "wait_s", "run_s").rows() == [
        ("brief", "root.b", 3, 18),
        ("polled", "root.a", None, None),
    ]
    assert history.allocations.select("node", "gpus", "start_time", "end_time").rows() == [("n1", 2, at(12), at(30))]


def test_gaps_and_restarts_stay_visible(tmp_path):
    def poll(time, started):
        counts = [{"timestamp": ns(time), "totalApplications": "0"}]
        return dump(time, clusterInfo=[{"clusterName": "c", "startTime": ns(started)}], appHistory=counts)

    polls = [poll(60, 0), poll(120, 0), poll(180, 0), poll(600, 500), poll(660, 500)]
    pages = [
        batch("one", 0, [event(1, 3, "n")]),
        batch("one", 5, [event(9, 3, "n")]),
        batch("two", 0, [event(501, 3, "n")]),
    ]
    history = read(tmp_path, *polls, *pages)
    assert history.gaps.drop("detail").rows() == [
        ("events", at(1), at(9)),
        ("restart", at(180), at(500)),
        ("history", at(180), at(600)),
        ("polls", at(180), at(600)),
    ]
    assert history.gaps["detail"][0].startswith("4 events")
    assert read(tmp_path, *pages).gaps["kind"].to_list() == ["events", "restart"]


@pytest.mark.parametrize(
    "tracked",
    [
        {"resourceUsage": {"TrackedResourceMap": {"a": {"Resources": size(3600)}, "b": {"Resources": size(3600)}}}},
        {"resourceHistory": {"resourceUsage": {"a": size(7200)}}},
    ],
)
def test_tracked_gpu_time(tmp_path, tracked):
    history = read(tmp_path, dump(9000, app("a", 0, ran(0, 3600), maxUsedResource=size(8), **tracked)))
    assert wb.gpu_hours(history)["gpu_hours"].to_list() == [2]


def test_unitless_config_warns_and_obeys_config_version(tmp_path):
    (path := tmp_path / "queues.yaml").write_text(CONFIG)
    assert "config_version='0.12'" in wb.read_yunikorn(path).warnings[0].hint
    for version, cores in {None: 10, "1.9": 10, "0.12": 0.01}.items():
        assert wb.read_yunikorn(path, config_version=version).queue_configs["max_vcores"].to_list() == [None, cores]


@pytest.mark.parametrize("quantity", ["1.5G", "-1", "10K", "5m", "10E"])
def test_bad_quantity(tmp_path, quantity):
    (path := tmp_path / "queues.yaml").write_text(CONFIG.replace("vcore: 10", f"memory: {quantity}"))
    with pytest.raises(wb.WorkbenchError, match=r"line 6, at partitions/0/queues/0/resources/max: "):
        wb.read_yunikorn(path)


def test_fault_names_its_line(tmp_path):
    good, bad = dump(0), dump(60, app("a", 0), app("b", 0, usedResource="lots"))
    text = json.dumps(good, indent=2) + "\n" + json.dumps(bad, indent=2)
    line = text[: text.index('"applicationID": "b"')].count("\n")
    with pytest.raises(wb.WorkbenchError, match=f"line {line}, at applications/1: expected resources"):
        read(tmp_path, good, bad)


def test_entry_without_its_name_is_refused(tmp_path):
    for section, key in {"partitions": "name", "applications": "applicationID", "queues": "queuename"}.items():
        state = cluster(False)
        state[section].append({name: value for name, value in state[section][0].items() if name != key})
        with pytest.raises(wb.WorkbenchError, match=f"at {section}/1"):
            read(tmp_path, state)


@pytest.mark.parametrize("other", [{}, {"hosts": []}, [1], {"a": {"b": None}}])
def test_other_json_is_refused(tmp_path, other):
    with pytest.raises(wb.WorkbenchError, match="no YuniKorn response has this shape"):
        read(tmp_path, other)


def test_largest_time_is_null(tmp_path):
    history = read(tmp_path, dump(60, app("a", 0, finishedTime=2**63 - 1)))
    assert history.filter(at(1)).applications["finish_time"].to_list() == [None]


def test_folder_warns_of_files_that_it_cannot_read(tmp_path):
    (tmp_path / "notes.txt").write_text("Remember the milk")
    with pytest.raises(wb.WorkbenchError, match="holds no YuniKorn response"):
        wb.read_yunikorn(tmp_path)
    (tmp_path / "deeper").mkdir()
    read(tmp_path / "deeper", cluster(False))
    history = wb.read_yunikorn(tmp_path)
    assert history.nodes.height == 2
    assert "notes.txt" in history.warnings[0]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", " \r\n").encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: ("\n\n" + text.replace("  ", "\u00a0 ") + "\n\n").encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, saved):
    for text in (json.dumps(dump(9, app("é-訓練", 0)), indent=2, ensure_ascii=False) * 2, CONFIG, STACK, "go_up 1\n"):
        (tmp_path / "clean").write_text(text, encoding="utf-8")
        (tmp_path / "saved").write_bytes(saved(text))
        assert_same_tables(wb.read_yunikorn(tmp_path / "clean"), wb.read_yunikorn(tmp_path / "saved"))


def test_limits(tmp_path):
    (path := tmp_path / "deep.json").write_text("[" * 100_000 + "]" * 100_000 + "[]")
    with pytest.raises(wb.LimitError):
        wb.read_yunikorn(path)
    wb.set_limits(table_rows=1, file_bytes=100_000)
    with pytest.raises(wb.LimitError, match="table_rows"):
        read(tmp_path, cluster(False))
    with pytest.raises(wb.LimitError, match="unpacked"):
        read(tmp_path, {"binaryData": {"queues.yaml.gz": base64.b64encode(gzip.compress(b" " * 10**7)).decode()}})


def test_display_is_short_and_escaped(tmp_path):
    history = read(tmp_path, cluster(False) | {"<script>": 1})
    assert "1 application, 3 queues, 2 nodes" in repr(history)
    assert "&lt;script&gt;" in history._repr_html_()


ODD_VALUES = st.sampled_from([None, "", "x", "\ud800", -1, 2**63 - 1, 10**30, 1.5, True, [], [1], [{}], {}, {"a": {}}])
WHOLE = {
    "dump": cluster(False),
    "old": cluster(True),
    "more": dump(9, app("a", 0, ran(1, 2), requests=[pod("p", "", "a") | {"allocationLog": [{"message": "m"}]}])),
    "events": batch("one", 0, [event(1, 2, "a", 2, 200, "p", 1)]),
    "config": {"partitions": [{"name": "p", "queues": [{"name": "q", "limits": [{"users": ["u"]}]}]}]},
}


@given(st.data())
def test_damaged_values_raise_only_workbench_errors(tmp_path_factory, data):
    tree = copy.deepcopy(WHOLE)
    for _ in range(3):
        parent, key = tree, data.draw(st.sampled_from(list(WHOLE)))
        while isinstance(child := parent[key], dict | list) and child and data.draw(st.integers(0, 5)):
            parent, key = (
                child,
                data.draw(st.sampled_from(list(child) if isinstance(child, dict) else range(len(child)))),
            )
        parent[key] = copy.deepcopy(data.draw(ODD_VALUES))
    try:
        history = read(tmp_path_factory.mktemp("damaged"), tree)
    except wb.WorkbenchError as error:
        assert "responses.json" in str(error)  # noqa: PT017
    else:
        for answer in (wb.gpu_hours, wb.pending_reasons, wb.queue_tree, wb.stranded_gpus, wb.application_timeline):
            assert answer(history).width


@given(st.sampled_from([json.dumps(cluster(True)) * 2, CONFIG, STACK, '# TYPE a_b gauge\na_b{c="d"} 1\n']), st.data())
def test_damaged_text_raises_only_workbench_errors(tmp_path_factory, text, data):
    cut = data.draw(st.integers(0, len(text)))
    path = tmp_path_factory.mktemp("damaged") / "saved"
    path.write_text(text[:cut] + data.draw(st.text('{}[]":,\n -9x\\')) + text[cut + data.draw(st.integers(0, 30)) :])
    try:
        assert wb.read_yunikorn(path).name == "saved"
    except wb.WorkbenchError as error:
        assert "saved" in str(error)  # noqa: PT017
