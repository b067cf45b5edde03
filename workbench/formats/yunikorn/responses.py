"""Knows each response by its shape, since none states its endpoint or release."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from workbench.errors import WorkbenchError
from workbench.formats.documents import line_of, parse_json
from workbench.formats.yunikorn import cluster, config, diagnostics, events
from workbench.formats.yunikorn.applications import read_application
from workbench.formats.yunikorn.observations import Observations
from workbench.formats.yunikorn.values import Record, folded, partition_name

Path = tuple[str | int, ...]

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
    "binaryData": config.read_config_map,
}
_WRAPPED = ("nodesInfo", "queues", "utilizations", "nodesUtil")
_UNTABULATED = {"timestamp", "loglevel", "rmdiagnostics", "eventstreams"}
_LONGEST_TEXT_SEARCHED_FOR_A_LINE = 2_000_000


class _ShapeError(Exception):
    """Arguments: the path to an object, and what is wrong with it."""


def read_response(seen: Observations, content: str, source: str, time: int | None = None) -> None:
    """Add what a saved or fetched text holds. `time` stands for anything in it that has no time of its own."""
    seen.source, seen.time, seen.event_instance = source, time, None
    if opening := re.match(r"\s*(?=[\[{]|null\s*$)", content):
        _read_values(seen, _json_values(seen, content, opening.end()), content)
    elif diagnostics.GOROUTINE.search(content):
        diagnostics.read_stacks(seen, content)
    elif re.search(r"^[ \t\"']*(?:partitions|data|binaryData)[ \"']*:", content, re.MULTILINE | re.IGNORECASE):
        _read_values(seen, iter([(0, config.parse_config_yaml(content, source))]), content)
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


def server_message(body: Any) -> str | None:
    """The text of an error body; None if this is not one."""
    if isinstance(body, dict) and "status_code" in body:
        return f"{body.get('message') or body.get('description')} (status {body['status_code']})"
    return None


def _read_values(seen: Observations, values: Iterator[tuple[int, Any]], content: str) -> None:
    errors, recognised = [], False
    for start, value in values:
        if message := server_message(value):
            errors.append(message)
            continue
        try:
            if not _read(seen, value, ()):
                raise _ShapeError((), f"no YuniKorn response has this shape: {value!r:.80}")
        except _ShapeError as error:
            path, problem = error.args
            within = line_of(content[start:], path) if len(content) < _LONGEST_TEXT_SEARCHED_FOR_A_LINE else None
            line = content.count("\n", 0, start) + (within or 1)
            place = f"{seen.source}, line {line}" + (f", at {'/'.join(map(str, path))}" if path else "")
            raise WorkbenchError(f"{place}: {problem}. Correct it, or save the response again.") from None
        recognised = True
    if not recognised:
        raise WorkbenchError(f"{seen.source} holds the scheduler's error and no data: {errors[0]}. Fetch it again.")
    for message in errors:
        seen.warn(f"the scheduler reported an error: {message}.")


def _json_values(seen: Observations, content: str, start: int) -> Iterator[tuple[int, Any]]:
    """Each value of a text that may hold several back to back, with its offset."""
    skimmer, blanks, first = json.JSONDecoder(object_pairs_hook=len), re.compile(r"\s*"), start
    several = re.search(r"[\]}]\s*[\[{]", content)
    while start < len(content):
        end = len(content)
        try:
            end = skimmer.raw_decode(content, start)[1] if several else end
        except json.JSONDecodeError as error:
            if start > first and "\n" not in content[error.pos :].rstrip():
                line = content.count("\n", 0, start) + 1
                seen.warn(f"the last value, from line {line}, is cut off and was skipped.")
                return
        except (ValueError, RecursionError):
            pass  # parse_json explains these.
        try:
            value = parse_json(content[start:end], seen.source)
        except WorkbenchError:
            # Again, with the lines before it, so that the message counts lines as the file does.
            value = parse_json("\n" * content.count("\n", 0, start) + content[start:end], seen.source)
        yield start, value
        start = blanks.match(content, end).end()  # type: ignore[union-attr]


def _read(seen: Observations, value: Any, path: Path) -> bool:
    """Read a value of any known shape, and say whether it had one."""
    try:
        if isinstance(value, list):
            return _read_list(seen, value, path)
        return value is None or (isinstance(value, dict) and _read_object(seen, value, path))
    except (ValueError, OverflowError) as error:
        raise _ShapeError(path, str(error)) from None


def _read_list(seen: Observations, values: list[Any], path: Path) -> bool:
    rule_keys = {"name", "parameters", "filter", "parentRule"}
    if values and all(isinstance(rule, dict) and "name" in rule and rule.keys() <= rule_keys for rule in values):
        config.read_rules(seen, values, {})
        return True
    unknown = [index for index, item in enumerate(values) if not _read(seen, item, (*path, index))]
    if 0 < len(unknown) < len(values):
        raise _ShapeError((*path, unknown[0]), "this entry lacks the name or ID that the others have")
    return not unknown


def _read_object(seen: Observations, value: Record, path: Path) -> bool:
    reader = next((reader for key, reader in _READERS.items() if key in value), None)
    if reader:
        reader(seen, value)
    elif "name" in value and value.keys() & {"capacity", "state"}:
        cluster.read_partition(seen, value)
    elif "totalContainers" in value:
        cluster.read_count(seen, value)
    elif "utilization" in value and value.keys() & {"type", "partition"}:
        cluster.read_utilization(seen, value)
    elif value.get("kind") == "ConfigMap":
        config.read_config_map(seen, value)
    elif config.is_config(value):
        config.read_config(seen, value)
    elif "partitionName" in value or "clusterId" in value or value.keys() == {"partition", "nodesUtil"}:
        outer, seen.partition = seen.partition, partition_name(value.get("partitionName") or value.get("partition"))
        try:
            return all(_read(seen, value.get(key), (*path, key)) for key in (*_WRAPPED, "placementRules"))
        finally:
            seen.partition = outer
    else:
        return _read_bundle(seen, value, path)
    return True


def _read_bundle(seen: Observations, bundle: Record, path: Path) -> bool:
    """A state dump, or any object whose values are responses."""
    outer, stamp = seen.time, seen.instant(folded(bundle).get("timestamp"))
    seen.time = stamp or outer
    sections = [key for key in bundle if str(key).lower() not in _UNTABULATED]
    unknown = [key for key in sections if not _read(seen, bundle[key], (*path, key))]
    seen.time = outer
    if all(key in unknown or bundle[key] is None for key in sections):
        return False
    if stamp:
        seen.add("polls", {"time": stamp})
    for key in unknown:
        message = server_message(bundle[key])
        if bundle[key]:
            seen.warn(f"{key!r} was skipped: {message or 'it is not a YuniKorn response'}.")
    return True
