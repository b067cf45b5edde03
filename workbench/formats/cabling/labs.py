"""The topologies of virtual labs: containerlab's YAML and NVIDIA Air's JSON. Neither has rates."""

import re
from collections.abc import Callable
from typing import Any

from workbench.errors import WorkbenchError, suggest
from workbench.fabric.core import Fabric
from workbench.formats.cabling.ethernet import cabling_reader
from workbench.formats.cabling.table import CABLES, DEVICES, Cabling, combined, dig, typed, word
from workbench.formats.documents import as_list, line_of
from workbench.formats.format import FABRIC, Content, Format
from workbench.notices import assumption
from workbench.wording import counted

_OUTSIDE = ("host", "mgmt-net", "macvlan", "vxlan", "vxlan-stitch", "dummy")
_HOST_KINDS = ("linux", "host", "ext-container", "generic_vm", "k8s-kind")
_End = tuple[str | None, str | None]


def _containerlab(content: Content) -> Cabling:
    if template := re.search(r"(?m)^[^#\n]*\{\{-?\s*(?:range|if|\$|\.)", content.text):
        line = content.text.count("\n", 0, template.start()) + 1
        raise WorkbenchError(
            f"{content.source}, line {line}: this is a Go template. Give the topology that it expands to."
        )
    topology = dig(content.tree, "topology")
    nodes = dig(topology, "nodes")
    if not isinstance(nodes, dict):
        raise WorkbenchError(f"{content.source} has no topology.nodes. Check its indentation.")
    devices = []
    for name, node in nodes.items():
        group = word(dig(node, "group"))
        kind = word(
            dig(node, "kind") or dig(topology, "groups", group or "", "kind") or dig(topology, "defaults", "kind")
        )
        # A Linux node is as often a software router, so its name counts for more.
        is_switch = kind is not None and kind not in _HOST_KINDS
        role = word(dig(node, "labels", "role")) or ("switch" if is_switch else group)
        devices.append({"device": str(name), "role": role, "hint": "host" if kind and not is_switch else None})
    links = [
        None if dig(link, "type") in _OUTSIDE else [_clab_end(end) for end in as_list(dig(link, "endpoints"))]
        for link in as_list(dig(topology, "links"))
    ]
    known = set(map(str, nodes))
    links = [
        None if ends and any(node in _OUTSIDE and node not in known for node, _ in ends) else ends for ends in links
    ]
    return _cabling(content, devices, links, ("topology", "links"))


def _clab_end(end: Any) -> _End:
    if isinstance(end, dict):
        return word(end.get("node")), word(end.get("interface"))
    node, _, port = (word(end) or "").partition(":")
    return word(node), word(port)


def _air_topology(tree: Any) -> Any:
    return dig(tree, "content") or tree


def _is_air(tree: Any) -> bool:
    topology = _air_topology(tree)
    return isinstance(dig(topology, "nodes"), dict) and isinstance(dig(topology, "links"), list)


def _air(content: Content) -> Cabling:
    topology = _air_topology(content.tree)
    devices = [
        {
            "device": str(name),
            "role": word(dig(node, "function")),
            "hint": "switch" if re.search("(?i)cumulus|sonic", word(dig(node, "os")) or "") else None,
        }
        for name, node in topology["nodes"].items()
    ]
    # An end may be a word, such as "exit" or "unconnected".
    links = [
        None if any(isinstance(end, str) for end in as_list(link)) else [_clab_end(end) for end in as_list(link)]
        for link in topology["links"]
    ]
    return _cabling(content, devices, links, ("links",) if topology is content.tree else ("content", "links"))


def _cabling(
    content: Content, devices: list[dict[str, Any]], links: list[list[_End] | None], at: tuple[str, ...]
) -> Cabling:
    """A link is None if it leaves the lab."""
    known = {device["device"] for device in devices}
    cables = []
    for position, ends in enumerate(links):
        if ends is None:
            continue
        unknown = [node for node, _ in ends if node not in known]
        if len(ends) != 2 or unknown:
            problem = (
                f"{unknown[0]!r} is no node. {suggest(unknown[0], known)}" if unknown else "a link needs two ends."
            )
            raise WorkbenchError(f"{content.source}, line {line_of(content.text, (*at, position))}: {problem}")
        cables.append(dict(zip(("source", "source_port", "target", "target_port"), (*ends[0], *ends[1]), strict=True)))
    text = f"Left out {counted(links.count(None), 'link')} with an end outside the lab."
    notices = [assumption("other-cables", text)] if None in links else []
    return Cabling(typed(cables, CABLES), typed([device | {"declared": True} for device in devices], DEVICES), notices)


def _reader(parse: Callable[[Content], Cabling]) -> Callable[..., Fabric]:
    return cabling_reader(lambda contents: combined([parse(content) for content in contents]))


_CONTAINERLAB_MARK = r"""^[ \t]*["']?topology["']?[ \t]*:[ \t]*(?:#.*)?\n(?s:.)*?^[ \t]+["']?nodes["']?[ \t]*:"""
FORMATS = (
    Format("a containerlab topology", FABRIC, _CONTAINERLAB_MARK, _reader(_containerlab), joins_files=True),
    Format("NVIDIA Air's topology, as JSON", FABRIC, r'"interface"\s*:', _reader(_air), _is_air, joins_files=True),
)
