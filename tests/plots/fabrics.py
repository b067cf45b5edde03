"""Small fabrics with known shapes."""

import numpy as np
import polars as pl

import workbench as wb

HOSTILE = ["<script>alert(1)</script>", "<img src=x onerror=alert(1)>", "=1+1", "%{x}$a$<b>b</b>"]


def torus(*sizes):
    numbers = np.arange(np.prod(sizes)).reshape(sizes)
    targets = np.concatenate([np.roll(numbers, 1, axis).ravel() for axis in range(len(sizes))])
    names = [f"chip{number}" for number in numbers.ravel()]
    links = {"source": names * len(sizes), "target": [names[n] for n in targets], "capacity_gbps": [100] * len(targets)}
    return wb.Fabric({"node": names, "kind": ["endpoint"] * len(names)}, links)


def ungrouped(fabric):
    """As a cabling file would give it: no pods or racks, and rows in no order."""
    return fabric.replace(nodes=fabric.nodes.drop("pod", "rack").sample(fraction=1, shuffle=True, seed=1))


def hostile():
    """Eight hosts on two leaves, with markup in the names of hosts, a switch, a pod, a tier and the fabric."""
    fabric = wb.clos(8, 4, 2, leaves_per_pod=1, cores_per_spine=1)
    names = {f"host{number}": name for number, name in enumerate(HOSTILE)}
    names |= {"leaf0": f"leaf{HOSTILE[0]}", "pod0": f"pod{HOSTILE[1]}", "spine": f"spine{HOSTILE[0]}"}
    nodes = fabric.nodes.with_columns(pl.col("node", "device", "host", "pod", "tier").replace(names))
    links = fabric.links.drop("link", "tier").with_columns(pl.col("source", "target").replace(names))
    return wb.Fabric(nodes, links, name=HOSTILE[1])
