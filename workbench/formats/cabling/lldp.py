"""LLDP neighbours: `lldpctl -f json` or `-f json0`, Arista's `show lldp neighbors | json`, SONiC's `show lldp table`.

A file is one device's view and does not name that device, so the file's name does.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError, some
from workbench.fabric.interfaces import other_spellings
from workbench.formats.cabling.ethernet import cabling_reader
from workbench.formats.cabling.table import CABLES, DEVICES, MAC_ADDRESS, Cabling, dig, typed, word
from workbench.formats.documents import as_list
from workbench.formats.format import FABRIC, Content, Format
from workbench.formats.infiniband.lines import COLOUR_CODES, parse_saved_json
from workbench.notices import Notice, assumption, warning
from workbench.wording import counted

_SONIC_HEADER = r"^(?:[ \t]|\x1b\[[0-9;]*m)*LocalPort[ \t]+RemoteDevice"
_COMMAND_WORDS = r"(?:(?:net[-_. ])?show[-_. ])?lldp(?:ctl|cli)?(?:[-_. ]+(?:neighbou?rs?|table|detail))*"
_DATE = r"20[0-9]{2}-?[01][0-9]-?[0-3][0-9](?:[-_T][0-9]{2}(?:[-:]?[0-9]{2}){1,2})?"
_PORT_NAME = re.compile(r"[A-Za-z][\w/.:-]*[0-9]\w*")
_UNSEEN = assumption(
    "lldp-view",
    "LLDP shows only the live cables of the devices that were asked, and no host that runs no LLDP daemon.",
    "Save the view of every switch.",
)


class _Neighbour(NamedTuple):
    """What one `port` hears. `peer_ports` are the names that the peer may have for its own, the likeliest first."""

    port: str
    peer: str
    peer_ports: tuple[str, ...]
    hint: str | None
    is_named: bool


class _View(NamedTuple):
    device: str
    role: str | None
    neighbours: list[_Neighbour]
    source: str


def parse_lldp(contents: Sequence[Content]) -> Cabling:
    views = [view for content in contents for view in _views(content)]
    if twice := [name for name, count in Counter(view.device.casefold() for view in views).items() if count > 1]:
        sources = [view.source for view in views if view.device.casefold() == twice[0]]
        raise WorkbenchError(
            f"{some(sources)} are all views of {twice[0]!r}. Give one, and name each file after its device."
        )
    notices = [_UNSEEN]
    heard = _heard(views, notices)
    cables = [
        {
            "source": device,
            "source_port": one.port,
            "target": peer,
            "target_port": peer_port,
            "expected_twice": peer in heard,
        }
        for device, by_peer in heard.items()
        for peer, neighbours in by_peer.items()
        for one, peer_port in zip(neighbours, _peer_ports(neighbours, heard.get(peer, {}).get(device, [])), strict=True)
    ]
    devices: list[dict[str, Any]] = [
        {"device": view.device, "role": view.role, "polled": True, "declared": True} for view in views
    ]
    devices += [
        {"device": peer, "hint": neighbours[0].hint, "polled": False}
        for by_peer in heard.values()
        for peer, neighbours in by_peer.items()
    ]
    seen = {peer for by_peer in heard.values() for peer in by_peer}
    unasked = {peer.partition(".")[0].casefold(): peer for peer in seen - heard.keys()}
    if strangers := [
        device
        for device, by_peer in heard.items()
        if device not in seen
        and (
            by_peer.keys() & heard.keys()
            or any(unasked[name] not in by_peer for name in _shortened(device) & unasked.keys())
        )
    ]:
        text = f"No neighbour knows {some(strangers, 3)} by that name, so its cables may be here twice."
        notices.append(warning("misnamed-file", text, "Name each file after its device's hostname."))
    return Cabling(typed(cables, CABLES), typed(devices, DEVICES), notices)


def _shortened(name: str) -> set[str]:
    """`leaf1` and `old` for `leaf1_old`."""
    name = name.casefold()
    return {part for gap in re.finditer("[-_. ]", name) for part in (name[: gap.start()], name[gap.end() :])}


def _heard(views: list[_View], notices: list[Notice]) -> dict[str, dict[str, list[_Neighbour]]]:
    """For each device that was asked, its neighbours by peer, with each peer under one name."""
    peers = {one.peer for view in views for one in view.neighbours}
    spelt = other_spellings(peers, [view.device for view in views])
    # Of a host's two names, the one without a domain stands.
    others = peers - spelt.keys()
    spelt |= other_spellings([name for name in others if "." in name], [name for name in others if "." not in name])
    heard: dict[str, dict[str, list[_Neighbour]]] = {}
    echoes = []
    for view in views:
        by_peer = heard[view.device] = defaultdict[str, list[_Neighbour]](list)
        named_ports = {one.port for one in view.neighbours if one.is_named}
        distinct = dict.fromkeys(view.neighbours)
        for one in distinct:
            if one._replace(port=one.port.rpartition(".")[0]) in distinct:  # A VLAN hears what its port hears.
                continue
            if one.is_named or one.port not in named_ports:
                by_peer[spelt.get(one.peer, one.peer)].append(one)
            else:
                echoes.append(f"{view.device} {one.port}")
    if echoes:
        text = f"Left out {counted(len(echoes), 'nameless neighbour')} beside a named one, as a NIC's firmware is"
        notices.append(warning("nameless-neighbour", f"{text} ({some(echoes, 3)})."))
    return {device: dict(by_peer) for device, by_peer in heard.items()}


def _peer_ports(neighbours: list[_Neighbour], answers: list[_Neighbour]) -> list[str | None]:
    """The peer's own name for the far port of each cable. `answers` are the peer's view of this device."""
    if not answers:
        return [next(iter(one.peer_ports), None) for one in neighbours]
    theirs = {answer.port for answer in answers}
    by_our_port = {name: answer.port for answer in answers for name in answer.peer_ports}
    found = [next((name for name in one.peer_ports if name in theirs), by_our_port.get(one.port)) for one in neighbours]
    if all(found):
        return found
    # Cables that both ends know only by MAC address pair off in the order of their ports.
    ours = sorted((one.port, at) for at, one in enumerate(neighbours) if found[at] is None and _is_unnamed(one))
    left = sorted(answer.port for answer in answers if answer.port not in found and _is_unnamed(answer))
    for (_, at), port in zip(ours, left, strict=False):
        found[at] = port
    return [port or next(iter(one.peer_ports), None) for port, one in zip(found, neighbours, strict=True)]


def _is_unnamed(neighbour: _Neighbour) -> bool:
    return not neighbour.peer_ports or _is_opaque(neighbour.peer_ports[0])


def _is_opaque(port_id: str) -> bool:
    """lldpd sends a MAC address, and Junos an index of three digits or more."""
    return bool(re.search(MAC_ADDRESS, port_id) or re.fullmatch("[0-9]{3,}", port_id))


def _neighbour(
    source: str, port: Any, name: Any, chassis: Any, port_id: Any, description: Any, forwards: bool | None
) -> _Neighbour:
    """`forwards` is whether it calls itself a bridge or a router, as a Linux host may too."""
    port, name, chassis, port_id, description = [
        (word(value) or "").strip('"') if value is not None else ""
        for value in (port, name, chassis, port_id, description)
    ]
    is_named = bool(name) and not name.lower().startswith("localhost")
    peer = name if is_named else chassis or port_id
    if not port or not peer:
        raise WorkbenchError(f"{source}: a neighbour has no local port, or neither a name nor an id. Save it whole.")
    is_port_name = _PORT_NAME.fullmatch(description) is not None
    names = [description, port_id] if is_port_name and (not port_id or _is_opaque(port_id)) else [port_id]
    hint = (
        None
        if forwards is None or (forwards and re.match("eth[0-9]+$", names[0]))
        else "switch"
        if forwards
        else "host"
    )
    return _Neighbour(port, peer, tuple(filter(None, names)), hint, is_named)


def _views(content: Content) -> list[_View]:
    source = content.source
    if re.search(_SONIC_HEADER, content.text, re.MULTILINE | re.IGNORECASE):
        return _sonic_views(content)
    tree = parse_saved_json(content.text, source)
    for answer in as_list(dig(tree, "result") or tree):  # eAPI answers each command in turn.
        if isinstance(dig(answer, "lldpNeighbors"), list | dict):
            return [_View(_device_of(source), "switch", list(_arista(answer["lldpNeighbors"], source)), source)]
        if isinstance(dig(answer, "lldp"), list | dict):
            own = _chassis(dig(answer, "lldp_loc_chassis", "local-chassis", "chassis"))[0]
            return [_View(own or _device_of(source), None, list(_lldpd(answer["lldp"], source)), source)]
    raise WorkbenchError(f"{source} has neither lldp nor lldpNeighbors at its top. Save one device's output as it is.")


def _device_of(source: str) -> str:
    """`leaf1` from `leaf1.json`, `lldp_leaf1.txt.gz`, `leaf1-2025-03-03.lldp.json` or `leaf1/lldp.json`."""
    path = Path(source).absolute()
    stem = re.sub(r"(?i)(?:\.(?:json0?|txt|log|out|output|gz))+$", "", path.name)
    stem = re.sub(rf"[-_. ]{_DATE}(?=[-_. ]|$)|^{_DATE}(?:[-_. ]+|$)", "", stem)
    return re.sub(rf"(?i)^{_COMMAND_WORDS}(?:[-_. ]+|$)|[-_. ]+{_COMMAND_WORDS}$", "", stem) or path.parent.name


def _first(value: Any, *keys: str) -> Any:
    """json0 puts everything in a list, and each value under `value`."""
    for key in keys:
        value = dig((as_list(value) or [None])[0], key)
    value = (as_list(value) or [None])[0]
    return value.get("value") if isinstance(value, dict) else value


def _chassis(chassis: Any) -> tuple[str | None, Any]:
    """Its name, which in `json` is the key that holds the rest."""
    chassis = (as_list(chassis) or [None])[0]
    if isinstance(chassis, dict) and len(chassis) == 1 and "id" not in chassis and "name" not in chassis:
        return next(iter(chassis.items()))
    return word(_first(chassis, "name")), chassis


def _lldpd(lldp: Any, source: str) -> Iterator[_Neighbour]:
    for entry in (entry for part in as_list(lldp) for entry in as_list(dig(part, "interface"))):
        if not isinstance(entry, dict):
            raise WorkbenchError(f"{source}: the interface {entry!r:.40} is no object. Save lldpctl's output as it is.")
        for port, facts in [(entry.get("name"), entry)] if "chassis" in entry else entry.items():
            name, chassis = _chassis(dig(facts, "chassis"))
            abilities = as_list(dig(chassis, "capability"))
            forwards = any(
                dig(one, "enabled") is True and dig(one, "type") in ("Bridge", "Router") for one in abilities
            )
            far = dig(facts, "port")
            yield _neighbour(
                source,
                port,
                name,
                _first(chassis, "id"),
                _first(far, "id"),
                _first(far, "descr"),
                forwards if abilities else None,
            )


def _arista(neighbours: Any, source: str) -> Iterator[_Neighbour]:
    if isinstance(neighbours, list):
        for one in neighbours:
            yield _neighbour(
                source, dig(one, "port"), dig(one, "neighborDevice"), None, dig(one, "neighborPort"), None, None
            )
        return
    for port, facts in neighbours.items():
        for one in as_list(dig(facts, "lldpNeighborInfo")):
            far, abilities = dig(one, "neighborInterfaceInfo"), dig(one, "systemCapabilities")
            forwards = bool(dig(abilities, "bridge") or dig(abilities, "router")) if abilities else None
            ids = dig(far, "interfaceId_v2") or dig(far, "interfaceId"), dig(far, "interfaceDescription")
            yield _neighbour(source, port, dig(one, "systemName"), dig(one, "chassisId"), *ids, forwards)


def _sonic_views(content: Content) -> list[_View]:
    """One table, or several that each follow a prompt with the switch's name."""
    lines, source = re.sub(COLOUR_CODES, "", content.text).expandtabs().split("\n"), content.source
    starts = [number for number, line in enumerate(lines) if re.match(_SONIC_HEADER, line, re.IGNORECASE)]
    views = []
    for earlier, start in pairwise([-1, *starts]):
        prompts = re.findall(r"(?m)^\s*[\w.-]+@([\w.-]+):", "\n".join(lines[earlier + 1 : start]))
        if len(starts) > 1 and not prompts:
            raise WorkbenchError(f"{source}, line {start + 1}: nothing says whose table this is. Save each in a file.")
        device = prompts[-1] if len(starts) > 1 else _device_of(source)
        views.append(_View(device, "switch", _sonic_table(lines, start, source), source))
    return views


def _sonic_table(lines: list[str], header: int, source: str) -> list[_Neighbour]:
    """Cells can be empty or hold blanks, so they are cut where the dashes below the header are."""
    rows = ((number + 1, lines[number].rstrip()) for number in range(header + 1, len(lines)) if lines[number].strip())
    spans = [dashes.span() for dashes in re.finditer("-+", next(rows, (0, ""))[1])]
    if len(spans) != 5:
        raise WorkbenchError(
            f"{source}, line {header + 2}: five runs of dashes must follow the header. Save it as printed."
        )
    neighbours: list[_Neighbour] = []
    for number, line in rows:
        if total := re.match(r"(?i)\s*Total entries displayed:\s*([0-9]{1,9})", line):
            if int(total[1]) != len(neighbours):
                raise WorkbenchError(f"{source} counts {total[1]} entries, but has {len(neighbours)}. Save it whole.")
            return neighbours
        if line.strip(" -"):
            port, name, port_id, codes = (line[start:end].strip() for start, end in spans[:4])
            gaps = [line[: spans[0][0]], *(line[end:start] for (_, end), (start, _) in pairwise(spans))]
            if "".join(gaps).strip() or " " in port or not re.fullmatch("[A-Za-z]{0,8}", codes):
                raise WorkbenchError(
                    f"{source}, line {number}: the cells are not under their headings. Save it as printed."
                )
            forwards = bool({"B", "R"} & set(codes)) if codes else None
            neighbours.append(
                _neighbour(f"{source}, line {number}", port, name, None, port_id, line[spans[4][0] :], forwards)
            )
    raise WorkbenchError(f"{source} ends before 'Total entries displayed', so it is cut off. Save it whole.")


_MARK = rf'"lldpNeighbors"\s*:|(?:\A\s*|^)\{{\s*"lldp"\s*:|"lldp_loc_chassis"\s*:|{_SONIC_HEADER}'
LLDP = Format(
    "LLDP neighbours, from lldpd, Arista or SONiC",
    FABRIC,
    _MARK,
    cabling_reader(parse_lldp),
    joins_files=True,
    comes_in_parts=True,
)
FORMATS = (LLDP,)
