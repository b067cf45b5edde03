"""Small inputs for every report, with names that would run if they were taken for markup or formulas."""

import json

import polars as pl

import workbench as wb
from tests.support import ROOT

DATA = ROOT / "data"
BEFORE, AFTER = (DATA / "infiniband" / f"{side}.ibnetdiscover.txt" for side in ("before", "after"))
SHARP_JOBS = DATA / "infiniband" / "sharp-jobs.json"
SCRIPT, FORMULA, IMAGE = "<script>alert(1)</script>", "=1+1", "<img src=x onerror=alert(2)>"
LINK = "<a href=x>b</a>"


def small_clos(**options):
    """Two leaves of four hosts, at 400 Gb/s and with no latency, so that times have closed forms."""
    return wb.clos(hosts=8, hosts_per_leaf=4, spines=2, latency_us=0, **options)


def hostile_clos():
    fabric = small_clos(oversubscription=4)
    names = {"host0": SCRIPT, "host1": FORMULA, "leaf0": IMAGE, "spine0": LINK}
    nodes = fabric.nodes.with_columns(pl.col("node", "device", "host").replace(names))
    links = fabric.links.drop("link").with_columns(pl.col("source", "target").replace(names))
    return wb.Fabric(nodes, links, name=SCRIPT)


def sacct(path, jobs):
    """`jobs` holds a queue, a day of March and a wait in minutes for each one-hour job on 8 GPUs."""
    lines = ["JobID|User|Partition|State|Submit|Start|End|NodeList|AllocTRES"]
    for number, (queue, day, wait) in enumerate(jobs):
        submit, start, end = (f"2025-03-{day:02}T{time}:00" for time in ("00:00", f"00:{wait:02}", f"01:{wait:02}"))
        lines.append(f"{number + 1}|ana|{queue}|COMPLETED|{submit}|{start}|{end}|n1|cpu=8,gres/gpu=8,node=1")
    path.write_text("\n".join(lines) + "\n")
    return path


def hostile_reports(folder):
    """Each ready-made report, by name, on inputs that hold `SCRIPT` and `FORMULA`."""
    fabric = hostile_clos()
    steps = wb.sequence(wb.all_to_all(8, "1GB", name=SCRIPT), wb.all_reduce(8, "1GB", name=FORMULA))
    slowed = wb.scale_links(fabric, 0.1, links=fabric.links.filter(pl.col("source").is_in([SCRIPT, FORMULA]))["link"])
    jobs = json.loads(SHARP_JOBS.read_text())
    renamed = {
        f"{name}:{job['job_id']}": job | {"reservation_key": name}
        for name, job in zip((SCRIPT, FORMULA, IMAGE), jobs.values(), strict=False)
    }
    (folder / "jobs.json").write_text(json.dumps(renamed))
    history = sacct(folder / "jobs.sacct", [(SCRIPT, 1, 5), (FORMULA, 1, 5), (SCRIPT, 3, 50), (FORMULA, 3, 1)])
    return {
        "run": wb.report_run(fabric, steps, "ecmp"),
        "oversubscription": wb.report_oversubscription(fabric, steps, ratios=[1, 4], seeds=2),
        "cabling": wb.report_cabling(fabric, slowed),
        "sharp": wb.report_sharp(folder / "jobs.json", BEFORE),
        "scheduler": wb.report_scheduler(history),
    }
