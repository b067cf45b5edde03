"""The tables of a scheduler history."""

import polars as pl

from workbench.tables import UTC_TIME, Column, Schema

RESOURCES = ("memory_bytes", "vcores", "gpus")
FINISHED_STATES = ("Completed", "Failed", "Rejected", "Expired")
WAITING_STATES = ("New", "Accepted", "Pending")
RUNNING_STATES = ("Starting", "Running")
ENDING_STATES = ("Completing", "Failing", "Rejected")
RUN = ("application", "submit_time")
"""What tells one application from another, since IDs are reused."""

TABLES: dict[str, Schema] = {}


def _table(name: str, row: str, *columns: Column) -> Schema:
    TABLES[name] = Schema(f"history.{name}", row, *columns)
    return TABLES[name]


def _resources(prefix: str, meaning: str) -> tuple[Column, ...]:
    return (
        Column(f"{prefix}memory_bytes", pl.Int64, f"memory {meaning}"),
        Column(f"{prefix}vcores", pl.Float64, f"cores {meaning}"),
        Column(f"{prefix}gpus", pl.Float64, f"GPUs of any maker {meaning}"),
        Column(f"{prefix}other_resources", pl.String, f"other resources {meaning}, as a JSON object"),
    )


_TIME = Column("time", UTC_TIME, "when it was seen; null for a response that carries no time")
PARTITION = Column("partition", pl.String, "the partition, without a [cluster] prefix")
QUEUE = Column("queue", pl.String, "the queue's full path; Slurm's partition")
USER = Column("user", pl.String, "who submitted it")
APPLICATION = Column("application", pl.String, "the application or job ID, which may be reused")
SUBMIT_TIME = Column("submit_time", UTC_TIME, "when the application was submitted; with the ID, this identifies it")
NODE = Column("node", pl.String, "the node's name")
_ALLOCATION = Column("allocation", pl.String, "the allocation key; in Kubernetes, the pod's UID")
_SEEN = (
    Column("first_seen", UTC_TIME, "the first poll that held it"),
    Column("last_seen", UTC_TIME, "the last poll that held it"),
)
_QUOTAS = (
    *_resources("guaranteed_", "guaranteed; null if none"),
    *_resources("max_", "allowed; null if this queue sets no limit"),
    Column("max_applications", pl.Int64, "most applications that may run at once; null if unlimited"),
    Column("properties", pl.String, "the queue's properties, as a JSON object"),
)
_PARENT = Column("parent", pl.String, "the parent's full path; null for the root")
IS_LEAF = Column("is_leaf", pl.Boolean, "whether it takes applications; parents include their children's use")

_table(
    "applications",
    "an application or job, as last seen",
    APPLICATION,
    PARTITION,
    QUEUE,
    USER,
    Column("state", pl.String, "its last known state"),
    SUBMIT_TIME,
    Column("start_time", UTC_TIME, "when it first ran; null if it has not, or the release does not say"),
    Column("end_time", UTC_TIME, "when its work ended, which leaves out the 30 s of Completing"),
    Column("finish_time", UTC_TIME, "when the scheduler closed it"),
    Column("wait_s", pl.Float64, "from eligible_time, or else submit_time, to start_time; null across a restart"),
    Column("run_s", pl.Float64, "from start_time to end_time; Slurm's Elapsed"),
    Column("allocations", pl.Int64, "how many of its allocations were seen"),
    Column("nodes", pl.Int64, "how many nodes it is known to have used"),
    *_resources("", "held at its peak"),
    *_resources("used_", "held when last seen"),
    *_resources("pending_", "still asked for when last seen"),
    Column("gpu_seconds", pl.Float64, "the scheduler's own count of GPU time, from 1.6"),
    Column("groups", pl.String, "the user's groups, joined by commas; Slurm's account"),
    Column("name", pl.String, "Slurm's job name"),
    Column("message", pl.String, "why it was rejected"),
    *_SEEN,
    Column("eligible_time", UTC_TIME, "when Slurm's holds, dependencies and begin time first let it run"),
    Column("held_s", pl.Float64, "from submit_time to eligible_time, which is not queue wait"),
)
_table(
    "state_changes",
    "an application entering a state",
    Column("time", UTC_TIME, "when it did"),
    APPLICATION,
    SUBMIT_TIME,
    Column("state", pl.String, "the state entered"),
)
_table(
    "allocations",
    "a pod, or a Slurm job's share of one node",
    _ALLOCATION,
    APPLICATION,
    SUBMIT_TIME,
    PARTITION,
    QUEUE,
    USER,
    NODE,
    Column("start_time", UTC_TIME, "when it got its node: from events, or else narrowed down from polls"),
    Column("end_time", UTC_TIME, "when it left, found the same way; null if it still ran at the end"),
    *_resources("", "held"),
    Column("priority", pl.Int64, "its priority"),
    Column("placeholder", pl.Boolean, "whether it only holds a place for a gang member"),
    Column("request_time", UTC_TIME, "requestTime as reported"),
    Column("allocation_time", UTC_TIME, "allocationTime as reported, which is often the pod's creation time"),
    *_SEEN,
)
_table(
    "foreign_allocations",
    "a pod that another scheduler placed",
    _ALLOCATION,
    NODE,
    *_resources("", "held"),
    *_SEEN,
)
_table(
    "requests",
    "a pending request and one reason that the scheduler gave for it",
    _ALLOCATION,
    APPLICATION,
    SUBMIT_TIME,
    Column("request_time", UTC_TIME, "when it was asked for"),
    *_resources("", "asked for"),
    Column("message", pl.String, "why it could not be placed; null if the scheduler gave no reason"),
    Column("attempts", pl.Int64, "how often that happened"),
    *_SEEN,
)
_table(
    "job_steps",
    "a step of a Slurm job; it runs inside the job's allocations",
    APPLICATION,
    Column("step", pl.String, "batch, extern or a number"),
    Column("name", pl.String, "the step's name"),
    Column("state", pl.String, "its state"),
    Column("start_time", UTC_TIME, "when it started"),
    Column("end_time", UTC_TIME, "when it ended"),
    Column("host_list", pl.String, "its nodes, as Slurm writes them"),
    *_resources("", "held"),
)
_table(
    "clusters",
    "a start of the scheduler, for one partition",
    Column("start_time", UTC_TIME, "when the scheduler started, from 1.0"),
    Column("cluster", pl.String, "the cluster's name"),
    PARTITION,
    Column("version", pl.String, "the resource manager's build version"),
    *_SEEN,
)
_table(
    "partitions",
    "a partition at one poll",
    _TIME,
    PARTITION,
    Column("cluster", pl.String, "the cluster ID"),
    Column("state", pl.String, "its state"),
    Column("state_time", UTC_TIME, "when it entered that state"),
    Column("node_sorting", pl.String, "the node sorting policy"),
    Column("nodes", pl.Int64, "number of nodes, from 1.3"),
    Column("containers", pl.Int64, "number of allocations, from 1.3"),
    Column("applications", pl.Int64, "number of applications in any state"),
    Column("running_applications", pl.Int64, "of those, the running ones"),
    *_resources("", "in all"),
    *_resources("allocated_", "allocated"),
)
_table(
    "queues",
    "a queue at one poll",
    _TIME,
    PARTITION,
    QUEUE,
    _PARENT,
    IS_LEAF,
    Column("state", pl.String, "its state"),
    Column("running_applications", pl.Int64, "applications running, from 1.2"),
    Column("priority", pl.Int64, "the highest pending priority; null if nothing is pending"),
    *_resources("", "allocated"),
    *_resources("pending_", "asked for; null if not reported"),
    *_QUOTAS,
)
_table(
    "nodes",
    "a node at one poll",
    _TIME,
    PARTITION,
    NODE,
    Column("host", pl.String, "the host name, where given"),
    Column("rack", pl.String, "the rack, where given"),
    Column("schedulable", pl.Boolean, "whether it takes new allocations"),
    *_resources("", "in all"),
    *_resources("allocated_", "allocated"),
    *_resources("occupied_", "held by other schedulers' pods"),
    *_resources("available_", "free"),
    Column("attributes", pl.String, "its labels, as a JSON object"),
)
_table(
    "utilization",
    "the nodes whose use of one resource falls in one band",
    _TIME,
    PARTITION,
    Column("resource", pl.String, "the scheduler's name for the resource"),
    Column("bucket", pl.String, "the band, such as 10-20%"),
    Column("nodes", pl.Int64, "how many nodes"),
    Column("node_names", pl.List(pl.String), "which ones"),
)
_table(
    "cluster_utilization",
    "one resource of a partition, as 0.12 reports it",
    _TIME,
    PARTITION,
    Column("resource", pl.String, "the scheduler's name for the resource"),
    Column("total", pl.Float64, "capacity; memory in bytes and vcore in cores"),
    Column("used", pl.Float64, "allocated, in the same unit"),
)
_table(
    "usage",
    "what a user or group holds in one queue at one poll",
    _TIME,
    Column("kind", pl.String, "user or group"),
    Column("name", pl.String, "the user or group"),
    QUEUE,
    Column("running_applications", pl.Int64, "applications running in the queue and below it"),
    *_resources("", "held"),
)
_table(
    "history",
    "one of the scheduler's once-a-minute counts",
    Column("time", UTC_TIME, "when it counted"),
    Column("applications", pl.Int64, "applications running; null for a failed reading"),
    Column("containers", pl.Int64, "allocations running; null for a failed reading"),
)
_table(
    "events",
    "a scheduler event",
    Column("time", UTC_TIME, "when it happened"),
    Column("type", pl.String, "request, app, node, queue or user_group"),
    Column("object", pl.String, "the ID of the thing that changed"),
    Column("change", pl.String, "none, set, add or remove"),
    Column("detail", pl.String, "the scheduler's name for the change, such as APP_RUNNING"),
    Column("reference", pl.String, "the ID of a second thing involved"),
    Column("message", pl.String, "the scheduler's text"),
    *_resources("", "involved"),
    Column("instance", pl.String, "the scheduler process; it changes at a restart"),
    Column("event_id", pl.Int64, "its number in that process, where known"),
)
_table(
    "health_checks",
    "a health check at one poll, or the verdict on a config",
    _TIME,
    Column("name", pl.String, "its name, which other checks may share"),
    Column("description", pl.String, "what it checks"),
    Column("succeeded", pl.Boolean, "whether it passed"),
    Column("message", pl.String, "the diagnosis"),
)
_table(
    "metrics",
    "a Prometheus sample",
    _TIME,
    Column("metric", pl.String, "its name; the histograms named _milliseconds hold seconds"),
    Column("labels", pl.String, "its labels, as a JSON object"),
    Column("value", pl.Float64, "its value, as scraped"),
    Column("type", pl.String, "counter, gauge, histogram, summary or unknown"),
    Column("help", pl.String, "its description"),
)
_table(
    "stacks",
    "a frame of a goroutine's stack",
    _TIME,
    Column("goroutine", pl.Int64, "the goroutine's number"),
    Column("state", pl.String, "what it is doing"),
    Column("wait_s", pl.Float64, "how long it has been blocked, in whole minutes"),
    Column("depth", pl.Int64, "0 for the innermost frame"),
    Column("function", pl.String, "the function; 'created by ...' for the goroutine's origin"),
    Column("file", pl.String, "its source file"),
    Column("line", pl.Int64, "the line there"),
)
_table(
    "queue_configs",
    "a configured queue at one poll",
    _TIME,
    PARTITION,
    QUEUE,
    _PARENT,
    IS_LEAF,
    *_QUOTAS,
    Column("submit_acl", pl.String, "who may submit"),
    Column("admin_acl", pl.String, "who may administer"),
    Column("child_template", pl.String, "settings for queues created below it, as written, in JSON"),
    Column("partition_settings", pl.String, "on the root: node sorting, preemption and the like, in JSON"),
    Column("checksum", pl.String, "the config's checksum"),
)
_table(
    "queue_limits",
    "a configured limit on one user or group",
    _TIME,
    PARTITION,
    QUEUE,
    Column("kind", pl.String, "user or group"),
    Column("name", pl.String, "the user or group, or *"),
    *_resources("max_", "allowed; null if unlimited"),
    Column("max_applications", pl.Int64, "most applications that may run at once; null if unlimited"),
)
_table(
    "placement_rules",
    "a rule that picks an application's queue",
    _TIME,
    PARTITION,
    Column("position", pl.Int64, "the order in which rules are tried, from 0"),
    Column("rule", pl.String, "its name"),
    Column("settings", pl.String, "its parameters, filter and parent rule, in JSON"),
)
_table(
    "polls",
    "a state dump, or an attempt to take one",
    Column("time", UTC_TIME, "when"),
    Column("error", pl.String, "why it failed; null if it did not"),
)
GAPS = _table(
    "gaps",
    "a stretch that the history does not cover, or a restart",
    Column("kind", pl.String, "restart, polls, history or events"),
    Column("start_time", UTC_TIME, "the last thing known before it"),
    Column("end_time", UTC_TIME, "the first thing known after it"),
    Column("detail", pl.String, "what is missing"),
)

Tables = dict[str, pl.DataFrame]
"""Some of `TABLES`, by name."""
