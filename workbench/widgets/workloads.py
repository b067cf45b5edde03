"""The workload that a widget is given, as an object or as the path of any file that holds one."""

import os

from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.formats.format import TRAINING
from workbench.formats.onex.scenario import read_workload
from workbench.formats.registry import workload_role
from workbench.formats.traces.reader import read_trace
from workbench.formats.training import read_training_step
from workbench.widgets.inputs import given_or_read
from workbench.widgets.terms import Memo, Term
from workbench.workload.types import Workload


def workload_term(memo: Memo, workload: Workload | PathLike) -> Term:
    role = workload_role(workload) if isinstance(workload, str | os.PathLike) else None
    if role is None:
        term = given_or_read(memo, "workload", workload, read_workload)
    elif role == TRAINING:
        term = given_or_read(memo, "workload", workload, read_training_step)
    else:
        term = given_or_read(memo, "trace", workload, read_trace).call("workload").named("workload")
    if not isinstance(memo.value(term), Workload):
        raise WorkbenchError(
            f"Expected a workload, not {type(workload).__name__}. Give one such as wb.all_reduce(...), or the path of "
            "an ONEx config, a training file or a trace."
        )
    return term
