import json
from datetime import UTC, datetime

import pytest

import workbench as wb
from tests.infiniband.cases import saved
from tests.operations.cases import FAULTS, fault, warned
from tests.support import ROOT, sample
from workbench.formats.histories import read_history
from workbench.formats.slurm.sacct_text import EXPORT

DAY = "2025-03-04T"
HEADER = "JobID|User|Partition|State|Submit|Eligible|Start|End|Elapsed|NodeList|AllocTRES\n"


def job(job_id, state, submit, eligible, start, end, elapsed, tres="gres/gpu=8,node=1"):
    times = "|".join(f"{DAY}{time}:00" for time in (submit, eligible, start, end))
    return f"{job_id}|ana|gpu|{state}|{times}|{elapsed}:00|elm01|{tres}\n"


def gpu_hours(history):
    return wb.gpu_hours(history)["gpu_hours"].to_list()


def test_a_range_of_array_tasks_is_a_job_each_until_a_later_export_replaces_it(tmp_path):
    assert wb.wait_times(wb.read_sacct(FAULTS / "pending-array.txt"))["waiting"].to_list() == [500]
    header, done, waiting = fault("pending-array.txt").splitlines()
    ran = [done.replace("70_0", f"70_{task}") for task in range(1, 501)]
    for later, expected in {
        (*ran,): (501, 0),
        (*ran[:100], waiting.replace("1-500", "101-500")): (501, 400),
        (*ran[:2],): (3, 0),
    }.items():
        history = wb.read_sacct(FAULTS / "pending-array.txt", saved(tmp_path, "\n".join([header, *later])))
        assert wb.wait_times(history).select("applications", "waiting").row(0) == expected
        assert warned(history, "Left out 498 array tasks") == (len(later) == 2)


@pytest.mark.parametrize(("tasks", "count"), [("1,3,5-9:2", 5), ("0-9%2", 10), ("1-500,50...", 1)])
def test_spellings_of_array_ranges(tmp_path, tasks, count):
    history = wb.read_sacct(saved(tmp_path, fault("pending-array.txt").replace("1-500%4", tasks)))
    assert history.applications.filter(state="Pending").height == count
    assert warned(history, "cut short") == (count == 1)


def test_mig_slices_are_not_whole_gpus(tmp_path):
    history = wb.read_sacct(FAULTS / "mig-slice.txt")
    assert gpu_hours(history) == [0]
    assert json.loads(history.applications["other_resources"][0]) == {"gres/gpu:1g.10gb": 7}
    mixed = fault("mig-slice.txt").replace("gres/gpu=7", "gres/gpu:a100=2,gres/gpu=9")
    assert gpu_hours(wb.read_sacct(saved(tmp_path, mixed))) == [2]


def test_elapsed_is_the_run_time(tmp_path):
    history = wb.read_sacct(FAULTS / "summer-time-end.txt", timezone="Europe/Zurich")
    ended = datetime(2025, 10, 26, 1, 10, tzinfo=UTC)
    assert history.applications.select("run_s", "finish_time").row(0) == (1200, ended)
    assert gpu_hours(history) == [2]
    suspended = wb.read_sacct(
        saved(tmp_path, HEADER + job(1, "COMPLETED", "09:00", "09:00", "09:00", "12:00", "01:00"))
    )
    assert (suspended.applications["run_s"][0], gpu_hours(suspended)) == (3600, [8])


def test_fixed_columns_and_no_header(tmp_path):
    fixed = wb.read_sacct(FAULTS / "fixed-width.txt").applications
    assert fixed.select("application", "name", "state", "vcores").rows() == [("74", "train", "Completed", 8)]
    cut = wb.read_sacct(saved(tmp_path, fault("fixed-width.txt").replace("     train", "a long na+")))
    assert (cut.applications["name"][0], warned(cut, "'JobName' short")) == ("a long na+", True)
    columns = "JobID,User,Partition,State%20,Submit,Start,End,NodeList,AllocTRES"
    for given in (columns, columns.split(",")):
        assert gpu_hours(wb.read_sacct(FAULTS / "noheader.txt", columns=given)) == [8]
    with pytest.raises(wb.WorkbenchError, match="columns="):
        wb.read_sacct(FAULTS / "noheader.txt")
    with pytest.raises(wb.WorkbenchError, match="9 fields, but columns= has 2"):
        wb.read_sacct(FAULTS / "noheader.txt", columns="JobID,User")


def test_a_hold_is_not_queue_wait(tmp_path):
    history = wb.read_sacct(saved(tmp_path, HEADER + job(1, "COMPLETED", "01:00", "09:00", "09:10", "10:10", "01:00")))
    assert history.applications.select("held_s", "wait_s").row(0) == (8 * 3600, 600)
    waiting = wb.application_timeline(history).filter(phase="waiting")
    assert (waiting["end_time"] - waiting["start_time"]).dt.total_seconds().to_list() == [600]


def test_requeued_runs_all_count_and_the_advised_command_exports_them(tmp_path):
    runs = job(1, "REQUEUED", "00:00", "00:00", "00:00", "10:00", "10:00")
    runs += job(1, "COMPLETED", "10:00", "10:00", "11:00", "12:00", "01:00")
    assert gpu_hours(wb.read_sacct(saved(tmp_path, HEADER + runs))) == [88]
    assert {"-a", "-D", "-S"} <= set(EXPORT.split())
    assert EXPORT.partition(" -o ")[2] in (ROOT / "docs" / "scheduler.md").read_text()


def test_an_export_that_does_not_track_gpus_gives_null(tmp_path):
    untracked = HEADER + job(1, "COMPLETED", "09:00", "09:00", "09:00", "10:00", "01:00", "cpu=8,node=1")
    history = wb.read_sacct(saved(tmp_path, untracked))
    assert (gpu_hours(history), warned(history, "names no GPU")) == ([None], True)
    tracked = untracked + job(2, "COMPLETED", "09:00", "09:00", "09:00", "10:00", "01:00")
    assert wb.read_sacct(saved(tmp_path, tracked)).applications["gpus"].to_list() == [0, 8]


def test_the_sample_without_a_header():
    columns = (
        "JobID,JobIDRaw,User,Account,State,Start,End,AveCPU,AveDiskRead,AveDiskWrite,AveRSS,AveVMSize,ElapsedRaw,"
        "ExitCode,Layout,MaxRSS,MaxVMSize,MinCPU,ReqCPUS,ReqMem,ReqNodes,Reservation,Submit,Suspended,SystemCPU,"
        "TimelimitRaw,UserCPU,NodeList,Partition,AllocTRES,Priority,JobName"
    )
    history = wb.read_sacct(sample("operations/sacct-noheader/sacct_output.txt"), columns=columns)
    assert (history.applications.height, history.job_steps.height) == (122, 179)
    assert wb.gpu_hours(history)["gpu_hours"].sum() == pytest.approx(933.3425)


def test_the_json_sample():
    history = wb.read_sacct(sample("operations/sacct-json/mila_1716595200.json"))
    assert (history.applications.height, history.job_steps.height) == (7, 14)
    first = history.applications.select("application", "user", "wait_s", "run_s", "gpus", "memory_bytes").row(0)
    assert first == ("12", "farcher", 1355, 2858, 1, 8 * 2**30)
    assert "utc-times" not in [notice.code for notice in history.notices]


def test_json_of_older_releases_with_arrays(tmp_path):
    times = {"submission": 1700000000, "eligible": 1700000000, "start": 1700000060, "end": 1700003660, "elapsed": 3600}
    held = {"allocated": [{"type": "cpu", "name": None, "count": 8}, {"type": "gres", "name": "gpu", "count": 4}]}
    step = {"step": {"id": {"job_id": 6, "step_id": "batch"}}, "state": "COMPLETED", "time": times}
    ran = {"job_id": 6, "array": {"job_id": 5, "task_id": 0}, "state": {"current": "COMPLETED"}, "time": times}
    waits = {"job_id": 5, "array": {"job_id": 5, "task": "0x6"}, "state": {"current": "PENDING"}}
    jobs = [ran | {"nodes": "n[1-2]", "tres": held, "steps": [step]}, waits | {"time": times | {"start": 0, "end": 0}}]
    history = wb.read_sacct(saved(tmp_path, {"jobs": jobs}))
    assert history.applications["application"].to_list() == ["5_0", "5_1", "5_2"]
    assert (history.job_steps["step"].to_list(), gpu_hours(history)) == (["batch"], [4])


def test_a_wait_across_a_restart_is_unknown(tmp_path):
    history = wb.read_yunikorn(FAULTS / "after-restart.json")
    assert (history.applications["wait_s"][0], warned(history, "restarted under 1 application")) == (None, True)
    assert "waiting" not in wb.application_timeline(history)["phase"]
    earlier = json.loads(fault("after-restart.json"))
    earlier["timestamp"], earlier["clusterInfo"][0]["startTime"] = 1740963600 * 10**9, 1740000000 * 10**9
    earlier["applications"][0]["stateLog"] = [{"time": 1740960030 * 10**9, "applicationState": "Running"}]
    assert wb.read_yunikorn(saved(tmp_path, earlier), FAULTS / "after-restart.json").applications["wait_s"][0] == 30


def test_usage_outlasts_completion():
    files = [FAULTS / "completing.json", FAULTS / "completed.json"]
    assert gpu_hours(wb.read_yunikorn(*files)) == gpu_hours(wb.read_yunikorn(*reversed(files))) == [pytest.approx(2)]


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda text: text,
        lambda text: text.replace("queues.yaml: |", "queues.yaml:"),
        lambda text: "yunikorn:\n  " + text.replace("\n", "\n  "),
        lambda text: (
            f"kind: Namespace\n---\nkind: ConfigMap\n{text.replace('yunikornDefaults', 'data')}---\nkind: Job\n"
        ),
    ],
)
def test_a_queue_config_inside_other_yaml(tmp_path, wrapped):
    history = wb.read_yunikorn(saved(tmp_path, wrapped(fault("helm-values.yaml"))))
    assert history.queue_configs.select("queue", "max_vcores").rows() == [("root", None), ("root.birch", 8)]


def test_what_a_spreadsheet_does_to_an_export(tmp_path):
    text = HEADER + job(1, "COMPLETED", "09:00", "09:00", "09:00", "11:00", "02:00")
    totalled = wb.read_sacct(saved(tmp_path, text + "Total" + "|" * 10 + "\n"))
    assert totalled.applications["application"].to_list() == ["1"]
    assert "totals-row" in [notice.code for notice in totalled.assumptions]
    assert warned(wb.read_sacct(saved(tmp_path, text.replace("\n1|", "\n1.0|"))), "ends in .0")
    with pytest.raises(wb.WorkbenchError, match=r"line 2: .*7\.200.* point between thousands"):
        wb.read_sacct(saved(tmp_path, text.replace("|02:00:00|", "|7.200|")))


def test_a_folder_of_exports_is_one_history(tmp_path):
    for number in (1, 2):
        saved(tmp_path, HEADER + job(number, "COMPLETED", "09:00", "09:00", "09:00", "11:00", "02:00"), f"{number}.txt")
    saved(tmp_path, "Exported by hand.", "README")
    assert gpu_hours(read_history(tmp_path)) == [32]
