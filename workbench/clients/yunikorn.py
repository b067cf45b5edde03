"""A client for YuniKorn's REST API, from 0.12 to 1.9."""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import polars as pl

from workbench.checks import whole_number
from workbench.clients.http import HttpClient, Reply, StatusError, segment
from workbench.errors import RemoteError, WorkbenchError, choose
from workbench.files import read_text
from workbench.formats.documents import parse_json
from workbench.formats.yunikorn.events import read_batch
from workbench.formats.yunikorn.observations import Observations
from workbench.formats.yunikorn.responses import read_response
from workbench.formats.yunikorn.values import count, items, record, text
from workbench.limits import check_limit
from workbench.scheduler.history import SchedulerHistory

API = "/ws/v1"
EventCursor = tuple[str | None, int]
"""A scheduler instance, and the ID of the next event to fetch from it."""

_CHECKSUM = re.compile(r"^checksum:.*\n?", re.MULTILINE)
_STALLED_PAGES = 3


class YuniKorn(HttpClient):
    """A live YuniKorn scheduler, from 0.12 to 1.9. Reads give the tables of a `SchedulerHistory`.

    Each call tries the newest endpoint and falls back to those of older releases. In the methods' examples,
    `old_scheduler` is a client of release 0.12 that allows writes.

    Args:
        url: The scheduler's address.
        auth: User name and password, for a proxy in front of it.
        authorization: The whole value of the `Authorization` header, in place of `auth`.
        certificate: A client certificate file, or a pair of certificate and key files.
        verify: `True` trusts the usual authorities, a path trusts that CA file, and `False` checks nothing.
        timeout_s: The longest wait to connect, and for each part of an answer.
        retries: How many more times a read is tried after a lost connection or a busy server. Writes go once.
        allow_writes: Whether calls that change the scheduler may be sent.

    Example:
        >>> scheduler = wb.YuniKorn("http://localhost:9080")  # Nothing is sent until you ask for something.
        >>> scheduler
        <YuniKorn http://localhost:9080, read only>
    """

    def snapshot(self) -> SchedulerHistory:
        """Everything that the scheduler shows now.

        Returns:
            A history of one poll, with the scheduler's 24 hours of counts.

        Example:
            >>> scheduler.snapshot().applications.height
            1
        """
        seen = Observations()
        self.observe(seen)
        return seen.history(self.url)

    def state_dump(self) -> str:
        """The full state dump, to save for `read_yunikorn`.

        Returns:
            Its JSON, as text.

        Example:
            >>> scheduler.state_dump()[0]
            '{'
        """
        return self._debug("fullstatedump").text

    def clusters(self) -> pl.DataFrame:
        """The scheduler's version and start time.

        Returns:
            A row per cluster.

        Example:
            >>> scheduler.clusters().height
            1
        """
        return self._table("clusters", self._first("clusters"))

    def partitions(self) -> pl.DataFrame:
        """The capacity and use of each partition.

        Returns:
            A row per partition.

        Example:
            >>> scheduler.partitions()["partition"].to_list()
            ['default']
        """
        return self._table("partitions", self._first("partitions"))

    def queues(self, partition: str | None = None) -> pl.DataFrame:
        """The quotas and use of every queue.

        Args:
            partition: One partition; by default all.

        Returns:
            A row per queue.

        Example:
            >>> scheduler.queues()["queue"].to_list()
            ['root', 'root.ml', 'root.ml.vision']
        """
        return self._each_partition("queues", partition, lambda at: [self._first(f"{at}/queues", "queues")])

    def queue(self, queue: str, partition: str = "default") -> pl.DataFrame:
        """The quotas and use of one queue.

        Args:
            queue: Its full name.
            partition: Its partition.

        Returns:
            Its row of `queues`.

        Example:
            >>> scheduler.queue("root").height
            1
        """
        path = f"queue/{segment(queue)}"
        queues = self._each_partition(
            "queues", partition, lambda at: [self._first(f"{at}/{path}", f"{at}/queues", "queues")]
        )
        return self._one(queues, "queue", queue)

    def nodes(self, partition: str | None = None) -> pl.DataFrame:
        """The capacity and use of every node.

        Args:
            partition: One partition; by default all.

        Returns:
            A row per node.

        Example:
            >>> scheduler.nodes()["node"].to_list()
            ['n1', 'n2']
        """
        return self._each_partition("nodes", partition, lambda at: [self._first(f"{at}/nodes", "nodes")])

    def node(self, node: str, partition: str = "default") -> pl.DataFrame:
        """The capacity and use of one node.

        Args:
            node: Its name.
            partition: Its partition.

        Returns:
            Its row of `nodes`.

        Example:
            >>> scheduler.node(scheduler.nodes()["node"][0]).height
            1
        """
        path = f"node/{segment(node)}"
        nodes = self._each_partition("nodes", partition, lambda at: [self._first(f"{at}/{path}", f"{at}/nodes")])
        return self._one(nodes, "node", node)

    def applications(self, partition: str | None = None, queue: str | None = None) -> pl.DataFrame:
        """Active, completed and rejected applications.

        Args:
            partition: One partition; by default all.
            queue: One queue. From 1.2 on, this gives only its active applications.

        Returns:
            A row per application.

        Example:
            >>> scheduler.applications()["state"].to_list()
            ['Running']
        """
        if queue is None:
            return self._each_partition("applications", partition, self._applications)
        path = f"queue/{segment(queue)}/applications"
        return self._each_partition("applications", partition or "default", lambda at: [self._first(f"{at}/{path}")])

    def application(self, application: str, partition: str = "default") -> pl.DataFrame:
        """One application, active or finished.

        Args:
            application: Its ID.
            partition: Its partition.

        Returns:
            The row of the active application with that ID, or else a row for each finished one.

        Example:
            >>> scheduler.application(scheduler.applications()["application"][0]).height
            1
        """

        def fetch(at: str) -> list[Reply]:
            try:
                reply = self._optional(f"{at}/application/{segment(application)}")
            except StatusError as error:
                # That route serves only active applications. Up to 1.4 an unknown name is a bad request.
                if error.status not in (httpx.codes.NOT_FOUND, httpx.codes.BAD_REQUEST):
                    raise
                reply = None
            return [reply] if reply else self._applications(at)

        return self._one(self._each_partition("applications", partition, fetch), "application", application)

    def usage(self, *, user: str | None = None, group: str | None = None, partition: str = "default") -> pl.DataFrame:
        """What users and groups hold now. From 1.2.

        Args:
            user, group: The name of one; by default all.
            partition: Their partition.

        Returns:
            A row per user or group and queue.

        Example:
            >>> held = scheduler.usage()
        """
        named = [f"{kind}/{segment(name)}" for kind, name in {"user": user, "group": group}.items() if name is not None]
        at = f"partition/{segment(partition)}/usage"
        return self._table("usage", *(self._first(f"{at}/{path}") for path in named or ("users", "groups")))

    def utilization(self) -> pl.DataFrame:
        """How many nodes are in each of ten bands of use. In 0.12 and from 1.4.

        Returns:
            A row per resource and band.

        Example:
            >>> bands = scheduler.utilization()
        """
        paths = ("scheduler/node-utilizations", "scheduler/node-utilization", "nodes/utilization")
        return self._table("utilization", self._first(*paths))

    def cluster_utilization(self) -> pl.DataFrame:
        """Totals for each resource. Only in 0.12; `partitions` has the same figures in every release.

        Returns:
            A row per resource.

        Example:
            >>> totals = old_scheduler.cluster_utilization()
        """
        return self._table("cluster_utilization", self._first("clusters/utilization"))

    def placement_rules(self, partition: str | None = None) -> pl.DataFrame:
        """The rules that put applications in queues: those in force, or before 1.6 the configured ones.

        Args:
            partition: One partition; by default all.

        Returns:
            A row per rule.

        Example:
            >>> rules = scheduler.placement_rules()
        """
        return self._each_partition(
            "placement_rules", partition, lambda at: [self._first(f"{at}/placementrules", "config")]
        )

    def history(self) -> pl.DataFrame:
        """How many applications and containers ran in the last 24 hours.

        Returns:
            A row per minute.

        Example:
            >>> counts = scheduler.history()
        """
        return self._table("history", self._first("history/apps"), self._first("history/containers"))

    def health_checks(self) -> pl.DataFrame:
        """The last health checks. An unhealthy scheduler gives failed rows, not an error.

        Returns:
            A row per check.

        Example:
            >>> scheduler.health_checks()["succeeded"].all()
            True
        """
        return self._table("health_checks", self._health())

    def metrics(self) -> pl.DataFrame:
        """The scheduler's Prometheus metrics.

        Returns:
            A row per sample.

        Example:
            >>> samples = scheduler.metrics()
        """
        return self._table("metrics", self._first("metrics"))

    def stacks(self) -> pl.DataFrame:
        """What each of the scheduler's goroutines is doing.

        Returns:
            A row per frame of each stack.

        Example:
            >>> traces = scheduler.stacks()
        """
        return self._table("stacks", self._debug("stack"))

    def events(self, start: int = 0, *, page_size: int = 10_000) -> pl.DataFrame:
        """The events that the scheduler still holds, fetched page by page. From 1.4.

        Args:
            start: The ID of the first event to fetch.
            page_size: Events in one request.

        Returns:
            A row per event.

        Example:
            >>> events = scheduler.events()
        """
        seen = Observations()
        self.observe_events(seen, (None, whole_number(start, "start", least=0)), whole_number(page_size, "page_size"))
        return seen.table("events")

    def stream_events(self, recent: int = 0) -> Iterator[dict[str, Any]]:
        """Follow the scheduler's events as they happen. From 1.5.

        It waits for as long as the scheduler is quiet, and ends when the scheduler closes the stream.

        Args:
            recent: How many past events to replay first.

        Yields:
            Each event, as a row of `events`.

        Example:
            >>> for event in scheduler.stream_events(recent=10):
            ...     last_time = event["time"]
        """
        params = {"count": whole_number(recent, "recent", least=0) or None}
        timeout, instance = httpx.Timeout(self.timeout_s, read=None), None
        with self.stream("GET", f"{API}/events/stream", params=params, timeout=timeout) as response:
            for line in filter(str.strip, response.iter_lines()):
                if _closes_stream(line):
                    return
                seen = Observations()
                read_response(seen, line, f"The event stream of {self.url}")
                instance = seen.event_instance or instance
                yield from (row | {"instance": instance} for row in seen.table("events").iter_rows(named=True))

    def config(self) -> str:
        """The queue config, to read or to edit.

        Returns:
            Its YAML, with the checksum that `update_config` needs.

        Example:
            >>> "partitions" in scheduler.config()
            True
        """
        return self._first("config").text

    def queue_configs(self) -> pl.DataFrame:
        """The queue config as a table, in the units of the scheduler's own release.

        Returns:
            A row per queue.

        Example:
            >>> scheduler.queue_configs()["queue"][0]
            'root'
        """
        seen = Observations(self._config_version())
        self._read(seen, [self._first("config")], time.time_ns())
        return seen.table("queue_configs")

    def validate_config(self, config: str | Path) -> tuple[bool, str]:
        """Whether the scheduler would accept a config. It changes nothing.

        Args:
            config: YAML text, or the `Path` of a file.

        Returns:
            The verdict, and the scheduler's reason if it is False.

        Example:
            >>> allowed, reason = scheduler.validate_config(scheduler.config())
        """
        post = partial(self.send, "POST", changes=False, content=_config_text(config).encode())
        try:
            reply = post(f"{API}/validate-conf")
        except StatusError as error:
            if not _route_is_missing(error):
                raise
            reply = post(f"{API}/config", params={"dry_run": 1})
        for allowed, reason in self._table("health_checks", reply).select("succeeded", "message").rows():
            return allowed, reason or ""
        raise RemoteError(f"{reply.source} gave no verdict. Check that the address is a YuniKorn scheduler.")

    def update_config(self, config: str | Path, checksum: str | None = None) -> None:
        """Replace the queue config; up to 1.1, and only with `allow_writes=True`.

        Args:
            config: YAML text, or the `Path` of a file.
            checksum: That of the config that it was edited from, unless the text has kept it.

        Example:
            >>> old_scheduler.update_config(old_scheduler.config())
        """
        content = _config_text(config)
        if checksum is not None:
            if not re.fullmatch(r"[0-9A-Fa-f]{64}", str(checksum)):
                raise WorkbenchError(f"{checksum!r} is not a checksum. Give the 64 hexadecimal digits from config().")
            content = f"{_CHECKSUM.sub('', content).rstrip()}\nchecksum: {checksum.upper()}\n"
        if self.allow_writes and not _CHECKSUM.search(content):
            raise WorkbenchError("The config has no checksum. Edit the text from config(), or pass its checksum=.")
        try:
            self.send("PUT", f"{API}/config", content=content.encode())
        except StatusError as error:
            if error.status == httpx.codes.CONFLICT:
                advice = (
                    "Nothing was changed. Either the config is invalid, which validate_config shows, or it has changed "
                    "since it was fetched, so the checksum is stale: fetch config() and make the edit again."
                )
            elif _route_is_missing(error):
                advice = "From 1.2 the config is changed through its ConfigMap, not through the API."
            else:
                raise
            raise StatusError(f"{error} {advice}", error.status) from None

    def set_state_dumps(self, enabled: bool, period_s: int = 60) -> None:
        """Switch the periodic dump to yunikorn-state.txt; only with `allow_writes=True`. No effect from 1.2.

        Args:
            enabled: Whether it writes them.
            period_s: Seconds between dumps.

        Example:
            >>> old_scheduler.set_state_dumps(True, period_s=300)
        """
        switch = "enable" if enabled else "disable"
        self.send("PUT", f"{API}/periodicstatedump/{switch}/{whole_number(period_s, 'period_s')}")

    def log_level(self) -> str:
        """How much the scheduler logs. Up to 1.3.

        Returns:
            The level's name.

        Example:
            >>> old_scheduler.log_level()
            'info'
        """
        return self._first("loglevel").text.strip().strip('"')

    def set_log_level(self, level: str) -> None:
        """Change the log level; up to 1.3, and only with `allow_writes=True`.

        Args:
            level: `"debug"`, `"info"`, `"warn"`, `"error"`, `"dpanic"`, `"panic"` or `"fatal"`.

        Example:
            >>> old_scheduler.set_log_level("debug")
        """
        level = choose(level, ("debug", "info", "warn", "error", "dpanic", "panic", "fatal"), "log level")
        self.send("PUT", f"{API}/loglevel/{level}")

    def observe(self, seen: Observations) -> None:
        """Add one poll to a recorder's observations. In a notebook, use `snapshot`.

        It reads the state dump, and what that leaves out. A missing extra is a warning.

        Args:
            seen: The observations so far.

        Example:
            >>> from workbench.formats.yunikorn.observations import Observations
            >>> seen = Observations()
            >>> scheduler.observe(seen)
            >>> seen.table("polls").height
            1
        """
        try:
            self._read(seen, [self._debug("fullstatedump")], None)
        except StatusError as error:
            if error.status >= httpx.codes.INTERNAL_SERVER_ERROR:
                raise
            self._observe_endpoints(seen)
        if (polled := seen.table("polls")["time"].dt.epoch("ns").last()) is None:
            raise RemoteError(f"{self.url} did not answer with a state dump. Check that it is a YuniKorn scheduler.")
        extras: dict[str, Callable[[], Reply | None]] = {
            "health checks": self._health,
            "users' usage": lambda: self._optional("partition/default/usage/users"),
            "groups' usage": lambda: self._optional("partition/default/usage/groups"),
        }
        for name, fetch in extras.items():
            try:
                self._read(seen, [reply] if (reply := fetch()) else [], polled)  # type: ignore[arg-type]
            except WorkbenchError as error:
                seen.warn("not-read", f"{name} were not read. {error}", source=self.url)

    def observe_events(self, seen: Observations, cursor: EventCursor, page_size: int = 10_000) -> EventCursor:
        """Add the new events to a recorder's observations. In a notebook, use `events`.

        Args:
            seen: The observations so far.
            cursor: The scheduler's instance, or None at first, and the ID of the next event.
            page_size: Events in one request.

        Returns:
            The cursor that follows the newest event.

        Example:
            >>> from workbench.formats.yunikorn.observations import Observations
            >>> cursor = scheduler.observe_events(Observations(), (None, 0))
        """
        (instance, start), newest, stalled, fetched = cursor, None, 0, 0
        while newest is None or start <= newest:
            reply = self._first("events/batch", params={"start": start, "count": page_size})
            try:
                batch = record(reply.json())
                lowest, highest = count(batch.get("LowestID")) or 0, count(batch.get("HighestID")) or 0
                restarted = instance not in (None, text(batch.get("InstanceUUID")))
                instance = text(batch.get("InstanceUUID"))
                # A full ring can append its newest events after the page that was asked for.
                page = (
                    [] if restarted else items(batch.get("EventRecords"))[: max(0, min(page_size, highest - start + 1))]
                )
                if page:
                    seen.source = reply.source
                    read_batch(seen, batch | {"EventRecords": page}, start)
            except ValueError as error:
                raise RemoteError(f"{reply.source} did not answer with events: {error}.") from None
            fetched, stalled = fetched + len(page), 0 if page else stalled + 1
            check_limit("table_rows", fetched, f"The events of {self.url}")
            if not (page or restarted or start < lowest):
                break
            if stalled > _STALLED_PAGES:
                raise RemoteError(f"{self.url} drops events faster than they can be fetched. Enlarge its event ring.")
            # Stop at the newest event of the first page, or a busy scheduler would never let this end.
            newest = highest if newest is None or restarted else newest
            start = lowest if restarted else max(lowest, start + len(page))
        return instance, start

    def _observe_endpoints(self, seen: Observations) -> None:
        """A poll without the state dump, which the web UI's proxy does not serve from 1.7."""
        now = time.time_ns()
        self._read(seen, [self._first("partitions"), self._first("clusters")], now)
        for partition in seen.table("partitions")["partition"].drop_nulls():
            at, seen.partition = f"partition/{segment(partition)}", partition
            self._read(seen, [self._first(f"{at}/queues"), self._first(f"{at}/nodes"), *self._applications(at)], now)
        seen.partition = None
        for path in ("history/apps", "history/containers", "config"):
            try:
                self._read(seen, [self._first(path)], now)
            except StatusError as error:
                seen.warn("not-read", f"{path} was not read. {error}", source=self.url)
        seen.add("polls", {"time": now})

    def _applications(self, at: str) -> list[Reply]:
        if active := self._optional(f"{at}/applications/active"):
            return [active, self._first(f"{at}/applications/completed"), self._first(f"{at}/applications/rejected")]
        # From 1.0 to 1.4 only the dump lists every application.
        return [self._optional("apps") or self._debug("fullstatedump")]

    def _health(self) -> Reply:
        try:
            return self._first("scheduler/healthcheck")
        except StatusError as error:
            if error.status != httpx.codes.SERVICE_UNAVAILABLE or "status_code" not in error.body:
                raise
            # Up to 1.4 an unhealthy scheduler answers 503, and only 0.12 appends the report.
            report = error.body
            if "HealthChecks" not in report:
                message = record(parse_json(report, f"The health report of {self.url}")).get("message")
                report = json.dumps({"HealthChecks": [{"Name": "Scheduler health", "DiagnosisMessage": message}]})
            return Reply(error.status, httpx.Headers(), report, f"The health report of {self.url}")

    def _config_version(self) -> str:
        """Only 0.12 writes a partition's resources as text."""
        return "0.12" if re.search(r'"capacity":\s*"', self._first("partitions").text) else "1.0"

    def _debug(self, name: str) -> Reply:
        try:
            return self.get(f"{API}/{name}")
        except StatusError as error:
            if error.status >= httpx.codes.BAD_REQUEST and not _route_is_missing(error):
                raise
            return self.get(f"/debug/{name}")

    def _optional(self, path: str, params: dict[str, Any] | None = None) -> Reply | None:
        """None if this release has no such endpoint."""
        try:
            return self.get(f"{API}/{path}", params)
        except StatusError as error:
            if _route_is_missing(error):
                return None
            raise

    def _first(self, *paths: str, params: dict[str, Any] | None = None) -> Reply:
        for path in paths:
            if reply := self._optional(path, params):
                return reply
        advice = "Its release does not have that endpoint, or the address is not a YuniKorn scheduler."
        raise StatusError(f"{self.url} has no {API}/{paths[0]}. {advice}", httpx.codes.NOT_FOUND)

    def _each_partition(self, name: str, partition: str | None, fetch: Callable[[str], list[Reply]]) -> pl.DataFrame:
        seen, now = Observations(), time.time_ns()
        partitions = self.partitions()["partition"].drop_nulls().to_list() if partition is None else [partition]
        for seen.partition in partitions:
            self._read(seen, fetch(f"partition/{segment(seen.partition)}"), now)
        return getattr(seen.history(self.url), name).filter(pl.col("partition").is_in(partitions))

    def _table(self, name: str, *replies: Reply) -> pl.DataFrame:
        seen = Observations()
        self._read(seen, replies, time.time_ns())
        return seen.table(name)

    def _read(self, seen: Observations, replies: Iterable[Reply], now: int | None) -> None:
        for reply in replies:
            read_response(seen, reply.text, f"The answer to {reply.source}", now)

    def _one(self, table: pl.DataFrame, column: str, name: str) -> pl.DataFrame:
        if (rows := table.filter(pl.col(column) == name)).is_empty():
            raise RemoteError(f"{self.url} has no {column} {name!r}. List them with {column}s().")
        return rows


def _closes_stream(line: str) -> bool:
    """The scheduler says goodbye with an error body whose status is 200."""
    return re.match(r'\s*\{.*(?<!\\)"status_code"\s*:\s*200\b', line) is not None


def _route_is_missing(error: StatusError) -> bool:
    """The router refuses in plain text; the scheduler's own 404, for an unknown name, is JSON."""
    return error.status in (httpx.codes.NOT_FOUND, httpx.codes.METHOD_NOT_ALLOWED) and "status_code" not in error.body


def _config_text(config: str | Path) -> str:
    """YAML always holds a colon or a line break, and so cannot be mistaken for a path."""
    return config if isinstance(config, str) and re.search(r"\n|: ", config) else read_text(config)
