"""What the diff viewer lists."""

import math

import polars as pl

from workbench.fabric.core import Fabric
from workbench.fabric.diff import CHANGES
from workbench.fabric.grouping import DEVICE_OF_NODE
from workbench.fabric.guids import guid_rows
from workbench.plots.fabric import Picture
from workbench.plots.fabric_view import fabric_view
from workbench.studies.blame.cabling_impact import CablingImpact
from workbench.units import format_seconds
from workbench.widgets.answers.headline import Headline

ENDS = ("source", "old_target", "new_target")


def named_changes(fabric: Fabric, changes: pl.DataFrame) -> pl.DataFrame:
    """The changes with their ends named as the fabric names them; UFM's reports may give other names, or only GUIDs."""
    names = fabric.nodes["node"]
    return changes.with_columns(
        pl.coalesce(names.gather(guid_rows(fabric, changes[f"{end}_guid"])), end, f"{end}_guid").alias(end)
        for end in ENDS
    )


def changes_on_line(changes: pl.DataFrame, picture: Picture, link: str) -> pl.DataFrame:
    """The changes that are drawn as one line with a link."""
    links = picture.view.fabric.links[picture.links_on_line(link)].drop_nulls("change")
    ends = pl.concat(
        links.select(source=near, source_port=f"{near}_port", peer=far)
        for near, far in (("source", "target"), ("target", "source"))
    )
    peers = changes.with_row_index("row").unpivot(ENDS[1:], index=["row", "source", "source_port"], value_name="peer")
    hits = peers.join(ends, on=["source", "source_port", "peer"], how="semi", nulls_equal=True)
    return changes[hits["row"].unique().sort()]


def changes_within(changes: pl.DataFrame, fabric: Fabric, focus: list[str]) -> pl.DataFrame:
    """The changes with an end in some pods, racks or devices."""
    devices = fabric_view(fabric, focus).devices["device"]
    nodes = fabric.nodes.filter(DEVICE_OF_NODE.is_in(devices.implode()))["node"]
    return changes.filter(pl.any_horizontal(pl.col(ENDS).is_in(nodes.implode())))


def changes_headline(listed: pl.DataFrame, every: pl.DataFrame, impact: CablingImpact | None = None) -> Headline:
    facts: dict[str, object] = {}
    for change in CHANGES:
        count, in_all = (table.filter(change=change).height for table in (listed, every))
        facts[f"cables {change}"] = count if listed.height == every.height else f"{count:,} of {in_all:,}"
    if impact is not None:
        facts["job time before"] = format_seconds(impact.before_s)
        facts["after all changes"] = "cannot run"
        if math.isfinite(impact.after_s):
            facts["after all changes"] = f"{format_seconds(impact.after_s)} ({impact.slowdown - 1:+z.1%})"
            least, most = impact.slowdown_range
            if least != most:
                facts[f"over {impact.seeds} hash seeds"] = f"{least - 1:+.1%} to {most - 1:+.1%}"
    return Headline(facts)
