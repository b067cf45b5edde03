"""Queue configs: YAML, the JSON form with capitalised keys, and YAML that holds one, such as a ConfigMap."""

import base64
import re
import zlib
from collections.abc import Iterator
from typing import Any

from workbench.errors import WorkbenchError, suggest
from workbench.files import clean_text
from workbench.formats.documents import parse_yaml
from workbench.formats.validation import KeyPath
from workbench.formats.yunikorn.observations import Observations
from workbench.formats.yunikorn.values import (
    BYTES_PER_MB,
    MILLICORES_PER_CORE,
    Record,
    count,
    flag,
    folded,
    inside,
    items,
    json_text,
    name,
    record,
    resources,
    text,
)
from workbench.limits import LIMITS, check_limit

_QUANTITY = re.compile(r"([0-9]{1,19})\s*(m|[kMGTPE]|[KMGTPE]i)?")
_QUEUE_KEYS = (
    *("name", "parent", "resources", "maxapplications", "properties"),
    *("submitacl", "adminacl", "childtemplate", "limits", "queues"),
)
_SMALLEST_LIKELY_BYTES = 10**9
_GZIP_WINDOW = 31
_PLAIN, _PACKED = "queues.yaml", "queues.yaml.gz"


def parse_config_yaml(content: str, source: str) -> Any:
    """YAML, unless it has lost its indentation: then it would parse without an error into the wrong tree."""
    flattened = re.search(r"^queues:", content, re.MULTILINE)
    if flattened and re.search(r"^partitions:", content, re.MULTILINE):
        line = content.count("\n", 0, flattened.start()) + 1
        raise WorkbenchError(
            f"{source}, line {line}: 'queues' is at the top level, so this config has lost its indentation. "
            "Indent each partition's queues under it."
        )
    return parse_yaml(content, source)


def config_document(content: str, source: str) -> Any:
    """The config, or of a manifest's several documents the one that holds it."""
    parts = re.split(r"^---[ \t]*(?:#.*)?$", content, flags=re.MULTILINE)
    holder = next((number for number, part in enumerate(parts) if re.search(r"queues\.yaml(?:\.gz)?\W?:", part)), None)
    if holder is None:
        return parse_config_yaml(content, source)
    lines_above = "".join(parts[:holder]).count("\n")
    return parse_config_yaml("\n" * lines_above + parts[holder], source)


def is_config(tree: Record) -> bool:
    """Whether `partitions` holds configured partitions, where a dump or a bundle holds live ones."""
    partitions = folded(tree).get("partitions")
    if not isinstance(partitions, list) or not partitions or not isinstance(partitions[0], dict):
        return False
    return not folded(partitions[0]).keys() & {"capacity", "state", "clusterid"}


def embedded_configs(tree: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Each `queues.yaml` inside other YAML, such as a ConfigMap, a list of them or Helm's values, with its path."""
    children = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    for key, child in children:
        if key in (_PLAIN, _PACKED):
            yield (*path, key), child
        else:
            yield from embedded_configs(child, (*path, key))


def read_embedded_config(seen: Observations, tree: Record) -> None:
    found = [(path, value) for path, value in embedded_configs(tree) if value]
    if not found:
        raise ValueError(f"{_PLAIN} is missing")
    # The scheduler prefers the packed form too.
    path, value = min(found, key=lambda entry: entry[0][-1] != _PACKED)
    if len(found) > 1:
        seen.warn(
            "several-configs", f"it holds {len(found)} queue configs, of which {'/'.join(map(str, path))} was read."
        )
    with inside(*path):
        if path[-1] == _PACKED:
            value = _unpacked(str(value), seen.source)
        if isinstance(value, str):
            value = parse_config_yaml(clean_text(value), f"{_PLAIN} in {seen.source}")
        read_config(seen, record(value))


def _unpacked(packed: str, source: str) -> str:
    try:
        unpacker = zlib.decompressobj(_GZIP_WINDOW)
        unpacked = unpacker.decompress(base64.b64decode(packed), LIMITS.file_bytes + 1)
        check_limit("file_bytes", len(unpacked), f"{_PACKED} in {source}, unpacked,")
        if not unpacker.eof:
            raise zlib.error("it is cut off")
        return unpacked.decode()
    except (ValueError, zlib.error) as error:
        raise ValueError(f"{_PACKED} is not base64 of gzipped text ({error})") from None


def read_config(seen: Observations, config: Record) -> None:
    config = folded(config)
    if not is_config(config):
        raise ValueError("a queue config needs a list of partitions")
    old_units = _has_old_units(seen, config)
    for index, partition in enumerate(config["partitions"]):
        with inside("partitions", index):
            _read_partition(seen, folded(partition), text(config.get("checksum")), old_units)


def _read_partition(seen: Observations, partition: Record, checksum: str | None, old_units: bool) -> None:
    place = {"partition": name(partition, "name"), "checksum": checksum}
    queues = [folded(queue) for queue in items(partition.pop("queues", None))]
    has_root = len(queues) == 1 and name(queues[0], "name").lower() == "root"
    root = queues[0] if has_root else {"name": "root", "parent": True, "queues": queues}
    root["limits"] = items(root.get("limits")) + items(partition.pop("limits", None))
    read_rules(seen, items(partition.pop("placementrules", None)), place)
    settings = json_text(_pruned(partition | {"name": None}))
    with inside("queues", 0) if has_root else inside():
        _read_queue(seen, root, place | {"parent": None, "partition_settings": settings}, old_units)


def read_rules(seen: Observations, rules: list[Any], place: Record) -> None:
    for position, rule in enumerate(map(folded, rules)):
        settings = _pruned(rule | record(rule.get("parameters")) | {"name": None, "parameters": None})
        row = {"position": position, "rule": name(rule, "name").lower(), "settings": json_text(settings)}
        seen.add_snapshot("placement_rules", place | row)


def _read_queue(seen: Observations, queue: Record, place: Record, old_units: bool) -> None:
    # The scheduler folds queue names to lower case.
    path = ".".join(filter(None, [place["parent"], name(queue, "name").lower()]))
    for key in sorted(queue.keys() - set(_QUEUE_KEYS)):
        seen.warn(
            "unknown-key", f"queue {path} has the unknown key {key!r}, which was ignored. {suggest(key, _QUEUE_KEYS)}"
        )
    quotas, children = folded(queue.get("resources")), [folded(child) for child in items(queue.get("queues"))]
    if len({name(child, "name").lower() for child in children}) < len(children):
        raise ValueError(f"two queues under {path} have the same name")
    allotted: Record = {}
    for quota in ("guaranteed", "max"):
        with inside("resources", quota):
            allotted |= resources(_amounts(quotas.get(quota), old_units, path), f"{quota}_", None)
    row = place | {
        "queue": path,
        "is_leaf": not children and not flag(queue.get("parent")),
        **allotted,
        "max_applications": count(queue.get("maxapplications")) or None,
        "properties": json_text({str(key): _spelt(value) for key, value in record(queue.get("properties")).items()}),
        "submit_acl": text(queue.get("submitacl")),
        "admin_acl": text(queue.get("adminacl")),
        "child_template": json_text(_pruned(queue.get("childtemplate"))),
    }
    seen.add_snapshot("queue_configs", row)
    for limit in map(folded, items(queue.get("limits"))):
        allowed = resources(_amounts(limit.get("maxresources"), old_units, path), "max_", None) | {
            "max_applications": count(limit.get("maxapplications")) or None
        }
        for kind in ("user", "group"):
            for who in items(limit.get(f"{kind}s")):
                seen.add_snapshot("queue_limits", place | {"queue": path, "kind": kind, "name": text(who)} | allowed)
    for index, child in enumerate(children):
        with inside("queues", index):
            _read_queue(seen, child, place | {"parent": path, "partition_settings": None}, old_units)


def _amounts(quantities: Any, old_units: bool, queue: str) -> dict[str, int]:
    """Configured quantities in bytes and millicores."""
    amounts = {}
    for resource, quantity in record(quantities).items():
        match = _QUANTITY.fullmatch(str(quantity).strip())
        if not match or (match[2] and old_units) or (match[2] == "m" and resource != "vcore"):
            allowed = "plain digits in 0.12" if old_units else "digits with k, M, G, Ki, Mi, Gi..., or m for vcore"
            raise ValueError(f"{resource} of queue {queue} is {quantity!r}, but quantities are {allowed}")
        amount, suffix = int(match[1]), match[2]
        if suffix and suffix != "m":
            amount *= (1024 if suffix.endswith("i") else 1000) ** ("KMGTPE".index(suffix[0].upper()) + 1)
        scales = {"memory": BYTES_PER_MB} if old_units else {"vcore": 1 if suffix == "m" else MILLICORES_PER_CORE}
        amounts[resource] = amount * scales.get(resource, 1)
    return amounts


def _has_old_units(seen: Observations, config: Record) -> bool:
    """Whether bare numbers are MB and millicores, as in 0.12. A config does not state its release."""
    if seen.config_version is not None:
        return seen.config_version.startswith("0.")
    quantities = list(_quantities(config))
    if not quantities or "extra" in config or not all(quantity.isdecimal() for _, quantity in quantities):
        return False
    memory = [int(quantity) for resource, quantity in quantities if resource == "memory"]
    old = 0 < max(memory, default=0) < _SMALLEST_LIKELY_BYTES
    reading, other = ("MB and millicores, as in 0.12", "1.0") if old else ("bytes and cores, as from 1.0", "0.12")
    seen.warn(
        "bare-units",
        f"memory and vcore have no units, and were read as {reading}.",
        f"If not, pass config_version={other!r}.",
    )
    return old


def _quantities(tree: Any) -> Iterator[tuple[str, str]]:
    if isinstance(tree, dict):
        yield from ((key, str(tree[key])) for key in ("memory", "vcore") if key in tree)
        tree = [value for key, value in tree.items() if str(key).lower() != "resourceweights"]
    for child in tree if isinstance(tree, list) else ():
        yield from _quantities(child)


def _spelt(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _pruned(tree: Any) -> Any:
    """Settings as the YAML and JSON forms agree on them: lower-case keys, values as text, and nothing empty."""
    if isinstance(tree, dict):
        return {key: kept for key, value in folded(tree).items() if (kept := _pruned(value))}
    if isinstance(tree, list):
        return [_pruned(item) for item in tree]
    return None if tree is None else _spelt(tree)
