"""Synthetic responses, written from the format's description."""

import json
from datetime import UTC, datetime, timedelta

import workbench as wb

T0 = datetime(2025, 3, 3, tzinfo=UTC)
GPU = "nvidia.com/gpu"


def ns(seconds):
    return 1_740_960_000 * 10**9 + round(seconds * 10**9)


def at(seconds):
    return T0 + timedelta(seconds=seconds)


def size(gpus=0, cores=0, gb=0, old=False):
    amounts = {"memory": gb * (1000 if old else 10**9), GPU: gpus, "vcore": round(cores * 1000)}
    amounts = {name: amount for name, amount in amounts.items() if amount}
    return "[" + " ".join(f"{name}:{amount}" for name, amount in amounts.items()) + "]" if old else amounts


def pod(key, node, owner, gpus=1, cores=4, gb=16, old=False):
    extra = {"uuid": f"uuid-{key}", "allocationTags": None, "partition": "default"} if old else {}
    place = {"allocationKey": key, "nodeId": node, "applicationId": owner, "priority": "0"}
    return place | {"resource": size(gpus, cores, gb, old)} | extra


def app(name, submit, log=(), pods=(), queue="root.a", user="ana", **more):
    """`log` holds pairs of seconds and state."""
    return {
        "applicationID": name,
        "partition": "default",
        "queueName": queue,
        "user": user,
        "submissionTime": ns(submit),
        "applicationState": log[-1][1] if log else "New",
        "stateLog": [{"time": ns(time), "applicationState": state} for time, state in log],
        "allocations": list(pods),
        **({"finishedTime": ns(log[-1][0])} if log and log[-1][1] == "Completed" else {}),
        **more,
    }


def ran(start, end=None):
    return [(start, "Running")] + ([] if end is None else [(end, "Completing"), (end + 30, "Completed")])


def dump(time, *applications, **sections):
    return {"timestamp": ns(time), "applications": list(applications), **sections}


def event(time, kind, subject, change=0, detail=0, reference="", gpus=0, message=""):
    codes = {"type": kind, "eventChangeType": change, "eventChangeDetail": detail}
    fields = codes | {"objectID": subject, "referenceID": reference, "message": message, "timestampNano": ns(time)}
    resource = {"resources": {GPU: {"value": gpus}}} if gpus else {}
    return {key: value for key, value in fields.items() if value} | {"resource": resource}


def batch(instance, lowest, events):
    return {"InstanceUUID": instance, "LowestID": lowest, "HighestID": lowest + len(events) - 1, "EventRecords": events}


def read(folder, *values, **options):
    path = folder / "responses.json"
    path.write_text("\n".join(json.dumps(value, indent=2) for value in values))
    return wb.read_yunikorn(path, **options)


def cluster(old, time=600):
    """One cluster's state dump in the shape of 0.12 or of 1.9, with only the facts that both can state."""
    pods = [pod("p1", "n1", "train", 4, 1.5, 64, old), pod("p2", "n2", "train", 4, 1.5, 64, old)]
    used, total = size(8, 3, 128, old), size(16, 64, 1024, old)
    application = {
        "applicationID": "train",
        "partition": "default",
        "queueName": "root.ml.vision",
        "submissionTime": ns(1) + 7,
        "applicationState": "Running",
        "usedResource": used,
        "allocations": pods,
    }
    nodes = [
        {"nodeID": each["nodeId"], "capacity": size(8, 32, 512, old), "allocated": each["resource"]}
        | {"available": size(4, 30.5, 448, old), "allocations": [each], "schedulable": True}
        | ({"occupied": "[]", "hostName": "", "rackName": ""} if old else {})
        for each in pods
    ]

    def queue(path, guaranteed, maximum, children):
        if old:
            capacities = {"capacity": guaranteed, "maxCapacity": maximum, "usedCapacity": used}
            short = {"queuename": path.split(".")[-1], "status": "Active", "properties": {}}
            return short | {"capacities": capacities, "queues": children or None}
        full = {"queuename": path, "status": "Active", "guaranteedResource": guaranteed, "maxResource": maximum}
        full |= {"allocatedResource": used, "children": children, "isLeaf": not children}
        return {key: value for key, value in full.items() if value} | {"currentPriority": -(2**31)}

    none = size(old=old)
    leaf = queue("root.ml.vision", size(4, old=old), none, [])
    root = queue("root", none, total, [queue("root.ml", none, size(12, gb=500, old=old), [leaf])])
    partition = {
        "name": "default",
        "clusterId": "mycluster",
        "state": "Active",
        "lastStateTransitionTime": "2025-03-03 05:30:00.000000123 +0530 IST m=+0.005" if old else ns(0) + 123,
        "capacity": {"capacity": total, "usedCapacity": used},
        "nodeSortingPolicy": {"type": "fair"},
        "applications": {"Running": 1, "total": 1},
    }
    counts = [(time - 60, "-1"), (time, "1")]
    sections = {
        "Timestamp": at(time).isoformat() if old else ns(time),
        "Partitions": [partition],
        "Applications": [application],
        "Nodes": [{"partitionName": "default", "nodesInfo": nodes}],
        "Queues": [{"partitionName": "default", "queues": root} if old else root | {"partition": "default"}],
        "ClusterInfo": [{"clusterName": "kubernetes", "partition": "default"}],
        "AppHistory": [{"timestamp": ns(when), "totalApplications": count} for when, count in counts],
        "ContainerHistory": [{"timestamp": ns(when), "totalContainers": "2"} for when, _ in counts],
        "LogLevel": "info",
    }
    return sections if old else {key[0].lower() + key[1:]: value for key, value in sections.items()}


def assert_same_tables(first, second):
    for name, table in first.tables.items():
        assert table.equals(second.tables[name]), f"{name}: {table}\n{second.tables[name]}"
