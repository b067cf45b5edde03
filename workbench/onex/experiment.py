"""ONEx's four calls, answered by the flow model."""

import copy
import json
import math
import os
from collections.abc import Mapping
from typing import Any

from workbench.errors import ValidationError, WorkbenchError, choose, some
from workbench.fabric.core import Fabric
from workbench.fabric.networks import NETWORKS
from workbench.files import PathLike
from workbench.formats.documents import parse_json
from workbench.formats.onex.config import sections_of
from workbench.formats.onex.findings import Findings
from workbench.formats.onex.scenario import Options, Scenario, build_scenario, read_sections
from workbench.formats.onex.state import StoppedItems, changed_state, state_document
from workbench.formats.validation import KeyPath
from workbench.notices import Noted, Notice, assumption, merged, warning, with_hint
from workbench.onex.metrics import VERSIONS, onex_metrics
from workbench.routing.modes import Routing
from workbench.routing.routers import router_for
from workbench.simulation.job import Job
from workbench.simulation.result import Result
from workbench.simulation.simulate import simulate
from workbench.transport import Transport, as_transport
from workbench.workload.background import Background
from workbench.workload.types import Workload

_UNREPORTED = assumption(
    "no-packet-metrics",
    "A flow model has no packets, so TCP metrics hold only rtt, without queueing, variance or retransmissions.",
)


class Experiment(Noted):
    """An ONEx experiment: `set_config`, `get_config`, `run_experiment` and `get_metrics`.

    Args:
        config: A first config, as for `set_config`.
        routing: As for `simulate`. By default, each switch's ECMP modes in the config.
        transport: Replaces the headers and window of every flow profile; `"ideal"` is the pure fluid.
        seed: Seeds the ECMP hash.
        network: What the fabric is, such as `"infiniband"`, in place of the config's own modes and flow profiles.
        link_gbps: The speed of hosts for which the config states none; 100 by default.
        latency_us: The one-way delay of each link; 1 by default.
        split_scatter: Divide a scatter's `data_size` among its destinations, rather than send all of it to each.
        progress: Whether a run that lasts shows a progress bar.

    Example:
        >>> experiment = wb.Experiment()
        >>> reply = experiment.set_config("data/small.onex.yaml")
        >>> sorted(experiment.get_config())
        ['dataflow', 'fabric', 'hosts', 'layer1_profiles', 'name']
        >>> reply = experiment.run_experiment()
        >>> experiment.get_metrics()["jct"] == round(experiment.result.jct_s * 1e6)
        True
    """

    def __init__(
        self,
        config: Mapping[str, Any] | PathLike | None = None,
        *,
        routing: Routing | None = None,
        transport: Transport | str | None = None,
        seed: int = 0,
        network: str | None = None,
        link_gbps: float | None = None,
        latency_us: float | None = None,
        split_scatter: bool = False,
        progress: bool = True,
    ) -> None:
        self._routing = routing
        self._transport = None if transport is None else as_transport(transport)
        self._seed = seed
        self._network = None if network is None else choose(network, NETWORKS, "network")
        self._progress = progress
        if routing is not None:
            router_for(routing)
        self._options = Options(link_gbps, latency_us, None, split_scatter)
        self._sections: dict[str, Any] = {}
        self._stopped: StoppedItems = {}
        self._scenario: Scenario | WorkbenchError = WorkbenchError("There is no config yet. Call set_config first.")
        self._result: Result | None = None
        self.notices = ()
        if config is not None:
            self.set_config(config)

    def set_config(self, config: Mapping[str, Any] | PathLike) -> dict[str, list[str]]:
        """Replace the top-level sections that a config carries. A refused config changes nothing.

        Args:
            config: A dict, or the path of a JSON or YAML file. A section that is None is cleared.

        Returns:
            `{"warnings": [...]}`, with what is doubtful in it. What was assumed is in `assumptions`.
        """
        if isinstance(config, str | os.PathLike):
            given, findings = read_sections(config)
        else:
            findings = Findings("The config")
            given = sections_of(_plain(config, findings.source), findings)
        sections = self._sections | given
        stopped = {} if "chaos" in given else self._stopped
        kept = [key for key in self._sections if key not in given]
        if kept:
            findings.assume("kept-sections", "Kept {} from an earlier config.", *kept)
        scenario: Scenario | WorkbenchError
        try:
            scenario = build_scenario(sections, self._options, findings, stopped)
        except ValidationError as error:
            # A script replaces sections one by one, so the old ones may not fit the new for a while.
            if not findings.faulty_sections.issubset(kept):
                raise
            stale = some(key for key in kept if key in findings.faulty_sections)
            scenario = WorkbenchError(f"Replace {stale}, which an earlier config left, before a run. {error}")
        _check_sendable(given, (), findings)
        self._scenario = scenario
        self.notices = scenario.notices if isinstance(scenario, Scenario) else (warning("old-section", str(scenario)),)
        self._sections = {key: section for key, section in sections.items() if section is not None}
        self._stopped, self._result = stopped, None
        return {"warnings": list(map(with_hint, self.warnings))}

    def get_config(self) -> dict[str, Any]:
        """The config as it stands.

        Returns:
            A copy of the sections set so far.
        """
        return copy.deepcopy(self._sections)

    def set_state(self, state: Mapping[str, Any]) -> dict[str, list[str]]:
        """Start or stop chaos items by name, for the next run. All are started when their config is set.

        Args:
            state: ONEx's state document, as `get_state` gives it.

        Returns:
            `{"warnings": [...]}`.

        Example:
            >>> experiment = wb.Experiment("data/small.onex.yaml")
            >>> reply = experiment.set_state(experiment.get_state())
        """
        stopped = changed_state(self._stopped, _plain(state, "The state"), self._ready().config)
        self._scenario = build_scenario(self._sections, self._options, Findings("The config"), stopped)
        self._stopped = stopped
        self.notices = self._scenario.notices
        return {"warnings": list(map(with_hint, self.warnings))}

    def get_state(self) -> dict[str, Any]:
        """Which chaos items are started and which are stopped.

        Returns:
            ONEx's state document.

        Example:
            >>> wb.Experiment("data/small.onex.yaml").get_state()
            {'chaos': {'background_traffic': [], 'drop_frames': []}}
        """
        return state_document(self._stopped, self._ready().config)

    def run_experiment(self) -> dict[str, list[str]]:
        """Simulate the dataflow on the fabric. `get_metrics` and `result` then hold the answer.

        Returns:
            `{"warnings": [...]}`, with those of the run added.
        """
        self._result = None
        self._result = simulate(self.job, progress=self._progress)
        self._warn(*self._result.notices, *[_UNREPORTED] * bool(self._ready().tcp_steps))
        return {"warnings": list(map(with_hint, self.warnings))}

    def get_metrics(self, version: str | None = None) -> dict[str, Any]:
        """The last run's results in ONEx's shape.

        Args:
            version: The generation of ONEx, `"0.0.1"` or `"0.0.48"`; the config's by default.

        Returns:
            `jct` and `flow_results`, with times in microseconds.
        """
        result, scenario = self.result, self._ready()
        metrics, warnings = onex_metrics(
            result, scenario, choose(version or scenario.config.version, VERSIONS, "version")
        )
        self._warn(*warnings)
        return metrics

    @property
    def fabric(self) -> Fabric:
        """The config's fabric, with the losses of its started chaos items."""
        fabric = self._ready().fabric
        if fabric is None:
            raise WorkbenchError("The config has no fabric and no hosts. Send them with set_config.")
        return fabric if self._network is None else fabric.replace(network=self._network)

    @property
    def has_workload(self) -> bool:
        """Whether the config's dataflow lists any step."""
        return self._ready().workload is not None

    @property
    def workload(self) -> Workload:
        """The config's dataflow."""
        workload = self._ready().workload
        if workload is None:
            raise WorkbenchError("The config has no workload. List its steps under dataflow.workload.")
        return workload if self._transport is None else workload.using(self._transport)

    @property
    def job(self) -> Job:
        """All that `run_experiment` runs, for `simulate` and the studies."""
        settings = self._routing, self._transport, self._seed, self.background
        return Job(self.fabric, self.workload, *settings, description="the config's own")

    @property
    def background(self) -> Background | None:
        """The config's background traffic and QoS scheduling, for `simulate(background=...)`."""
        return self._ready().background

    @property
    def result(self) -> Result:
        """The tables of the last run."""
        if self._result is None:
            raise WorkbenchError("There are no results for this config yet. Call run_experiment first.")
        return self._result

    def __repr__(self) -> str:
        return f"<Experiment with {', '.join(self._sections) or 'no config'}, {'run' if self._result else 'not run'}>"

    def _ready(self) -> Scenario:
        if isinstance(self._scenario, WorkbenchError):
            raise WorkbenchError(str(self._scenario))
        return self._scenario

    def _warn(self, *notices: Notice) -> None:
        self.notices = merged(self.notices, notices)


def run_config(
    path: PathLike,
    *,
    routing: Routing | None = None,
    transport: Transport | str | None = None,
    seed: int = 0,
    network: str | None = None,
) -> Result:
    """Simulate an ONEx config, with its own ECMP modes, flow profiles and chaos unless told otherwise.

    Args:
        path: An ONEx config in JSON or YAML, with a fabric and a dataflow.
        routing: As for `simulate`. By default, each switch's ECMP modes in the config.
        transport: Replaces the headers and window of every flow profile; `"ideal"` is the pure fluid.
        seed: Seeds the ECMP hash.
        network: As for `wb.Experiment`.

    Returns:
        The job time as `jct_s`, and tables of steps, flows and links.

    Example:
        >>> round(wb.run_config("data/small.onex.yaml", routing="spray").jct_s, 2)
        0.33
    """
    experiment = Experiment(path, routing=routing, transport=transport, seed=seed, network=network)
    experiment.run_experiment()
    return experiment.result


def _check_sendable(value: Any, path: KeyPath, findings: Findings) -> None:
    """`get_config` returns values as they came, so JSON must hold them, though a name of NaN is read as "nan"."""
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            _check_sendable(key, path, findings)
            _check_sendable(member, (*path, key), findings)
    elif not isinstance(value, str | int | float | None) or (isinstance(value, float) and not math.isfinite(value)):
        findings.add(path, f"JSON cannot hold {value!r:.40}", "Write a finite number or text.")
        raise findings.error()


def _plain(document: object, what: str) -> Any:
    """A private copy that holds only what JSON can, within the nesting limit."""
    try:
        return parse_json(json.dumps(document), what)
    except (TypeError, ValueError, RecursionError) as error:
        raise WorkbenchError(f"{what} must hold only dicts, lists, text and numbers: {error}.") from None
