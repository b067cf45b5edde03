"""A widget around a fabric's picture, in which a click opens a pod or rack and a trail of buttons leads back."""

from collections.abc import Sequence
from functools import partial

import ipywidgets as ui
import numpy as np
import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.grouping import group_devices
from workbench.plots.fabric import draw_view, link_colors, span
from workbench.plots.fabric_links import bundle_links
from workbench.plots.fabric_view import Focus, View, fabric_view
from workbench.plots.style import Figure
from workbench.widgets.panel import Panel, reveal, row
from workbench.widgets.parts import Canvas, Click

TRAIL_STEPS = 4  # The fabric, a pod, a rack and a device.


class FabricPanel(Panel):
    """`focus` holds the pods, racks or devices that are open; it is empty for the whole fabric."""

    def __init__(self) -> None:
        super().__init__()
        self.focus: list[str] = []
        self._drawn: View | None = None
        self._steps: list[list[str]] = []
        self._trail = [self._button("", partial(self._go_back, step)) for step in range(TRAIL_STEPS)]
        hint = ui.HTML('<span class="wb-note">Click a box, a line or a row. Drag to zoom in.</span>')
        self._canvas = Canvas(partial(self._change, self._clicked))
        self._map = ui.VBox([row(*self._trail, hint), self._canvas], layout={"display": "none"})

    @property
    def figure(self) -> Figure | None:
        """The figure on show."""
        return self._canvas.figure

    @property
    def _view(self) -> View:
        if self._drawn is None:
            raise WorkbenchError("Open a fabric first.")
        return self._drawn

    def go_to(self, focus: Focus) -> None:
        """Open a pod, rack or device, or a list of them; None is the whole fabric."""
        self._change(self._go_to, focus)

    def _go_to(self, focus: Focus) -> None:
        self.focus = fabric_view(self._view.fabric, focus).focus

    def _go_back(self, step: int) -> None:
        self._go_to(self._steps[step])

    def _pick_unit(self, name: str) -> None:
        """A click on one device, or on one part of an opened host."""
        self._go_to(name)

    def _pick_links(self, link_rows: np.ndarray) -> None:
        """A click on a line, which stands for these rows of `fabric.links`."""

    def _clicked(self, click: Click) -> None:
        trace, point, _ = click
        if trace == "links" and point < self._bundles.height:
            self._pick_links(self._bundles["link_rows"][point].to_numpy())
        elif trace == "annotations" and point < len(
            pods := self._view.boxes["pod"].drop_nulls().unique(maintain_order=True)
        ):
            self._go_to(pods[point])
        elif trace == "boxes" and point < self._view.boxes.height:
            box = self._view.boxes.row(point, named=True)
            if len(box["units"]) == 1:
                self._pick_unit(box["units"][0])
            else:
                # A group that is already all of the focus can only be narrowed by naming its members.
                self._go_to(box["units"] if box["names"] == self.focus else box["names"])

    def _draw(
        self, fabric: Fabric, link_values: pl.DataFrame | None, color: str | None, highlight: Sequence[str], title: str
    ) -> None:
        self._drawn = fabric_view(fabric, self.focus)
        color, values = link_colors(fabric, link_values, color)
        self._bundles = bundle_links(self._view, values)
        self._canvas.show(draw_view(self._view, self._bundles, color, highlight, title))
        self._steps = [[]]
        for group in ("pod", "rack"):
            names = self._view.devices[group].drop_nulls().unique().to_list()
            if len(names) == 1 < group_devices(fabric)[group].drop_nulls().n_unique():
                self._steps.append(names)
        self._steps += [self.focus] * (self.focus not in self._steps)
        for step, button in enumerate(self._trail):
            reveal(button, step < len(self._steps))
            if step < len(self._steps):
                button.description = span(self._steps[step]) or "Whole fabric"
                button.icon = "angle-right" if step else "sitemap"
        reveal(self._map, True)
