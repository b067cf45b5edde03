"""Writes a release's documented programs, and files in each of its formats, into a folder named for its version.

Run it once for each release, from the checkout of that release: `PYTHONPATH=. python tests/promises/keep.py VERSION`.
"""

import json
import re
import shutil
import sys
from pathlib import Path

import workbench as wb
from docs.worked import ROOT, blocks_of, pages
from tests.scheduler.stand_in import serving
from workbench.clients.recorder import record


def scenario(ratio):
    return wb.clos(8, 4, oversubscription=ratio, latency_us=0), wb.all_to_all(8, "8GB")


def keep(folder):
    folder.mkdir()
    manual = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    names = {name for page in manual for name in re.findall(r"\bwb\.(\w+)", page.read_text())} & set(wb.__all__)
    programs = {page.name: [block.code for block in blocks_of(page)] for page in pages()}
    (folder / "manual.json").write_text(json.dumps({"names": sorted(names), "programs": programs}, indent=1) + "\n")

    shutil.copy(ROOT / "workbench/formats/catalog.yaml", folder)
    for path in (ROOT / "data/training").glob("*.yaml"):
        shutil.copy(path, folder / f"{path.stem}.training.yaml")
    steps = {path.name: wb.read_training_step(path) for path in sorted(folder.glob("*.training.yaml"))}
    sizes = {name: {"gpus": step.gpus, "tokens": step.tokens} for name, step in steps.items()}
    price = wb.bill_of_materials(wb.fat_tree(64), catalog=folder / "catalog.yaml")["price"].sum()
    (folder / "expected.json").write_text(json.dumps({"steps": sizes, "price": price}, indent=1) + "\n")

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
