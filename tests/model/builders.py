"""Small fabrics and flows, written out in a line."""

import numpy as np
import polars as pl

import workbench as wb

BYTES_PER_S = 400e9 / 8


def fabric_of(cables, **node_columns):
    """`cables` is like "a-S1 S1-S2:100 S2-b"; names in capitals are switches, and the default rate is 400."""
    rows = [(*ends.split("-"), float(gbps or 400)) for ends, _, gbps in (c.partition(":") for c in cables.split())]
    names = list(dict.fromkeys(name for row in rows for name in row[:2]))
    nodes = {"node": names, "kind": ["switch" if name[0].isupper() else "endpoint" for name in names]}
    nodes |= {column: [values.get(name) for name in names] for column, values in node_columns.items()}
    return wb.Fabric(nodes, pl.DataFrame(rows, ["source", "target", "capacity_gbps"], orient="row"))


def flows_of(pairs, size=1e9, **columns):
    """`pairs` is like "a>b c>d"."""
    source, target = zip(*(pair.split(">") for pair in pairs.split()), strict=True)
    return wb.flows({"source": source, "target": target, "bytes": np.broadcast_to(size, len(source)), **columns})


def random_fabric(seed, switches=8, hosts=12):
    """A connected random graph of switches with parallel cables, uneven rates, and some dual-homed hosts."""
    rng = np.random.default_rng(seed)
    cables = [(f"S{i}", f"S{rng.integers(i)}") for i in range(1, switches)]
    cables += [tuple(f"S{i}" for i in rng.choice(switches, 2, replace=False)) for _ in range(switches)]
    cables += [(f"h{i}", f"S{rng.integers(switches)}") for i in [*range(hosts), 0, 1, 2]]
    return fabric_of(" ".join(f"{a}-{b}:{rng.uniform(50, 400)}" for a, b in cables))


def random_flows(fabric, seed, count=60):
    rng, names = np.random.default_rng(seed), pl.Series(fabric.endpoints)
    source, target = rng.choice(np.argwhere(~np.eye(len(names), dtype=bool)), count, replace=False).T
    return pl.DataFrame(
        {"source": names[source], "target": names[target], "bytes": rng.lognormal(17, 1, count).round()}
    )
