"""What to simulate, from a config or a fabric and a choice of workload."""

from collections.abc import Iterable, Mapping
from os import PathLike as PathObject
from typing import Any

from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric
from workbench.fabric.lint import lint_fabric
from workbench.fabric.placement import PLACEMENTS, place_ranks
from workbench.files import PathLike, as_path
from workbench.formats.fabrics import is_onex_file, read_fabric
from workbench.formats.format import TRACE, TRAINING, is_folder
from workbench.formats.registry import workload_role
from workbench.formats.traces.reader import read_trace
from workbench.formats.training import read_training_step
from workbench.notices import assumption, warning
from workbench.onex.experiment import Experiment
from workbench.routing.modes import Routing
from workbench.simulation.job import Job, as_job, described
from workbench.transport import Transport
from workbench.wording import counted, listed
from workbench.workload import collectives
from workbench.workload.compose import compute, sequence
from workbench.workload.types import Workload

WorkloadChoice = Workload | PathLike | list[PathLike] | Mapping[str, Any] | None
"""A workload, the files of one, a dict that chooses files or one collective, or None for the config's own."""

_FILE_KEYS = ("files", "ranks", "placement")
_KEYS = ("collective", "size", "algorithm", "compute_s", *_FILE_KEYS)
_ABOUT_THE_CHOICE = ("stand-in-workload", "unreachable-endpoints")  # These go with the workload that they describe.
# An all-to-all has a flow for each pair of ranks.
MOST_DEFAULT_ALL_TO_ALL_RANKS = 256
_ONEX_OPTIONS = ("link_gbps", "latency_us", "split_scatter")
_NOTHING = compute(0)


def read_job(
    config: Job | Fabric | PathLike,
    workload: WorkloadChoice = None,
    transport: Transport | str | None = None,
    *,
    routing: Routing | None = None,
    seed: int | None = None,
    collective: str = "all_reduce",
    without: Iterable[str] = (),
    **options: Any,
) -> Job:
    """A fabric and what runs on it.

    Args:
        config: A job, a fabric, or any file that `wb.read_fabric` reads. An ONEx config may bring its own workload.
        workload: A workload; a training file, or a trace's files or folder; or a dict with any of `collective`,
            `size`, `ranks`, `algorithm`, `placement` and `compute_s`. A dict with `files` also takes `placement`, and
            `ranks` for a trace that omits its job's size.
        transport, routing, seed: As in `wb.Job`.
        collective: What runs if neither the config nor `workload` names anything.
        without: Endpoints to give no rank, besides those that are cut off.
        options: As for `read_fabric`.

    Returns:
        A `wb.Job`, for `wb.simulate` or any study.

    >>> wb.read_job(wb.clos(16), "data/training/two-layers.simai.txt").description
    'SimAI trace of 16 ranks, with 14 operations'
    """
    source = as_source(config, **options)
    job = as_job(source if isinstance(source, Job) else Job(source, _NOTHING), None, routing, transport, seed)
    if workload is None and job.workload is not _NOTHING:
        return job
    notices = [notice for notice in job._given["warnings"] if notice.code not in _ABOUT_THE_CHOICE]
    if isinstance(workload, Workload):
        return job.replace(workload=workload, warnings=notices)
    fabric, choice = job.fabric, _given(workload)
    if workload is None:
        text = "No workload was given, so one collective stands in for the real job."
        notices.append(assumption("stand-in-workload", text, "Give workload=, such as a training file."))
    if unusable := sorted({*without, *lint_fabric(fabric).filter(check="cut_off")["node"]}):
        what = "job" if "files" in choice else "collective"
        text = f"The {what} leaves out {counted(len(unusable), 'unreachable endpoint')}: {listed(unusable)}."
        notices.append(warning("unreachable-endpoints", text, "wb.lint_fabric lists the faults."))
    placement = choose(choice.get("placement", "packed"), PLACEMENTS, "placement")
    if len(fabric.endpoints) - len(unusable) < 2:
        raise WorkbenchError(f"{fabric.name} has no endpoint that can reach another. Add hosts or cables to it.")
    left_out = set(unusable)
    usable = [each for each in place_ranks(fabric, len(fabric.endpoints), placement) if each not in left_out]
    if "files" in choice:
        chosen, description = _from_files(fabric, choice, usable)
    else:
        chosen = _collective(fabric, {"collective": collective} | choice, usable)
        description = described(chosen) + ", as a stand-in" * (workload is None)
    return job.replace(workload=chosen, description=description, warnings=notices)


def as_source(config: Job | Fabric | PathLike, **options: Any) -> Job | Fabric:
    """What a config itself says: a job if it has a workload or a background load, and otherwise a fabric."""
    given = {name: value for name, value in options.items() if value is not None}
    network = given.pop("network", None)
    if not isinstance(config, Job | Fabric):
        config = _onex_job(config, given) if is_onex_file(config) else read_fabric(config, **given)
    elif given:
        raise WorkbenchError(f"{' and '.join(given)} can only be set for a file. Build the fabric with it instead.")
    if network is None:
        return config
    fabric = as_fabric(config).replace(network=network)
    return config.replace(fabric=fabric) if isinstance(config, Job) else fabric


def as_fabric(config: Job | Fabric | PathLike, **options: Any) -> Fabric:
    if not isinstance(config, Job | Fabric):
        return read_fabric(config, **{name: value for name, value in options.items() if value is not None})
    source = as_source(config, **options)
    return source.fabric if isinstance(source, Job) else source


def _onex_job(path: PathLike, options: dict[str, Any]) -> Job | Fabric:
    if unknown := [name for name in options if name not in _ONEX_OPTIONS]:
        raise WorkbenchError(f"{path} is an ONEx config, which takes {listed(_ONEX_OPTIONS)}, not {listed(unknown)}.")
    experiment = Experiment(path, **options)
    try:
        fabric = experiment.fabric
    except WorkbenchError:  # Its advice is for scripts that send a config in parts.
        raise WorkbenchError(f"{path} has no fabric and no hosts. Give a whole config.") from None
    if experiment.has_workload:
        return experiment.job
    return fabric if experiment.background is None else Job(fabric, _NOTHING, background=experiment.background)


def _given(choice: object) -> dict[str, Any]:
    if isinstance(choice, str | PathObject | list | tuple):
        return {"files": choice}
    if not isinstance(choice, Mapping | None):
        raise WorkbenchError(f"Expected a workload, a file or a dict such as {{'size': '1GB'}}, not {choice!r}.")
    return {choose(key, _KEYS, "workload key"): value for key, value in (choice or {}).items() if value is not None}


def _from_files(fabric: Fabric, choice: dict[str, Any], usable: list[str]) -> tuple[Workload, str]:
    """A training step or a trace on the first usable endpoints, and its description."""
    paths = list(choice["files"]) if isinstance(choice["files"], list | tuple) else [choice["files"]]
    role = TRACE if len(paths) != 1 or is_folder(paths[0]) else workload_role(paths[0])
    is_training = role == TRAINING
    if role is None:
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
    algorithm = choose(
        choice.get("algorithm", "auto" if "auto" in algorithms else "direct"), algorithms, f"{kind} algorithm"
    )
    count = choice.get(
        "ranks", min(len(usable), MOST_DEFAULT_ALL_TO_ALL_RANKS) if kind == "all_to_all" else len(usable)
    )
    options = {"algorithm": algorithm} if len(algorithms) > 1 else {}
    step = getattr(collectives, kind)(place_ranks(fabric, count, usable), choice.get("size", "1GiB"), **options)
    return sequence(compute(choice["compute_s"]), step) if "compute_s" in choice else step
