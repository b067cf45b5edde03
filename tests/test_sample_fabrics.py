"""Every public sample of a fabric opens in each widget and report that takes a fabric."""

import polars as pl
import pytest

import workbench as wb
from tests.support import SAMPLES, sample
from workbench.formats.infiniband.sharp import parse_sharp_jobs
from workbench.studies.cluster.host_tree import host_tree

FOLDERS = ("ethernet", "infiniband", "infra", "onex", "operations/slurm-topology")
TRAFFIC = {"collective": "all_to_all", "placement": "spread"}


def fabrics_in(folder):
    """The readers' own tests say which files are fabrics."""
    for path in sorted(sample(folder).rglob("*.*")):
        try:
            yield path, wb.read_fabric(path)
        except wb.WorkbenchError:
            continue


def open_in_sharp(path, fabric):
    """A synthetic job with one streaming tree, on the HCAs of one leaf. Only cabling with GUIDs can hold one."""
    guids = dict(fabric.nodes.select("node", "guid").drop_nulls().rows())
    cables = fabric.oriented_links().filter(~pl.col("internal"), pl.col("capacity_gbps") > 0, lower_level=0)
    cables = cables.filter(pl.col("source").is_in(list(guids)), pl.col("target").is_in(list(guids)))
    if cables.is_empty():
        return
    leaf = cables["target"].mode().min()
    hcas = [guids[node] for node in cables.filter(target=leaf)["source"].unique(maintain_order=True).head(4)]
    tree = {"type": "SAT", "ANs": {guids[leaf]: {"hca_guids": hcas}}}
    report = wb.report_sharp(parse_sharp_jobs({"a:1": {"job_id": 1, "trees": {"0": tree}}}, "synthetic"), path)
    assert report.headlines["HCAs in a tree"][0] == str(len(hcas))
    assert ("Gain over a ring" in report.headlines) == (len(hcas) > 1)


def open_everywhere(path, fabric):
    changed = wb.scale_links(fabric, 0.5, links=fabric.links["link"][-1])
    assert wb.FabricExplorer(path).error == wb.DiffViewer(path, changed).error == ""
    open_in_sharp(path, fabric)
    reached = len(fabric.endpoints) - wb.lint_fabric(fabric).filter(check="cut_off").height
    if reached < 2:
        with pytest.raises(wb.WorkbenchError, match="no endpoint that can reach another"):
            wb.report_run(path)
        assert wb.report_cabling(path, changed).headlines["Cables that differ"]
        return
    job = wb.read_job(path, TRAFFIC | {"ranks": min(reached, 8)})
    assert wb.report_run(job, seeds=1).findings[0]
    assert wb.report_diagnosis(job, changed, seeds=1).findings[0]
    if 2 * reached > len(fabric.endpoints):
        jobs = {"submit_s": [0], "hosts": [min(2, len(host_tree(fabric).in_order))], "duration_s": 3600}
        assert wb.report_replay(jobs, path, failures=False, moments=1).headlines["Goodput"]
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
