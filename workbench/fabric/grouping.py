"""Finds devices: by pod and rack, as the fabric states them or its cabling implies, and by name."""

from contextlib import suppress
from functools import lru_cache

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError, some, suggest
from workbench.fabric.completion import positions
from workbench.fabric.core import Fabric
from workbench.files import clean_text
from workbench.tables import Column, Schema
from workbench.units import parse_guid

DEVICES = Schema(
    "wb.group_devices(fabric)",
    "a host or a switch",
    Column("device", pl.String, "its name"),
    Column("is_host", pl.Boolean, "whether it holds an endpoint"),
    Column("tier", pl.String, "the tier of its nodes"),
    Column("level", pl.Int64, "the height of that tier"),
    Column("pod", pl.String, "racks under the same spines, and those spines; null above them"),
    Column("rack", pl.String, "hosts under the same leaves, and those leaves; null above them"),
)
DEVICE_OF_NODE = pl.coalesce("host", "device").alias("device")
_NAMES = pl.col("^(node|device|host|guid|description)$").cast(pl.String)


def natural_order(column: str) -> pl.Expr:
    """A sort key that puts leaf2 before leaf10."""
    return pl.col(column).str.replace_all(r"\d+", "00000000${0}").str.replace_all(r"0*(\d{8})", "${1}")


def group_devices(fabric: Fabric) -> pl.DataFrame:
    """Which pod and rack each host or switch is in; inferred from the cabling where the fabric states none.

    An inferred rack is a set of hosts with the leaves that they share, so on a rail fabric it is a scalable unit.

    Args:
        fabric: Any fabric.

    Returns:
        A row per device, with its `tier`, `pod` and `rack`.

    Example:
        >>> wb.group_devices(wb.clos(8, 4)).filter("is_host")["rack"].n_unique()
        2
    """
    return _grouped(fabric).clone()


@lru_cache(maxsize=4)
def _grouped(fabric: Fabric) -> pl.DataFrame:
    nodes = fabric.nodes.with_columns(DEVICE_OF_NODE)
    devices = (
        nodes.group_by("device")
        .agg(
            pl.col("tier", "pod", "rack").drop_nulls().first(),
            pl.col("level").min(),
            is_host=pl.col("host").is_not_null().any(),
        )
        .sort(natural_order("device"), "device")
    )
    ends = positions(nodes["device"], devices["device"])[fabric.link_ends]
    lower, upper = np.concatenate([ends, ends[:, ::-1]]).T
    level = devices["level"].to_numpy()

    def uplinks(from_level: int) -> tuple[np.ndarray, np.ndarray]:
        rising = (level[lower] == from_level) & (level[upper] == from_level + 1)
        return lower[rising], upper[rising]

    if devices["rack"].is_null().all():
        rack = shared_uplinks(*uplinks(0), np.arange(devices.height))
        devices = devices.with_columns(rack=_numbered("rack", rack))
    if devices["pod"].is_null().all():
        # All the leaves of a rack vote together: on rails, no two of them share a spine.
        rack_head = pl.when(pl.col("rack").is_null()).then("row").otherwise(pl.col("row").min().over("rack"))
        voter = devices.with_row_index("row").select(rack_head).to_series().cast(pl.Int64).to_numpy()
        devices = devices.with_columns(pod=_numbered("pod", shared_uplinks(*uplinks(1), voter)))
    reused = pl.col("pod").drop_nulls().n_unique().over("rack") > 1
    rack_name = pl.when(reused).then(pl.format("{}/{}", "pod", "rack")).otherwise("rack")
    return DEVICES.arrange(devices.with_columns(rack=rack_name))


def shared_uplinks(lower: np.ndarray, upper: np.ndarray, voter: np.ndarray) -> np.ndarray:
    """A label per device that the ends of the same cables share, or -1. Devices with one `voter` get one label.

    Labels go by majority, so that a stray cable or a management host does not merge two groups.
    """
    cables = pl.DataFrame({"lower": voter[lower], "upper": upper}).unique()
    cables = cables.with_columns(label=pl.col("upper").min().over("lower"))
    label = np.full(len(voter), -1)
    for side in ("upper", "lower"):
        votes = cables.group_by(side, "label").len().sort("len", "label", descending=[True, False])
        winners = votes.unique(side, keep="first").drop("len")
        label[winners[side].to_numpy()] = winners["label"].to_numpy()
        cables = cables.drop("label").join(winners, on=side)
    return label[voter]


def _numbered(prefix: str, label: np.ndarray) -> pl.Series:
    return prefix + (pl.Series(label).replace(-1, None).rank("dense") - 1).cast(pl.String)


def find_nodes(fabric: Fabric, text: str) -> pl.DataFrame:
    """The rows of `fabric.nodes` whose name, device, description or GUID holds `text`, in any letter case.

    Exact matches win.
    """
    exact = _named_nodes(fabric, text)
    if exact.height:
        return exact
    return fabric.nodes.filter(
        pl.any_horizontal(_NAMES.str.to_lowercase().str.contains(_typed(text).lower(), literal=True))
    )


def find_node(fabric: Fabric, text: str) -> str:
    """The one node that `text` names, as in `find_nodes` but whole. A host stands for its first endpoint."""
    found = _named_nodes(fabric, text)
    if found.is_empty():
        known = pl.concat([fabric.nodes.select(DEVICE_OF_NODE).to_series(), fabric.nodes["node"]]).unique()
        raise WorkbenchError(f"{fabric.name} has no node {text!r}. {suggest(text, known.sort())}")
    devices = found.select(DEVICE_OF_NODE).to_series().unique(maintain_order=True)
    if len(devices) > 1:
        raise WorkbenchError(f"{text!r} names several devices of {fabric.name}. Give one of {some(devices)}.")
    return found.sort(pl.col("kind") != "endpoint", maintain_order=True)["node"][0]


def _named_nodes(fabric: Fabric, text: str) -> pl.DataFrame:
    wanted = _typed(text)
    spellings = [wanted.lower()]
    with suppress(WorkbenchError):
        spellings.append(parse_guid(wanted))
    as_typed = fabric.nodes.filter(pl.any_horizontal(pl.col("node", "device", "host") == text))
    if as_typed.height:
        return as_typed
    return fabric.nodes.filter(pl.any_horizontal(_NAMES.str.to_lowercase().is_in(spellings)))


def _typed(text: str) -> str:
    """A name without the quotes and padding that it has in a cabling file."""
    return " ".join(clean_text(text).strip().strip("\"'").split())
