"""The cables that differ, in words, a table and pictures."""

import polars as pl

from workbench.fabric.core import Fabric
from workbench.fabric.interfaces import port_label
from workbench.plots.cabling import plot_diff
from workbench.reports.page.report import Report
from workbench.wording import counted

_MOST_ENDPOINTS_DRAWN_APART = 128
# Worst first.
_KINDS = {
    "removed": "removed",
    "rate": "at another rate",
    "recabled": "moved to another port",
    "changed": "changed",
    "replaced_hca": "on a replaced HCA",
    "added": "added",
}
_KIND = pl.coalesce("reason", "change")


def worst_first(changes: pl.DataFrame) -> pl.DataFrame:
    """A diff in the order of its kinds, for when no job was timed."""
    return changes.sort(_KIND.replace_strict(list(_KINDS), range(len(_KINDS)), default=0), maintain_order=True)


def changes_in_words(changes: pl.DataFrame) -> str:
    if changes.is_empty():
        return "No cable differs."
    kinds = worst_first(changes).group_by(kind=_KIND, maintain_order=True).len().rows()
    parts = ", ".join(f"{count:,} {_KINDS.get(kind, kind)}" for kind, count in kinds)
    return f"{counted(changes.height, 'cable')} {'differs' if changes.height == 1 else 'differ'}: {parts}."


def common_device(changes: pl.DataFrame) -> tuple[str, int] | None:
    """The one device that more of the cables meet at than any other, and how many; None if there is a tie."""
    ends = changes.with_row_index().select(
        "index", *(pl.coalesce(role, f"{role}_guid") for role in ("source", "old_target", "new_target"))
    )
    counts = ends.unpivot(index="index").drop_nulls().group_by("value").agg(cables=pl.n_unique("index"))
    most = counts.filter(pl.col("cables") > 1, cables=pl.col("cables").max())
    return most.row(0) if most.height == 1 else None


def draw_changes(report: Report, fabric: Fabric, changes: pl.DataFrame) -> None:
    """A large fabric is drawn by rack, so the device of the first change also gets a picture of its own."""
    report.add_figure(plot_diff(fabric, changes, title="Cables that differ"))
    devices = changes.join(fabric.nodes, left_on="source", right_on="node", maintain_order="left")["device"]
    if len(fabric.endpoints) > _MOST_ENDPOINTS_DRAWN_APART and len(devices):
        report.add_figure(plot_diff(fabric, changes, focus=devices[0], title=f"Close up: {devices[0]}"))


def add_cables(report: Report, changes: pl.DataFrame, rows: int) -> None:
    def end(role: str) -> pl.Expr:
        name, port = pl.coalesce(role, f"{role}_guid"), port_label(role)
        return pl.when(~name.str.ends_with(" " + port)).then(name + " port " + port).otherwise(name)

    table = changes.select(
        _KIND.str.replace("_hca", " HCA").alias("change"),
        at=end("source"),
        peer_before=end("old_target"),
        peer_after=end("new_target"),
        before_gbps="old_gbps",
        after_gbps="new_gbps",
    )
    headers = ("change, worst first", "at", "led to", "leads to", "rate before", "rate after")
    report.add_table(table, "Changed cables", rows=rows, columns=dict(zip(table.columns, headers, strict=True)))
