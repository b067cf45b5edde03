"""A report as one HTML page."""

import base64
import hashlib
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any

import jinja2
from plotly.colors import hex_to_rgb
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

from workbench.notices import Notice
from workbench.plots.style import CONFIG, INK
from workbench.reports.page.blocks import TABLE_BREAKPOINTS_PX, Block, Plot, Section, Table, Text, in_words
from workbench.reports.page.provenance import Input, versions, without_paths
from workbench.units import format_bytes
from workbench.wording import spoken


@dataclass(eq=False, repr=False)
class Contents:
    """Everything on a page. `Report` fills it."""

    title: str
    subtitle: str = ""
    headlines: dict[str, tuple[str, str]] = field(default_factory=dict)
    findings: list[str] = field(default_factory=list)
    lead: str | None = None
    terms: dict[str, str] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)
    inputs: list[Input] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    assumptions: list[Notice] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    study: str | None = None


def render_page(report: Contents) -> str:
    """The page lets only its own scripts run, and lets nothing load from elsewhere."""
    blocks = report.blocks
    figures = [_untitled(block) for block in blocks if isinstance(block, Plot)]
    templates = _templates()
    scripts = [get_plotlyjs(), templates.get_template("page.js").render()] if figures else []
    digests = [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts]
    page = templates.get_template("page.html").render(
        report=report,
        blocks=blocks,
        figures=to_json_plotly(figures).replace("<", "\\u003c"),
        scripts=scripts,
        digests=digests,
        figure_ink="rgb({}, {}, {})".format(*hex_to_rgb(INK)),
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        table_breakpoints=TABLE_BREAKPOINTS_PX,
        versions=versions(),
        without_paths=without_paths,
    )
    return page.encode(errors="replace").decode()  # A file's name need not be valid Unicode.


def _untitled(plot: Plot) -> dict[str, Any]:
    figure = plot.figure.to_dict()
    figure["layout"].pop("title", None)
    return figure | {"config": CONFIG | {"responsive": False}}  # The page's script follows the window itself.


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("workbench.reports.page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"bytes": format_bytes, "in_words": in_words, "spoken": spoken, "grouped": "{:,}".format}
    for kind in (Section, Text, Plot, Table):
        environment.tests[kind.__name__.lower()] = lambda block, kind=kind: isinstance(block, kind)
    return environment
