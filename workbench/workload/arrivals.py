"""Flows that arrive at random."""

from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import number, whole_number
from workbench.errors import WorkbenchError
from workbench.limits import check_limit
from workbench.workload.collectives import Ranks, bytes_array, members_of
from workbench.workload.compose import FLOWS
from workbench.workload.types import Flows


def arrivals(ranks: Ranks, count: int, per_s: float, size: Any, seed: int = 0, *, name: str | None = None) -> Flows:
    """Flows between random pairs of ranks, which start as a Poisson process.

    Args:
        ranks: A count of the first endpoints, their names or their positions. There must be two or more.
        count: How many flows there are.
        per_s: How many start in a second on average, over all ranks together.
        size: The bytes of every flow, as a number or as text such as `"1MB"`; or a list of such values, from which
            each flow draws one with equal chances.
        seed: Seeds the times, the pairs and the sizes.
        name: The step's name in results.

    Returns:
        A step, like one from `wb.flows`, with its flows in order of start.

    >>> load = wb.arrivals(16, count=1000, per_s=2e4, size=["100kB", "10MB"])
    >>> wb.simulate(wb.clos(16, 4), load).flows.height
    1000
    """
    members, groups = members_of(ranks)
    if groups > 1 or len(members) < 2:
        raise WorkbenchError("Arrivals need one list of at least two ranks. Put several lists in wb.parallel.")
    count, per_s = whole_number(count, "count", least=0), number(per_s, "per_s", positive=True)
    check_limit("flows", count, "wb.arrivals")
    sizes_bytes = bytes_array(size, "size")
    if sizes_bytes.ndim > 1 or not sizes_bytes.size:
        raise WorkbenchError("size must be one size, or a flat list of sizes to draw from.")
    random = np.random.default_rng(whole_number(seed, "seed", least=0))
    source = random.integers(len(members), size=count)
    target = (source + random.integers(1, len(members), size=count)) % len(members)
    start_s = random.exponential(1 / per_s, count).cumsum()
    if not np.isfinite(start_s).all():
        raise WorkbenchError(f"per_s is {per_s}, so the start times overflow. Give flows per second.")
    table = pl.DataFrame({"bytes": random.choice(sizes_bytes.ravel(), count), "start_s": start_s})
    table = FLOWS.arrange(table).with_columns(source=members[source], target=members[target])
    return Flows(table=table, name=name, is_placed=not isinstance(ranks, Integral))
