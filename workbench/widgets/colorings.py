"""The ways in which the explorer can colour a fabric's links, from what it was given."""

from typing import Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.diff import diff_fabrics
from workbench.fabric.diff_overlay import overlay_diff
from workbench.formats.fabrics import read_fabric
from workbench.formats.infiniband.sharp import read_sharp_jobs
from workbench.formats.infiniband.topo_diff import read_topo_diff
from workbench.plots.fabric import link_colors
from workbench.plots.results import check_result
from workbench.sharp.links import overlay_sharp
from workbench.studies.limits.sensitivity import sensitivity
from workbench.tables import as_polars
from workbench.widgets.answers.links import LINK_COLUMNS, read_link_values, with_prediction
from workbench.widgets.inputs import given_or_read
from workbench.widgets.terms import Memo, Term, call

AT_A_TIME = "utilization at a time"
COMPARED = "measured beside predicted"
PREDICTED = "predicted_utilization"


class Coloring(NamedTuple):
    """A column of a table of links, or of the fabric's own; any other fabric to draw it on; and a second column."""

    column: str
    values: Term | None = None
    fabric: Term | None = None
    beside: str | None = None


PLAIN = {"tier": Coloring("tier"), "capacity": Coloring("capacity_gbps")}


def by_run(memo: Memo, fabric: Term, result: Term) -> dict[str, Coloring]:
    """The values of `AT_A_TIME` are left to the explorer, which knows the time."""
    drawn, run = memo.value(fabric), check_result(memo.value(result))
    if not run.fabric.links["link"].equals(drawn.links["link"]):
        raise WorkbenchError(f"The result is of another fabric than {drawn.name}. Give result.fabric.")
    elasticities = call(sensitivity, result.get("job"))
    return {
        "utilization": Coloring("utilization", result.get("links")),
        AT_A_TIME: Coloring("utilization"),
        "sensitivity": Coloring("elasticity", elasticities),
    }


def by_sharp(memo: Memo, fabric: Term, jobs: Any) -> dict[str, Coloring]:
    trees = call(overlay_sharp, fabric, given_or_read(memo, "jobs", jobs, read_sharp_jobs))
    memo.value(trees)
    return {"SHARP trees": Coloring("job", trees)}


def by_diff(memo: Memo, fabric: Term, diff: Any) -> dict[str, Coloring]:
    changes = given_or_read(memo, "later", diff, read_fabric, read_topo_diff)
    if isinstance(memo.value(changes), Fabric):
        changes = call(diff_fabrics, fabric, changes)
    overlay = call(overlay_diff, fabric, changes.named("diff")).named("overlay")
    memo.value(overlay)
    return {"diff": Coloring("change", fabric=overlay)}


def by_columns(memo: Memo, fabric: Term, link_values: Any, result: Term | None) -> dict[str, Coloring]:
    """One for each column of numbers or text, a `status` first; and measured load beside a prediction, if both are."""
    values = given_or_read(memo, "link_values", link_values, read_link_values)
    table = as_polars(memo.value(values), "link_values")
    columns = [name for name, dtype in table.schema.items() if name not in LINK_COLUMNS and not dtype.is_nested()]
    if not columns:
        raise WorkbenchError("link_values has nothing to colour by. Give it a column of numbers or text beside 'link'.")
    link_colors(memo.value(fabric), table, columns[0])  # It refuses links that the fabric lacks.
    ways = {name: Coloring(name, values) for name in sorted(columns, key=lambda name: name != "status")}
    loads = [name for name in ("utilization", PREDICTED) if name in columns and table[name].dtype.is_numeric()]
    if len(loads) == 2:
        ways[COMPARED] = Coloring("utilization", values, beside=PREDICTED)
    elif "utilization" in loads and result is not None:
        ways[COMPARED] = Coloring("utilization", call(with_prediction, values, result).named("loads"), beside=PREDICTED)
    return ways
