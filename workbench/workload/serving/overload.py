"""Whether the instances keep up with their requests."""

from collections.abc import Iterator

import numpy as np

from workbench.notices import Notice, warning
from workbench.units import format_seconds

OVERLOADED = "overloaded"
_LEAST_REQUESTS = 6
# The growth of a wait that counts: a share of the time over which requests arrive, and some prefills besides.
_SHARE_OF_SPAN = 0.02
_PREFILLS = 2
_STAGES = {
    "prefill": ("The prefill instances", "the wait for one", "Add prefill instances"),
    "transfer": ("The links from prefill to decode", "a cache's transfer", "Place them closer, add uplinks"),
    "decode": ("The decode instances", "the wait for room in a batch", "Add decode instances, raise their batch"),
}


def overloads(arrival_s: np.ndarray, prefill_s: np.ndarray, **waits_s: np.ndarray) -> Iterator[Notice]:
    """A warning for each stage whose waits grow through the trace. Arrays are in order of arrival."""
    if len(arrival_s) < _LEAST_REQUESTS:
        return
    third, least_s = len(arrival_s) // 3, _SHARE_OF_SPAN * np.ptp(arrival_s) + _PREFILLS * np.median(prefill_s)
    for stage, each_s in waits_s.items():
        early_s, late_s = float(np.median(each_s[:third])), float(np.median(each_s[-third:]))
        if late_s - early_s > least_s:
            who, wait, remedy = _STAGES[stage]
            yield warning(
                OVERLOADED,
                f"{who} cannot carry this load: {wait} grows from a median of {format_seconds(early_s)} in the first "
                f"third of the requests to {format_seconds(late_s)} in the last. If that rate lasts, the time to "
                "first token goes on growing.",
                f"{remedy}, or lower the rate. To measure throughput, an overload is what you want.",
            )
