"""NetBox's REST API: `/api/dcim/cables/`, with its lists of interfaces, devices and front ports if they are at hand.

Cables have no rate and no role, and do not say which rear port of a panel lies behind a front port.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.formats.cabling.ethernet import cabling_reader
from workbench.formats.cabling.panels import PATCHED, RearPorts, paired, part_of, split_breakouts, through_panels
from workbench.formats.cabling.quantities import metres, rate_with_unit
from workbench.formats.cabling.table import CABLES, DEVICES, ENDS, Cabling, dig, for_each_value, typed, word
from workbench.formats.documents import as_list
from workbench.formats.format import FABRIC, Content, Format
from workbench.formats.infiniband.lines import parse_saved_json
from workbench.notices import Notice, warning
from workbench.wording import counted

_LISTS = {
    "cables": ("a_terminations", "termination_a_type"),
    "interfaces": ("mgmt_only",),
    "front ports": ("rear_port", "rear_ports"),
    "rear ports": ("positions",),
    "devices": ("role", "device_role"),
}
_Record = dict[str, Any]
_Ends = list[tuple[str | None, Any]]


def parse_netbox(contents: Sequence[Content]) -> Cabling:
    lists, notices = _lists(contents)
    terminations = [(_terminations(cable, "a"), _terminations(cable, "b")) for cable in lists["cables"]]
    cabled = [end for first, second in terminations for end in (*first, *second)]
    names = _device_names(lists, cabled)
    rows = _cable_rows(lists["cables"], terminations, names, notices)
    kinds = dict.fromkeys(("source_type", "target_type", "length", "length_unit"), pl.String)
    cables = typed(rows, PATCHED | kinds).with_columns(length_m=metres(pl.col("length"), pl.col("length_unit")))
    for end in ENDS:
        is_interface = pl.col(f"{end}_type") == "dcim.interface"
        part = part_of(pl.col(f"{end}_type")).fill_null("other")
        cables = cables.with_columns(pl.when(~is_interface.fill_null(False)).then(part).alias(f"{end}_part"))
    cables, traced = _with_traced_ends(cables.select(*PATCHED), lists["interfaces"], names)
    cables, patched = through_panels(cables, _rear_ports(lists, cabled, names))
    cables = _with_interfaces(pl.concat([cables, traced]), lists["interfaces"], names)
    devices = [
        {
            "device": names.get(_device_key(device)),
            "role": _label(device.get("role") or device.get("device_role")),
            "rack": word(dig(device, "rack", "name")),
        }
        for device in lists["devices"]
    ]
    return Cabling(typed(cables, CABLES), typed(devices, DEVICES), notices + patched, has_rates=True)


def _lists(contents: Sequence[Content]) -> tuple[dict[str, list[_Record]], list[Notice]]:
    """The records of all pages, by what they are, and a warning for each list that lacks pages."""
    by_id: dict[str, dict[Any, _Record]] = defaultdict(dict)
    totals: dict[str, int] = {}
    for content in contents:
        tree = parse_saved_json(content.text, content.source)
        records = as_list(tree.get("results", tree) if isinstance(tree, dict) else tree)
        for position, record in enumerate(records):
            what = next(
                (what for what, keys in _LISTS.items() if isinstance(record, dict) and record.keys() & keys), None
            )
            if what is None:
                raise WorkbenchError(
                    f"{content.source}, item {position}: this is none of NetBox's {', '.join(_LISTS)}. "
                    "Save the answer of /api/dcim/cables/, without brief=."
                )
            by_id[what][word(record.get("id")) or (content.source, position)] = record
            if isinstance(total := dig(tree, "count"), int):
                totals[what] = total
    notices = [
        warning(
            "partial-list",
            f"NetBox has {total:,} {what}, and only {len(by_id[what]):,} are here.",
            "Save each page that 'next' names, and give all the files.",
        )
        for what, total in totals.items()
        if total > len(by_id[what])
    ]
    return {what: list(by_id[what].values()) for what in _LISTS}, notices


def _terminations(cable: _Record, side: str) -> _Ends:
    """The type and the object of each end on one side, in the form before release 3.3 or since."""
    if f"termination_{side}_type" in cable:
        return [(word(cable[f"termination_{side}_type"]), cable.get(f"termination_{side}"))]
    return [(word(dig(end, "object_type")), dig(end, "object")) for end in as_list(cable.get(f"{side}_terminations"))]


def _device_key(device: Any) -> str | None:
    return word(dig(device, "id")) or word(dig(device, "name"))


def _device_names(lists: dict[str, list[_Record]], cabled: _Ends) -> dict[str | None, str]:
    """A name for each device's id. NetBox's own may be missing, or shared between sites."""
    ports = [port for _, port in cabled]
    devices = [*(dig(port, "device") for port in (*ports, *lists["interfaces"])), *lists["devices"]]
    by_key = {_device_key(device): device for device in devices}
    own = {key: word(dig(device, "name")) or "device" for key, device in by_key.items() if key}
    uses = Counter(own.values())
    return {key: name if uses[name] == 1 and name != "device" else f"{name} ({key})" for key, name in own.items()}


def _socket(port: Any, names: dict[str | None, str]) -> tuple[str | None, str | None]:
    return names.get(_device_key(dig(port, "device"))), word(dig(port, "name"))


def _label(value: Any) -> str | None:
    return word(dig(value, "value")) or word(dig(value, "name")) or word(value)


def _cable_rows(
    cables: list[_Record], terminations: list[tuple[_Ends, _Ends]], names: dict[str | None, str], notices: list[Notice]
) -> list[_Record]:
    rows, loose, unbuilt = [], [], []
    for cable, own in zip(cables, terminations, strict=True):
        sides: list[list[_Record]] = [[], []]
        for ends, end, side in zip(sides, ENDS, own, strict=True):
            for kind, port in side:
                device, name = _socket(port, names)
                if kind == "dcim.interface" and not (device and name):
                    raise WorkbenchError(
                        f"NetBox's cable {cable.get('id')!r:.40} has an end with no device or no name. Save it whole."
                    )
                ends.append({end: device, f"{end}_port": name, f"{end}_type": kind})
        legs = paired(*sides)
        if not legs:
            loose.append(cable.get("id"))
        elif _label(cable.get("status")) in ("planned", "decommissioning", "False"):
            unbuilt.append(cable.get("id"))
        facts = {"length": word(cable.get("length")), "length_unit": _label(cable.get("length_unit"))}
        rows += [first | second | facts | {"breakout": len(legs) > 1} for first, second in legs]
    if loose:
        notices.append(
            warning("dead-end-cables", f"Left out {counted(len(loose), 'cable')} with one end (id {some(loose)}).")
        )
    if unbuilt:
        text = f"Took {counted(len(unbuilt), 'planned or decommissioning cable')} for live (id {some(unbuilt)})."
        notices.append(warning("cable-status", text, "Fetch them with ?status=connected to leave those out."))
    return rows


def _rear_ports(lists: dict[str, list[_Record]], cabled: _Ends, names: dict[str | None, str]) -> RearPorts:
    """From release 4.5, a front port has a list, which names rear ports by id alone."""
    rears = [*lists["rear ports"], *(port for kind, port in cabled if kind == "dcim.rearport")]
    name_of = {word(dig(port, "id")): word(dig(port, "name")) for port in rears}
    found = {}
    for front in lists["front ports"]:
        mapping = (as_list(front.get("rear_ports")) or [front])[0]
        rear, position = dig(mapping, "rear_port"), dig(mapping, "rear_port_position")
        panel, port = _socket(front, names)
        if panel and port and (name := word(dig(rear, "name")) or name_of.get(word(rear))):
            found[panel, port] = name, position if isinstance(position, int) else 1
    return found


def _with_traced_ends(
    cables: pl.DataFrame, interfaces: list[_Record], names: dict[str | None, str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """An interface knows the far end behind its panels. Gives the cables that are left, and a link for each such."""
    far = {}
    for port in interfaces:
        peers = as_list(port.get("connected_endpoints") or port.get("connected_endpoint"))
        kind = port.get("connected_endpoints_type") or port.get("connected_endpoint_type")
        if kind == "dcim.interface" and len(peers) == 1 and all(_socket(peers[0], names)):
            far[_socket(port, names)] = _socket(peers[0], names)
    if not far:
        return cables, cables.clear()
    far = {peer: own for own, peer in far.items()} | far
    links, is_traced = {}, []
    for row in cables.iter_rows(named=True):
        sockets = [(row[end], row[f"{end}_port"]) for end in ENDS if row[f"{end}_part"] is None]
        is_traced.append(len(sockets) == 1 and sockets[0] in far and not row["breakout"])
        if is_traced[-1]:
            first, second = sorted([sockets[0], far[sockets[0]]], key=str)
            links[first, second] = dict(zip(list(CABLES)[:4], (*first, *second), strict=True))
    return cables.filter(~pl.Series(is_traced, dtype=pl.Boolean)), typed(links.values(), PATCHED)


def _with_interfaces(cables: pl.DataFrame, interfaces: list[_Record], names: dict[str | None, str]) -> pl.DataFrame:
    """A link has the slower of its ports' rates. A port's is its `speed` in kb/s, or else what its type can do."""
    columns = dict.fromkeys(("at", "port", "speed", "type", "only_manages", "enabled"), pl.String)
    rows = [
        (
            *_socket(port, names),
            word(port.get("speed")),
            _label(port.get("type")),
            *(word(port.get(key)) for key in ("mgmt_only", "enabled")),
        )
        for port in interfaces
    ]
    ports = pl.DataFrame(rows, columns, orient="row").unique(["at", "port"])
    # The oldest types are in Mb/s, as 1000base-t.
    cage = ports["type"].str.replace(r"^([0-9]+)base", "${1}mbase").str.strip_prefix("infiniband-")
    ports = ports.select(
        "at",
        "port",
        rate=pl.coalesce(
            pl.col("speed").cast(pl.Float64, strict=False).replace(0, None) / 1e6, for_each_value(cage, rate_with_unit)
        ),
        manages=pl.col("only_manages") == "True",
        off=pl.col("enabled") == "False",
        ib=pl.col("type").str.starts_with("infiniband"),
    )
    for end in ENDS:
        own = ports.select(pl.all().name.prefix(f"{end}_"))
        cables = cables.join(own, left_on=[end, f"{end}_port"], right_on=[f"{end}_at", f"{end}_port"], how="left")
    is_infiniband = pl.coalesce("source_ib", "target_ib")
    return (
        split_breakouts(cables)
        .with_columns(
            gbps=pl.min_horizontal(pl.col(f"{end}_rate") / pl.col(f"{end}_legs").fill_null(1) for end in ENDS),
            management=pl.col("source_manages") | pl.col("target_manages"),
            down=pl.col("source_off") | pl.col("target_off"),
        )
        .with_columns(
            protocol=pl.when(pl.col("management").ne_missing(True)).then(
                is_infiniband.replace_strict({True: "infiniband", False: "roce"}, default=None)
            )
        )
    )


_MARK = r'"(?:[ab]_terminations|termination_a_type|mgmt_only|rear_ports?|device_role)"\s*:|/api/dcim/[\w-]+/[0-9]'
FORMATS = (
    Format(
        "NetBox's cables, as its API's JSON",
        FABRIC,
        _MARK,
        cabling_reader(parse_netbox),
        joins_files=True,
        comes_in_parts=True,
    ),
)
