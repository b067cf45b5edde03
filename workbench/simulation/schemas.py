"""The tables of a result."""

import polars as pl

from workbench.tables import Column, Schema

_STEP = Column("step", pl.Int64, "the step's position in the workload as written, from 0")
_NAME = Column("name", pl.String, "the step's name, or its kind")
_ITERATION = Column("iteration", pl.Int64, "how many times the step has run before")
_WHAT = (
    _STEP,
    _NAME,
    Column("group", pl.String, "the name of the nearest named sequence, parallel, graph or loop around it"),
    Column("kind", pl.String, "flows, compute, or the collective"),
    Column("algorithm", pl.String, "the algorithm that ran"),
    Column("ranks", pl.Int64, "the number of ranks in a collective"),
    Column("bytes", pl.Float64, "a collective's buffer, or the sum over flows"),
)
_BANDWIDTHS = (
    Column("algbw_gbytes_per_s", pl.Float64, "bytes over duration, in 10^9 bytes a second"),
    Column("busbw_gbytes_per_s", pl.Float64, "a collective's bus bandwidth, as nccl-tests defines it"),
)
_LINK = (
    Column("link", pl.String, "the link's name"),
    Column("source", pl.String, "the node at one end"),
    Column("target", pl.String, "the node at the other end"),
    Column("tier", pl.String, "the link's tier"),
    Column("capacity_gbps", pl.Float64, "its rate in each direction"),
)

STEPS = Schema(
    "result.steps",
    "one run of a step",
    *_WHAT,
    _ITERATION,
    Column("start_s", pl.Float64, "when it started"),
    Column("finish_s", pl.Float64, "when its last transfer arrived"),
    Column("duration_s", pl.Float64, "the time between the two"),
    *_BANDWIDTHS,
)
STEP_TOTALS = Schema(
    "result.step_totals",
    "a step as written",
    *_WHAT,
    Column("runs", pl.Int64, "how often it ran"),
    Column("total_s", pl.Float64, "the time in all its runs"),
    Column("mean_s", pl.Float64, "the time in one"),
    *_BANDWIDTHS,
)
JOBS = Schema(
    "result.jobs",
    "a named part of the outermost parallel or graph",
    Column("job", pl.String, "the part's name, or its key in the graph"),
    Column("start_s", pl.Float64, "when it could start; the first time, if a loop repeats it"),
    Column("finish_s", pl.Float64, "when it ended; the last time, if a loop repeats it"),
)
FLOWS = Schema(
    "result.flows",
    "a flow, or one hop of a pipelined collective",
    Column("source", pl.String, "the sender"),
    Column("target", pl.String, "the receiver"),
    Column("bytes", pl.Float64, "the payload"),
    Column("start_s", pl.Float64, "when it started"),
    Column("finish_s", pl.Float64, "when its last byte arrived"),
    Column("fct_s", pl.Float64, "flow completion time, from its own start"),
    Column("rtt_us", pl.Float64, "twice the latency of its path, with no queueing"),
    _STEP,
    _NAME,
    _ITERATION,
)
LINKS = Schema(
    "result.links",
    "a row of fabric.links, in the same order",
    *_LINK,
    Column("forward_bytes", pl.Float64, "the job's bytes from source to target, with headers"),
    Column("reverse_bytes", pl.Float64, "the same from target to source"),
    Column("bytes", pl.Float64, "both together"),
    Column("utilization", pl.Float64, "the job's share of the busier direction's capacity over the whole job, 0 to 1"),
)
LINKS_AT = Schema(
    "result.links_at()",
    "a row of fabric.links at one instant",
    *_LINK,
    Column("forward_gbps", pl.Float64, "the job's rate from source to target"),
    Column("reverse_gbps", pl.Float64, "the same from target to source"),
    Column("utilization", pl.Float64, "the busier direction's rate over the capacity, 0 to 1"),
)
STEP_LINKS = Schema(
    "result.step_links",
    "a step and a link that it uses",
    _STEP,
    _LINK[0],
    _LINK[3],
    Column("bytes", pl.Float64, "bytes in the busier direction in one run, with headers"),
)
