import gzip
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.operations.cases import DATA, FAULTS
from tests.scheduler.shapes import assert_same_tables
from workbench.fabric.host_lists import expand_hosts
from workbench.formats.histories import read_history

DAY = "2025-03-04T"
EXPORT = f"""JobID|JobName|User|Partition|State|Submit|Start|End|Elapsed|NodeList|AllocTRES|ReqTRES|Reason
17|entraîné|zoë|gpu|COMPLETED|{DAY}09:00:00|{DAY}09:05:00|{DAY}11:05:00|02:00:00|n[09-10]|\
cpu=16,gres/gpu:a100=8,gres/gpu=8,gres/gpumem=80G,mem=1.5T,node=2||None
17.batch|batch|||COMPLETED|{DAY}09:05:00|{DAY}09:05:00|{DAY}11:05:00|02:00:00|n09|cpu=8,gres/gpu=4,node=1||
17.0|python|||FAILED|{DAY}09:06:00|{DAY}09:06:00|{DAY}09:07:00|00:01:00|n[09-10]|cpu=16,gres/gpu=8,node=2||
18_1|b|bo|gpu|RUNNING|{DAY}10:00:00|{DAY}10:00:00|Unknown|1-00:00:00|n11|cpu=2,gres/gpu:h100=1,mem=512,node=1||None
18_[2-9]|b|bo|gpu|PENDING|{DAY}10:00:00|Unknown|Unknown|00:00:00|None assigned||cpu=2,gres/gpu=1,node=1|Priority
19|c|bo|cpu|CANCELLED by 7|{DAY}10:30:00|{DAY}10:40:00|{DAY}10:40:00|00:00:00|None assigned||cpu=2,node=1|None
"""


def read(folder, *texts, **options):
    paths = [folder / f"jobs{number}.txt" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return wb.read_sacct(*paths, **options)


def test_jobs_steps_hosts_and_tres(tmp_path):
    history = read(tmp_path, EXPORT)
    assert history.applications.select("application", "state", "wait_s", "run_s", "gpus", "memory_bytes").rows() == [
        ("17", "Completed", 300, 7200, 8, 3 * 2**39),
        ("18_1", "Running", 0, None, 1, 512 * 2**20),
        *((f"18_{task}", "Pending", None, None, None, None) for task in range(2, 10)),
        ("19", "Cancelled", None, None, None, None),
    ]
    assert history.allocations.select("node", "gpus", "vcores").rows() == [("n09", 4, 8), ("n10", 4, 8), ("n11", 1, 2)]
    assert history.job_steps.select("application", "step").rows() == [("17", "batch"), ("17", "0")]
    assert wb.gpu_hours(history, "user").select("user", "gpu_hours", "node_hours").rows() == [
        ("bo", 24, 24),
        ("zoë", 16, 4),
    ]
    assert wb.pending_reasons(history).select("application", "reason").sort("application").rows() == [
        (f"18_{task}", "behind others") for task in range(2, 10)
    ]


def test_time_zone(tmp_path):
    assert any("taken as UTC" in notice for notice in read(tmp_path, EXPORT).assumptions)
    assert read(tmp_path, EXPORT, timezone="America/Denver").start == datetime(2025, 3, 4, 16, tzinfo=UTC)
    with pytest.raises(wb.WorkbenchError, match="Unknown timezone"):
        read(tmp_path, EXPORT, timezone="Mars/Olympus")


def test_later_export_wins(tmp_path):
    later = EXPORT.replace("RUNNING", "TIMEOUT").replace("Unknown|1-", "2025-03-05T10:00:00|1-")
    assert_same_tables(read(tmp_path, EXPORT, later), read(tmp_path, later))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "|\n"),
        lambda text: "Jobs in March\n\n" + text.replace("\n", "\n\n"),
        lambda text: text.replace("|", ";") + ";" * 12,
        lambda text: text.replace("|", "\t"),
        *(lambda text, by=by: text.replace("|", by) for by in ("^|^", "||", "<SEP>", "@", "\x1e")),
        lambda text: "\n".join('"' + line.replace("|", '","') + '"' for line in text.splitlines()),
        lambda text: text.replace("JobID|JobName|User", "jobid | JOBNAME |\u00a0user").replace(DAY, "2025/03/04 "),
    ],
)
def test_files_as_people_save_them(tmp_path, saved):
    assert_same_tables(read(tmp_path, EXPORT), read(tmp_path, saved(EXPORT)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f"{DAY}09:00:00", "03/04/2025 09:00", "line 2: Submit '03/04/2025 09:00' is not a year-first time"),
        ("|00:01:00|", "|00:01:00|x|", "line 4: there are 14 fields"),
        ("node=1||\n", "node=1||", "line 3: there are 25 fields"),
        ("17.0|", "17.1|cut off\n17.0|", "line 4: there are 2 fields"),
        ("n11", "n[11", "line 5: NodeList"),
        ("mem=512", "mem", "line 5: AllocTRES"),
        ("JobID|", "", "no header"),
        ("n11", "n[1-1000000000]", "nodes limit"),
        ("n11", "n[1-9999]x[1-9999]", "nodes limit"),
    ],
)
def test_faults(tmp_path, old, new, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        read(tmp_path, EXPORT.replace(old, new))


@pytest.mark.parametrize(
    ("file", "name"),
    [("bar-in-name", "train|lr=3e-4"), ("newline-in-name", "train\nsecond try"), ("long-delimiter", "train|lr=3e-4")],
)
def test_names_that_sacct_does_not_escape(file, name):
    for history in (wb.read_sacct(FAULTS / f"{file}.sacct"), read_history(FAULTS / f"{file}.sacct")):
        assert history.applications["name"].to_list() == ["warm-up", name, "evaluate"]
        assert (wb.gpu_hours(history)["gpu_hours"].sum(), history.warnings) == (24, [])


@pytest.mark.parametrize("end", ["", "|"])
@pytest.mark.parametrize(
    ("name", "constraints", "line"), [("a|b", "", "x"), ("a", "v100|a100", "x"), ("a", "", "x|y\nz\nw")]
)
def test_free_text_in_other_columns(tmp_path, name, constraints, line, end):
    text = f"JobID|JobName|User|State|Constraints|Start|SubmitLine{end}\n"
    text += "".join(f"{job}|{name}|ana|RUNNING|{constraints}|{DAY}09:00:00|{line}{end}\n" for job in (1, 2))
    assert read(tmp_path, text).applications["application", "name", "user"].rows() == [
        (job, name, "ana") for job in "12"
    ]


def test_a_surplus_cell_that_could_be_of_two_columns_is_refused(tmp_path):
    with pytest.raises(wb.WorkbenchError, match=r"line 2: .*--delimiter"):
        read(tmp_path, "JobID|JobName|User|Comment\n1|a|b|c|d\n")


@pytest.mark.parametrize("read_it", [wb.read_sacct, wb.report_scheduler, wb.make_report, wb.SchedulerBrowser])
def test_every_way_in_advises_on_a_missing_header(read_it):
    with pytest.raises(wb.WorkbenchError, match=r"no header .* columns= to wb\.read_sacct"):
        read_it(FAULTS / "noheader.txt")


def test_the_bundled_export_has_no_warning():
    assert wb.read_sacct(DATA / "before" / "sacct.txt").warnings == []


def test_host_lists(tmp_path):
    history = read(tmp_path, f"JobID|Start|NodeList\n1|{DAY}09:00:00|r[1-2]n[08-09],login,g[9-10,12,9]-ib\n")
    assert history.allocations["node"].to_list() == expand_hosts("r[1-2]n[08-09],login,g[9-10,12]-ib")
    assert expand_hosts("r[1-2]n[08-09],login,g[9-10,12]-ib") == [
        *("r1n08", "r1n09", "r2n08", "r2n09"),
        *("login", "g9-ib", "g10-ib", "g12-ib"),
    ]


@given(st.integers(0, len(EXPORT)), st.integers(0, 25), st.text('|,;"\n[]-=:.9T\0é'))
def test_damage_raises_only_workbench_errors(tmp_path_factory, cut, length, junk):
    try:
        history = read(tmp_path_factory.mktemp("damaged"), EXPORT[:cut] + junk + EXPORT[cut + length :])
    except wb.WorkbenchError as error:
        assert "line" in str(error) or "limit" in str(error)  # noqa: PT017
    else:
        assert (wb.gpu_hours(history)["gpu_hours"] >= 0).all()
