"""The one visual style: colour-blind safe, and legible on light and dark pages."""

import re
from html import escape
from typing import Any

import plotly.graph_objects as go

# Okabe and Ito's palette, without the black and yellow that vanish on one of the two themes.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999")
SEQUENTIAL = ("#9DC3E0", "#3F8FC5", "#8F7BB8", "#E69F00", "#D53E00")
INK = "#777B80"
GRID = "rgba(128,128,128,0.22)"
DASHES = ("solid", "dash", "dot", "dashdot")
REFERENCE_LINE = {"color": INK, "dash": "dot", "width": 1}
CONFIG = {
    "showSendToCloud": False,
    "displaylogo": False,
    "responsive": True,
    "modeBarButtonsToRemove": ["select2d", "lasso2d"],
}

_AXIS = {"gridcolor": GRID, "linecolor": GRID, "zeroline": False, "automargin": True, "ticklabelstandoff": 4}
_AXIS["title"] = {"font": {"size": 13}, "standoff": 8}
TEMPLATE = go.layout.Template(
    layout={
        "colorway": COLORS,
        "font": {"color": INK, "family": "system-ui, sans-serif", "size": 13},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "title": {"x": 0, "xref": "paper"},
        "margin": {"l": 60, "r": 20, "t": 50, "b": 50},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "modebar": {"bgcolor": "rgba(0,0,0,0)", "color": "rgba(128,128,128,0.5)", "activecolor": INK},
    }
)


class Figure(go.Figure):
    """What every `plot_*` returns: a plotly figure that shows and saves itself without the cloud-upload button.

    All of plotly's methods work on it, such as `update_layout`, and `write_image` with the `export` extra.

    Example:
        >>> figure = wb.plot_fabric(wb.clos(8, 4)).update_layout(height=300)
        >>> figure.write_html("fabric.html")
        >>> page = figure.to_html(include_plotlyjs=False)
        >>> figure.show(renderer="json")
        {'application/json': ...}
    """

    def show(self, *args: Any, **kwargs: Any) -> None:
        # A responsive figure is as high as its container, which in a notebook has no height of its own.
        """Display it, as the last line of a cell does.

        Args:
            args, kwargs: As for plotly's `show`.
        """
        super().show(*args, **_configured(kwargs, responsive=False))

    def to_html(self, *args: Any, **kwargs: Any) -> str:
        """The figure as a web page.

        Args:
            args, kwargs: As for plotly's `to_html`.

        Returns:
            The HTML, which by default needs no network.
        """
        return super().to_html(*args, **_configured(kwargs))

    def write_html(self, *args: Any, **kwargs: Any) -> None:
        """Save it as a web page, which by default needs no network.

        Args:
            args, kwargs: As for plotly's `write_html`, the first being the path.
        """
        super().write_html(*args, **_configured(kwargs))

    def _ipython_display_(self) -> None:
        self.show()


def _configured(options: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    return {**options, "config": {**CONFIG, **defaults, **(options.get("config") or {})}}


def new_figure(title: str, x_title: str = "", y_title: str = "", height: int = 420) -> Figure:
    """An empty figure in the house style. Titles are markup: pass users' text through `plain` first."""
    return Figure(
        layout={"template": TEMPLATE, "title": title, "xaxis_title": x_title, "yaxis_title": y_title, "height": height}
    )


def plain(text: object) -> str:
    """Users' text for a label or hover: plotly reads tags, `%{...}` templates and `$...$` in these."""
    return escape(str(text), quote=False).replace("%{", "&#37;{").replace("$", "&#36;")


def column_title(column: str) -> str:
    """A column's name as an axis title, with its unit spelt out: `capacity_gbps` is `capacity (Gb/s)`."""
    column = re.sub("_per_s$", " per second", column.replace("wait_per_s", "wait_ticks_per_s"))
    words, _, suffix = column.rpartition("_")
    unit = {"gbps": "Gb/s", "s": "s", "us": "µs"}.get(suffix) if words else None
    return plain((f"{words} ({unit})" if unit else column).replace("_", " "))


def time_unit(longest_s: float) -> tuple[str, float]:
    """The unit that suits an axis up to `longest_s`, and how many of it make a second."""
    return ("s", 1.0) if longest_s >= 1 else ("ms", 1e3) if longest_s >= 1e-3 else ("µs", 1e6)
