"""Knows the InfiniBand cabling formats by their content, and reads any of them as a `Fabric`."""

import os
import re
from typing import Any

from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric
from workbench.files import PathLike, read_text
from workbench.formats.infiniband.cabling import build_fabric
from workbench.formats.infiniband.iblinkinfo import parse_iblinkinfo
from workbench.formats.infiniband.ibnetdiscover import parse_ibnetdiscover, parse_port_list
from workbench.formats.infiniband.lines import parse_saved_json
from workbench.formats.infiniband.subnet_list import parse_subnet_list
from workbench.formats.infiniband.topoconfig import topoconfig_sightings
from workbench.formats.infiniband.ufm_resources import ufm_sightings

OPTIONS = ("link_gbps", "latency_us", "details", "ports", "systems")
_HEAD_CHARACTERS = 1 << 18
_UFM_LINKS = r'(?:source|destination)_guid["\u201d]\s*:'
_TEXT_FORMATS = {
    r"\b(?:Switch|Ca|Rt)[ \t]+\d+[ \t]+\W[SHR]-[0-9a-f]|^\[\d+\]\S*[ \t]+\W[SHR]-[0-9a-f]": parse_ibnetdiscover,
    r"\b(?:SW|CA|RT)[ \t]+\d+[ \t]+\d+[ \t]+0x[0-9a-f]": parse_port_list,
    r"\] {0,9}==\(": parse_iblinkinfo,
    r"\bNodeGUID:[0-9a-f]+ PortGUID:": parse_subnet_list,
    r"^[ \t\"']*(?:0x[0-9a-f]{5,16}|[0-9a-f]{12,16})[ ,;|\t\"']+\d+(?:\.0)?[ ,;|\t\"']": topoconfig_sightings,
}


def is_infiniband(text: str) -> bool:
    """Whether the text is cabling in one of the formats here."""
    return any(_shows(pattern, text) for pattern in (_UFM_LINKS, *_TEXT_FORMATS))


def parse_infiniband(text: str, source: str, **options: Any) -> Fabric:
    """A fabric from ibnetdiscover, iblinkinfo, OpenSM's subnet list, a topoconfig or UFM's links.

    Args:
        link_gbps: The rate of cables that have none. By default the commonest known rate, or else 400 Gb/s.
        latency_us: One-way delay of every cable; 0 by default.
        details: A fabric, or another of these files, that gives the names and rates which this one lacks.
        ports: With UFM's links, the saved answer of `resources/ports`, which has the speeds.
        systems: With UFM's links, the saved answer of `resources/systems`, which tells switches from hosts.
    """
    options = {choose(name, OPTIONS, "option for InfiniBand cabling"): value for name, value in options.items()}
    ports, systems = options.pop("ports", None), options.pop("systems", None)
    if _shows(_UFM_LINKS, text):
        links = parse_saved_json(text, source)
        sightings, warnings = ufm_sightings(links, _saved(ports), _saved(systems), source, text)
    elif ports is not None or systems is not None:
        raise WorkbenchError(f"ports= and systems= go with UFM's links, which {source} is not. Use details= instead.")
    else:
        parse = next((parse for pattern, parse in _TEXT_FORMATS.items() if _shows(pattern, text)), None)
        if parse is None:
            raise WorkbenchError(
                f"{source} is not ibnetdiscover, iblinkinfo, a subnet list, a topoconfig or UFM's links."
            )
        sightings, warnings = parse(text, source)
    details = options.get("details")
    if details is not None and not isinstance(details, Fabric):
        options["details"] = parse_infiniband(read_text(details), os.fspath(details))
    return build_fabric(sightings, source, warnings, **options)


def _shows(pattern: str, text: str) -> bool:
    return re.search(pattern, text[:_HEAD_CHARACTERS], re.IGNORECASE | re.MULTILINE) is not None


def _saved(path: PathLike | None) -> Any:
    return None if path is None else parse_saved_json(read_text(path), str(path))
