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
    reached = len(fabric.endpoints) - wb.lint_fabric(fabric).filter(check="cut_off").height
    if reached < 2:
        with pytest.raises(wb.WorkbenchError, match="no endpoint that can reach another"):
            wb.report_run(path)
        assert wb.report_cabling(path, changed).headlines["Cables that differ"]
        return
    job = wb.read_job(path, TRAFFIC | {"ranks": min(reached, 8)})
    assert wb.report_run(job, seeds=1).findings[0]
    if (fabric.links["capacity_gbps"] >= 1e9).all():
        with pytest.raises(wb.WorkbenchError, match="a link with a rate"):
            wb.WhatIf(job)
        return
    assert wb.WhatIf(job).jct_s == pytest.approx(wb.simulate(job).jct_s)
    assert wb.report_cabling(job, changed, seeds=1).findings[0]
    if (fabric.nodes["level"] > 1).any() and reached == len(fabric.endpoints):
        whole = wb.read_job(path, {"algorithm": "ring"})
        assert wb.report_oversubscription(whole, ratios=[1, 4], seeds=1, failures=False).findings[0]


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
