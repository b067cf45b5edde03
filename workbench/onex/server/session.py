"""The one experiment that a server's clients share."""

import asyncio
import copy
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from workbench.display import Stopped, stopping_on
from workbench.errors import WorkbenchError
from workbench.onex.experiment import Experiment

Answer = TypeVar("Answer")


class Run:
    """A simulation of the experiment as it stood when the run was asked for."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = copy.copy(experiment)
        self.outcome: Future[dict[str, list[str]]] = Future()
        self._stop = threading.Event()

    def execute(self) -> None:
        if self._stop.is_set():
            return
        with suppress(InvalidStateError, Stopped):  # A stopped run has its outcome already.
            try:
                with stopping_on(self._stop):
                    self.outcome.set_result(self.experiment.run_experiment())
            except Exception as error:
                self.outcome.set_exception(error)

    def stop(self, reason: str) -> None:
        """Answer those who wait at once. The simulation ends when it next reports progress."""
        self._stop.set()
        with suppress(InvalidStateError):
            self.outcome.set_exception(WorkbenchError(f"The run was stopped: {reason}."))


class Session:
    """Takes calls on an `Experiment` in order on one thread and simulates on another, so a run holds up no call."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self._calls, self._runs = ThreadPoolExecutor(max_workers=1), ThreadPoolExecutor(max_workers=1)
        self._run: Run | None = None
        self._hosts_of_client: dict[str, list[Any]] = {}

    async def call(self, function: Callable[..., Answer], *arguments: Any) -> Answer:
        return await asyncio.wrap_future(self._calls.submit(function, *arguments))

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
        self.stop("a new config replaced the one that it simulated")
        self._hosts_of_client, self._run = hosts_of_client, None
        return reply

    def start(self) -> Run:
        """Start a run, unless one is under way."""
        if self._run is None or self._run.outcome.done():
            self._run = Run(self.experiment)
            self._runs.submit(self._run.execute)
        return self._run

    def stop(self, reason: str) -> None:
        """Stop the run that is under way, if there is one."""
        if run := self._run:
            run.stop(reason)

    def status(self) -> tuple[str, BaseException | None]:
        """ONEx's word for the state of the last run, and its error if it failed."""
        run = self._run
        if run is None:
            raise WorkbenchError("No run has been started for this config. Call start first.")
        if not run.outcome.done():
            return "started", None
        return "error" if run.outcome.exception() else "completed", run.outcome.exception()

    async def with_results(self, function: Callable[[Experiment], Answer]) -> Answer:
        """Wait for the last run, then call `function` on the experiment that holds its results."""
        run = self._run
        if run is not None:
            await finished(run)
        return await asyncio.wrap_future(self._runs.submit(function, run.experiment if run else self.experiment))


async def finished(run: Run) -> dict[str, list[str]]:
    """The run's warnings, or its error. A client that hangs up does not end a run that others may wait for."""
    return await asyncio.shield(asyncio.wrap_future(run.outcome))


def _has_names(hosts: Any) -> bool:
    return isinstance(hosts, list) and all(
        isinstance(host, dict) and isinstance(host.get("name"), str) for host in hosts
    )


def _merged(hosts: list[dict[str, Any]], earlier: Iterable[dict[str, Any]] = ()) -> list[dict[str, Any]]:
    """`hosts`, with the keys and then the hosts that only `earlier` has."""
    known = {host["name"]: host for host in earlier}
    updated = [known.pop(host["name"], {}) | host for host in hosts]
    return [*updated, *known.values()]
