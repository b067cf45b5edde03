"""The two plain-text responses: Prometheus metrics and goroutine stacks."""

import re

from prometheus_client.parser import text_string_to_metric_families

from workbench.errors import WorkbenchError
from workbench.formats.yunikorn.observations import Observations
from workbench.formats.yunikorn.values import json_text

METRICS = re.compile(r"^[ \t]*(?:# (?:HELP|TYPE) \w|[a-z]\w*_\w+(?:\{.*\})? +[-+0-9N])", re.MULTILINE)
GOROUTINE = re.compile(r"^ *goroutine ([0-9]{1,18}) [^\[\n]*\[([^\]]{0,200})\]:", re.MULTILINE)
_LOCATION = re.compile(r"^[ \t]*(\S+): ?([0-9]{1,9})(?: \+0x.*| *)$", re.MULTILINE)
_PARSER_ERRORS = (ValueError, IndexError, OverflowError)


def read_metrics(seen: Observations, content: str) -> None:
    try:
        families = list(text_string_to_metric_families(content))
        rows = [
            {
                "metric": sample.name,
                "labels": json_text(sample.labels),
                "value": float(sample.value),
                "type": family.type,
                "help": family.documentation or None,
            }
            for family in families
            for sample in family.samples
        ]
    except _PARSER_ERRORS:
        lines = enumerate(content.split("\n"), 1)
        place = next((f", line {number} ({line.strip()!r:.60})" for number, line in lines if not _parses(line)), "")
        raise WorkbenchError(f"{seen.source}{place}: not valid Prometheus text. Save the whole response.") from None
    for row in rows:
        seen.add_snapshot("metrics", row)


def _parses(line: str) -> bool:
    try:
        list(text_string_to_metric_families(line))
    except _PARSER_ERRORS:
        return False
    return True


def read_stacks(seen: Observations, content: str) -> None:
    """Frames are found by their `file:line`, so text that was wrapped again reads the same."""
    parts = GOROUTINE.split(content)
    for number, header, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        minutes = re.search(r"([0-9]{1,9})\s+minutes", header)
        goroutine = {
            "goroutine": int(number),
            "state": " ".join(header.split(",")[0].split()),
            "wait_s": int(minutes[1]) * 60.0 if minutes else None,
        }
        *frames, rest = _LOCATION.split(body)
        for depth, (call, file, line) in enumerate(zip(frames[::3], frames[1::3], frames[2::3], strict=True)):
            function = re.sub(r"\([^()]*\)$", "", " ".join(call.split()))
            seen.add_snapshot(
                "stacks", goroutine | {"depth": depth, "function": function, "file": file, "line": int(line)}
            )
        if not frames:
            seen.add_snapshot("stacks", goroutine)
        if rest.strip():
            seen.warn("cut-off-stack", f"the stack of goroutine {number} is cut off at {rest.strip()!r:.40}.")
