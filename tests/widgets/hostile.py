"""Each widget on data whose names are markup."""

from dataclasses import replace

import polars as pl

import workbench as wb
from tests.plots.fabrics import HOSTILE, hostile
from tests.support import ROOT

MARKUP = HOSTILE[0] + HOSTILE[1]


def explorer():
    widget = wb.FabricExplorer(hostile().replace(warnings=HOSTILE))
    widget.go_to(HOSTILE[0])
    widget.search.value = f"no {MARKUP}"
    return widget


def what_if():
    fabric = hostile()
    widget = wb.WhatIf(fabric.replace(links=fabric.links.with_columns(pl.col("tier") + MARKUP)))
    widget.failed_links.value = fabric.links.filter(source=f"leaf{HOSTILE[0]}")["link"].to_list()[:1]
    widget.pin()
    return widget


def diff_viewer():
    fabric = hostile()
    return wb.DiffViewer(fabric, wb.fail_links(fabric, fabric.links["link"][:4]))


def sharp_browser():
    jobs = wb.read_sharp_jobs(ROOT / "data/infiniband/sharp-jobs.json")
    tables = {name: table for name, table in vars(jobs).items() if isinstance(table, pl.DataFrame)}
    renamed = replace(jobs, **{name: table.with_columns(pl.col("job") + MARKUP) for name, table in tables.items()})
    return wb.SharpBrowser(wb.read_fabric(ROOT / "data/infiniband/before.ibnetdiscover.txt"), renamed)


def scheduler_browser():
    history = wb.read_yunikorn(ROOT / "data/scheduler/week")
    applications = history.applications.with_columns(pl.col("queue", "user") + MARKUP)
    return wb.SchedulerBrowser(replace(history, applications=applications))
