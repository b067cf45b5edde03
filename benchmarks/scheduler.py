"""Time and memory to read a synthetic state dump, and how they grow with the number of applications."""

import json
import tempfile
from pathlib import Path

from benchmarks.figures import Figure, print_figures
from benchmarks.timing import in_new_process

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


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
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
    ]


if __name__ == "__main__":
    print_figures(measure())
