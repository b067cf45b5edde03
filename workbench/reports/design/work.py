"""What a cluster runs, as the buying and oversubscription reports take it."""

from collections.abc import Mapping
from typing import Annotated, Any

import polars as pl
import pydantic

from workbench.errors import WorkbenchError
from workbench.files import is_path
from workbench.formats.format import HISTORY, JOB_TABLE
from workbench.formats.job_table import as_submissions
from workbench.formats.registry import role_of
from workbench.formats.validation import AnyCaseModel, Integer, Number
from workbench.reports.recipe import Slot
from workbench.reports.study_keys import one_of
from workbench.scheduler.history import SchedulerHistory
from workbench.simulation.job import described
from workbench.studies.cluster.host_choice import PLACEMENTS
from workbench.studies.cluster.stream import job_stream
from workbench.studies.design.mix import Work, is_mix, weighted
from workbench.wording import counted, listed, spoken
from workbench.workload.types import Workload

_Amount = Annotated[Number, pydantic.Field(ge=0)]
_Positive = Annotated[Number, pydantic.Field(gt=0)]


class _Stream(AnyCaseModel):
    days: _Positive | None = None
    load: _Positive | None = None
    sizes: str | dict[int, _Amount] | None = None


HISTORY_SLOT = Slot("history", (HISTORY, JOB_TABLE), needed=False)
CLUSTER_KEYS: dict[str, Any] = {
    "stream": _Stream,
    "placement": Annotated[str, one_of(PLACEMENTS, "placement rule")],
    "models": dict[str, _Amount],
    "failures": bool,
    "moments": Annotated[Integer, pydantic.Field(ge=2)],
    "gpu_price": _Amount,
    "kwh_price": _Amount,
    "years": _Positive,
}


def many_jobs(workload: Any, history: Any, stream: Mapping[str, Any] | None, hosts: int, seed: int) -> Work | None:
    """The stream, history, table of jobs or mix that the arguments give; None if they give one job, or nothing."""
    given = {"workload": workload, "history": history, "stream": stream}
    if len(named := [name for name, value in given.items() if value is not None]) > 1:
        raise WorkbenchError(f"Both {listed(named)} say what the cluster runs. Give one of them.")
    if stream is not None:
        return job_stream(hosts, seed=seed, **{key: value for key, value in stream.items() if value is not None})
    if history is not None or (is_path(workload) and role_of(workload) in HISTORY_SLOT.roles):
        return as_submissions(workload if history is None else history)
    is_several = is_mix(workload) and not isinstance(workload, Workload)
    return workload if is_several or isinstance(workload, SchedulerHistory | pl.DataFrame) else None


def work_in_words(work: Any) -> str:
    if is_mix(work):
        return listed(spoken(described(job)) for job, _ in weighted(work))
    if isinstance(work, SchedulerHistory):
        return f"{work.name} ({counted(work.applications.height, 'job')})"
    return "a table of jobs"
