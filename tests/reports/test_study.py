import contextlib
import gzip
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.reports.cases import AFTER, BEFORE, DATA, SHARP_JOBS, sacct
from tests.support import ROOT
from workbench.formats.registry import role_of
from workbench.reports.registry import KINDS
from workbench.reports.study import Study, read_study

STUDY = """\
study: 1
title: Étude 東京
clos: {hosts: 8, hosts_per_leaf: 4, spines: 2, latency_us: 0}
workload:
  collective: all_to_all
  size: 1GB
ratios: [1:1, 2:1, 4:1]
routing: spray
"""
VARIANTS = {
    "byte-order mark": lambda text: ("\ufeff" + text).encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "trailing blanks and empty rows": lambda text: text.replace("\n", "  \n\n").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "pasted from a page": lambda text: text.replace(" ", "\u00a0").encode(),
    "a comment on top": lambda text: f"# Uplinks\n---\n{text}".encode(),
    "letter case": lambda text: (
        text.replace("study", "Study").replace("size", "SIZE").replace("spray", "Spray").encode()
    ),
    "hyphens": lambda text: text.replace("all_to_all", "All-to-All").encode(),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("study") / "study.yaml"


def read(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_study(path)


def test_a_study_runs_and_its_report_holds_a_study_that_makes_it_again(path):
    path.write_text(STUDY, encoding="utf-8")
    report = wb.make_report(path, workload={"size": "2GB"})
    assert report.title == "Étude 東京"
    # Twice the closed forms of test_findings.
    assert report.tables["job-time"]["mean_s"].to_list() == pytest.approx([0.035, 0.04, 0.08])
    assert [entry.role for entry in report.inputs] == ["fabric", "study file"]
    path.write_text(report.study, encoding="utf-8")
    assert wb.make_report(path).findings == report.findings


def test_inputs_are_found_beside_the_study_and_named_without_their_whole_path(tmp_path):
    for side, source in {"monday": BEFORE, "tuesday": AFTER}.items():
        (tmp_path / side).mkdir()
        shutil.copy(source, tmp_path / side / "cables.txt")
    report = wb.make_report(tmp_path / "monday" / "cables.txt", tmp_path / "tuesday" / "cables.txt", max_changes=0)
    assert str(tmp_path) not in report.to_html()
    assert read(tmp_path / "study.yaml", report.study).inputs == ["monday/cables.txt", "tuesday/cables.txt"]
    assert wb.make_report(tmp_path / "study.yaml").findings == report.findings


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_study_as_people_save_it_reads_the_same(path, variant):
    clean = read(path, STUDY)
    assert clean.ratios == ["1:1", "2:1", "4:1"]
    assert read(path, VARIANTS[variant](STUDY)) == clean
    assert role_of(path) == "study"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("study: 1", "study: 2", "line 1, study: This release reads study files of version 1"),
        ("study: 1\n", "", "study: is missing"),
        ("ratios", "ratio", "line 7, ratio: unknown key 'ratio'. Did you mean 'ratios'"),
        ("2:1,", "2:0,", r"line 7, ratios\[1\]: Cannot read the ratio"),
        ("1GB", "1Gb", "line 6, workload.size: .* bits or bytes"),
        ("spray", "sprey", "line 8, routing.*Did you mean 'spray'"),
        ("routing: spray", "routing: spray\nrouting: ecmp", "line 9: .*duplicate key"),
        ("routing: spray", "routing: spray\nRouting: ecmp", "differ only in letter case"),
        ("routing: spray", "split: 06/03/2025", "line 8, split: Cannot read the time"),
        ("hosts:", "host:", "line 3, clos.host: .*Did you mean 'hosts'"),
    ],
)
def test_a_fault_names_its_line(path, old, new, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        read(path, STUDY.replace(old, new))


NAMES = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=12)
STUDIES = st.fixed_dictionaries(
    {"study": st.just(1)},
    optional={
        "report": st.sampled_from(KINDS),
        "inputs": st.lists(NAMES, max_size=3),
        "title": NAMES | st.sampled_from(["no", "1e3", "2025-03-06", "null"]),
        "clos": st.fixed_dictionaries({"hosts": st.integers(1, 64), "oversubscription": st.just("3:1")}),
        "workload": st.fixed_dictionaries({}, optional={"size": st.sampled_from([1e9, "1GiB"]), "ranks": st.just(4)}),
        "ratios": st.lists(st.floats(1e-3, 1e3) | st.sampled_from(["2:1", "10:59"]), max_size=4),
        "seed": st.integers(0, 2**32),
        "split": st.dates().filter(lambda day: 1970 <= day.year < 2262).map(str),
    },
)


@given(STUDIES)
def test_write_then_read_is_the_identity(path, tree):
    study = Study.model_validate(tree)
    assert read(path, study.to_yaml()) == study


@given(
    st.integers(0, len(STUDY)),
    st.integers(0, 12),
    st.sampled_from(["", "[", "{", ": ", "- ", "\n", "\0", "*a", "~", "1e999"]),
)
def test_a_damaged_study_raises_only_workbench_errors(path, start, length, junk):
    path.write_text(STUDY[:start] + junk + STUDY[start + length :], encoding="utf-8")
    with contextlib.suppress(wb.WorkbenchError):
        assert wb.make_report(path, seeds=1).findings


@pytest.mark.parametrize("change", ["clos: {hosts: 1000000000}", "clos: {hosts: 8}\nseeds: 1000000000"])
def test_a_billion_is_refused(path, change):
    path.write_text(f"study: 1\n{change}\n")
    with pytest.raises(wb.LimitError):
        wb.make_report(path)


def test_inputs_are_known_by_their_content(tmp_path):
    (tmp_path / "reserved").write_text('{"99": {"pkey": "0x12", "guids": ["0x1"]}}')
    (tmp_path / "diff").write_text('{"Added Links": {}, "Removed Links": {}, "Changed Links": {}}')
    roles = {
        DATA / "small.onex.yaml": "fabric",
        DATA / "small.infra.yaml": "fabric",
        DATA / "infiniband" / "topoconfig.conf": "fabric",
        BEFORE: "fabric",
        SHARP_JOBS: "SHARP jobs",
        tmp_path / "reserved": "SHARP reservations",
        tmp_path / "diff": "topology diff",
        DATA / "scheduler" / "week": "scheduler history",
        DATA / "scheduler" / "queues-after.yaml": "scheduler history",
        sacct(tmp_path / "accounting", [("a", 1, 1)]): "scheduler history",
    }
    assert {path: role_of(path) for path in roles} == roles


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([], {}, "No report is made from 0 inputs"),
        ([DATA / "training" / "dense.yaml"], {}, "run: one fabric, with a training file"),
        ([BEFORE] * 3, {}, "No report is made from 3 inputs"),
        ([BEFORE], {"report": "cabling"}, "No cabling report is made from 1 input"),
        ([BEFORE, AFTER], {"ratios": [1, 2]}, "'ratios' does not apply to the cabling report"),
        ([BEFORE], {"report": "run", "routing": ["ecmp", "spray"]}, "A run has one routing"),
        ([ROOT / "start.py"], {}, "The formats read are: .* A study file starts with"),
        ([ROOT / "tests" / "__init__.py"], {}, "is empty"),
        ([DATA / "absent"], {}, "Check the path"),
        ([1], {}, "takes paths"),
    ],
)
def test_inputs_that_fit_no_report_are_explained(inputs, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.make_report(*inputs, **options)


@pytest.mark.parametrize("example", sorted(DATA.glob("*.study.yaml")), ids=lambda example: example.name)
def test_the_example_studies_run(example):
    report = wb.make_report(example)
    assert f"report: {example.name.partition('.')[0]}" in report.study
    assert len(report.findings) >= 3


@pytest.mark.slow
def test_the_command_writes_the_page_and_its_tables(tmp_path):
    def command(*arguments):
        whole = [sys.executable, "-m", "workbench", "report", *arguments]
        return subprocess.run(whole, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "study.yaml").write_text(STUDY, encoding="utf-8")
    done = command("study.yaml", "-o", "out.html", "--ratios", "1,4:1", "--title", "A\x1b[2J", "--tables", "tables")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("A\\x1b[2J\n- Build 1:1 with spraying")
    assert "40 ms" in (tmp_path / "out.html").read_text("utf-8")
    assert sorted(file.name for file in (tmp_path / "tables").iterdir()) == ["job-time.csv", "tiers.csv"]
    refused = command("study.yaml", "-o", "out.docx")
    assert (refused.returncode, "Traceback" in refused.stderr, "'pdf'" in refused.stderr) == (1, False, True)


@pytest.mark.parametrize(
    ("fabric", "size"),
    [
        ("fat_tree: {hosts: 8, switch_ports: 8, gpus_per_host: 1}", "8 endpoints and"),
        ("dragonfly: {groups: 3, switches_per_group: 2, hosts_per_switch: 2, global_ports: 1}", "and 6 switches"),
    ],
)
def test_a_study_names_a_fabric_by_its_builder(path, fabric, size):
    path.write_text(f"study: 1\n{fabric}\nrouting: spray\n")
    report = wb.make_report(path)
    assert size in report.subtitle
    assert read(path, report.study).model_dump()[fabric.partition(":")[0]]


@pytest.mark.parametrize(("name", "options"), [("job.yaml", {}), ("job.simai.txt", {"ratios": [1, 4], "seeds": 1})])
def test_a_training_file_or_a_trace_runs_on_the_fabric_beside_it(tmp_path, name, options):
    training = "version: 1\nmodel: {layers: 2, hidden: 512, mlp_hidden: 2048, sequence: 512}\ndata: 16\n"
    trace = (DATA / "training" / "two-layers.simai.txt").read_text()
    (job := tmp_path / name).write_text(training if name == "job.yaml" else trace)
    (fabric := tmp_path / "fabric.yaml").write_text((DATA / "small.onex.yaml").read_text())
    report = wb.make_report(job, fabric, workload={"placement": "spread"}, routing="adaptive", **options)
    assert ("a training step" if name == "job.yaml" else "SimAI trace of 16 ranks") in report.subtitle
    assert {(entry.role, entry.name) for entry in report.inputs} == {("fabric", fabric.name), ("workload", name)}
    (tmp_path / "study.yaml").write_text(report.study)
    assert wb.make_report(tmp_path / "study.yaml").findings == report.findings
    with pytest.raises(wb.WorkbenchError, match="size cannot be set for a"):
        wb.make_report(job, fabric, workload={"size": "1GB"})


def test_a_key_that_two_reports_share_is_read_as_each_means_it():
    before, after = (DATA / "infiniband" / f"{side}.ibnetdiscover.txt" for side in ("before", "after"))
    assert wb.make_report(before, after, hosts="gpu[00-03]").settings["hosts"] == "gpu[00-03]"
    options = {"workload": {"size": "1GB"}, "families": "fat tree", "switches": "QM9700"}
    assert wb.make_report(hosts="2", **options).title == "Which fabric to buy for 16 GPUs"
    with pytest.raises(wb.WorkbenchError, match="hosts: should be a valid integer"):
        wb.make_report(hosts="gpu[00-03]", **options)


def test_naming_the_network_that_a_fabric_has_changes_nothing():
    files, options = (DATA / "ethernet" / "plan.csv", DATA / "ethernet" / "lldp"), {"seeds": 1, "max_changes": 0}
    options |= {"latency_us": 2, "workload": {"collective": "all_reduce"}}
    plain, named = (wb.make_report(*files, **options, network=network) for network in (None, "roce"))
    assert (named.findings, named.inputs) == (plain.findings, plain.inputs)
    assert named.settings["latency_us"] == plain.settings["latency_us"]


def test_each_report_of_a_fabric_takes_its_network(tmp_path):
    assert wb.make_report(SHARP_JOBS, BEFORE, network="roce").settings["routing"] == "ecmp"
    (tmp_path / "jobs.csv").write_text("submit_s,hosts,duration_s\n0,2,3600\n")
    replayed = wb.make_report(tmp_path / "jobs.csv", wb.fat_tree(4), network="roce", moments=2)
    assert replayed.settings["network"] == "hashed Ethernet (RoCE)"
