"""Time and memory to read a synthetic state dump and a synthetic sacct export, and how they grow with the jobs."""

import json
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import workbench as wb
from benchmarks.figures import Figure, print_figures
from benchmarks.timing import in_new_process, timed

APPLICATIONS = 100_000
START_NS = 1_740_960_000 * 10**9
NODES = 2000
POD = {"memory": 64 * 10**9, "vcore": 8000, "nvidia.com/gpu": 1, "pods": 1}


def application(number: int) -> dict:
    """In the shape of 1.9. Each has a four-state log and one allocation with tags."""
    name, submitted = f"application-{number:07d}", START_NS + number * 1_000_000_007
    states = ("Accepted", "Running", "Completing", "Completed")
    allocation = {
        "allocationKey": f"{number:08x}-015d-441b-a030-daa01a5f4058",
        "allocationTags": {"kubernetes.io/meta/namespace": "default", "kubernetes.io/meta/podName": f"{name}-0"},
        "requestTime": submitted,
        "allocationTime": submitted,
        "resource": POD,
        "priority": "0",
        "nodeId": f"node-{number % NODES}",
        "applicationId": name,
    }
    return {
        "applicationID": name,
        "usedResource": POD,
        "maxUsedResource": POD,
        "partition": "default",
        "queueName": f"root.team-{number % 40}",
        "user": f"user-{number % 500}",
        "submissionTime": submitted,
        "finishedTime": submitted + 4 * 10**11,
        "applicationState": states[-1],
        "stateLog": [{"time": submitted + n * 10**11, "applicationState": state} for n, state in enumerate(states, 1)],
        "allocations": [allocation],
    }


def load(count: int, folder: Path) -> tuple[float, float, float]:
    """Seconds, peak bytes and file bytes."""
    path = folder / f"{count}.json"
    nodes = [{"nodeID": f"node-{number}", "capacity": POD, "schedulable": True} for number in range(NODES)]
    with path.open("w") as file:
        file.write(f'{{"timestamp": {START_NS + 10**15}, "nodes": {json.dumps(nodes)}, "applications": [')
        file.writelines("," * bool(number) + json.dumps(application(number)) for number in range(count))
        file.write("]}")
    # A process of its own, so that the peak is the reader's alone.
    cost = in_new_process("wb.read_yunikorn", f"assert wb.read_yunikorn({str(path)!r}).applications.height == {count}")
    return cost.code_s, cost.peak_bytes, path.stat().st_size


def sacct_s(count: int, folder: Path) -> float:
    """The least of two reads. Each job has four hosts and two steps."""
    path = folder / f"{count}.txt"
    with path.open("w") as file:
        file.write("JobID|JobName|User|Partition|State|Submit|Eligible|Start|End|ElapsedRaw|NodeList|AllocTRES\n")
        for number in range(count):
            submit = datetime(2025, 3, 3) + timedelta(seconds=7 * number)
            times = "|".join((submit + timedelta(seconds=later)).isoformat() for later in (0, 0, 60, 3660))
            hosts = f"gpu[{number % NODES:04}-{number % NODES + 3:04}]"
            rest = f"|job-{number}|user-{number % 500}|gpu|COMPLETED|{times}|3600|{hosts}|cpu=64,gres/gpu=32,node=4\n"
            file.writelines(f"{number}{step}{rest}" for step in ("", ".batch", ".0"))
    seconds, history = timed(lambda: wb.read_sacct(path, timezone="UTC"), repeats=2)
    assert history.applications.height == count
    return seconds


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        tenth_s, export_s = (sacct_s(count, Path(folder)) for count in (APPLICATIONS // 10, APPLICATIONS))
        quarter_s, quarter_bytes, _ = load(APPLICATIONS // 4, Path(folder))
        seconds, peak_bytes, file_bytes = load(APPLICATIONS, Path(folder))
    dump = f"a dump of {APPLICATIONS:,} applications ({file_bytes / 1e6:.0f} MB)"
    growth = {"Time": seconds / quarter_s, "Peak memory": peak_bytes / quarter_bytes}
    return [
        (f"Time to read {dump}", f"{seconds:.1f} s", "10 s", seconds <= 10),
        (f"Peak memory to read {dump}", f"{peak_bytes / 1e9:.2f} GB", "under 2 GB", peak_bytes < 2e9),
        *(
            (f"{figure} for 4 times the applications", f"{ratio:.1f} times", "at most 5 times", ratio <= 5)
            for figure, ratio in growth.items()
        ),
        (
            f"Time to read an export of {APPLICATIONS:,} jobs with their steps",
            f"{export_s:.1f} s",
            "3 s",
            export_s <= 3,
        ),
        ("Time for 10 times the jobs", f"{export_s / tenth_s:.1f} times", "at most 12 times", export_s <= 12 * tenth_s),
    ]


if __name__ == "__main__":
    print_figures(measure())
