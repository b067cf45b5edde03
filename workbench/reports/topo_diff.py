"""The report of UFM's topology diff."""

from workbench.fabric.core import Fabric
from workbench.fabric.diff import CHANGES, accept_diff
from workbench.files import PathLike
from workbench.formats.infiniband.topo_diff import read_topo_diff
from workbench.reports.changed_cables import cable_table, draw_changes, find_changes
from workbench.reports.inputs import FABRIC
from workbench.reports.provenance import is_path
from workbench.reports.recipe import Recipe, Slot, marked
from workbench.reports.report import Report
from workbench.studies.job import as_fabric
from workbench.tables import TableLike


def report_topo_diff(diff: TableLike | PathLike, fabric: Fabric | PathLike | None = None) -> Report:
    """A report of UFM's topology diff, drawn on the fabric before or after it if that is given."""
    changes = read_topo_diff(diff) if is_path(diff) else accept_diff(diff)
    drawn = None if fabric is None else as_fabric(fabric)
    report = Report(f"Cabling change on {drawn.name}" if drawn else "Cabling change", "From a topology diff.")
    for kind in CHANGES:
        report.add_headline(f"Cables {kind}", f"{changes.filter(change=kind).height:,}")
    find_changes(report, changes)
    report.add_section("What changed").add_input(diff, "diff")
    if drawn:
        draw_changes(report, drawn, changes)
        report.add_input(fabric, "fabric").add_assumptions(drawn.warnings)
    report.add_table(cable_table(changes), "Changed cables", rows=50)
    return report.add_assumptions("No job was timed. For the cost of the change, give the cabling before and after it.")


_DIFF = marked("topology diff", r"(?:(?:added|removed|changed) links|topoconfig link|current topology link)\W\s*:")
RECIPE = Recipe(
    "cabling",
    report_topo_diff,
    (Slot("diff", (_DIFF,)), Slot("fabric", (FABRIC,), needed=False)),
    "a topology diff, with its fabric if you have it",
)
