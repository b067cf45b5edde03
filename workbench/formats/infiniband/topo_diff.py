"""UFM's topology diff reports, full and `hca_only`, and applying a diff to a topoconfig.

{"Changed Links": {"1": {"Changed Link": "GUID 0x1 (leaf) Port 3 to GUID 0x2 Port 1 peer changed to GUID 0x3 ..."}}}
{"1": {"Topoconfig Link": "GUID 0x1 (leaf) Port 3 to GUID 0x2 Port 1", "Current Topology Link": "GUID 0x1 ..."}}
"""

import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from workbench.errors import Fault, ValidationError, WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.diff import DIFF, accept_diff, cable_key
from workbench.files import PathLike, read_text
from workbench.formats.format import TOPOLOGY_DIFF, Format
from workbench.formats.infiniband.lines import parse_saved_json
from workbench.formats.infiniband.names import MOST_HCA_PORTS, SWITCH_DESCRIPTION, short_name, tidy
from workbench.formats.infiniband.topoconfig import TOPOCONFIG_ENDS, topoconfig_table
from workbench.formats.validation import FaultReport, KeyPath
from workbench.notices import raise_warnings, warning
from workbench.tables import TableLike
from workbench.units import parse_guid
from workbench.wording import counted

_SECTIONS = {"added links": "added", "removed links": "removed", "changed links": "changed"}
# The ends that each key's sentence names, in order.
_SENTENCES = {
    "added link": ("source", "new_target"),
    "removed link": ("source", "old_target"),
    "changed link": ("source", "old_target", "new_target"),
    "topoconfig link": ("source", "old_target"),
    "current topology link": ("source", "new_target"),
}
_BETWEEN_ENDS = re.compile(r" (?:peer changed )?to (?=GUID )", re.IGNORECASE)
_END = re.compile(r"GUID ((?:0x)?[0-9a-f]{1,16})(?: ?\((.*)\))? Port ([0-9]{1,3})(?: ?\((.*)\))?", re.IGNORECASE)
_LONGEST_SENTENCE = 1000
_ROLES = ("source", "old_target", "new_target")


def read_topo_diff(path: PathLike) -> pl.DataFrame:
    """Read a UFM topology diff report.

    Args:
        path: The full report or the HCA-only one, saved as JSON.

    Returns:
        A row per cable that differs, in the table that `diff_fabrics` gives.

    Example:
        >>> import json, pathlib
        >>> removed = {"1": {"Removed Link": "GUID 0x1 (leaf) Port 3 to GUID 0x2 Port 1"}}
        >>> _ = pathlib.Path("diff.json").write_text(json.dumps({"Removed Links": removed}))
        >>> wb.read_topo_diff("diff.json").select("change", "source", "source_port").rows()
        [('removed', 'leaf', 3)]
    """
    text = read_text(path)
    return parse_topo_diff(parse_saved_json(text, str(path)), str(path), text)


def parse_topo_diff(tree: Any, source: str, text: str | None = None) -> pl.DataFrame:
    if not isinstance(tree, dict) or "job_id" in tree or "Status" in tree:
        raise WorkbenchError(
            f"{source} is not a diff report. Save the answer of GET static_topology/sm_topo_diff_report."
        )
    report = FaultReport(source, text)
    rows = [_row(entry, change, path, report) for path, change, entry in _entries(tree, report)]
    report.raise_any()
    table = DIFF.from_rows(rows)
    ends = pl.concat(
        table.select(guid=f"{role}_guid", port=f"{role}_port", name=role, role=pl.lit(role)) for role in _ROLES
    )
    switch = (
        (pl.col("role") == "source")
        | (pl.col("port") > MOST_HCA_PORTS)
        | pl.col("name").str.contains(SWITCH_DESCRIPTION)
    )
    switches = ends.filter(switch)["guid"].drop_nulls().implode()
    old_hca, new_hca = (~pl.col(f"{role}_guid").is_in(switches) for role in _ROLES[1:])
    # UFM names the old peer only if it still finds it somewhere in the fabric.
    replaced = (
        old_hca & new_hca & pl.col("old_target").is_null() & (pl.col("old_target_guid") != pl.col("new_target_guid"))
    )
    reason = pl.when(replaced).then(pl.lit("replaced_hca")).otherwise(pl.lit("recabled"))
    return table.with_columns(
        *(short_name(tidy(pl.col(role))) for role in _ROLES),
        reason=pl.when(change="changed").then(pl.coalesce("reason", reason)),
        new_target_kind=pl.when(new_hca).then(pl.lit("hca")).when(~new_hca).then(pl.lit("switch")),
    )


def _entries(tree: dict[str, Any], report: FaultReport) -> Iterator[tuple[KeyPath, str, Any]]:
    for key, value in tree.items():
        change = _SECTIONS.get(key.strip().lower())
        if change is None and key.isdigit():
            yield (key,), "changed", value
        elif change is None:
            report.add_unknown((key,), "section", key, map(str.title, _SECTIONS))
        elif isinstance(value, dict):
            yield from (((key, number), change, entry) for number, entry in value.items())
        elif value:
            report.add((key,), "should be a mapping of numbered entries", "Check its braces.")


def _row(entry: Any, change: str, path: KeyPath, report: FaultReport) -> dict[str, Any]:
    hca_only = len(path) == 1
    expected = ["topoconfig link", "current topology link"] if hca_only else [f"{change} link"]
    row: dict[str, Any] = {"change": change, "reason": "replaced_hca" if hca_only else None}
    keys = {key.strip().lower(): key for key in entry} if isinstance(entry, dict) else {}
    if not set(expected) <= set(keys):
        report.add(path, f"should hold {' and '.join(map(str.title, expected))}", "Check its keys.")
        return row
    if unknown := sorted(keys[key] for key in set(keys) - set(expected)):
        raise_warnings([warning("unknown-keys", f"{report.source}: ignored the unknown keys {some(unknown)}.")])
    for key in (keys[name] for name in expected):
        roles, sentence = _SENTENCES[key.strip().lower()], " ".join(str(entry[key]).split())
        ends = [_END.fullmatch(end) for end in _BETWEEN_ENDS.split(sentence[:_LONGEST_SENTENCE])]
        if len(ends) != len(roles) or not all(ends):
            form = "GUID 0x.. (name) Port 1 to GUID 0x.. (name) Port 1" + " peer changed to GUID .." * (len(roles) > 2)
            report.add((*path, key), f"cannot read {sentence[:120]!r}", f"Expected {form}.")
            continue
        for role, end in zip(roles, filter(None, ends), strict=True):
            place = {f"{role}_guid": parse_guid(end[1]), f"{role}_port": int(end[3])}
            if any(row.get(column, value) != value for column, value in place.items()):
                report.add(path, "its two links start at different ports", "Make the report again.")
            name = end[2] or end[4] or ""
            row |= {**place, role: None if name.strip().lower() in ("", "unknown") else name}
    return row


def apply_topo_diff(topoconfig: Fabric | TableLike, diff: TableLike, *, hca_only: bool = False) -> pl.DataFrame:
    """Bring a topoconfig up to date with a diff.

    A change that is in the topoconfig already is passed over, with a warning. One that fits neither its old nor its
    new state is an error.

    Args:
        topoconfig: A table from `read_topoconfig`, or a fabric with GUIDs and port numbers.
        diff: From `diff_fabrics` or `read_topo_diff`.
        hca_only: Make only the changes that replace an HCA.

    Returns:
        A topoconfig table, to save with `write_topoconfig`.

    Example:
        >>> before = wb.read_fabric("data/infiniband/before.ibnetdiscover.txt")
        >>> after = wb.read_fabric("data/infiniband/after.ibnetdiscover.txt")
        >>> patched = wb.apply_topo_diff(before, wb.diff_fabrics(before, after))
        >>> wb.diff_fabrics(wb.read_fabric(wb.write_topoconfig(patched, "patched.conf")), after).height
        0
    """
    cables = topoconfig_table(topoconfig).with_columns(cable=cable_key(*TOPOCONFIG_ENDS), order=pl.int_range(pl.len()))
    changes = accept_diff(diff).with_row_index("row").filter(pl.col("reason").ne_missing("rate"))
    if hca_only:
        changes = changes.filter(reason="replaced_hca")
    old, new = ([*TOPOCONFIG_ENDS[:2], f"{side}_target_guid", f"{side}_target_port"] for side in ("old", "new"))
    for side, absent_for in ((old, "added"), (new, "removed")):
        if changes.filter(pl.col("change") != absent_for, pl.any_horizontal(pl.col(side).is_null())).height:
            raise WorkbenchError("The diff has cables without GUIDs or port numbers. Compare InfiniBand cabling.")
    changes = changes.with_columns(
        old=pl.when(pl.col("change") != "added").then(cable_key(*old)),
        new=pl.when(pl.col("change") != "removed").then(cable_key(*new)),
    ).with_columns(pl.col("old", "new").is_in(cables["cable"].implode()).name.suffix("_listed"))
    done = ~pl.col("old_listed").fill_null(False) & pl.col("new_listed").fill_null(True)
    pending = changes.filter(~done)

    switches = pl.concat([cables["source_guid"], cables.filter(target_kind="switch")["target_guid"]]).implode()
    hcas = cables.filter(target_kind="hca")["target_guid"].implode()
    arriving = (
        pending.filter(~pl.col("new_listed"))
        .join(cables.select("order", "state", "device_type", old="cable"), on="old", how="left")
        .with_columns(target_guid="new_target_guid", target_port="new_target_port")
        .with_columns(
            target_kind=pl.when(pl.col("target_guid").is_in(switches))
            .then(pl.lit("switch"))
            .otherwise("new_target_kind")
        )
    )
    # An HCA that moved is the end that stayed, but a topoconfig lists the switch first.
    moved_hca = pl.col("source_guid").is_in(hcas)
    turned = arriving.filter(moved_hca).with_columns(
        source_guid="target_guid",
        source_port="target_port",
        target_guid="source_guid",
        target_port="source_port",
        target_kind=pl.lit("hca"),
    )
    arriving = pl.concat([arriving.filter(~moved_hca), turned])
    kept = cables.join(pending.select(cable="old"), on="cable", how="anti")
    # A boundary port that gains a peer is a boundary no longer.
    kept = kept.filter(pl.col("target_guid").is_not_null() | ~_port("source").is_in(_ports(arriving)))

    absent = ~pl.col("old_listed")
    taken = _port("source").is_in(_ports(kept)) | _port("target").is_in(_ports(kept))
    fix = "Check that the diff was made against this topoconfig."
    faults = [
        *(
            Fault(f"row {row}", f"the old cable {key} is not listed", fix)
            for row, key in pending.filter(absent).select("row", "old").rows()
        ),
        *(
            Fault(f"row {row}", f"the new cable {key} needs a port that is in use", fix)
            for row, key in arriving.filter(taken).select("row", "new").rows()
        ),
    ]
    if faults:
        raise ValidationError("The diff", faults)
    if pending.height < changes.height:
        text = f"Passed over {counted(changes.height - pending.height, 'change')} that the topoconfig has already."
        raise_warnings([warning("applied-already", text)])
    patched = pl.concat([kept, arriving], how="diagonal").sort("order", "row", nulls_last=True)
    return topoconfig_table(patched.select(cables.columns))


def _port(end: str) -> pl.Expr:
    return pl.concat_str(f"{end}_guid", f"{end}_port", separator=":")


def _ports(cables: pl.DataFrame) -> pl.Series:
    return pl.concat([cables.select(at=_port(end))["at"] for end in ("source", "target")]).drop_nulls().implode()


_MARK = r"(?:(?:added|removed|changed) links|topoconfig link|current topology link)\W\s*:"
FORMATS = (Format("UFM's topology diff report", TOPOLOGY_DIFF, _MARK, read_topo_diff),)
