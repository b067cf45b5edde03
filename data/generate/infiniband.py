"""Writes the synthetic InfiniBand files in data/infiniband/. Run it as `python data/generate/infiniband.py`.

The cluster is made up: 4 leaves of 8 hosts, and 4 spines with two HDR cables to each leaf. Between the two snapshots
an HCA is replaced, two host cables swap ports, an uplink is unplugged, and another uplink comes up at half its width.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import workbench as wb

FOLDER = Path(__file__).parent.parent / "infiniband"
LEAVES, SPINES, HOSTS_PER_LEAF, PARALLEL = 4, 4, 8, 2
AGGREGATION_PORT = 41


class Node(NamedTuple):
    kind: str
    guid: int
    description: str
    lid: int


End = tuple[Node, int]
Cables = dict[End, tuple[End, str]]

# These GUIDs have the locally administered bit set, so they are no maker's.
leaves = [Node("S", 0x0200000000100000 + 0x100 * n, f"MF0;leaf{n}:MQM8700/U1", 1 + n) for n in range(LEAVES)]
spines = [Node("S", 0x0200000000200000 + 0x100 * n, f"MF0;spine{n}:MQM8700/U1", 11 + n) for n in range(SPINES)]
hcas = [Node("H", 0x0200000000300000 + 0x10 * n, f"gpu{n:02} mlx5_0", 101 + n) for n in range(LEAVES * HOSTS_PER_LEAF)]


def engine(switch: Node) -> Node:
    return Node("H", switch.guid + 8, "Mellanox Technologies Aggregation Node", switch.lid + 50)


def planned() -> Cables:
    peers = {(leaves[n // HOSTS_PER_LEAF], 1 + n % HOSTS_PER_LEAF): (hca, 1) for n, hca in enumerate(hcas)}
    for row, leaf in enumerate(leaves):
        for n in range(SPINES * PARALLEL):
            peers[leaf, 21 + n] = (spines[n // PARALLEL], 1 + row * PARALLEL + n % PARALLEL)
    peers |= {(switch, AGGREGATION_PORT): (engine(switch), 1) for switch in leaves + spines}
    return {end: (peer, "4xHDR") for end, peer in peers.items()}


def after_maintenance() -> Cables:
    cables = planned()
    cables[leaves[0], 6] = ((hcas[5]._replace(guid=0x0200000000390050), 1), "4xHDR")
    cables[leaves[1], 1], cables[leaves[1], 2] = cables[leaves[1], 2], cables[leaves[1], 1]
    del cables[leaves[3], 28]
    cables[leaves[2], 23] = (cables[leaves[2], 23][0], "2xHDR")
    return cables


def ibnetdiscover(cables: Cables) -> str:
    both_ways = cables | {peer: (end, rate) for end, (peer, rate) in cables.items()}
    lines, current = (
        ["# Synthetic: written by data/generate/infiniband.py, in the shape of ibnetdiscover's output."],
        None,
    )
    for (node, port), ((peer, peer_port), rate) in sorted(both_ways.items()):
        if node != current:
            word, tail = ("Switch\t41", f" enhanced port 0 lid {node.lid} lmc 0") if node.kind == "S" else ("Ca\t1", "")
            lines += ["", f'{word} "{node.kind}-{node.guid:016x}"\t# "{node.description}"{tail}']
            current = node
        own, far = (f"({end.guid:x})" * (end.kind == "H") for end in (node, peer))
        own_lid = f"lid {node.lid} lmc 0 " * (node.kind == "H")
        comment = f'# {own_lid}"{peer.description}" lid {peer.lid} {rate}'
        lines.append(f'[{port}]{own}\t"{peer.kind}-{peer.guid:016x}"[{peer_port}]{far}\t{comment}')
    return "\n".join(lines) + "\n"


def sharp_job(reservation: str, job_id: int, hosts: range, root: Node) -> dict[str, Any]:
    def record(switch: Node, members: list[int]) -> tuple[str, dict[str, Any]]:
        guid = hex(engine(switch).guid)
        return guid, {
            "description": switch.description,
            "lid": engine(switch).lid,
            "rank": int(switch != root),
            "guid": guid,
            "parent_guid": None if switch == root else hex(engine(root).guid),
            "child_guids": None,
            "hca_guids": [hex(hcas[n].guid) for n in members],
        }

    below = {leaf: [n for n in hosts if n // HOSTS_PER_LEAF == row] for row, leaf in enumerate(leaves)}
    nodes = dict([record(root, []), *(record(leaf, members) for leaf, members in below.items() if members)])
    trees = {str(n): {"tree_id": n, "type": kind, "ANs": nodes} for n, kind in ((job_id, "LLT"), (job_id + 64, "SAT"))}
    job = {"job_id": job_id, "num_guids": len(hosts), "num_rails": 1, "trees": trees, "reservation_key": reservation}
    return {f"{reservation}:{job_id}": job}


def write(folder: Path = FOLDER) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "before.ibnetdiscover.txt").write_text(ibnetdiscover(planned()))
    (folder / "after.ibnetdiscover.txt").write_text(ibnetdiscover(after_maintenance()))
    wb.write_topoconfig(wb.read_fabric(folder / "before.ibnetdiscover.txt"), folder / "topoconfig.conf")
    jobs = sharp_job("synthetic-a", 1, range(6, 20), spines[0]) | sharp_job("synthetic-b", 2, range(20, 32), spines[2])
    (folder / "sharp-jobs.json").write_text(json.dumps(jobs, indent=1) + "\n")


if __name__ == "__main__":
    write()
