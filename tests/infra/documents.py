"""Small documents in both formats, for tests to change."""

import json

import pytest

import workbench as wb
from workbench.formats.infra.reader import parse_infra


def named(**entries):
    return {name: {"name": name, **entry} for name, entry in entries.items()}


def proto():
    """Two hosts of one npu and one NIC, on one switch, at 100 Gb/s."""
    host = {
        "components": named(npu={"count": 1, "npu": {}}, nic={"count": 1, "nic": {"ethernet": {}}}),
        "links": named(pcie={}),
        "connections": ["npu.0.pcie.nic.0"],
    }
    switch = {"components": named(port={"count": 2, "nic": {"ethernet": {}}})}
    return {
        "inventory": {"devices": named(HOST=host, SWITCH=switch), "links": named(eth={"bandwidth": {"gbps": 100}})},
        "deviceInstances": named(host={"device": "HOST", "count": 2}, leaf={"device": "SWITCH", "count": 1}),
        "connections": ["host.0.nic.0.eth.leaf.0.port.0", "host.1.nic.0.eth.leaf.0.port.1"],
    }


def edge(first, second, link="eth", scheme=None):
    """An InfraGraph edge. An end is `component`, or `instance component`."""
    ends = [dict(zip(("component", "instance"), end.split()[::-1], strict=False)) for end in (first, second)]
    return {"ep1": ends[0], "ep2": ends[1], "link": link} | ({"scheme": scheme} if scheme else {})


def device(name, edges=(), **components):
    """An InfraGraph device. Each component is `name=(choice, count)`."""
    return {
        "name": name,
        "components": [{"name": key, "choice": role, "count": count} for key, (role, count) in components.items()],
        "links": [{"name": link} for link in dict.fromkeys(item["link"] for item in edges)],
        "edges": list(edges),
    }


def graph(*edges):
    """Four servers of two xpus and two NICs, and a switch of eight ports; by default all cabled, at 400 Gb/s."""
    return {
        "name": "test",
        "devices": [
            device("server", [edge("xpu", "nic", "pcie")], xpu=("xpu", 2), nic=("nic", 2)),
            device("switch", [edge("asic", "port", "ic", "many2many")], asic=("cpu", 1), port=("port", 8)),
        ],
        "links": [{"name": "eth", "physical": {"bandwidth": {"gigabits_per_second": 400}}}],
        "instances": [
            {"name": "host", "device": "server", "count": 4},
            {"name": "leaf", "device": "switch", "count": 1},
        ],
        "edges": list(edges) or [edge("host nic", "leaf port")],
    }


def read(document, **options):
    return parse_infra(document, "test.json", json.dumps(document, indent=1), **options)


def faults(document):
    with pytest.raises(wb.ValidationError) as caught:
        read(document)
    return [str(fault) for fault in caught.value.faults]


def cables(fabric):
    return fabric.links.filter(internal=False).select("source", "target").rows()


def warned(fabric, words):
    return any(words in f"{notice} {notice.hint}" for notice in fabric.notices)
