"""What to simulate, from a config or a fabric and a choice of workload."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike as PathObject
from typing import Any

from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric
from workbench.fabric.lint import lint_fabric
from workbench.fabric.placement import PLACEMENTS, place_ranks
from workbench.files import PathLike, as_path
from workbench.formats.fabrics import is_onex_file, read_fabric
from workbench.formats.format import is_folder
from workbench.formats.traces.reader import read_trace
from workbench.formats.training import read_training_step
from workbench.formats.workloads import is_training_file, is_workload_file
from workbench.onex.experiment import Experiment
from workbench.transport import Transport
from workbench.wording import counted, listed
from workbench.workload import collectives
from workbench.workload.background import Background
from workbench.workload.compose import compute, sequence
from workbench.workload.training.step import TrainingStep
from workbench.workload.types import Sequence, Workload

WorkloadChoice = Workload | PathLike | list[PathLike] | Mapping[str, Any] | None
"""A workload, the files of one, a dict that chooses files or one collective, or None for the config's own."""

_FILE_KEYS = ("files", "ranks", "placement")
_KEYS = ("collective", "size", "algorithm", "compute_s", *_FILE_KEYS)
# An all-to-all has a flow for each pair of ranks.
MOST_DEFAULT_ALL_TO_ALL_RANKS = 256


@dataclass(frozen=True)
class Job:
    """What `wb.read_job` returns: the arguments of `wb.simulate`, and what was assumed in choosing them.

    Attributes:
        fabric, workload, background: To pass to `wb.simulate` or a study.
        description: The workload in a few words.
        warnings: What was assumed or left out.

    Example:
        >>> job = wb.read_job("data/small.onex.yaml")
        >>> result = wb.simulate(job.fabric, job.workload, background=job.background)
        >>> job.description
        "the config's own"
    """

    fabric: Fabric
    workload: Workload
    background: Background | None
    description: str
    warnings: list[str]


def read_job(
    config: Fabric | PathLike,
    workload: WorkloadChoice = None,
    transport: Transport | str | None = None,
    *,
    collective: str = "all_reduce",
    without: Iterable[str] = (),
    **options: Any,
) -> Job:
    """A fabric and what runs on it.

    Args:
        config: A fabric, or any file that `wb.read_fabric` reads. An ONEx config may bring its own workload.
        workload: A workload; a training file, or a trace's files or folder; or a dict with any of `collective`,
            `size`, `ranks`, `algorithm`, `placement` and `compute_s`. A dict with `files` also takes `placement`, and
            `ranks` for a trace that omits its job's size.
        transport: Replaces an ONEx config's own.
        collective: What runs if neither the config nor `workload` names anything.
        without: Endpoints to give no rank, besides those that are cut off.
        options: As for `read_fabric`.

    Returns:
        A `wb.Job`, with `fabric`, `workload`, `background`, `description` and `warnings`.

    >>> wb.read_job(wb.clos(16), "data/training/two-layers.simai.txt").description
    'SimAI trace of 16 ranks, with 14 operations'
    """
    background = None
    if not isinstance(config, Fabric) and is_onex_file(config):
        experiment = Experiment(config, transport=transport, **options)
        try:
            config, background = experiment.fabric, experiment.background
        except WorkbenchError:  # Its advice is for scripts that send a config in parts.
            raise WorkbenchError(f"{config} has no fabric and no hosts. Give a whole config.") from None
        if workload is None and experiment.has_workload:
            return Job(config, experiment.workload, background, "the config's own", experiment.warnings)
        options = {}
    fabric = as_fabric(config, **options)
    warnings, stand_in = fabric.warnings, workload is None
    if stand_in:
        warnings.append("No workload was given, so one collective stands in for the real job.")
    if isinstance(workload, Workload):
        return Job(fabric, workload, background, described(workload), warnings)
    choice = _given(workload)
    if unusable := sorted({*without, *lint_fabric(fabric).filter(check="cut_off")["node"]}):
        what = "job" if "files" in choice else "collective"
        warnings.append(f"The {what} leaves out {counted(len(unusable), 'unreachable endpoint')}: {listed(unusable)}.")
    placement = choose(choice.get("placement", "packed"), PLACEMENTS, "placement")
    if len(fabric.endpoints) - len(unusable) < 2:
        raise WorkbenchError(f"{fabric.name} has no endpoint that can reach another. Add hosts or cables to it.")
    left_out = set(unusable)
    usable = [each for each in place_ranks(fabric, len(fabric.endpoints), placement) if each not in left_out]
    if "files" in choice:
        workload, description = _from_files(fabric, choice, usable)
        return Job(fabric, workload, background, description, warnings)
    workload = _collective(fabric, {"collective": collective} | choice, usable)
    return Job(fabric, workload, background, described(workload) + ", as a stand-in" * stand_in, warnings)


def as_fabric(config: Fabric | PathLike, **options: Any) -> Fabric:
    given = {name: value for name, value in options.items() if value is not None}
    if not isinstance(config, Fabric):
        return read_fabric(config, **given)
    if given:
        raise WorkbenchError(f"{' and '.join(given)} can only be set for a file. Build the fabric with it instead.")
    return config


def described(workload: Workload) -> str:
    if isinstance(workload, Sequence) and workload.step_count <= 2:
        return ", then ".join(map(described, workload.parts))
    if isinstance(workload, TrainingStep):
        return f"a training step of {workload.describe()}"
    return counted(workload.step_count, "step") if workload.parts else workload.describe()


def _given(choice: object) -> dict[str, Any]:
    if isinstance(choice, str | PathObject | list | tuple):
        return {"files": choice}
    if not isinstance(choice, Mapping | None):
        raise WorkbenchError(f"Expected a workload, a file or a dict such as {{'size': '1GB'}}, not {choice!r}.")
    return {choose(key, _KEYS, "workload key"): value for key, value in (choice or {}).items() if value is not None}


def _from_files(fabric: Fabric, choice: dict[str, Any], usable: list[str]) -> tuple[Workload, str]:
    """A training step or a trace on the first usable endpoints, and its description."""
    paths = list(choice["files"]) if isinstance(choice["files"], list | tuple) else [choice["files"]]
    is_training = len(paths) == 1 and is_training_file(paths[0])
    if len(paths) == 1 and not is_folder(paths[0]) and not is_workload_file(paths[0]):
        raise WorkbenchError(
            f"{paths[0]} is neither a training file, which has a model with its layers or config, nor a Chakra, "
            "PyTorch profiler or SimAI trace."
        )
    takes = ("files", "placement") if is_training else _FILE_KEYS
    if others := [key for key in choice if key not in takes]:
        source = "training file" if is_training else "trace"
        raise WorkbenchError(f"{listed(others)} cannot be set for a {source}, which says itself what runs.")

    def endpoints(count: int) -> list[str]:
        if count > len(usable):
            raise WorkbenchError(
                f"{as_path(paths[0]).name} needs {counted(count, 'GPU')}, but {fabric.name} has only "
                f"{counted(len(usable), 'usable endpoint')}. Use a larger fabric, or a smaller job."
            )
        return usable[:count]

    if is_training:
        step = read_training_step(paths[0])
        return step.placed(endpoints(step.gpus)), described(step)
    trace = read_trace(*paths, ranks=choice.get("ranks"))
    return trace.workload(endpoints(trace.ranks) if trace.ranks else None), trace.describe()


def _collective(fabric: Fabric, choice: dict[str, Any], usable: list[str]) -> Workload:
    kind = choose(str(choice["collective"]).replace("-", "_"), collectives.ALGORITHMS, "collective")
    algorithms = collectives.ALGORITHMS[kind]
    algorithm = choose(choice.get("algorithm", algorithms[0]), algorithms, f"{kind} algorithm")
    count = choice.get(
        "ranks", min(len(usable), MOST_DEFAULT_ALL_TO_ALL_RANKS) if kind == "all_to_all" else len(usable)
    )
    options = {"algorithm": algorithm} if len(algorithms) > 1 else {}
    step = getattr(collectives, kind)(place_ranks(fabric, count, usable), choice.get("size", "1GiB"), **options)
    return sequence(compute(choice["compute_s"]), step) if "compute_s" in choice else step
