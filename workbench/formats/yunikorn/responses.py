"""Knows each response by its shape, since none states its endpoint or release."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from workbench.errors import WorkbenchError
from workbench.formats.documents import collector_paused, line_of, parse_json
from workbench.formats.yunikorn import cluster, config, diagnostics, events
from workbench.formats.yunikorn.applications import read_application
from workbench.formats.yunikorn.observations import Observations
from workbench.formats.yunikorn.values import Record, ShapeError, folded, inside, partition_name

# The first of these keys that an object has tells what it is.
_READERS: dict[str, Callable[[Observations, Record], None]] = {
    "applicationID": read_application,
    "nodeID": cluster.read_node,
    "queuename": cluster.read_queue,
    "clusterName": cluster.read_cluster,
    "totalApplications": cluster.read_count,
    "timestampNano": events.read_event,
    "InstanceUUID": events.read_batch,
    "EventRecords": events.read_batch,
    "userName": cluster.read_usage,
    "groupName": cluster.read_usage,
    "HealthChecks": cluster.read_health,
    "Healthy": cluster.read_health,
    "allowed": cluster.read_verdict,
}
_WRAPPED = ("nodesInfo", "queues", "utilizations", "nodesUtil", "placementRules")
_UNTABULATED = {"timestamp", "loglevel", "rmdiagnostics", "eventstreams"}
_DUMP_START = re.compile(r'\{\n  "Timestamp": ')
# What lies between two values. Each starts with a literal, so the search is much faster than with one pattern.
_BOUNDARIES = (re.compile(r"\}\s*[\[{]"), re.compile(r"\]\s*[\[{]"), _DUMP_START)
_LONGEST_TEXT_SEARCHED_FOR_A_LINE = 2_000_000


def read_response(seen: Observations, content: str, source: str, time: int | None = None) -> None:
    """Add what a saved or fetched text holds. `time` stands for anything in it that has no time of its own."""
    seen.source, seen.time, seen.event_instance = source, time, None
    if opening := re.match(r"\s*(?=[\[{]|null\s*$)", content):
        with collector_paused():
            _read_values(seen, _json_values(seen, content, opening.end()), content)
    elif diagnostics.GOROUTINE.search(content):
        diagnostics.read_stacks(seen, content)
    elif re.search(
        r"^[ \t\"']*(?:partitions|data|queues\.yaml(?:\.gz)?)[ \"']*:", content, re.MULTILINE | re.IGNORECASE
    ):
        _read_values(seen, iter([(0, config.config_document(content, source))]), content)
    elif diagnostics.METRICS.search(content):
        diagnostics.read_metrics(seen, content)
    else:
        first = content.strip().partition("\n")[0]
        line = content.count("\n", 0, content.find(first)) + 1
        found = f", line {line}: {first!r:.60} does not start" if first else " is empty, so it is not"
        raise WorkbenchError(
            f"{source}{found} a YuniKorn response. Expected JSON, a queue config, metrics or goroutine stacks; "
            "for Slurm's accounting, use wb.read_sacct."
        )


def _server_message(body: Any) -> str | None:
    """The text of an error body; None if this is not one."""
    if isinstance(body, dict) and "status_code" in body:
        return f"{body.get('message') or body.get('description')} (status {body['status_code']})"
    return None


def _read_values(seen: Observations, values: Iterator[tuple[int, Any]], content: str) -> None:
    errors, recognised = [], False
    for start, value in values:
        if message := _server_message(value):
            errors.append(message)
            continue
        try:
            if not _read(seen, value):
                raise ShapeError(f"no YuniKorn response has this shape: {value!r:.80}")
        except ShapeError as error:
            path = error.path
            within = line_of(content[start:], path) if len(content) < _LONGEST_TEXT_SEARCHED_FOR_A_LINE else None
            line = content.count("\n", 0, start) + (within or 1)
            place = f"{seen.source}, line {line}" + (f", at {'/'.join(map(str, path))}" if path else "")
            raise WorkbenchError(f"{place}: {error}. Correct it, or save the response again.") from None
        recognised = True
    if not recognised:
        raise WorkbenchError(f"{seen.source} holds the scheduler's error and no data: {errors[0]}. Fetch it again.")
    for message in errors:
        seen.warn("scheduler-error", f"the scheduler reported an error: {message}.")


def _json_values(seen: Observations, content: str, start: int) -> Iterator[tuple[int, Any]]:
    """Each value of a text that may hold several back to back, with its offset."""
    skimmer, blanks, first = json.JSONDecoder(object_pairs_hook=len), re.compile(r"\s*"), start
    several = any(boundary.search(content, start + 1) for boundary in _BOUNDARIES)
    while start < len(content):
        end = len(content)
        try:
            end = skimmer.raw_decode(content, start)[1] if several else end
        except json.JSONDecodeError as error:
            # A scheduler that died while it wrote a dump appends the next one after its restart.
            resumed = _DUMP_START.search(content, start + 1)
            rest = content[error.pos :].rstrip()
            ends_early = "\n" not in rest and ("}" not in rest or error.msg.startswith("Unterminated"))
            if resumed or (start > first and ends_early):
                line = content.count("\n", 0, start) + 1
                seen.warn(
                    "damaged-value", f"the value that starts on line {line} is cut off or damaged, and was skipped."
                )
                start = resumed.start() if resumed else len(content)
                continue
        except (ValueError, RecursionError):
            pass  # parse_json explains these.
        try:
            value = parse_json(content[start:end], seen.source)
        except WorkbenchError:
            # Again, with the lines before it, so that the message counts lines as the file does.
            value = parse_json("\n" * content.count("\n", 0, start) + content[start:end], seen.source)
        yield start, value
        start = blanks.match(content, end).end()  # type: ignore[union-attr]


def _read(seen: Observations, value: Any, *path: str | int) -> bool:
    """Read a value of any known shape, and say whether it had one."""
    with inside(*path):
        if isinstance(value, list):
            return _read_list(seen, value)
        if not isinstance(value, dict):
            return value is None
        # In a list, an object without a known key is a damaged entry, unless it is a dump.
        listed = bool(path) and isinstance(path[-1], int)
        return _read_object(seen, value) or ((not listed or "timestamp" in folded(value)) and _read_bundle(seen, value))


def _read_list(seen: Observations, values: list[Any]) -> bool:
    rule_keys = {"name", "parameters", "filter", "parentRule"}
    if values and all(isinstance(rule, dict) and "name" in rule and rule.keys() <= rule_keys for rule in values):
        config.read_rules(seen, values, {})
        return True
    unknown = [index for index, item in enumerate(values) if not _read(seen, item, index)]
    if 0 < len(unknown) < len(values):
        raise ShapeError("this entry lacks the name or ID that the others have", (unknown[0],))
    return not unknown


def _read_object(seen: Observations, value: Record) -> bool:
    for key, reader in _READERS.items():
        if key in value:
            reader(seen, value)
            return True
    if value.keys() >= {"name", "capacity"} or value.keys() & {"lastStateTransitionTime", "nodeSortingPolicy"}:
        cluster.read_partition(seen, value)
    elif "totalContainers" in value:
        cluster.read_count(seen, value)
    elif "utilization" in value and value.keys() & {"type", "partition"}:
        cluster.read_utilization(seen, value)
    elif value.get("kind") == "ConfigMap" or _holds_a_config(value):
        config.read_embedded_config(seen, value)
    elif config.is_config(value):
        config.read_config(seen, value)
    elif "partitionName" in value or "clusterId" in value or value.keys() == {"partition", "nodesUtil"}:
        outer, seen.partition = seen.partition, partition_name(value.get("partitionName") or value.get("partition"))
        try:
            return all(_read(seen, value.get(key), key) for key in _WRAPPED)
        finally:
            seen.partition = outer
    else:
        return False
    return True


def _holds_a_config(value: Record) -> bool:
    """A dump is not searched: it is large, and has its config in the open."""
    return not folded(value).keys() & {"timestamp", "partitions", "applications"} and any(
        config.embedded_configs(value)
    )


def _read_bundle(seen: Observations, bundle: Record) -> bool:
    """A state dump, or any object whose values are responses."""
    outer, stamp = seen.time, seen.instant(folded(bundle).get("timestamp"))
    seen.time = stamp or outer
    sections = [key for key in bundle if str(key).lower() not in _UNTABULATED]
    unknown = [key for key in sections if not _read(seen, bundle[key], key)]
    seen.time = outer
    if len(unknown) == len(sections) or not (stamp or any(bundle[key] for key in sections if key not in unknown)):
        return False
    if stamp:
        seen.add("polls", {"time": stamp})
    for key in unknown:
        message = _server_message(bundle[key])
        if bundle[key]:
            seen.warn("skipped-part", f"{key!r} was skipped: {message or 'it is not a YuniKorn response'}.")
    return True
