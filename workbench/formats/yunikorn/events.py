"""Event batches and stream lines, with their codes spelt out."""

from workbench.formats.yunikorn.observations import Observations
from workbench.formats.yunikorn.values import Record, count, integer, items, record, resources, text

_TYPES = dict(enumerate(["unknown", "request", "app", "node", "queue", "user_group"]))
_CHANGES = dict(enumerate(["none", "set", "add", "remove"]))
_DETAIL_FAMILIES = {
    (100, "REQUEST"): "CANCEL ALLOC TIMEOUT",
    (200, "APP"): "ALLOC REQUEST REJECT NEW ACCEPTED STARTING RUNNING COMPLETING COMPLETED FAILING FAILED RESUMING "
    "EXPIRED CANNOTRUN_QUEUE RUNNABLE_QUEUE CANNOTRUN_QUOTA RUNNABLE_QUOTA",
    (300, "NODE"): "DECOMISSION READY SCHEDULABLE ALLOC CAPACITY OCCUPIED RESERVATION",
    (400, "QUEUE"): "CONFIG DYNAMIC TYPE MAX GUARANTEED APP ALLOC PREEMPTION",
    (500, "ALLOC"): "CANCEL PREEMPT TIMEOUT REPLACED NODEREMOVED",
    (600, "UG"): "USER_LIMIT GROUP_LIMIT APP_LINK USER_RESOURCE GROUP_RESOURCE",
}
_DETAILS: dict[int, str | None] = {0: None} | {
    code: f"{family}_{word}"
    for (first, family), words in _DETAIL_FAMILIES.items()
    for code, word in enumerate(words.split(), first)
}


def read_batch(seen: Observations, batch: Record, first_id: int | None = None) -> None:
    """A page of events, or a stream's first line. A saved page is numbered only if it holds the whole ring."""
    seen.event_instance = text(batch.get("InstanceUUID"))
    events = items(batch.get("EventRecords"))
    lowest, highest = count(batch.get("LowestID")) or 0, count(batch.get("HighestID")) or 0
    if first_id is None and len(events) == highest - lowest + 1:
        first_id = lowest
    if highest and not events:
        seen.warn("empty-page", f"this page is empty, though the scheduler held events {lowest} to {highest}.")
    for position, event in enumerate(events):
        read_event(seen, record(event), None if first_id is None else integer(first_id + position))


def read_event(seen: Observations, event: Record, event_id: int | None = None) -> None:
    kind, change, detail = (integer(event.get(key)) or 0 for key in ("type", "eventChangeType", "eventChangeDetail"))
    amounts = record(record(event.get("resource")).get("resources"))
    if (time := seen.instant(event.get("timestampNano"))) is None:
        seen.warn("untimed-events", "events without a time were skipped.")
        return
    row = {
        "time": time,
        "type": _TYPES.get(kind, str(kind)),
        "object": text(event.get("objectID")),
        "change": _CHANGES.get(change, str(change)),
        "detail": _DETAILS.get(detail, str(detail)),
        "reference": text(event.get("referenceID")),
        "message": text(event.get("message")),
        **resources({resource: record(amount).get("value") for resource, amount in amounts.items()}),
        "instance": seen.event_instance,
        "event_id": event_id,
    }
    seen.add("events", row)
