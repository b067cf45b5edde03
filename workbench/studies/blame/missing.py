"""The evidence that was not given, and what each would settle."""

import polars as pl

from workbench.formats.slurm.sacct_text import EXPORT
from workbench.studies.blame.case import Case
from workbench.studies.blame.moving import steps_of
from workbench.studies.blame.readings import Readings
from workbench.studies.blame.scenario import uses_sharp
from workbench.tables import Column, Schema

MISSING = Schema(
    "diagnosis.missing",
    "a file that was not given; the most telling first",
    Column("file", pl.String, "what it is"),
    Column("would_show", pl.String, "the causes that only it shows"),
    Column("command", pl.String, "how to get it"),
)
COUNTERS_COMMAND = "(date -Is; ibqueryerrors; ibqueryerrors --counters) > counters-1.txt"


def missing_evidence(case: Case, readings: Readings) -> pl.DataFrame:
    before, after = case.before.evidence, case.after.evidence
    has_rates = readings.traffic is not None and readings.traffic["utilization"].count() > 0
    tested = set() if after.nccl_runs is None else set(after.nccl_runs["host_names"].explode(empty_as_null=False))
    has_sharp = any(map(uses_sharp, steps_of(case.after.workload))) or before.sharp_jobs is not None
    wanted = [
        (
            after.fabric is None,
            "the cabling now",
            "a slow, missing or moved cable",
            "ibnetdiscover > ibnetdiscover.txt",
        ),
        (
            readings.is_diluted or not has_rates,
            "two timed readings of the port counters while the job runs",
            "other jobs' traffic" if readings.is_rise else "a flapping cable, and other jobs' traffic",
            COUNTERS_COMMAND,
        ),
        (
            len(tested) < len(case.after.hosts),
            "nccl-tests on pairs of the job's hosts",
            "a slow host",
            "srun -N 2 -w <two hosts> all_reduce_perf -b 1G -e 8G -f 2 >> pairs.log",
        ),
        (
            case.before.run is None,
            "the scheduler's history of both runs",
            "a scattered placement, and new neighbours",
            EXPORT,
        ),
        (
            before.fabric is None and after.fabric is not None,
            "the cabling before, or the topoconfig",
            "a missing or moved cable",
            "ibnetdiscover, from a backup",
        ),
        (
            has_sharp and after.sharp_jobs is None,
            "UFM's SHARP jobs",
            "a lost or shared streaming tree",
            "GET /ufmRest/app/sharp/resources/jobs",
        ),
        (
            before.forwarding is None or after.forwarding is None,
            "the forwarding tables of both days",
            "routes that collide, where routing is not adaptive",
            "dump_fts > fts.txt",
        ),
        (
            True,
            "a profiler's trace of a step on each day",
            "time lost outside the network: slow GPUs, input, storage, new code",
            "torch.profiler",
        ),
    ]
    return pl.DataFrame([row[1:] for row in wanted if row[0]], MISSING.dtypes, orient="row")
