"""How full queues and nodes were."""

import polars as pl

from workbench.checks import number
from workbench.errors import choose
from workbench.scheduler.history import SchedulerHistory, check_history, lineage
from workbench.scheduler.schemas import IS_LEAF, NODE, PARTITION, QUEUE, RESOURCES
from workbench.tables import UTC_TIME, Column, Schema
from workbench.units import parse_size

_TIME = Column("time", UTC_TIME, "the poll")
_RESOURCE = Column("resource", pl.String, "gpus, vcores or memory_bytes, which is the unit of the amounts")
_QUEUE_COLUMNS = (
    PARTITION,
    QUEUE,
    IS_LEAF,
    _RESOURCE,
    Column("used", pl.Float64, "allocated"),
    Column("pending", pl.Float64, "asked for and not yet allocated"),
    Column("guaranteed", pl.Float64, "guaranteed; null if nothing is"),
    Column("maximum", pl.Float64, "the tightest limit of the queue and those above it; null if none"),
)
QUEUE_USE = Schema("wb.queue_use()", "a queue at one poll", _TIME, *_QUEUE_COLUMNS)
QUEUE_TREE = Schema(
    "wb.queue_tree()", "a queue, after its parent", Column("depth", pl.Int64, "0 for the root"), *_QUEUE_COLUMNS
)
NODE_USE = Schema(
    "wb.node_use()",
    "a node at one poll",
    _TIME,
    NODE,
    _RESOURCE,
    Column("capacity", pl.Float64, "what the node has"),
    Column("used", pl.Float64, "held by any scheduler's pods"),
    Column("utilization", pl.Float64, "used over capacity; null if the node has none"),
)
STRANDED_GPUS = Schema(
    "wb.stranded_gpus()",
    "a node with GPUs at one poll",
    _TIME,
    NODE,
    Column("gpus", pl.Float64, "GPUs in the node"),
    Column("free_gpus", pl.Float64, "those not allocated"),
    Column("stranded_gpus", pl.Float64, "of those, the ones that no pod could use"),
    Column("cause", pl.String, "unschedulable, vcores or memory; null if none is stranded"),
)


def queue_use(history: SchedulerHistory, resource: str | None = None) -> pl.DataFrame:
    """Each queue's use against its guarantee and maximum, at every poll.

    Args:
        history: From `read_yunikorn`.
        resource: `"gpus"`, `"vcores"` or `"memory_bytes"`; by default GPUs, or cores if the cluster has none.

    Returns:
        A row per queue and poll, in units of that resource.

    Example:
        >>> use = wb.queue_use(wb.read_yunikorn("data/scheduler/week"))
        >>> use.filter(queue="root.research")["used"].max()
        160.0
    """
    resource = _resource(history, resource)
    table = _quotas(history.queues, resource).with_columns(
        used=resource, pending=pl.col(f"pending_{resource}").fill_null(0)
    )
    return QUEUE_USE.arrange(table).select(list(QUEUE_USE.dtypes)).sort("partition", "queue", "time")


def queue_tree(history: SchedulerHistory, resource: str | None = None) -> pl.DataFrame:
    """The queue hierarchy with use and quotas at the last poll, or as configured if only a config was read.

    Args:
        history: From `read_yunikorn`.
        resource: `"gpus"`, `"vcores"` or `"memory_bytes"`; by default GPUs, or cores if the cluster has none.

    Returns:
        A row per queue, each parent before its children, with its `depth`.

    Example:
        >>> wb.queue_tree(wb.read_yunikorn("data/scheduler/week")).select("queue", "depth").row(0)
        ('root', 0)
    """
    resource = _resource(history, resource)
    table = last_poll(queue_use(history, resource))
    if table.is_empty():
        table = _quotas(last_poll(history.queue_configs), resource)
    path = pl.col("queue").str.split(".")
    tree = QUEUE_TREE.arrange(table.with_columns(depth=path.list.len() - 1))
    return tree.select(list(QUEUE_TREE.dtypes)).sort("partition", path)


def node_use(history: SchedulerHistory, resource: str | None = None) -> pl.DataFrame:
    """How full each node was at every poll.

    Args:
        history: From `read_yunikorn`.
        resource: `"gpus"`, `"vcores"` or `"memory_bytes"`; by default GPUs, or cores if the cluster has none.

    Returns:
        A row per node and poll, with its `capacity`, what is `used`, and their ratio as `utilization`.

    Example:
        >>> wb.node_use(wb.read_yunikorn("data/scheduler/week"))["utilization"].max()
        1.0
    """
    resource = _resource(history, resource)
    used = pl.col(f"allocated_{resource}") + pl.col(f"occupied_{resource}")
    share = pl.when(pl.col(resource) > 0).then(used / pl.col(resource))
    table = history.nodes.with_columns(resource=pl.lit(resource), capacity=resource, used=used, utilization=share)
    return NODE_USE.arrange(table).select(list(NODE_USE.dtypes))


def stranded_gpus(
    history: SchedulerHistory, *, vcores_per_gpu: float | None = None, memory_per_gpu: float | str | None = None
) -> pl.DataFrame:
    """Free GPUs that no pod could use, because their node is unschedulable or has run out of cores or memory.

    By default a GPU needs the median cores and memory per GPU of the history's GPU allocations. If there are none,
    a GPU is stranded only once its node has no cores or no memory left.

    Args:
        history: From `read_yunikorn`.
        vcores_per_gpu: The cores that a GPU needs.
        memory_per_gpu: The memory that a GPU needs, in bytes or as text such as `"64GiB"`.

    Returns:
        A row per GPU node and poll, with its `free_gpus`, `stranded_gpus` and the `cause`.

    Example:
        >>> stranded = wb.stranded_gpus(wb.read_yunikorn("data/scheduler/week"), memory_per_gpu="1PB")
        >>> (stranded["stranded_gpus"] == stranded["free_gpus"]).all()
        True
    """
    check_history(history)
    per_gpu = (pl.col("vcores", "memory_bytes") / pl.col("gpus")).median().fill_null(0)
    vcores, memory_bytes = history.allocations.filter(pl.col("gpus") > 0).select(per_gpu).row(0)
    vcores = vcores if vcores_per_gpu is None else number(vcores_per_gpu, "vcores_per_gpu")
    memory_bytes = memory_bytes if memory_per_gpu is None else parse_size(memory_per_gpu)
    free = pl.col("available_gpus").clip(0)
    # The small terms keep a need of 0 finite, and an exact fit from rounding down.
    by_vcores, by_memory = (
        (pl.col(f"available_{resource}").clip(0) / max(need, 1e-9) + 1e-9).floor()
        for resource, need in (("vcores", vcores), ("memory_bytes", memory_bytes))
    )
    stranded = free - pl.min_horizontal(free, by_vcores, by_memory) * pl.col("schedulable")
    cause = (
        pl.when(~pl.col("schedulable"))
        .then(pl.lit("unschedulable"))
        .when(by_vcores <= by_memory)
        .then(pl.lit("vcores"))
        .otherwise(pl.lit("memory"))
    )
    return history.nodes.filter(pl.col("gpus") > 0).select(
        "time", "node", "gpus", free_gpus=free, stranded_gpus=stranded, cause=pl.when(stranded > 0).then(cause)
    )


def last_poll(table: pl.DataFrame) -> pl.DataFrame:
    """The rows with the latest time, or all of them if none has a time."""
    return table.filter(pl.col("time").eq_missing(pl.col("time").max()))


def with_ancestors(table: pl.DataFrame) -> pl.DataFrame:
    """A row for each queue on the path from the root down to `queue`, as `ancestor`."""
    lines = [(queue, ancestor) for queue in table["queue"].drop_nulls().unique() for ancestor in lineage(queue)]
    return table.join(pl.DataFrame(lines, {"queue": pl.String, "ancestor": pl.String}, orient="row"), on="queue")


def _resource(history: SchedulerHistory, resource: str | None) -> str:
    check_history(history)
    if resource is not None:
        return choose(resource, RESOURCES, "resource")
    amounts = pl.col("gpus", "guaranteed_gpus", "max_gpus")
    tables = (history.nodes.select("gpus"), history.queues.select(amounts), history.queue_configs.select("^.*_gpus$"))
    return "gpus" if any(column.sum() for table in tables for column in table) else "vcores"


def _quotas(queues: pl.DataFrame, resource: str) -> pl.DataFrame:
    key = ("time", "partition", "queue")
    limits = queues.select("time", "partition", ancestor="queue", maximum=f"max_{resource}")
    inherited = (
        with_ancestors(queues.select(key))
        .join(limits, on=("time", "partition", "ancestor"), nulls_equal=True)
        .group_by(key)
        .agg(pl.min("maximum"))
    )
    quotas = queues.join(inherited, on=key, how="left", nulls_equal=True)
    return quotas.with_columns(resource=pl.lit(resource), guaranteed=f"guaranteed_{resource}")
