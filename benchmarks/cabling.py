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

HOSTS, RAILS, PER_LEAF, SPINES = 6272, 8, 64, 64
TARGET_S = 3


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


def measure() -> list[Figure]:
    """The target is a cable list's. The other formats are timed beside it."""
    table, rows = cables(), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table.write_csv(folder / "plan.csv")
        table.write_excel(folder / "plan.xlsx")
        fabric = wb.read_fabric(table)
        sources = {
            "a dataframe": (table, True),
            "a CSV list": (folder / "plan.csv", True),
            "an XLSX list": (folder / "plan.xlsx", True),
            "write_fabric's CSV": (wb.write_fabric(fabric, folder / "whole.csv"), True),
            "every switch's LLDP view": (_lldp_views(table, folder / "lldp"), False),
            "write_fabric's GraphML": (wb.write_fabric(fabric, folder / "whole.graphml"), False),
        }
        for what, (source, has_target) in sources.items():
            read_s, read = timed(partial(wb.read_fabric, source), repeats=2 if has_target else 1)
            is_right = read.summary()["links"].to_list() == [HOSTS * RAILS] * 2
            target = f"at most {TARGET_S} s" if has_target else "all cables"
            is_met = is_right and (read_s <= TARGET_S or not has_target)
            rows.append((f"{table.height:,} cables from {what}", f"{read_s:.1f} s", target, is_met))
    return rows


if __name__ == "__main__":
    print_figures(measure())
