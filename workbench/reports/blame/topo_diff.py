"""The report of UFM's topology diff."""

import polars as pl

from workbench.fabric.core import Fabric
from workbench.fabric.diff import accept_diff
from workbench.files import PathLike, is_path
from workbench.formats.format import FABRIC, TOPOLOGY_DIFF
from workbench.formats.infiniband.topo_diff import read_topo_diff
from workbench.reports.blame.changed_cables import (
    add_cables,
    changes_in_words,
    common_device,
    draw_changes,
    worst_first,
)
from workbench.reports.page.report import Report
from workbench.reports.recipe import Recipe, Slot
from workbench.studies.read_job import as_fabric
from workbench.tables import TableLike


def report_topo_diff(
    diff: TableLike | PathLike, fabric: Fabric | PathLike | None = None, *, network: str | None = None
) -> Report:
    """A report of UFM's topology diff: which cables differ, and where. A diff has no rates, so nothing is timed.

    Args:
        diff: UFM's saved report, or a table from `read_topo_diff` or `diff_fabrics`.
        fabric: The cabling before or after it, on which the changes are drawn.
        network: As for `read_fabric`.

    Returns:
        A `Report`.

    >>> fabric = wb.clos(8, 4)
    >>> wb.report_topo_diff(wb.diff_fabrics(fabric, wb.fail_links(fabric, fabric.links["link"][0]))).findings[0]
    '1 cable differs: 1 removed.'
    """
    changes = read_topo_diff(diff) if is_path(diff) else accept_diff(diff)
    drawn = None if fabric is None else as_fabric(fabric, network=network)
    report = report_changes(changes, drawn, "From a topology diff.")
    report.add_input(diff, "diff")
    if fabric is not None:
        report.add_input(fabric, "fabric")
    return report.add_assumptions("No job was timed. For the cost of the change, give the cabling before and after it.")


def report_changes(diff: pl.DataFrame, drawn: Fabric | None, subtitle: str) -> Report:
    changes = worst_first(diff)
    report = Report(f"Cabling change on {drawn.name}" if drawn else "Cabling change", subtitle)
    for kind in ("removed", "changed", "added"):
        report.add_headline(f"Cables {kind}", f"{changes.filter(change=kind).height:,}")
    report.add_headline("Cables that differ", f"{changes.height:,}")
    report.add_finding(changes_in_words(changes), lead=True)
    if common := common_device(changes):
        report.add_finding(f"{common[1]:,} of these cables meet at {common[0]}.")
    report.add_section("What changed")
    if drawn:
        draw_changes(report, drawn, changes)
        report.add_assumptions(drawn.notices)
    add_cables(report, changes, rows=50)
    return report


RECIPE = Recipe(
    "cabling",
    report_topo_diff,
    (Slot("diff", (TOPOLOGY_DIFF,)), Slot("fabric", (FABRIC,), needed=False)),
    "a topology diff, with its fabric if you have it",
)
