"""Writes data/scheduler/: a synthetic week of a 32-host, 256-GPU cluster under YuniKorn. Nothing in it is measured.

A toy scheduler places made-up jobs minute by minute. Its state dumps go through the reader into a recording. On
Thursday the research queue's maximum is cut, on Wednesday the recorder is down for three hours, and on Saturday the
scheduler restarts. Hosts are named as in `wb.clos(hosts=32, hosts_per_leaf=8, gpus_per_host=8)`.
"""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import yaml

from workbench.formats.yunikorn.observations import Observations
from workbench.formats.yunikorn.recording import TOP_LEVEL, start_recording, write_part
from workbench.formats.yunikorn.responses import read_response

FOLDER = Path(__file__).parent.parent / "scheduler"
START_S = 1_740_960_000  # Monday 2025-03-03 00:00 UTC
DAY, POLL = 1440, 10  # All times are in minutes.
QUOTA_CHANGE, RESTART = 3 * DAY, 5 * DAY + 360
OUTAGE, DRAINED = range(2 * DAY + 125, 2 * DAY + 300), range(4 * DAY + 480, 4 * DAY + 1080)
HOSTS, GPU = 32, "nvidia.com/gpu"
NODE = np.array([8, 96, 1024])  # GPUs, cores, GB
# Queue: jobs a day, median minutes, pod counts, pod size, users.
JOBS = {
    "root.production.training": (6, 330, (4, 8), (8, 80, 800), ("pretrain", "finetune")),
    "root.production.inference": (14, 170, (1, 2), (2, 20, 200), ("serving", "evaluation")),
    "root.research": (24, 130, (1, 2, 4, 6), (8, 80, 800), ("vision", "speech", "language")),
    "root.analytics": (12, 60, (1, 2, 3), (0, 88, 256), ("etl",)),
}


@dataclass
class Job:
    name: str
    queue: str
    user: str
    pods: int
    size: np.ndarray
    submit: int
    minutes: int
    start: int | None = None
    hosts: list[int] = field(default_factory=list)
    obstacle: str = ""


def ns(minute: float) -> int:
    return int(START_S + minute * 60) * 10**9


def resource(size: np.ndarray) -> dict[str, int]:
    return {GPU: int(size[0]), "vcore": int(size[1]) * 1000, "memory": int(size[2]) * 10**9}


def quotas(minute: int) -> dict[str, tuple[int, int]]:
    """Guaranteed and maximum GPUs."""
    early = minute < QUOTA_CHANGE
    return {
        "root.production": (128, 224) if early else (176, 256),
        "root.production.training": (96, 192) if early else (144, 224),
        "root.production.inference": (32, 48),
        "root.research": (96, 160) if early else (48, 80),
    }


def config(minute: int) -> dict:
    def queue(path: str) -> dict:
        entry: dict = {"name": path.rpartition(".")[2]}
        if limits := quotas(minute).get(path):
            entry["resources"] = {"guaranteed": {GPU: limits[0]}, "max": {GPU: limits[1]}}
        return entry | ({"queues": list(map(queue, children(path)))} if children(path) else {})

    return {"partitions": [{"name": "default", "queues": [queue("root") | {"submitacl": "*"}]}]}


def children(path: str) -> list[str]:
    return [queue for queue in ("root.production", *JOBS) if queue.rpartition(".")[0] == path]


def make_jobs(random: np.random.Generator) -> list[Job]:
    jobs = []
    for queue, (per_day, median, pods, size, users) in JOBS.items():
        for day in np.repeat(range(7), per_day):
            submit = int(day * DAY + random.normal(780, 300) % DAY)
            user, minutes = str(random.choice(users)), int(random.lognormal(np.log(median), 0.5)) + 1
            jobs.append(Job("", queue, user, int(random.choice(pods)), np.array(size), submit, minutes))
    jobs.sort(key=lambda job: job.submit)
    for number, job in enumerate(jobs):
        job.name = f"{job.user}-{number:03d}"
    return jobs


def held(jobs: list[Job], queue: str) -> np.ndarray:
    return sum((job.size * job.pods for job in jobs if job.queue.startswith(queue)), np.zeros(3, int))


def try_to_start(job: Job, running: list[Job], free: np.ndarray, minute: int) -> None:
    """Gang-schedule on the first hosts that fit, blind to the network."""
    for queue, (_, most) in quotas(minute).items():
        if job.queue.startswith(queue) and held(running, queue)[0] + job.size[0] * job.pods > most:
            job.obstacle = "Not enough queue quota"
            return
    fits = [host for host in range(HOSTS) if (free[host] >= job.size).all() and schedulable(host, minute)]
    if len(fits) < job.pods:
        job.obstacle = f"Insufficient {GPU if job.size[0] else 'cpu'}"
        return
    job.start, job.hosts = minute, fits[: job.pods]
    free[job.hosts] -= job.size
    running.append(job)


def schedulable(host: int, minute: int) -> bool:
    return host != 21 or minute not in DRAINED


def application(job: Job, minute: int) -> dict:
    submitted = job.submit - 0.25
    log = [(submitted + 0.02, "Accepted")]
    entry = {"applicationID": job.name, "partition": "default", "queueName": job.queue, "user": job.user}
    pods = [
        {"allocationKey": f"{job.name}-{pod}", "resource": resource(job.size), "requestTime": ns(submitted)}
        for pod in range(job.pods)
    ]
    if job.start is None:
        entry["requests"] = [pod | {"allocationLog": [{"message": job.obstacle, "count": 1}]} for pod in pods]
        entry["pendingResource"] = resource(job.size * job.pods)
    else:
        log.append((job.start, "Running"))
        entry["maxUsedResource"] = resource(job.size * job.pods)
        if (end := job.start + job.minutes) <= minute:
            log += [(end - 0.5, "Completing"), (end, "Completed")]
            entry["finishedTime"] = ns(end)
        else:
            entry["usedResource"] = entry["maxUsedResource"]
            entry["allocations"] = [
                pod | {"nodeId": f"host{host}", "allocationTime": ns(submitted)}
                for pod, host in zip(pods, job.hosts, strict=True)
            ]
    states = [{"time": ns(time), "applicationState": state} for time, state in log]
    return entry | {"submissionTime": ns(submitted), "applicationState": log[-1][1], "stateLog": states}


def queue_state(path: str, running: list[Job], waiting: list[Job], minute: int) -> dict:
    state = {"queuename": path, "partition": "default", "status": "Active", "isLeaf": not children(path)}
    if limits := quotas(minute).get(path):
        state |= {"guaranteedResource": {GPU: limits[0]}, "maxResource": {GPU: limits[1]}}
    elif path == "root":
        state["maxResource"] = resource(NODE * HOSTS)
    return state | {
        "allocatedResource": resource(held(running, path)),
        "pendingResource": resource(held(waiting, path)),
        "runningApps": sum(job.queue.startswith(path) for job in running),
        "children": [queue_state(child, running, waiting, minute) for child in children(path)],
    }


def cluster_state(running: list[Job], waiting: list[Job], free: np.ndarray, minute: int) -> dict:
    capacity = {"capacity": resource(NODE * HOSTS), "usedCapacity": resource(held(running, "root"))}
    counts = {"Running": len(running), "total": len(running) + len(waiting)}
    nodes = [
        {"nodeID": f"host{host}", "schedulable": schedulable(host, minute), "capacity": resource(NODE)}
        | {"allocated": resource(NODE - free[host]), "available": resource(free[host])}
        for host in range(HOSTS)
    ]
    started = RESTART if minute >= RESTART else -DAY
    return {
        "timestamp": ns(minute),
        "clusterInfo": [{"clusterName": "synthetic", "partition": "default", "startTime": ns(started)}],
        "partitions": [{"name": "default", "state": "Active", "capacity": capacity, "applications": counts}],
        "queues": [queue_state("root", running, waiting, minute)],
        "nodes": [{"partitionName": "default", "nodesInfo": nodes}],
        "config": config(minute),
    }


def main() -> None:
    jobs, free = make_jobs(np.random.default_rng(5)), np.tile(NODE, (HOSTS, 1))
    running, waiting, ended, counts, seen = [], [], [], [], Observations()
    for minute in range(7 * DAY):
        for job in [job for job in running if job.start + job.minutes <= minute]:
            free[job.hosts] += job.size
            running = [other for other in running if other is not job]
            ended.append(job)
        waiting += [job for job in jobs if job.submit == minute]
        for job in waiting:
            try_to_start(job, running, free, minute)
        waiting = [job for job in waiting if job.start is None]
        if not RESTART - 5 < minute <= RESTART:
            totals = {"totalApplications": len(running), "totalContainers": sum(job.pods for job in running)}
            counts.append({"timestamp": ns(minute)} | totals)
        if minute % POLL == 0 and minute not in OUTAGE:
            applications = [application(job, minute) for job in running + waiting + ended]
            dump = cluster_state(running, waiting, free, minute) | {"applications": applications, "appHistory": counts}
            read_response(seen, json.dumps(dump), "the synthetic week")
            ended, counts = [], []

    shutil.rmtree(FOLDER / "week", ignore_errors=True)
    (FOLDER / "week").mkdir(parents=True)
    start_recording(FOLDER / "week")
    write_part(FOLDER / "week", seen.tables(), TOP_LEVEL)
    for name, minute in (("before", 0), ("after", QUOTA_CHANGE)):
        header = f"# Synthetic: the queue config of the example week {name} Thursday's change.\n"
        (FOLDER / f"queues-{name}.yaml").write_text(header + yaml.safe_dump(config(minute), sort_keys=False))


if __name__ == "__main__":
    main()
