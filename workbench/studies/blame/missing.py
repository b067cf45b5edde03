"""The evidence that was not given, and what each would settle."""

import polars as pl

from workbench.formats.slurm.sacct_text import EXPORT
from workbench.studies.blame.case import Case
from workbench.studies.blame.cause import Cause
from workbench.studies.blame.readings import Readings
from workbench.tables import Column, Schema
from workbench.wording import listed

MISSING = Schema(
    "diagnosis.missing",
    "a file or a fact that was not given; the most telling first",
    Column("file", pl.String, "what it is"),
    Column("would_show", pl.String, "the causes that only it shows"),
    Column("command", pl.String, "the command that gets it, or the argument that gives it"),
)
_ON_ETHERNET = {
    "cabling": ("the cabling now", "a slow, missing or moved cable", "lldpctl -f json, on each switch"),
    "earlier cabling": ("the cabling before, or the wiring plan", "a missing or moved cable", "the plan's cable list"),
    "counters": (
        "a run with no other job under its leaves",
        "what other jobs' traffic costs it",
        "sbatch --exclusive=topo, or a reservation",
    ),
}


def missing_evidence(case: Case, readings: Readings, causes: list[Cause]) -> pl.DataFrame:
    """Where the job ran comes first, and then what would settle the first cause that is only possible."""
    before, after, candidates = case.before.evidence, case.after.evidence, case.runs.candidates
    tested = set() if after.nccl_runs is None else set(after.nccl_runs["host_names"].explode(empty_as_null=False))
    has_sharp = case.after.model.uses_sharp or before.sharp_jobs is not None
    needed = next((cause.needs for cause in causes if cause.confidence == "possible"), None)
    wanted = {
        "job": (
            bool(candidates),
            f"the job's name in the history, which has {listed(candidates)}",
            "where it ran, and what ran beside it",
            f"job={next(iter(candidates), '')!r}",
        ),
        "hosts": (
            not case.is_placed and not candidates,
            "the job's hosts",
            "which faults it meets",
            'hosts="<its host list>"',
        ),
        "cabling": (
            after.fabric is None,
            "the cabling now",
            "a slow, missing or moved cable, and which jobs share links",
            "ibnetdiscover > ibnetdiscover.txt",
        ),
        "counters": (
            not readings.saw(case.after.run),
            "two timed readings of the port counters while the job runs",
            "other jobs' traffic" if readings.is_rise else "a flapping cable, and other jobs' traffic",
            "(date -Is; ibqueryerrors; ibqueryerrors --counters) > counters-1.txt",
        ),
        "nccl-tests": (
            len(tested) < len(case.after.hosts),
            "nccl-tests on pairs of the job's hosts",
            "a slow host",
            "srun -N 2 -w <two hosts> all_reduce_perf -b 1G -e 8G -f 2 >> pairs.log",
        ),
        "history": (
            not (case.before.run and case.after.run),
            "the scheduler's history of both runs",
            "fewer hosts, a scattered placement, and new neighbours",
            EXPORT,
        ),
        "earlier cabling": (
            before.fabric is None and after.fabric is not None,
            "the cabling before, or the topoconfig",
            "a missing or moved cable",
            "ibnetdiscover, from a backup",
        ),
        "SHARP": (
            has_sharp and after.sharp_jobs is None,
            "UFM's SHARP jobs",
            "a lost or shared streaming tree",
            "GET /ufmRest/app/sharp/resources/jobs",
        ),
        "workload": (
            not case.has_workload,
            "one step of the job, with its compute",
            "what each cause costs this job",
            "workload=<a training file, a trace, or a function of the ranks>",
        ),
        "tables": (
            before.forwarding is None or after.forwarding is None,
            "the forwarding tables of both days",
            "routes that collide, where routing is not adaptive",
            "dump_fts > fts.txt",
        ),
        "trace": (
            True,
            "a profiler's trace of a step on each day",
            "time lost outside the network: slow GPUs, input, storage, new code",
            "torch.profiler",
        ),
    }
    if case.cabling.network in ("roce", "adaptive-ethernet") and not case.cabling.nodes["guid"].count():
        # No counters or forwarding tables of Ethernet switches are read.
        wanted |= {key: (wanted[key][0], *row) for key, row in _ON_ETHERNET.items()}
        del wanted["tables"], wanted["SHARP"]
    keys = [key for key, row in wanted.items() if row[0] or key == needed]
    keys.sort(key=lambda key: (case.is_placed or key not in ("job", "hosts"), key != needed, key == "job"))
    return pl.DataFrame([wanted[key][1:] for key in keys], MISSING.dtypes, orient="row")
