"""What to simulate, from a config or a fabric and a choice of workload."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric
from workbench.fabric.lint import lint_fabric
from workbench.fabric.placement import PLACEMENTS, place_ranks
from workbench.files import PathLike
from workbench.formats.fabrics import is_onex_file, read_fabric
from workbench.onex.experiment import Experiment
from workbench.transport import Transport
from workbench.units import counted
from workbench.wording import listed
from workbench.workload import collectives
from workbench.workload.background import Background
from workbench.workload.compose import compute, sequence
from workbench.workload.types import Sequence, Workload

WorkloadChoice = Workload | Mapping[str, Any] | None
"""A workload, a dict that chooses one collective, or None for the config's own."""

_KEYS = ("collective", "size", "ranks", "algorithm", "placement", "compute_s")
# An all-to-all has a flow for each pair of ranks.
MOST_DEFAULT_ALL_TO_ALL_RANKS = 256


@dataclass(frozen=True)
class Job:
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
        collective: What runs if neither the config nor `workload` names anything.
        without: Endpoints to give no rank, besides those that are cut off.
        options: As for `read_fabric`.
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
    if not isinstance(workload, Workload):
        if unusable := sorted({*without, *lint_fabric(fabric).filter(check="cut_off")["node"]}):
            warnings.append(
                f"The collective leaves out {counted(len(unusable), 'unreachable endpoint')}: {listed(unusable)}."
            )
        workload = _collective(fabric, {"collective": collective} | _given(workload), set(unusable))
    return Job(fabric, workload, background, _described(workload) + ", as a stand-in" * stand_in, warnings)


def as_fabric(config: Fabric | PathLike, **options: Any) -> Fabric:
    given = {name: value for name, value in options.items() if value is not None}
    if not isinstance(config, Fabric):
        return read_fabric(config, **given)
    if given:
        raise WorkbenchError(f"{' and '.join(given)} can only be set for a file. Build the fabric with it instead.")
    return config


def _described(workload: Workload) -> str:
    if isinstance(workload, Sequence) and workload.step_count <= 2:
        return ", then ".join(map(_described, workload.parts))
    return counted(workload.step_count, "step") if workload.parts else workload.describe()


def _given(choice: object) -> dict[str, Any]:
    if not isinstance(choice, Mapping | None):
        raise WorkbenchError(f"Expected a workload, or a dict such as {{'collective': 'all_to_all'}}, not {choice!r}.")
    return {choose(key, _KEYS, "workload key"): value for key, value in (choice or {}).items() if value is not None}


def _collective(fabric: Fabric, choice: dict[str, Any], unusable: set[str]) -> Workload:
    kind = choose(str(choice["collective"]).replace("-", "_"), collectives.ALGORITHMS, "collective")
    algorithms = collectives.ALGORITHMS[kind]
    algorithm = choose(choice.get("algorithm", algorithms[0]), algorithms, f"{kind} algorithm")
    if len(fabric.endpoints) - len(unusable) < 2:
        raise WorkbenchError(f"{fabric.name} has no endpoint that can reach another. Add hosts or cables to it.")
    order = place_ranks(
        fabric, len(fabric.endpoints), choose(choice.get("placement", "packed"), PLACEMENTS, "placement")
    )
    usable = [endpoint for endpoint in order if endpoint not in unusable]
    count = choice.get(
        "ranks", min(len(usable), MOST_DEFAULT_ALL_TO_ALL_RANKS) if kind == "all_to_all" else len(usable)
    )
    options = {"algorithm": algorithm} if len(algorithms) > 1 else {}
    step = getattr(collectives, kind)(place_ranks(fabric, count, usable), choice.get("size", "1GiB"), **options)
    return sequence(compute(choice["compute_s"]), step) if "compute_s" in choice else step
