"""A report as one HTML page."""

import base64
import hashlib
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING

import jinja2
from plotly.colors import hex_to_rgb
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

from workbench.plots.style import CONFIG, INK
from workbench.reports.blocks import Block, Plot, Section, Table, Text
from workbench.reports.provenance import versions, without_paths
from workbench.units import format_bytes

if TYPE_CHECKING:
    from workbench.reports.report import Report


def render_page(report: "Report", blocks: list[Block]) -> str:
    """The page lets only its own scripts run, and lets nothing load from elsewhere."""
    figures = [block.figure.to_dict() | {"config": CONFIG} for block in blocks if isinstance(block, Plot)]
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
        versions=versions(),
        without_paths=without_paths,
    )
    return page.encode(errors="replace").decode()  # A file's name need not be valid Unicode.


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("workbench.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"bytes": format_bytes, "grouped": "{:,}".format}
    for kind in (Section, Text, Plot, Table):
        environment.tests[kind.__name__.lower()] = lambda block, kind=kind: isinstance(block, kind)
    return environment
