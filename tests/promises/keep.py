"""Writes what a release promises, and files in each of its formats, into a new folder here named for its version.

Run it once for each release, from the checkout of that release: `PYTHONPATH=. python tests/promises/keep.py VERSION`.
"""

import json
import sys
from pathlib import Path

from surface import surface

import workbench as wb
from tests.scheduler.stand_in import serving
from workbench.clients.recorder import record


def scenario(ratio):
    return wb.clos(8, 4, oversubscription=ratio, latency_us=0), wb.all_to_all(8, "8GB")


def keep(folder):
    folder.mkdir()
    (folder / "surface.json").write_text(json.dumps(surface(), indent=1) + "\n")

    with serving("1.9") as server, wb.YuniKorn(server.url, retries=0) as client:
        record(client, folder / "recording", interval_s=0.001, polls=1, say=print)
    history = wb.read_yunikorn(folder / "recording")
    names = [path.stem for path in (folder / "recording").glob("*/*.parquet")]
    tables = {name: json.loads(getattr(history, name).write_json()) for name in sorted(set(names))}
    (folder / "recording.expected.json").write_text(json.dumps(tables) + "\n")

    wb.sweep(scenario, {"ratio": [2, 4]}, "spray", folder=folder / "sweep")

    report = wb.make_report(
        clos={"hosts": 8, "hosts_per_leaf": 4, "latency_us": 0},
        workload={"collective": "all_to_all", "size": "8GB"},
        ratios=["1:1", "4:1"],
        routing=["spray"],
        seeds=1,
    )
    (folder / "uplinks.study.yaml").write_text(report.study)


if __name__ == "__main__":
    keep(Path(__file__).parent / sys.argv[1])
