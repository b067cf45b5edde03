"""Whatever an operator saved at one time, sorted by what it is."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.files import as_path, is_path
from workbench.formats import format as roles
from workbench.formats.counters.reader import read_counters
from workbench.formats.counters.table import PORT_COUNTERS
from workbench.formats.fabrics import read_views
from workbench.formats.format import Content, is_folder
from workbench.formats.histories import read_history
from workbench.formats.infiniband.forwarding_dump import read_forwarding
from workbench.formats.infiniband.sharp import read_sharp_jobs
from workbench.formats.nccl import NCCL_TESTS, read_nccl_tests
from workbench.formats.registry import formats_in, identify
from workbench.notices import assumption, gathering_warnings, warning
from workbench.routing.forwarding import Forwarding
from workbench.scheduler.history import SchedulerHistory
from workbench.sharp.jobs import SharpJobs
from workbench.simulation.job import Job
from workbench.tables import as_polars

USED_ROLES = (
    *(roles.FABRIC, roles.FORWARDING, roles.COUNTERS, roles.NCCL_RUNS),
    *(roles.HISTORY, roles.SHARP_JOBS, roles.HOST_TOPOLOGY),
)
_ROLE_OF_TYPE = {
    Fabric: roles.FABRIC,
    Forwarding: roles.FORWARDING,
    SchedulerHistory: roles.HISTORY,
    SharpJobs: roles.SHARP_JOBS,
}


@dataclass(frozen=True)
class Evidence:
    """Each part is None if it was not given. `sources` pairs the role of each input with the input."""

    fabric: Fabric | None = None
    forwarding: Forwarding | None = None
    counters: pl.DataFrame | None = None
    nccl_runs: pl.DataFrame | None = None
    history: SchedulerHistory | None = None
    sharp_jobs: SharpJobs | None = None
    host_topology: Any = None
    sources: list[tuple[str, Any]] = field(default_factory=list)


def gather(given: Any, side: str, timezone: str | None, notes: list[str], earlier: Fabric | None = None) -> Evidence:
    """`given` is a file, a folder, something already read, or a list or dict of those. `earlier` completes LLDP."""
    found = defaultdict[str, list[Any]](list)
    sources = list(_sources(given, side, notes))
    for role, source in sources:
        found[role].append(source)

    def one(role: str, read: Any) -> Any:
        """Files of these roles are read together."""
        if not found[role] or all(map(is_path, found[role])):
            return read(*found[role]) if found[role] else None
        if len(found[role]) > 1:
            raise WorkbenchError(f"{side} has {len(found[role])} inputs of the kind '{role}'. Give one.")
        return found[role][0]

    def table(role: str, read: Any) -> pl.DataFrame | None:
        paths = [source for source in found[role] if is_path(source)]
        tables = [source for source in found[role] if not is_path(source)] + ([read(*paths)] if paths else [])
        return pl.concat(tables, how="diagonal_relaxed") if tables else None

    with gathering_warnings() as caught:
        evidence = Evidence(
            one(roles.FABRIC, lambda *paths: _fullest_fabric(paths, side, notes, earlier)),
            one(roles.FORWARDING, read_forwarding),
            table(roles.COUNTERS, read_counters),
            table(roles.NCCL_RUNS, read_nccl_tests),
            one(roles.HISTORY, lambda *paths: read_history(*paths, timezone=timezone)),
            one(roles.SHARP_JOBS, lambda *paths: read_sharp_jobs(paths[-1])),
            one(roles.HOST_TOPOLOGY, lambda *paths: paths[-1]),
            sources,
        )
    notes += caught
    notes += [notice for read in (evidence.history, evidence.sharp_jobs) if read for notice in read.notices]
    notes += evidence.forwarding.warnings if evidence.forwarding else ()
    notes += [
        warning("unused-files", f"{side} has several files of {role}: took {Path(found[role][-1]).name}.")
        for role in (roles.SHARP_JOBS, roles.HOST_TOPOLOGY)
        if len(found[role]) > 1
    ]
    return evidence


def _sources(given: Any, side: str, notes: list[str]) -> Iterator[tuple[str, Any]]:
    if isinstance(given, list | tuple | Mapping):
        for item in given.values() if isinstance(given, Mapping) else given:
            yield from _sources(item, side, notes)
    elif is_folder(given):
        yield from _folder_sources(as_path(given), notes)
    elif is_path(given):
        found = identify(Content.of(given))
        if found.role not in USED_ROLES:
            raise WorkbenchError(f"{given} is {found.name}, which a diagnosis does not use. Leave it out.")
        yield found.role, given
    elif isinstance(given, Job):
        yield roles.FABRIC, given.fabric
    elif type(given) in _ROLE_OF_TYPE:
        yield _ROLE_OF_TYPE[type(given)], given
    elif hasattr(given, "columns"):
        table = as_polars(given, side)
        if "time_us" not in table.columns and "port" not in table.columns:
            raise WorkbenchError(f"{side} has a table that is from neither wb.read_counters nor wb.read_nccl_tests.")
        yield (
            (roles.NCCL_RUNS, NCCL_TESTS.accept(table))
            if "time_us" in table.columns
            else (roles.COUNTERS, PORT_COUNTERS.accept(table))
        )
    elif given is not None:
        raise WorkbenchError(f"{side} takes files, folders and what the readers return, not {type(given).__name__}.")


def _folder_sources(folder: Path, notes: list[str]) -> Iterator[tuple[str, Any]]:
    """A folder may hold other things too, so a file that is of no use is a warning."""
    skipped = []
    for path, found in formats_in(folder):
        if found and found.role in USED_ROLES and not found.advice:
            yield found.role, path
        else:
            skipped.append(path.name)
    if skipped:
        text = f"Skipped files in {folder.name} that are unreadable or of no use here: {some(skipped, 8)}."
        notes.append(warning("unused-files", text))


def _fullest_fabric(paths: tuple[Any, ...], side: str, notes: list[str], earlier: Fabric | None) -> Fabric:
    """Operators save several views of one fabric. The best has the most cables of known rate, and node GUIDs."""
    fabrics = read_views(paths, earlier)

    def worth(fabric: Fabric) -> tuple[int, int, int]:
        links = fabric.links
        rated = links["rate"].count() if "rate" in links.columns else 0
        return rated, links.height, -len(fabric.notices)

    best = max(fabrics, key=worth)
    if len(fabrics) > 1:
        others = [fabric.name for fabric in fabrics if fabric is not best]
        text = f"{side} has several views of the cabling: took {best.name}, and not {some(others)}."
        notes.append(assumption("fullest-cabling", text))
    return best
