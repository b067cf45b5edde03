"""Every public sample of a fabric opens in each widget and report that takes a fabric."""

import pytest

import workbench as wb
from tests.support import SAMPLES, sample

FOLDERS = ("ethernet", "infiniband", "infra", "onex", "operations/slurm-topology")
TRAFFIC = {"collective": "all_to_all", "placement": "spread"}


def fabrics_in(folder):
    """The readers' own tests say which files are fabrics."""
    for path in sorted(sample(folder).rglob("*.*")):
        try:
            yield path, wb.read_fabric(path)
        except wb.WorkbenchError:
            continue


def open_everywhere(path, fabric):
    changed = wb.scale_links(fabric, 0.5, links=fabric.links["link"][-1])
    assert wb.FabricExplorer(path).error == wb.DiffViewer(path, changed).error == ""
    if len(fabric.endpoints) - wb.lint_fabric(fabric).filter(check="cut_off").height < 2:
        assert "endpoint" in wb.WhatIf(path).error
        with pytest.raises(wb.WorkbenchError, match="endpoint"):
            wb.report_run(path)
        assert wb.report_cabling(path, changed).findings
        return
    job = wb.read_job(path, TRAFFIC | {"ranks": 2 if len(fabric.endpoints) < 64 else 16})
    assert wb.WhatIf(job).jct_s == pytest.approx(wb.simulate(job).jct_s)
    for report in (wb.report_run(job, seeds=1), wb.report_cabling(job, changed, seeds=1)):
        assert report.findings[0]
    if (fabric.nodes["level"] > 1).any():
        assert wb.report_oversubscription(job, ratios=[1, 4], seeds=1).findings[0]


@pytest.mark.slow
@pytest.mark.parametrize("folder", FOLDERS)
def test_each_opens(folder):
    failed, found = {}, list(fabrics_in(folder))
    for path, fabric in found:
        try:
            open_everywhere(path, fabric)
        except (Exception, pytest.fail.Exception) as error:
            failed[str(path.relative_to(SAMPLES))] = repr(error)
    assert len(found) >= 3
    assert failed == {}
