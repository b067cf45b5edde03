"""UFM's SHARP reservations and jobs. Jobs come plain, or as the `Summary` of a UFM job.

{"<app_id>": {"pkey": "0x12", "guids": ["0x248a0703008a850a"]}}
{"<reservation>:<job>": {"job_id": 58, "trees": {"0": {"type": "LLT", "ANs": {"<guid>": {"hca_guids": [...]}}}}}}
"""

import re
from collections import Counter
from typing import Annotated, Any

import polars as pl
import pydantic

from workbench.errors import WorkbenchError, some
from workbench.files import PathLike, read_text
from workbench.formats.format import SHARP_JOBS, SHARP_RESERVATIONS, Format
from workbench.formats.infiniband.lines import parse_saved_json
from workbench.formats.validation import FaultReport, Integer, KeyPath
from workbench.notices import Notice, merged, warning
from workbench.sharp.jobs import AGGREGATION_NODES, JOBS, MEMBERS, RESERVATIONS, TREES, SharpJobs
from workbench.units import parse_guid


def _guid(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("should be a GUID in quotes, since GUIDs are hexadecimal")
    try:
        return parse_guid(value)
    except WorkbenchError:
        raise ValueError(f"{value[:40]!r} is not a GUID of up to 16 hexadecimal digits") from None


Guid = Annotated[str, pydantic.BeforeValidator(_guid)]
Count = Annotated[Integer, pydantic.Field(ge=0, lt=1 << 63)]


class _Record(pydantic.BaseModel):
    """Keys match in any letter case. Unknown ones are kept aside, since UFM adds some with each release."""

    model_config = pydantic.ConfigDict(extra="allow", coerce_numbers_to_str=True, str_strip_whitespace=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _respell_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        spelling = {name.lower(): name for name in cls.model_fields}
        return {spelling.get(key.lower(), key): item for key, item in value.items()}


class _Reservation(_Record):
    guids: list[Guid] | None
    pkey: str | None = None


class _AggregationNode(_Record):
    guid: Guid | None = None
    description: str | None = None
    lid: Count | None = None
    rank: Count | None = None
    parent_guid: Guid | None = None
    child_guids: Any = None  # Its form is not documented, and parent_guid says the same.
    hca_guids: list[Guid] | None = None


class _Tree(_Record):
    type: str
    ANs: dict[Guid, _AggregationNode]
    tree_id: Count | None = None
    reservation_key: str | None = None


class _Job(_Record):
    job_id: Count
    trees: dict[str, _Tree] | None
    num_guids: Count | None = None
    num_rails: Count | None = None
    reservation_key: str | None = None


def read_sharp_reservations(path: PathLike) -> pl.DataFrame:
    """Read UFM's SHARP reservations.

    Args:
        path: UFM's answer, saved as JSON.

    Returns:
        A row per reserved GUID.

    Example:
        >>> from pathlib import Path
        >>> saved = Path("reservations.json")
        >>> _ = saved.write_text('{"training": {"guids": ["0x10", "0x11"], "pkey": "0x7fff"}}')
        >>> wb.read_sharp_reservations(saved).select("app_id", "guid").rows()
        [('training', '0x0000000000000010'), ('training', '0x0000000000000011')]
    """
    text = read_text(path)
    return parse_sharp_reservations(parse_saved_json(text, str(path)), str(path), text)


def parse_sharp_reservations(tree: Any, source: str, text: str | None = None) -> pl.DataFrame:
    if not isinstance(tree, dict):
        raise WorkbenchError(
            f"{source} is not a mapping of reservations. Save the answer of app/sharp/allocate_resources."
        )
    if "app_id" in tree and not isinstance(tree["app_id"], dict):
        raise WorkbenchError(
            f"{source} is a request for a reservation. Save the answer of app/sharp/allocate_resources."
        )
    report, rows = FaultReport(source, text), []
    for app_id, entry in tree.items():
        if reservation := report.validate(_Reservation, entry, (app_id,)):
            pkey, guids = reservation.pkey and reservation.pkey.lower(), dict.fromkeys(reservation.guids or ())
            rows += [{"app_id": app_id, "pkey": pkey, "guid": guid} for guid in [*guids] or (None,)]
    report.raise_any()
    return RESERVATIONS.from_rows(rows)


def read_sharp_jobs(path: PathLike) -> SharpJobs:
    """Read UFM's active SHARP jobs.

    Args:
        path: UFM's answer saved as JSON, plain or inside a job envelope.

    Returns:
        The tables `jobs`, `trees`, `aggregation_nodes` and `members`.

    Example:
        >>> wb.read_sharp_jobs("data/infiniband/sharp-jobs.json")
        <SharpJobs: 2 jobs, 4 trees, 6 aggregation nodes, 26 HCAs>
    """
    text = read_text(path)
    return parse_sharp_jobs(parse_saved_json(text, str(path)), str(path), text)


def parse_sharp_jobs(tree: Any, source: str, text: str | None = None) -> SharpJobs:
    under: KeyPath = ()
    warnings = []
    if isinstance(tree, dict) and "Summary" in tree:
        status, tree, under = tree.get("Status", "Completed"), tree["Summary"], ("Summary",)
        if not str(status).startswith("Completed") or not isinstance(tree, dict):
            raise WorkbenchError(
                f"{source} is a UFM job ({status!r}) whose Summary holds no SHARP jobs. "
                "Save the job that app/sharp/resources/jobs_nb starts, once it has completed."
            )
        if status != "Completed":
            warnings.append(warning("partial-list", f"The UFM job ended as {status!r}, so jobs may be missing."))
    if not isinstance(tree, dict):
        raise WorkbenchError(f"{source} is not a mapping of SHARP jobs. Save the answer of app/sharp/resources/jobs.")
    tables = _Tables(FaultReport(source, text), warnings)
    for key, entry in tree.items():
        if job := tables.report.validate(_Job, entry, (*under, key)):
            tables.add_job(key, job, (*under, key))
    tables.report.raise_any()
    if tables.unknown_keys:
        warnings.append(warning("unknown-keys", f"Ignored unknown keys: {some(sorted(tables.unknown_keys))}."))
    return SharpJobs(
        JOBS.from_rows(tables.jobs),
        TREES.from_rows(tables.trees),
        AGGREGATION_NODES.from_rows(tables.nodes),
        MEMBERS.from_rows(tables.members),
        merged(warnings),
    )


class _Tables:
    """The rows of the four tables, as they are collected."""

    def __init__(self, report: FaultReport, warnings: list[Notice]) -> None:
        self.report, self.warnings = report, warnings
        self.jobs: list[dict[str, Any]] = []
        self.trees: list[dict[str, Any]] = []
        self.nodes: list[dict[str, Any]] = []
        self.members: list[dict[str, Any]] = []
        self.unknown_keys: set[str] = set()

    def add_job(self, key: str, job: _Job, path: KeyPath) -> None:
        trees = job.trees or {}
        # The reservation is stated on the job, inside a tree, or only as the prefix of the job's key.
        stated = [job.reservation_key, *(tree.reservation_key for tree in trees.values()), key.rpartition(":")[0]]
        reservations = list(dict.fromkeys(filter(None, stated)))
        if len(reservations) > 1:
            text = f"Job {key!r} names the reservations {some(reservations)}: took the first."
            self.warnings.append(warning("several-reservations", text))
        owner = {"job": key, "reservation_key": next(iter(reservations), None), "job_id": job.job_id}
        self.jobs.append(owner | {"num_guids": job.num_guids, "num_rails": job.num_rails})
        self.unknown_keys.update(job.model_extra or ())
        seen = set()
        for name, tree in trees.items():
            tree_id = int(name) if tree.tree_id is None and re.fullmatch("[0-9]{1,9}", name) else tree.tree_id
            if tree_id is None or tree_id in seen:
                self.report.add((*path, "trees", name), "has no tree_id of its own", "Number each tree.")
            seen.add(tree_id)
            self._add_tree(owner | {"tree_id": tree_id, "type": tree.type.upper()}, tree, (*path, "trees", name))

    def _add_tree(self, owner: dict[str, Any], tree: _Tree, path: KeyPath) -> None:
        if owner["type"] not in ("LLT", "SAT"):
            text = f"Job {owner['job']!r} has a tree of the unknown type {tree.type!r}."
            self.warnings.append(warning("unknown-tree", text))
        nodes = {node.guid or guid: node for guid, node in tree.ANs.items()}
        parents = {guid: node.parent_guid if int(node.parent_guid or "0", 16) else None for guid, node in nodes.items()}
        depths = _depths(parents)
        if stray := [guid for guid in nodes if guid not in depths]:
            self.report.add(path, f"the parents of {some(stray)} lead to no root", "Look for a missing node or a loop.")
        members = [(hca, guid) for guid, node in nodes.items() for hca in node.hca_guids or ()]
        if twice := [hca for hca, count in Counter(hca for hca, _ in members).items() if count > 1]:
            self.report.add(path, f"lists the HCA {some(twice)} twice", "An HCA has one place in a tree.")
        for guid, node in nodes.items():
            facts = node.model_dump(include={"description", "lid", "rank"})
            self.nodes.append(owner | facts | {"guid": guid, "parent_guid": parents[guid], "depth": depths.get(guid)})
            self.unknown_keys.update(node.model_extra or ())
        self.members += [owner | {"guid": hca, "parent_guid": guid} for hca, guid in members]
        levels = max(depths.values(), default=-1) + 1
        self.trees.append(owner | {"aggregation_nodes": len(nodes), "members": len(members), "levels": levels})
        self.unknown_keys.update(tree.model_extra or ())


def _depths(parents: dict[str, str | None]) -> dict[str, int]:
    """Steps below a root, for the nodes that reach one."""
    children: dict[str | None, list[str]] = {}
    for guid, parent in parents.items():
        children.setdefault(parent, []).append(guid)
    depths: dict[str, int] = {}
    level, depth = children.get(None, []), 0
    while level:
        depths |= dict.fromkeys(level, depth)
        level, depth = [child for guid in level for child in children.get(guid, [])], depth + 1
    return depths


FORMATS = (
    Format("UFM's SHARP jobs", SHARP_JOBS, r'["\u201c](?:ANs|num_rails|num_guids)["\u201d]\s*:', read_sharp_jobs),
    Format("UFM's SHARP reservations", SHARP_RESERVATIONS, r'["\u201c]guids["\u201d]\s*:', read_sharp_reservations),
)
