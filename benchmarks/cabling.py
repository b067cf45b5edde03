"""Reading 100,000 synthetic Ethernet cables, from each format that a cluster of that size is kept in."""

import json
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import polars as pl

import workbench as wb
from benchmarks.figures import Figure, print_figures
from benchmarks.timing import timed
from workbench.files import write_text

HOSTS, RAILS, PER_LEAF, SPINES = 6272, 8, 64, 64
TARGET_S = 3
DOT_CABLES = 1000  # pydot would take minutes for all of them.
NETBOX_PAGE = 1000  # The most records that NetBox sends at once, by default.


def cables() -> pl.DataFrame:
    rows = []
    for host in range(HOSTS):
        unit, place = divmod(host, PER_LEAF)
        for rail in range(RAILS):
            leaf = unit * RAILS + rail
            rows.append((f"gpu{host}", f"eth{rail + 1}", f"leaf{leaf}", f"swp{place + 1}"))
            rows.append((f"leaf{leaf}", f"swp{PER_LEAF + place + 1}", f"spine{place % SPINES}", f"swp{leaf + 1}"))
    table = pl.DataFrame(rows, ["A Device", "A Port", "Z Device", "Z Port"], orient="row")
    return table.with_columns(Speed=pl.lit("400G"))


def _lldp_views(table: pl.DataFrame, folder: Path) -> Path:
    heard = defaultdict(list)
    for *ends, _ in table.iter_rows():
        for device, port, peer, peer_port in (ends, ends[2:] + ends[:2]):
            heard[device].append({"port": port, "neighborDevice": peer, "neighborPort": peer_port})
    folder.mkdir()
    for device, neighbours in heard.items():
        if not device.startswith("gpu"):
            (folder / f"{device}.json").write_text(json.dumps({"lldpNeighbors": neighbours}))
    return folder


def _devices(table: pl.DataFrame) -> pl.Series:
    return pl.concat([table["A Device"], table["Z Device"]]).unique(maintain_order=True)


def _dot(table: pl.DataFrame) -> str:
    edges = ('"{}":"{}" -- "{}":"{}" [speed="{}"]'.format(*row) for row in table.iter_rows())
    return "\n".join(["graph plan {", *edges, "}"])


def _graphml(table: pl.DataFrame) -> str:
    edge = '<edge source="{}" sourceport="{}" target="{}" targetport="{}"><data key="d0">{}</data></edge>'
    head = '<graphml><key id="d0" for="edge" attr.name="speed" attr.type="string"/><graph edgedefault="undirected">'
    nodes = (f'<node id="{name}"/>' for name in _devices(table))
    return "\n".join([head, *nodes, *(edge.format(*row) for row in table.iter_rows()), "</graph></graphml>"])


def _containerlab(table: pl.DataFrame) -> str:
    nodes = (f"    {name}: {{kind: {'linux' if name.startswith('gpu') else 'cvx'}}}" for name in _devices(table))
    links = ('    - endpoints: ["{}:{}", "{}:{}"]'.format(*row) for row in table.iter_rows())
    return "\n".join(["name: plan", "topology:", "  nodes:", *nodes, "  links:", *links])


def _netbox_pages(table: pl.DataFrame, folder: Path) -> Path:
    """With only the keys that are read. NetBox's own answer is several times as long."""
    ids = defaultdict[str, int](lambda: len(ids) + 1)

    def ends(device: str, port: str) -> list[dict]:
        interface = {"device": {"id": ids[device], "name": device}, "name": port}
        return [{"object_type": "dcim.interface", "object": interface}]

    results = [
        {"id": number, "a_terminations": ends(*row[:2]), "b_terminations": ends(*row[2:4]), "status": "connected"}
        for number, row in enumerate(table.iter_rows(), 1)
    ]
    folder.mkdir()
    for first in range(0, len(results), NETBOX_PAGE):
        page = {"count": len(results), "results": results[first : first + NETBOX_PAGE]}
        (folder / f"{first}.json").write_text(json.dumps(page))
    return folder


def measure() -> list[Figure]:
    table, rows = cables(), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table.write_csv(folder / "plan.csv")
        table.write_excel(folder / "plan.xlsx")
        fabric = wb.read_fabric(table)
        sources = {
            "a dataframe": table,
            "a CSV list": folder / "plan.csv",
            "an XLSX list": folder / "plan.xlsx",
            "write_fabric's CSV": wb.write_fabric(fabric, folder / "whole.csv"),
            "every switch's LLDP view": _lldp_views(table, folder / "lldp"),
            "NetBox's pages of JSON": _netbox_pages(table, folder / "netbox"),
            "a containerlab topology": write_text(folder / "plan.clab.yml", _containerlab(table)),
            "GraphML with ports and rates": write_text(folder / "plan.graphml", _graphml(table)),
            "write_fabric's GraphML": wb.write_fabric(fabric, folder / "whole.graphml"),
        }
        for what, source in sources.items():
            read_s, read = timed(partial(wb.read_fabric, source), repeats=2)
            is_met = read.summary()["links"].to_list() == [HOSTS * RAILS] * 2 and read_s <= TARGET_S
            rows.append((f"{table.height:,} cables from {what}", f"{read_s:.1f} s", f"at most {TARGET_S} s", is_met))
        few = write_text(folder / "topology.dot", _dot(table.head(DOT_CABLES)))
        read_s, target_s = timed(partial(wb.read_fabric, few), repeats=2)[0], TARGET_S * DOT_CABLES / table.height
        rows.append((f"{DOT_CABLES:,} cables from dot", f"{read_s:.1f} s", f"{target_s:.2f} s", read_s <= target_s))
    return rows


if __name__ == "__main__":
    print_figures(measure())
