"""Finds the header of a cable list, and what each of its columns holds."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from workbench.errors import WorkbenchError, choose, some
from workbench.formats.cabling.table import ENDS

ROWS_SEARCHED = 100
Row = Sequence[str | None]

_SIDES = {
    "source": "source|src|from|local|start|near|left|a|1",
    "target": "target|destination|dest|dst|to|remote|peer|end|far|right|neighbou?r|b|z|2",
}
_DEVICE = "device|node|host|switch|server|system|sys|equipment|leaf"
_END_FIELDS = {
    "": rf"(?:{_DEVICE})(?:name)?",
    "name": "name",
    "_port": rf"(?:{_DEVICE}|hca|nic)?(?:port|interface|intf|iface|if)(?:name|id|number|num|no)?|termination|hca|nic",
    "_part": "(?:termination|port|object)type",
    "_role": rf"(?:{_DEVICE})?(?:role|type|function|kind)",
    "_slot": "slot|tray|card|blade",
    "_rack": "rack(?:name|id)?",
}
_RATE = "(?:link|port|cable|data)?(?:rate|speed|bandwidth|capacity|bw)(?:in)?"
_CABLE_FIELDS = {
    "rate_gbps": rf"(?:{_RATE})?g(?:bps|bits?|bs|be?)|{_RATE}g",
    "rate_mbps": rf"(?:{_RATE})?m(?:bps|bits?|bs|b)",
    "rate_kbps": rf"(?:{_RATE})?k(?:bps|bits?|bs|b)",
    "rate_bps": rf"(?:{_RATE})?bps|linkspeedraw",
    "rate": _RATE,
    "latency_us": "(?:latency|delay)us",
    "length_m": "(?:cable)?length(?:in)?(?:m|meters|metres)",
    "length_ft": "(?:cable)?length(?:in)?(?:ft|feet)",
    "length": "(?:cable)?length",
    "length_unit": "lengthunit",
    "status": "(?:link|cable|admin)?(?:status|state)|(?:node)?(?:interface)?enabled",
    "protocol": "protocol|network",
    "tier": "tier",
    "cable_type": "(?:cable|link|media)type",
    "count": "(?:cable|link)?(?:qty|quantity|count)|(?:numberof|noof|num|of)?(?:cables|links)",
}
FIELDS = (*(end + field for end in ENDS for field in _END_FIELDS if field != "name"), *_CABLE_FIELDS)
_TOO_PLAIN = ("start", "end", "local", "near", "far", "left", "right", "1", "2")  # To stand for a device by themselves.


@dataclass(frozen=True)
class Layout:
    """The header's last `row`, its `headings`, and the `position` of each of the `FIELDS` that it has."""

    row: int
    headings: list[str]
    position: dict[str, int]

    @property
    def has_ports(self) -> bool:
        return {"source_port", "target_port"} <= self.position.keys()

    def heading(self, field: str) -> str:
        return squeezed(self.headings[self.position[field]]) if field in self.position else ""

    def unread(self) -> list[str]:
        taken = set(self.position.values())
        return [heading for at, heading in enumerate(self.headings) if heading and at not in taken]


def squeezed(heading: str | None) -> str:
    """Only the letters and digits, in lower case. UFM's header starts with `#Fields:`."""
    return re.sub(r"[^a-z0-9]", "", (heading or "")[:80].lower().replace("µ", "u")).removeprefix("fields")


def find_layout(rows: Sequence[Row], columns: Mapping[str, str] | None = None) -> Layout | None:
    """The first row that names both ends, with the row below it if the two make one header."""
    widest = 0
    for number, row in enumerate(rows[:ROWS_SEARCHED]):
        headings = [(cell or "").strip() for cell in row]
        layout = layout_of(number, headings, columns)
        if layout and not layout.has_ports and number + 1 < len(rows):
            both = layout_of(number + 1, _under_groups(headings, rows[number + 1]), columns)
            layout = both if both and both.has_ports else layout
        # Without ports, a row such as "a,b" under a header that is not understood could pass for the header.
        filled = sum(map(bool, headings))
        if layout and (layout.has_ports or filled > widest or columns):
            return layout
        widest = max(widest, filled)
    return None


def device_columns(rows: Sequence[Row]) -> tuple[int, dict[str, int]] | None:
    """For a table of devices, the header's row and the positions of `device`, `role` and perhaps `rack`."""
    for number, row in enumerate(rows[:ROWS_SEARCHED]):
        found: dict[str, int] = {}
        # NetBox's `device_type` is a model, so a `role` comes first.
        for at in sorted(range(len(row)), key=lambda at: "role" not in squeezed(row[at])):
            side, field = _end_field(squeezed(row[at]))
            if field is not None and side is None:
                found.setdefault(field.strip("_").replace("name", "") or "device", at)
        if {"device", "role"} <= found.keys() and "port" not in found:
            return number, {name: at for name, at in found.items() if name in ("device", "role", "rack")}
    return None


def checked_columns(columns: object) -> dict[str, str] | None:
    """The user's mapping from fields to headings. The other way round, as for a dataframe's `rename`, does too."""
    if columns is None:
        return None
    if not isinstance(columns, Mapping) or not all(isinstance(word, str) for pair in columns.items() for word in pair):
        raise WorkbenchError(f"columns is a dict such as {{'source': 'From', 'target': 'To'}}, not {columns!r:.80}.")
    if not columns.keys() <= set(FIELDS) and set(columns.values()) <= set(FIELDS):
        return {field: heading for heading, field in columns.items()}
    return {choose(field, FIELDS, "field in columns:"): heading for field, heading in columns.items()}


def no_header(place: str, rows: Sequence[Row], columns: Mapping[str, str] | None) -> WorkbenchError:
    filled = [[cell.strip()[:40] for cell in row if cell and cell.strip()] for row in rows[:ROWS_SEARCHED]]
    most = max(map(len, filled), default=0)
    headings = next((row for row in filled if len(row) > max(most / 2, 1)), [])
    missing = [name for name in (columns or {}).values() if name.strip().casefold() not in map(str.casefold, headings)]
    fields = ("source", "source_port", "target", "target_port") if len(headings) > 3 else ENDS
    problem = (
        f"has no column {some(missing)}" if missing else "has no columns that are known to name a cable's two ends"
    )
    return WorkbenchError(
        f"{place} {problem}. Its columns are {some(headings, 30) or 'unnamed'}. If it is a cable list, say which is "
        f"which, as in columns={dict(zip(fields, headings, strict=False))}; rate_gbps, rate_mbps, source_role and "
        "target_role can be given too."
    )


def layout_of(number: int, headings: list[str], columns: Mapping[str, str] | None) -> Layout | None:
    position = {}
    for field, heading in (columns or {}).items():
        same = [at for at, own in enumerate(headings) if own.casefold() == heading.strip().casefold()]
        if not same:
            return None
        position[field] = same[-1 if field.startswith("target") else 0]
    given = set(position.values())
    has_rate = any(field.startswith("rate") for field in position)
    names, sideless = {}, defaultdict(list)
    for at, heading in enumerate(map(squeezed, headings)):
        if at in given:
            continue
        side, end_field = _end_field(heading)
        if end_field is None:
            if (cable_field := _cable_field(heading)) and not (has_rate and cable_field.startswith("rate")):
                position.setdefault(cable_field, at)
            if not has_rate and (rate := _rate_of_end(heading)) and position.setdefault(rate, at) != at:
                is_twin = not cable_field or heading == squeezed(headings[position[rate]])
                position |= {f"other_{rate}": at} if is_twin else {}
        elif side is None:
            sideless[end_field].append(at)
        elif end_field == "name":
            names[side] = at
        elif (
            end_field == "_port"
            and position.get(side + end_field, at) != at
            and side + end_field not in (columns or {})
        ):
            position.setdefault(f"{side}_interface", at)  # As in fabric.links, where a port has a number or a name.
        else:
            position.setdefault(side + end_field, at)
    for side, at in names.items():  # NetBox's side_a_name is the port of side_a_device.
        position.setdefault(f"{side}_port" if side in position else side, at)
    _give_sides(sideless, position, headings)
    layout = Layout(number, headings, position)
    is_numbered = any(layout.heading(end)[-1:].isdigit() for end in ENDS)  # As node1,node2: perhaps no header at all.
    if not position.keys() >= set(ENDS) or (is_numbered and not layout.has_ports and not columns):
        return None
    return layout


def _give_sides(sideless: dict[str, list[int]], position: dict[str, int], headings: list[str]) -> None:
    """Of two like headings the first is the source's. A lone one belongs to the device on its left."""
    free = [end for end in ENDS if end not in position]
    named = sideless.pop("name", [])
    devices = sideless.pop("", [])
    devices = devices if len(devices) >= len(free) else sorted(devices + named)
    if len(devices) == len(free):
        position.update(zip(free, devices, strict=True))
    if not position.keys() >= set(ENDS):
        return
    in_order = sorted(ENDS, key=position.__getitem__)
    for field, places in sideless.items():
        free = [end for end in in_order if end + field not in position]
        if len(places) == 1 and squeezed(headings[places[0]]) == "type":
            position.setdefault("cable_type", places[0])
        elif len(places) == len(free):
            position.update((end + field, at) for end, at in zip(free, places, strict=True))
        elif len(places) == 1:
            position.setdefault(in_order[places[0] > position[in_order[1]]] + field, places[0])


def _under_groups(groups: list[str], row: Row) -> list[str]:
    """`Source Port` for `Port` under a cell `Source` that spans several columns."""
    headings, group = [], ""
    for at in range(max(len(groups), len(row))):
        own, above = ((cells[at] or "").strip() if at < len(cells) else "" for cells in (row, groups))
        group = above or group
        is_side = _end_field(squeezed(group))[0] is not None
        headings.append(f"{group} {own}" if own and is_side and not _cable_field(squeezed(own)) else own or above)
    return headings


@lru_cache(maxsize=4096)
def _end_field(heading: str) -> tuple[str | None, str | None]:
    """The side, if the heading names one, and the field of that end."""
    for field, words in _END_FIELDS.items():
        if re.fullmatch(words, heading):
            return None, field
    for side, side_words in _SIDES.items():
        marked = rf"(?:side|end)?(?:{side_words})(?:side|end)?"
        if re.fullmatch(marked, heading) and heading not in _TOO_PLAIN:
            return side, ""
        if re.fullmatch(rf"termination{marked}type", heading):
            return side, "_part"
        for field, words in _END_FIELDS.items():
            if re.fullmatch(rf"{marked}(?:{words})|(?:{words}){marked}", heading):
                return side, field
    return None, None


@lru_cache(maxsize=4096)
def _rate_of_end(heading: str) -> str | None:
    """The field of a rate, such as `Speed`, or `A Speed` where each end has its own."""
    marked = rf"(?:side|end)?(?:{'|'.join(_SIDES.values())})(?:side|end)?"
    rates = {field: words for field, words in _CABLE_FIELDS.items() if field.startswith("rate")}
    for pattern in ("(?:{words})", "{marked}(?:{words})|(?:{words}){marked}"):
        for field, words in rates.items():
            if re.fullmatch(pattern.format(words=words, marked=marked), heading):
                return field if _cable_field(heading) or re.search(_RATE, heading) else None
    return None


def is_heading_of_end(device: str, port: str) -> bool:
    """Whether two cells are a header's, as `Leaf` and `Leaf Port` are."""
    return _end_field(squeezed(device))[1] == "" and _end_field(squeezed(port))[1] == "_port"


@lru_cache(maxsize=4096)
def _cable_field(heading: str) -> str | None:
    return next((field for field, words in _CABLE_FIELDS.items() if re.fullmatch(words, heading)), None)
