"""A widget of each kind, with good and bad things to type into it, and what must hold of it after any action."""

import polars as pl
import pytest

import workbench as wb
from tests.support import ROOT
from workbench.units import format_seconds

BEFORE, AFTER = (ROOT / f"data/infiniband/{side}.ibnetdiscover.txt" for side in ("before", "after"))
JOBS = ROOT / "data/infiniband/sharp-jobs.json"
BAD = ["", "  ", "nobody", "'; raise SystemExit #", "<b>%{x}\\", "*", "host"]


def explorer():
    fabric = wb.read_fabric(BEFORE)
    return wb.FabricExplorer(fabric, wb.simulate(fabric, wb.all_to_all(8, "1GB"), "spray"), diff=AFTER, sharp=JOBS)


def rails_explorer():
    return wb.FabricExplorer(
        wb.clos(96, 4, 2, gpus_per_host=2, nics_per_host=2, rail_optimized=True, leaves_per_pod=16)
    )


def planes_explorer():
    fabric = wb.fat_tree(24, 16, gpus_per_host=2, planes=2, hosts_per_domain=4, storage=3)
    measured = fabric.links.select("link", utilization=pl.int_range(pl.len()) % 7 / 7).gather_every(2)
    explorer = wb.FabricExplorer(fabric, wb.simulate(fabric, wb.all_to_all(16, "1GB")), link_values=measured)
    explorer.color.value = "measured beside predicted"
    return explorer


def what_if():
    return wb.WhatIf(wb.clos(8, 4, 2), wb.all_reduce(8, "64MiB", "auto"), "spray")


def fat_tree_what_if():
    return wb.WhatIf(wb.fat_tree(12, 8, gpus_per_host=1), routing="adaptive")


def diff_viewer():
    return wb.DiffViewer(BEFORE, AFTER, wb.all_to_all(8, "1GB"), "spray")


def sharp_browser():
    return wb.SharpBrowser(wb.read_fabric(AFTER), JOBS)


def scheduler_browser():
    return wb.SchedulerBrowser(wb.read_yunikorn(ROOT / "data/scheduler/week"))


SUBJECTS = {
    make.__name__: make
    for make in (
        explorer,
        rails_explorer,
        planes_explorer,
        what_if,
        fat_tree_what_if,
        diff_viewer,
        sharp_browser,
        scheduler_browser,
    )
}


def texts_for(widget, label):
    """What a user might type into the box with this label."""
    if label == "Open":
        return [str(ROOT / "data/small.onex.yaml"), str(AFTER), str(JOBS), str(ROOT / "data"), "gone.yaml", ""]
    names = widget.fabric.links["link"] if label == "Failed links" else widget.fabric.nodes["node"]
    some = names.gather_every(max(len(names) // 7, 1)).to_list()
    return [*some, *(name.upper() for name in some), "rack1", *BAD]


def _count(text):
    return int(text.split()[0].replace(",", ""))


def assert_consistent(widget):
    """The headline, the table and the figure tell of one state, which is that of the controls."""
    assert "The workbench failed" not in widget.error
    headline, table = widget.headline, widget.table
    if not widget.code:
        assert widget.error
    elif isinstance(widget, wb.FabricExplorer):
        assert _count(headline.get("links") or headline["matches"]) == table.height
        title = widget.figure.layout.title.text
        assert title.startswith("From ") == (widget.color.value == "path")
        if "hop" in table.columns:
            for control, end, hop in ((widget.source, "source", 1), (widget.target, "target", table["hop"].max())):
                (node,) = table.filter(hop=hop)[end].unique()
                assert node.lower().startswith(control.value.strip().lower())
                assert node in title
    elif isinstance(widget, wb.WhatIf):
        assert headline["job time"] == format_seconds(widget.jct_s)
        assert wb.simulate(widget.fabric, widget.workload, widget.routing.value).jct_s == pytest.approx(widget.jct_s)
        assert widget.curve.filter(oversubscription=widget.oversubscription.value)["jct_s"].item() == widget.jct_s
        failed, named = set(widget.fabric.links.filter(capacity_gbps=0)["link"]), set(widget.failed_links.value)
        assert len(failed) == len(named)
        assert named & set(widget.fabric.links["link"]) <= failed
        assert ", ".join(widget.figure.data[-1].text).count("pin") == table.height == widget.pinned.height
    elif isinstance(widget, wb.DiffViewer):
        for change in ("added", "removed", "changed"):
            assert _count(headline[f"cables {change}"]) == table.filter(change=change).height
        assert widget.change.value == "all" or set(table["change"]) <= {widget.change.value}
    elif isinstance(widget, wb.SharpBrowser):
        drawn = {line.name for line in widget.figure.data if line.showlegend}
        assert widget.job.value is None or drawn | set(table["job"]) <= {widget.job.value}
        assert widget.view.value != "members" or _count(headline["members"]) == table.height
    else:
        _assert_scheduler_consistent(widget)


def _assert_scheduler_consistent(browser):
    table = browser.table
    assert all((" against " in figure) == browser.compare.value for figure in browser.headline.values())
    if "applications" in table.columns:
        counts = browser.headline["applications submitted"].split(" against ")
        assert sum(map(_count, counts)) == table["applications"].sum()
    for control, column in ((browser.queue, "queue"), (browser.user, "user")):
        assert control.label is not None
        if control.value and not control.disabled and column in table.columns:
            assert table.select(pl.col(column).str.starts_with(control.value).all()).item()
