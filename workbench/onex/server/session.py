"""The one experiment that a server's clients share."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from workbench.errors import WorkbenchError
from workbench.onex.experiment import Experiment

Answer = TypeVar("Answer")


class Session:
    """Runs calls on an `Experiment` one at a time and in order, away from the thread that answers requests."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self._worker = ThreadPoolExecutor(max_workers=1)
        self._run: Future[Any] | None = None
        self._hosts_of_client: dict[str, list[Any]] = {}

    async def call(self, function: Callable[..., Answer], *arguments: Any) -> Answer:
        return await asyncio.wrap_future(self._worker.submit(function, *arguments))

    def set_config(self, config: dict[str, Any], client: str | None) -> dict[str, list[str]]:
        """0.0.48's fabric and dataflow clients each send only the hosts that they know, so their lists are merged."""
        hosts_of_client = self._hosts_of_client
        if "hosts" in config:
            hosts_of_client = {}
            if client and _has_names(config["hosts"]):
                others = {name: hosts for name, hosts in self._hosts_of_client.items() if name != client}
                hosts_of_client = {client: config["hosts"], **others}
                config = {**config, "hosts": _merged(config["hosts"], *others.values())}
        reply = self.experiment.set_config(config)
        self._hosts_of_client, self._run = hosts_of_client, None
        return reply

    def start(self) -> Future[Any]:
        """Queue a run, unless one is under way."""
        if self._run is None or self._run.done():
            self._run = self._worker.submit(self.experiment.run_experiment)
        return self._run

    def status(self) -> tuple[str, BaseException | None]:
        """ONEx's word for the state of the last run, and its error if it failed."""
        run = self._run
        if run is None:
            raise WorkbenchError("No run has been started for this config. Call start first.")
        if not run.done():
            return "started", None
        return "error" if run.exception() else "completed", run.exception()


def _has_names(hosts: Any) -> bool:
    return isinstance(hosts, list) and all(
        isinstance(host, dict) and isinstance(host.get("name"), str) for host in hosts
    )


def _merged(hosts: list[dict[str, Any]], earlier: Iterable[dict[str, Any]] = ()) -> list[dict[str, Any]]:
    """`hosts`, with the keys and then the hosts that only `earlier` has."""
    known = {host["name"]: host for host in earlier}
    updated = [known.pop(host["name"], {}) | host for host in hosts]
    return [*updated, *known.values()]
