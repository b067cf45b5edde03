"""The fabric of an ONEx config."""

import difflib
from typing import Any

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.formats.onex.config import TOP_LEVEL_KEYS, sections_of
from workbench.formats.onex.findings import Findings
from workbench.formats.onex.scenario import Options, build_scenario
from workbench.notices import warning

_BACKGROUND_LEFT_OUT = warning(
    "background-left-out",
    "The config has background traffic, which a fabric alone does not carry.",
    "Use wb.read_job(path), which keeps it.",
)
_TELLING_KEYS = [key for key in (*TOP_LEVEL_KEYS, "config") if key not in ("name", "annotations", "choice")]


def is_onex(tree: Any) -> bool:
    """Whether a document has a top-level key of ONEx, even a misspelt one."""
    keys = [str(key).casefold() for key in tree] if isinstance(tree, dict) else []
    return any(difflib.get_close_matches(key, _TELLING_KEYS, cutoff=0.8) for key in keys[:100])


def parse_onex_fabric(
    tree: Any, source: str, text: str | None = None, *, link_gbps: float | None = None, latency_us: float | None = None
) -> Fabric:
    """The fabric of a parsed config, all of which is checked. With its `text`, faults name their lines."""
    findings = Findings(source, text)
    scenario = build_scenario(sections_of(tree, findings), Options(link_gbps, latency_us), findings)
    if scenario.fabric is None:
        raise WorkbenchError(
            f"{source} is an ONEx config with no fabric and no hosts. Add them, or send it to a wb.Experiment after "
            "a config that has them."
        )
    if scenario.background is None:
        return scenario.fabric
    return scenario.fabric.replace(warnings=[_BACKGROUND_LEFT_OUT])
