"""Partitions, queues, nodes, usage, utilisation, counts and health."""

import re

from workbench.formats.yunikorn.applications import read_allocations
from workbench.formats.yunikorn.observations import Observations
from workbench.formats.yunikorn.values import (
    BYTES_PER_MB,
    MILLICORES_PER_CORE,
    Record,
    count,
    flag,
    folded,
    integer,
    items,
    json_text,
    name,
    partition_name,
    record,
    resources,
    text,
)

_NOTHING_PENDING = -(1 << 31)


def read_cluster(seen: Observations, cluster: Record) -> None:
    build = record(next(iter(items(cluster.get("rmBuildInformation"))), None))
    row = {
        "start_time": seen.instant(cluster.get("startTime")),
        "cluster": text(cluster.get("clusterName")),
        "partition": partition_name(cluster.get("partition")),
        "version": text(build.get("buildVersion")),
    }
    seen.add_sighting("clusters", row)


def read_partition(seen: Observations, partition: Record) -> None:
    capacity, states = folded(partition.get("capacity")), folded(partition.get("applications"))
    policy = partition.get("nodeSortingPolicy")
    prefix = re.match(r"\[(.+)\]", name(partition, "name"))
    row = {
        "partition": partition_name(partition["name"]),
        "cluster": text(partition.get("clusterId")) or (prefix[1] if prefix else None),
        "state": text(partition.get("state")),
        "state_time": seen.instant(partition.get("lastStateTransitionTime")),
        "node_sorting": text(policy.get("type") if isinstance(policy, dict) else policy),
        "nodes": count(partition.get("totalNodes")),
        "containers": count(partition.get("totalContainers")),
        "applications": count(states.get("total", 0)),
        "running_applications": count(states.get("running", 0)),
        **resources(capacity.get("capacity")),
        **resources(capacity.get("usedcapacity"), "allocated_"),
    }
    seen.add_snapshot("partitions", row)


def read_queue(seen: Observations, queue: Record, above: Record | None = None) -> None:
    """A queue and all below it. In the older tree of 0.12, names are short and resources are under `capacities`."""
    queue, older = folded(queue), folded(queue.get("capacities"))
    path = name(queue, "queuename")
    if above and not path.startswith(f"{above['queue']}."):
        path = f"{above['queue']}.{path}"
    children = items(queue.get("children") or queue.get("queues"))
    priority = integer(queue.get("currentpriority"))
    row = {
        "partition": partition_name(queue.get("partition")) or (above["partition"] if above else seen.partition),
        "queue": path,
        "parent": path.rpartition(".")[0] or None,
        "is_leaf": not children if older else flag(queue.get("isleaf")),
        "state": text(queue.get("status")),
        "running_applications": count(queue.get("runningapps")),
        "priority": None if priority == _NOTHING_PENDING else priority,
        **resources(older.get("usedcapacity", queue.get("allocatedresource"))),
        **(resources(queue["pendingresource"], "pending_") if "pendingresource" in queue else {}),
        **resources(older.get("capacity", queue.get("guaranteedresource")), "guaranteed_", None),
        **resources(older.get("maxcapacity", queue.get("maxresource")), "max_", None),
        "max_applications": count(queue.get("maxrunningapps")) or None,
        "properties": json_text(record(queue.get("properties"))),
    }
    seen.add_snapshot("queues", row)
    for child in children:
        read_queue(seen, record(child), row)


def read_node(seen: Observations, node: Record) -> None:
    row = {
        "node": name(node, "nodeID"),
        "host": text(node.get("hostName")),
        "rack": text(node.get("rackName")),
        "schedulable": flag(node.get("schedulable")),
        **resources(node.get("capacity")),
        **resources(node.get("allocated"), "allocated_"),
        **resources(node.get("occupied"), "occupied_"),
        **resources(node.get("available"), "available_"),
        "attributes": json_text(record(node.get("attributes"))),
    }
    seen.add_snapshot("nodes", row)
    read_allocations(seen, node.get("allocations"), {"node": row["node"]})
    for pod in map(record, items(node.get("foreignAllocations"))):
        foreign = {"allocation": name(pod, "allocationKey"), "node": row["node"], **resources(pod.get("resource"))}
        seen.add_sighting("foreign_allocations", foreign)


def read_usage(seen: Observations, usage: Record) -> None:
    kind = "user" if "userName" in usage else "group"
    queues = [record(usage.get("queues"))]
    for queue in filter(None, queues):
        row = {
            "kind": kind,
            "name": text(usage[f"{kind}Name"]),
            "queue": name(queue, "queuePath"),
            "running_applications": len(items(queue.get("runningApplications"))),
            **resources(queue.get("resourceUsage")),
        }
        seen.add_snapshot("usage", row)
        queues += map(record, items(queue.get("children")))


def read_utilization(seen: Observations, report: Record) -> None:
    """Bands of nodes for one resource, or 0.12's totals for each resource."""
    place = {"partition": partition_name(report.get("partition")) or seen.partition}
    for entry in map(record, items(report.get("utilization"))):
        if "bucketName" in entry:
            band = {
                "resource": text(report.get("type")),
                "bucket": name(entry, "bucketName"),
                "nodes": count(entry.get("numOfNodes", 0)),
                "node_names": sorted(filter(None, map(text, items(entry.get("nodeNames"))))),
            }
            seen.add_snapshot("utilization", place | band)
        else:
            resource = name(entry, "type")
            scale = {"memory": BYTES_PER_MB, "vcore": 1 / MILLICORES_PER_CORE}.get(resource, 1)
            amounts = {key: float(n * scale) for key in ("total", "used") if (n := count(entry.get(key))) is not None}
            seen.add_snapshot("cluster_utilization", place | {"resource": resource} | amounts)


def read_count(seen: Observations, sample: Record) -> None:
    if time := seen.instant(sample.get("timestamp")):
        applications, containers = count(sample.get("totalApplications")), count(sample.get("totalContainers"))
        seen.add("history", {"time": time, "applications": applications, "containers": containers})
    else:
        seen.warn("untimed-counts", "counts without a timestamp were skipped.")


def read_health(seen: Observations, report: Record) -> None:
    for check in map(record, items(report.get("HealthChecks"))):
        row = {
            "name": name(check, "Name"),
            "description": text(check.get("Description")),
            "succeeded": flag(check.get("Succeeded")),
            "message": text(check.get("DiagnosisMessage")),
        }
        seen.add_snapshot("health_checks", row)


def read_verdict(seen: Observations, verdict: Record) -> None:
    row = {"name": "Config validation", "succeeded": flag(verdict["allowed"]), "message": text(verdict.get("reason"))}
    seen.add_snapshot("health_checks", row)
