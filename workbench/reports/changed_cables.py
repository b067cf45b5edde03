"""The cables that differ, in words, a table and pictures."""

import polars as pl

from workbench.fabric.core import Fabric
from workbench.plots.cabling import plot_diff
from workbench.reports.report import Report
from workbench.units import counted

_MOST_ENDPOINTS_DRAWN_APART = 128
_KINDS = {
    "added": "added",
    "removed": "removed",
    "recabled": "moved to another port",
    "replaced_hca": "on a replaced HCA",
    "rate": "at another rate",
    "changed": "changed",
}


def find_changes(report: Report, changes: pl.DataFrame) -> None:
    kinds = changes.group_by(kind=pl.coalesce("reason", "change"), maintain_order=True).len().rows()
    parts = [f"{count:,} {_KINDS.get(kind, kind)}" for kind, count in kinds]
    report.add_headline("Cables that differ", f"{changes.height:,}")
    if not parts:
        report.add_finding("No cable differs.")
        return
    report.add_finding(
        f"{counted(changes.height, 'cable')} {'differs' if changes.height == 1 else 'differ'}: {', '.join(parts)}."
    )
    devices = changes.group_by(device=pl.coalesce("source", "source_guid"), maintain_order=True).len()
    device, count = devices.sort("len", descending=True, maintain_order=True).row(0)
    if count > 1:
        report.add_finding(f"{device} is the most affected, with {count:,} of these cables.")


def draw_changes(report: Report, fabric: Fabric, changes: pl.DataFrame) -> None:
    """A large fabric is drawn by rack, so the device of the first change also gets a picture of its own."""
    report.add_figure(plot_diff(fabric, changes, title="Cables that differ"))
    devices = changes.join(fabric.nodes, left_on="source", right_on="node", maintain_order="left")["device"]
    if len(fabric.endpoints) > _MOST_ENDPOINTS_DRAWN_APART and len(devices):
        report.add_figure(plot_diff(fabric, changes, focus=devices[0], title=f"Close up: {devices[0]}"))


def cable_table(changes: pl.DataFrame) -> pl.DataFrame:
    def end(role: str) -> pl.Expr:
        name = pl.coalesce(role, f"{role}_guid")
        return pl.coalesce(pl.format("{} port {}", name, f"{role}_port"), name)

    return changes.select(
        pl.coalesce("reason", "change").str.replace("_hca", " HCA").alias("change"),
        at=end("source"),
        peer_before=end("old_target"),
        peer_after=end("new_target"),
        before_gbps="old_gbps",
        after_gbps="new_gbps",
    )
