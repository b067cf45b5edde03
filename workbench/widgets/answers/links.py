"""What the fabric explorer lists."""

import io
import re
from contextlib import suppress

import numpy as np
import polars as pl

from workbench.display import format_cell
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.grouping import DEVICE_OF_NODE, find_nodes, group_devices
from workbench.fabric.host_lists import expand_hosts
from workbench.fabric.schemas import IS_DOWN, SCALE_UP, UNLIMITED_GBPS
from workbench.files import PathLike, read_text
from workbench.plots.fabric import Picture
from workbench.plots.fabric_links import format_rate
from workbench.simulation.result import Result
from workbench.tables import TableLike, as_polars
from workbench.units import format_gbps, format_seconds
from workbench.widgets.answers.headline import Headline

LINK_COLUMNS = ("link", "source", "target", "tier", "capacity_gbps", "latency_us", "source_port", "target_port")
_KNOWN = (*LINK_COLUMNS, "status", "utilization", "predicted_utilization")
_HEADER = re.compile(r'(?im)^(?:.*[,;\t])?[ "]*link[ "]*(?:[,;\t].*)?\r?$')


def read_link_values(path: PathLike) -> pl.DataFrame:
    """A table with a `link` column from a Parquet or CSV file, as `wb.write_table` saves one."""
    try:
        if str(path).lower().endswith(".parquet"):
            return pl.read_parquet(str(path), glob=False)
        return _from_csv(read_text(path), path)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise WorkbenchError(f"Cannot read {path} as a table: {error}. Save it with wb.write_table.") from None


def _from_csv(text: str, path: PathLike) -> pl.DataFrame:
    """As a spreadsheet may have saved it: under a title, with another separator, or with empty rows."""
    header = _HEADER.search(text)
    if header is None:
        raise WorkbenchError(f"{path} has no header with a column 'link'. Give a table with names from fabric.links.")
    separator = max(",;\t", key=header[0].count)
    rows = io.StringIO(text[header.start() :])
    table = pl.read_csv(rows, separator=separator, infer_schema=False)
    table = table.select(pl.exclude("").str.strip_chars().replace("", None))
    table = table.rename(lambda name: name.strip().lower() if name.strip().lower() in _KNOWN else name.strip())
    table = table.filter(pl.any_horizontal(pl.all().is_not_null()))
    return table.with_columns(_typed(cells, separator, path) for cells in table if cells.name not in LINK_COLUMNS)


def _typed(cells: pl.Series, separator: str, path: PathLike) -> pl.Series:
    """A column as numbers if most of it is, for then a text among them is a fault."""
    numbers = (cells.str.replace(",", ".") if separator == ";" else cells).cast(pl.Float64, strict=False)
    if 2 * numbers.count() <= cells.count():
        return cells
    if len(texts := cells.filter(numbers.is_null()).drop_nulls()):
        raise WorkbenchError(f"{path}: {cells.name} holds {texts[0]!r} among numbers. Correct that cell, or empty it.")
    return numbers


def with_prediction(measured: TableLike, result: Result) -> pl.DataFrame:
    predicted = result.links.select("link", predicted_utilization="utilization")
    loads = as_polars(measured, "link_values").select(pl.col("link").cast(pl.String), "utilization")
    return predicted.join(loads, on="link", how="left", maintain_order="left")


def list_links(
    picture: Picture, *, line: str | None = None, device: str | None = None, beside: Picture | None = None
) -> pl.DataFrame:
    """The links in view, those drawn as one `line` with a link, or those of a `device`; the most striking first.

    With a picture `beside` this one, the most striking are those whose two values differ most.
    """
    fabric, rows = picture.view.fabric, picture.view.focus_link_rows
    if line is not None:
        rows = picture.links_on_line(line)
    elif device is not None:
        inside = fabric.nodes.select(_is_in(device)).to_series().to_numpy()[fabric.link_ends]
        leaving = inside[:, 0] != inside[:, 1]
        rows = np.flatnonzero(leaving if leaving.any() else inside[:, 0])
    links = fabric.links.select(*LINK_COLUMNS, pl.col("^(new_gbps|(source|target)_interface)$"))[rows]
    links = links.select(cells for cells in links if cells.count() or cells.name in LINK_COLUMNS[:5])
    if picture.values is None or picture.color is None or picture.color in LINK_COLUMNS:
        return links
    values, value = picture.values[rows], pl.col(picture.color)
    # Of texts, such as a link's health, the rare ones are the news.
    weight = value.abs() if values.dtype.is_numeric() else pl.when(value.is_not_null()).then(1 / pl.len().over(value))
    links = links.with_columns((values if values.dtype.is_numeric() else values.cast(pl.String)).alias(picture.color))
    leading = ["link", picture.color]
    if beside is not None and beside.values is not None and beside.color is not None:
        links, leading = links.with_columns(beside.values[rows].alias(beside.color)), [*leading, beside.color]
        weight = (value - pl.col(beside.color)).abs()
    links = links.sort(weight, descending=True, nulls_last=True, maintain_order=True)
    return links.select(*leading, pl.exclude(leading))


def view_headline(picture: Picture, links: pl.DataFrame, result: Result | None = None) -> Headline:
    devices = picture.view.devices
    stores = devices["device"].is_in(picture.view.fabric.nodes.filter(kind="storage")["host"].implode())
    switches = devices.filter(~pl.col("is_host"), pl.col("tier") != SCALE_UP)
    job_time = None if result is None else format_seconds(result.jct_s)
    counts = {"hosts": int((devices["is_host"] & ~stores).sum()), "storage": int(stores.sum()) or None}
    return Headline({"job time": job_time, **counts, "switches": switches.height, **links_headline(links)})


def links_headline(links: pl.DataFrame) -> Headline:
    gbps = links["capacity_gbps"]
    limited = gbps.filter(gbps < UNLIMITED_GBPS)
    return Headline(
        {
            "links": links.height,
            "down": links.filter(IS_DOWN).height or None,
            "unlimited": len(gbps) - len(limited) or None,
            "their capacity": format_gbps(float(limited.sum())) if len(limited) else None,
        }
    )


def device_headline(fabric: Fabric, name: str, links: pl.DataFrame) -> Headline:
    nodes = fabric.nodes.filter(_is_in(name))
    device = group_devices(fabric).filter(device=nodes.select(DEVICE_OF_NODE)[0, 0]).row(0, named=True)
    facts = {
        device["tier"]: name,
        "pod": device["pod"],
        "rack": device["rack"],
        "GUID": nodes["guid"][0] if nodes["guid"].n_unique() == 1 else None,
        "SHARP": "yes" if nodes["sharp"].any() else None,
        "endpoints": int((nodes["kind"] == "endpoint").sum()) or None,
    }
    return Headline({**facts, device["tier"]: name, **links_headline(links)})


def find_devices(fabric: Fabric, text: str) -> pl.DataFrame:
    """The hosts and switches with a name, description or GUID that holds `text`, or that it lists as Slurm would."""
    found = find_nodes(fabric, text).select(DEVICE_OF_NODE)
    if found.is_empty():
        with suppress(ValueError):
            found = pl.DataFrame({"device": expand_hosts(text)}, {"device": pl.String})
    return group_devices(fabric).join(found, on="device", how="semi", maintain_order="left").drop("is_host")


def matches_headline(devices: pl.DataFrame) -> Headline:
    return Headline({"matches": devices.height})


def list_path(fabric: Fabric, path: pl.DataFrame, source: str, target: str) -> pl.DataFrame:
    """The links of `wb.paths` in the order of their hops, each from the end where the traffic enters."""
    # A switch whose ports are nodes is entered by one and left by another, with no link between.
    passed = pl.col("node").is_in([source, target, *set(path["source"]) & set(path["target"])])
    places = fabric.nodes.select("node", place=pl.when(passed).then("node").otherwise(pl.format("in {}", "device")))
    tail, head = (pl.col(end).replace_strict(places["node"], places["place"]) for end in ("source", "target"))
    hops: list[pl.DataFrame] = []
    reached, left = [source], path.with_columns(tail=tail, head=head)
    while (crossed := left.filter(pl.col("tail").is_in(reached))).height:
        hops.append(crossed.with_columns(hop=pl.lit(len(hops) + 1, pl.Int64)))
        left, reached = left.filter(~pl.col("tail").is_in(reached)), crossed["head"].to_list()
    rates = fabric.links.select("link", "tier", "capacity_gbps", "latency_us")
    links = pl.concat(hops).join(rates, on="link", maintain_order="left")
    return links.select("hop", "link", "source", "target", "share", "capacity_gbps", "latency_us", "tier")


def path_headline(links: pl.DataFrame) -> Headline:
    """The bottleneck is the rate at which the first link fills, given the share of the traffic that it carries."""
    limited = links.filter(pl.col("capacity_gbps") < UNLIMITED_GBPS)
    filling = limited.select("link", gbps=pl.col("capacity_gbps") / pl.col("share")).sort("gbps", maintain_order=True)
    link, gbps = filling.row(0) if filling.height else (None, UNLIMITED_GBPS)
    latency_s = float((links["latency_us"] * links["share"]).sum()) / 1e6
    return Headline(
        {
            "hops": links["hop"].max(),
            "links": links.height,
            "bottleneck": format_rate(gbps),
            "first reached at": link,
            "latency": format_seconds(latency_s) if latency_s else None,
        }
    )


def moment_title(result: Result, time_s: float) -> str:
    running = result.steps.filter(pl.col("start_s") <= time_s, pl.col("finish_s") > time_s)["name"]
    return (
        f"At {format_seconds(time_s)}: {format_cell(running.unique(maintain_order=True).to_list()) or 'nothing runs'}"
    )


def _is_in(name: str) -> pl.Expr:
    return (pl.col("node") == name) | DEVICE_OF_NODE.eq(name)
