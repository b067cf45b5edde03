"""Each notebook runs on other files, with only the lines changed that it invites its reader to change.

As they are shipped, the notebooks are run in JupyterLab by widgets/test_notebooks_in_lab.py, and checked by the site.
"""

import re

import nbformat
import pytest
from nbclient import NotebookClient

import workbench as wb
from docs.executed import executed
from tests.support import ROOT, sample
from workbench.cli.lab import copy_examples

NOTEBOOKS = sorted(path.name for path in (ROOT / "notebooks").glob("*.ipynb"))
TAKE_A_CONFIG = [name for name in NOTEBOOKS if '"CONFIG = ' in (ROOT / "notebooks" / name).read_text("utf-8")]
CONFIGS = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.onex.yaml", "*.infra.yaml", "*.ibnetdiscover.txt", "topoconfig.conf")
    for path in (ROOT / "data").rglob(pattern)
)
# All 16 of its simulations take minutes. Building the site runs them.
SHORTENED = {
    "07-what-the-fabric-costs-training.ipynb": {
        "JOBS": '{"Mine": DEEPSEEK}',
        "RATIOS": "(3,)",
        "PLACEMENTS": '{"packed": "packed"}',
    }
}
QUICK_SIZING = {"RATIOS": "[2, 4]", "SEEDS": 1, "SIMULATIONS": 4}


def numbered(number):
    return next(name for name in NOTEBOOKS if name.startswith(number))


def read(name, **settings):
    """A notebook, in which the one line that assigns each setting gives it this code instead."""
    notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    for setting, code in settings.items():
        line = re.compile(rf"^{setting} = .*$", re.MULTILINE)
        (cell,) = (cell for cell in code_cells(notebook) if line.search(cell.source))
        cell.source = line.sub(f"{setting} = {code}".replace("\\", r"\\"), cell.source)
    return notebook


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def run(notebook, folder):
    """Returns what the last cell that prints has printed."""
    copy_examples(ROOT, folder)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder / "notebooks"}}).execute()
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    assert any(output.output_type in ("execute_result", "display_data") for output in outputs)
    complaints = "".join(output.text for output in outputs if output.get("name") == "stderr")
    assert "Traceback" not in complaints
    assert "Warning:" not in complaints
    printed = [
        "".join(output.text for output in cell.outputs if output.get("name") == "stdout")
        for cell in code_cells(notebook)
    ]
    return next(filter(None, reversed(printed)), "")


def quoted(path):
    return repr(str(path))


def test_the_notebooks_that_take_a_config_are_found_and_each_widget_is_shown():
    assert {name[:2] for name in TAKE_A_CONFIG} >= {"01", "04", "06"}
    code = "".join(cell.source for name in NOTEBOOKS for cell in code_cells(read(name)))
    widgets = ("WhatIf", "FabricExplorer", "DiffViewer", "SharpBrowser", "SchedulerBrowser")
    assert [widget for widget in widgets if f"wb.{widget}(" not in code] == []


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_is_committed_without_outputs(name):
    notebook = read(name)
    assert not any(cell.outputs for cell in code_cells(notebook))
    assert notebook.metadata.kernelspec.name == "python3"


def test_the_first_notebook_runs():
    outputs = [output for cell in code_cells(executed(NOTEBOOKS[0])) for output in cell.outputs]
    assert any("application/vnd.plotly.v1+json" in output.get("data", {}) for output in outputs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "config"),
    [
        (name, config)
        for name in TAKE_A_CONFIG
        for config in CONFIGS
        if f'CONFIG = "../{config}"' not in code_cells(read(name))[0].source
    ],
)
def test_notebook_runs_on_every_other_config(name, config, tmp_path):
    settings = QUICK_SIZING if name == numbered("04") else {}
    run(read(name, CONFIG=quoted(f"../{config}"), **settings), tmp_path)


@pytest.mark.slow
def test_the_cabling_notebook_finds_the_slow_hca_in_real_output(tmp_path):
    before, after = (sample(f"infiniband/ibsim/{name}.ibnetdiscover.txt") for name in ("fattree128", "degraded"))
    lab = quoted(sample("ethernet/dot/reference_topology.dot"))
    settings = {"BEFORE": quoted(before), "AFTER": quoted(after), "PLAN": lab, "LLDP": lab, "SERVER": None}
    notebook = read(numbered("02"), ranks="before.endpoints", **settings)
    run(notebook, tmp_path)
    printed = "".join(output.get("text", "") for cell in code_cells(notebook) for output in cell.outputs)
    assert "node127 mlx5_0 port 1 runs at 32 Gb/s" in printed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reader", "path"),
    [("read_sacct", "traces/nrel-eagle-jobs.csv"), ("read_yunikorn", "yunikorn/bundles/web-v1.8.0.json")],
)
def test_the_scheduler_notebook_runs_on_real_histories(reader, path, tmp_path):
    run(read(numbered("03"), HISTORY=quoted(sample(path)), history=f"wb.{reader}(HISTORY)"), tmp_path)


@pytest.mark.slow
def test_the_diagnosis_notebook_finds_the_slow_hca_in_real_output(tmp_path):
    before, after = (sample(f"infiniband/ibsim/{name}.ibnetdiscover.txt") for name in ("fattree128", "degraded"))
    notebook = read(numbered("09"), BEFORE=quoted(before), AFTER=quoted(after))
    run(notebook, tmp_path)
    printed = "".join(output.get("text", "") for output in code_cells(notebook)[1].outputs)
    assert "a slow cable: leaf7 port 16 to node127 mlx5_0" in printed


@pytest.mark.slow
def test_the_diagnosis_notebook_asks_which_job_it_is_when_nothing_is_from_before(tmp_path):
    notebook = read(numbered("09"), BEFORE="None")
    run(notebook, tmp_path)
    printed = "".join(output.get("text", "") for cell in code_cells(notebook) for output in cell.outputs)
    assert "Pass: job='pretrain'" in printed
    assert "Confidence: strong" not in printed


@pytest.mark.slow
def test_the_calibration_notebook_runs_on_a_real_log(tmp_path):
    run(read(numbered("05"), LOGS=f"[{quoted(sample('nccl/h100-1n-five-collectives.log'))}]"), tmp_path)


@pytest.mark.slow
def test_the_sizing_notebook_judges_a_tapered_config_against_one_to_one(tmp_path):
    """The config is built 2:1, which is 31% slower than 1:1."""
    config = ROOT / "data" / "small.onex.yaml"
    fabric, workload = wb.read_fabric(config), wb.read_workload(config)
    full_s, built_s = (wb.simulate(wb.set_oversubscription(fabric, ratio), workload, "spray").jct_s for ratio in (1, 2))
    printed = run(read(numbered("04"), CONFIG=quoted(config), MAX_SLOWDOWN=1.4, **QUICK_SIZING), tmp_path)
    recommendation = printed.splitlines()[0]
    assert recommendation.startswith("Build 2:1")
    assert recommendation.endswith(f"the job takes {built_s / full_s - 1:.1%} longer than at 1:1.")


@pytest.mark.slow
def test_the_buying_notebook_runs_for_a_few_hosts_with_a_limit(tmp_path):
    run(read(numbered("08"), HOSTS=4, MAX_SLOWDOWN=1.05), tmp_path)
    assert "Which fabric to buy for 32 GPUs" in (tmp_path / "notebooks/reports/which-fabric.html").read_text("utf-8")


@pytest.mark.slow
def test_the_shared_cluster_notebook_runs_for_other_hosts_jobs_and_rules(tmp_path):
    settings = {"HOSTS": 12, "PLACEMENT": '"block"', "MODELS": '{"dense": 1}', "SWITCHES": '["QM9700"]'}
    assert run(read(numbered("10"), **settings, FAMILIES='["fat tree"]'), tmp_path).startswith("Buy a fat tree of")


@pytest.mark.slow
def test_running_the_proposal_again_replaces_it(tmp_path):
    notebook = read(numbered("06"))
    at = next(nth for nth, cell in enumerate(notebook.cells) if "report.add_finding" in cell.source)
    again = f"panel.oversubscription.value = 4\n{notebook.cells[at].source}"
    count = "print(*(finding for finding in report.findings if 'tried' in finding), sep='\\n')"
    notebook.cells[at + 1 :] = [nbformat.v4.new_code_cell(source) for source in (again, count)]
    (finding,) = run(notebook, tmp_path).splitlines()
    assert "job time by +" in finding


@pytest.mark.slow
def test_the_serving_notebook_runs_on_a_real_trace(tmp_path):
    settings = {"COUNT": 20, "PER_S": 4, "RATIO": 2, "NETWORK": '"infiniband"'}
    printed = run(read(numbered("11"), TRACE=quoted(sample("serving/azure-conv.csv")), **settings), tmp_path)
    assert "2:1, both units" in printed
