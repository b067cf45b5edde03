"""UFM's `resources/links`, with `resources/ports` for speeds and `resources/systems` for kinds, if at hand."""

import re
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.guids import canonical_guid
from workbench.fabric.rates import LANE_DATA_GBPS, rate_name
from workbench.files import PathLike, read_text
from workbench.formats.format import FABRIC, Content, Format, checked_options
from workbench.formats.infiniband.cabling import build_fabric
from workbench.formats.infiniband.lines import parse_saved_json
from workbench.formats.infiniband.names import HCA_DESCRIPTION, MOST_HCA_PORTS, SWITCH_DESCRIPTION, tidy
from workbench.formats.validation import FaultReport
from workbench.limits import check_limit
from workbench.notices import Notice, assumption, warning

_ENDS = {"source": "", "destination": "peer_"}
_LINK_KEYS = (
    "width",
    *(f"{end}_{key}" for end in _ENDS for key in ("guid", "port", "port_dname", "port_node_description")),
)
_PORT_KEYS = ("name", "guid", "lid", "node_description", "system_name", "logical_state", "active_speed", "active_width")
_SYSTEM_KINDS = {"switch": "switch", "host": "hca", "gateway": "router", "router": "router"}


def read_ufm_links(
    content: Content, *, ports: PathLike | None = None, systems: PathLike | None = None, **options: Any
) -> Fabric:
    """`ports` and `systems` are the saved answers that have the speeds, and that tell switches from hosts."""
    options = checked_options(build_fabric, options)
    saved = (None if path is None else parse_saved_json(read_text(path), str(path)) for path in (ports, systems))
    links = parse_saved_json(content.text, content.source)
    sightings, warnings = ufm_sightings(links, next(saved), next(saved), content.source, content.text)
    return build_fabric(sightings, content.source, warnings, **options)


def ufm_sightings(
    links: Any, ports: Any, systems: Any, source: str, text: str | None = None
) -> tuple[pl.DataFrame, list[Notice]]:
    """Sightings and warnings from the three answers; the last two may be None. `text` is that of `links`."""
    table = _checked_links(links, source, text)
    port_table, system_table = (
        _ports(ports, source),
        _records(systems, ("guid", "type", "system_name"), source, "systems"),
    )
    ends = pl.concat(
        table.select(
            "link_row",
            "width",
            end=pl.lit(end),
            guid=f"{end}_guid",
            port=f"{end}_port",
            label=f"{end}_port_dname",
            description=f"{end}_port_node_description",
        )
        for end in _ENDS
    )
    systems_by_guid = system_table.select(
        guid=canonical_guid(pl.col("guid")),
        stated_kind=pl.col("type")
        .str.to_lowercase()
        .replace_strict(_SYSTEM_KINDS, default=None, return_dtype=pl.String),
        system="system_name",
    ).unique("guid", keep="first")
    ends = _described(
        ends.join(port_table, on=["guid", "port"], how="left").join(systems_by_guid, on="guid", how="left")
    ).sort("link_row")
    near, far = (ends.filter(end=end).drop("link_row", "end") for end in _ENDS)
    both = pl.concat(
        [near.hstack(far.select(pl.all().name.prefix("peer_"))), far.hstack(near.select(pl.all().name.prefix("peer_")))]
    )
    warnings = [
        warning(
            "partial-list",
            f"This is one page of UFM's {what}: {missing:,} of {missing + len(answer['data']):,} {what} are missing.",
            "Fetch them without page_number, or with wb.UFM(...).fabric().",
        )
        for what, answer in {"links": links, "ports": ports, "systems": systems}.items()
        if (missing := records_missing(answer))
    ]
    if ends["stated_kind"].has_nulls():
        text = "Told switches from HCAs by their names and port numbers."
        warnings.append(assumption("kinds-by-name", text, "Pass systems= to be sure."))
    return both, warnings


def records_missing(answer: Any) -> int:
    """How many records a paged answer counts but does not hold."""
    if not isinstance(answer, dict) or not isinstance(answer.get("data"), list):
        return 0
    total = str(answer.get("filtered_resources", answer.get("total_resources")))
    return max(0, int(total) - len(answer["data"])) if re.fullmatch("[0-9]{1,18}", total) else 0


def _described(ends: pl.DataFrame) -> pl.DataFrame:
    # UFM writes a switch port's description as <switch>:<label>.
    description = tidy(pl.coalesce("description", "node_description", "system_name", "system"))
    ends = ends.with_columns(description=description.str.replace(r":[0-9]+(?:/[0-9]+)*$", ""))
    description = pl.col("description")
    like_hca = (description.str.contains(HCA_DESCRIPTION) | pl.col("label").str.contains("(?i)^HCA")).any()
    like_switch = description.str.contains(SWITCH_DESCRIPTION).any() | (pl.col("port").max() > MOST_HCA_PORTS)
    guess = pl.when((like_switch & ~like_hca).over("guid")).then(pl.lit("switch")).otherwise(pl.lit("hca"))
    ends = ends.with_columns(kind=pl.coalesce("stated_kind", guess))
    # A link end may name a whole host, whose HCAs then differ only in their descriptions.
    whole_host = (pl.col("kind") == "hca") & (description.drop_nulls().n_unique().over("guid") > 1)
    width = pl.coalesce("active_width", "width").str.extract(r"([0-9]{1,2})")
    return ends.with_columns(
        key=pl.when(whole_host).then(pl.concat_str("guid", description, separator=" ")),
        rate=rate_name(width, _speed(pl.col("active_speed"), width)),
        down=pl.col("logical_state").str.to_lowercase() != "active",
    )


def _speed(speed: pl.Expr, width: pl.Expr) -> pl.Expr:
    """A bare number above any lane's rate is the link's. Below that, 100 could be NDR or 4xEDR, so it stays unknown."""
    gbps = speed.str.extract(r"^([0-9]{1,4})\b").cast(pl.Float64)
    by_lane = {rate: name for name, rate in LANE_DATA_GBPS.items()}
    of_link = (gbps / width.cast(pl.Float64)).replace_strict(by_lane, default=None, return_dtype=pl.String)
    ambiguous = gbps.is_in([10.0, 50.0, 100.0, 200.0])
    return pl.when(gbps > 213).then(of_link).when(ambiguous).then(None).otherwise(speed)


def _checked_links(links: Any, source: str, text: str | None) -> pl.DataFrame:
    table = _records(links, _LINK_KEYS, source, "links").with_row_index("link_row")
    report, under = FaultReport(source, text), ("data",) if isinstance(links, dict) else ()
    for end in _ENDS:
        port = pl.col(f"{end}_port").str.extract(r"^\s*([0-9]{1,3})\s*$").cast(pl.Int64)
        for key, value, what in (
            (f"{end}_guid", canonical_guid(pl.col(f"{end}_guid")), "GUID"),
            (f"{end}_port", port, "port number"),
        ):
            for row, cell in table.filter(value.is_null()).select("link_row", key).head(20).rows():
                problem = "is missing" if cell is None else f"{cell[:40]!r} is not a {what}"
                report.add((*under, row, key), problem, "Give the answer of resources/links as UFM sent it.")
            table = table.with_columns(value.alias(key))
    report.raise_any()
    return table


def _ports(ports: Any, source: str) -> pl.DataFrame:
    table = _records(ports, _PORT_KEYS, source, "ports").with_columns(
        port_guid="guid",
        guid=canonical_guid(pl.col("name").str.extract(r"^(\w+)_")),
        port=pl.col("name").str.extract(r"_([0-9]{1,3})$").cast(pl.Int64),
        lid=pl.col("lid").cast(pl.Int64, strict=False),
    )
    if (nameless := table.filter(pl.col("guid").is_null() | pl.col("port").is_null())).height:
        raise WorkbenchError(f"The ports for {source} have the name {nameless['name'][0]!r}. Expected <guid>_<port>.")
    return table.drop("name").unique(["guid", "port"], keep="first")


def _records(answer: Any, keys: tuple[str, ...], source: str, what: str) -> pl.DataFrame:
    """A list of objects, bare or as one page, with every value as text: UFM's types differ between releases."""
    records = answer.get("data") if isinstance(answer, dict) else [] if answer is None else answer
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise WorkbenchError(f"The {what} for {source} are not a list of objects. Give the answer of resources/{what}.")
    check_limit("table_rows", len(records), f"The {what} for {source}")
    columns = {key: [None if record.get(key) is None else str(record[key]) for record in records] for key in keys}
    return pl.DataFrame(columns, schema=dict.fromkeys(keys, pl.String))


FORMATS = (Format("UFM's links", FABRIC, r'(?:source|destination)_guid["\u201d]\s*:', read_ufm_links),)
