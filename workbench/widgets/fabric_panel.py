"""A widget around a fabric's picture, in which a click opens a pod or rack and a trail of buttons leads back."""

from collections.abc import Sequence
from functools import partial

import ipywidgets as ui

from workbench.errors import WorkbenchError
from workbench.fabric.grouping import group_devices
from workbench.plots.fabric import Picture, fabric_picture, plot_fabric
from workbench.plots.fabric_boxes import pod_bands, span
from workbench.plots.fabric_view import Focus, fabric_view
from workbench.widgets.panel import Panel, reveal, row, split
from workbench.widgets.parts import Click
from workbench.widgets.terms import Term, call

TRAIL_STEPS = 4  # The fabric, a pod, a rack and a device.
WIDTH_STEP_PX = 40
NARROWEST_PX = 200


class FabricPanel(Panel):
    """`focus` holds the pods, racks or devices that are open; it is empty for the whole fabric."""

    def __init__(self, canvases: int = 1) -> None:
        super().__init__(canvases)
        self.focus: list[str] = []
        self._drawn: Picture | None = None
        self._beside: Picture | None = None
        self._steps: list[list[str]] = []
        self._trail = [self._button("", partial(self._go_back, step)) for step in range(TRAIL_STEPS)]
        hint = ui.HTML('<span class="wb-note">Click a box, a line or a row. Drag to zoom in.</span>')
        self._map = ui.VBox([row(*self._trail, hint), split(*self._canvases)], layout={"display": "none"})
        self._canvases[0].observe(lambda _: self._change(keep_error=True), "width")

    @property
    def _picture(self) -> Picture:
        if self._drawn is None:
            raise WorkbenchError("Open a fabric first.")
        return self._drawn

    def go_to(self, focus: Focus) -> None:
        """Open a part of the fabric, as a click on it does.

        Args:
            focus: A plane, pod, rack or device, or a list of them. None is the whole fabric.

        >>> explorer = wb.FabricExplorer(wb.clos(8, 4, 2))
        >>> explorer.go_to("rack1")
        >>> explorer.headline["hosts"]
        '4'
        """
        self._change(self._go_to, focus)

    def _go_to(self, focus: Focus) -> None:
        self.focus = list(fabric_view(self._picture.view.fabric, focus, self._width_px).focus)

    def _go_back(self, step: int) -> None:
        self._go_to(self._steps[step] if step < len(self._steps) else self.focus)

    @property
    def _width_px(self) -> int | None:
        width = self._canvases[0].width
        return max(width - width % WIDTH_STEP_PX, NARROWEST_PX) if width else None

    def _pick_unit(self, name: str) -> None:
        """A click on one device, or on one part of an opened host."""
        self._go_to(name)

    def _pick_line(self, link: str) -> None:
        """A click on the line that this link is drawn in."""

    def _clicked(self, click: Click) -> None:
        trace, point = click.trace, click.point
        view, lines, *_ = self._beside if click.figure_number and self._beside else self._picture
        pods = pod_bands(view).filter("named")["pod"]
        if trace == "links" and point < lines.height:
            self._pick_line(lines["link"][point])
        elif trace == "annotations" and point < len(pods):
            self._go_to(pods[point])
        elif trace == "boxes" and point < view.boxes.height:
            box = view.boxes.row(point, named=True)
            if len(box["units"]) == 1:
                self._pick_unit(box["units"][0])
            else:
                # A group that is already all of the focus can only be narrowed by naming its members.
                self._go_to(box["units"] if box["names"] == self.focus else box["names"])

    def _draw(
        self,
        fabric: Term,
        color: str,
        link_values: Term | None,
        highlight: Sequence[str] | Term,
        title: str | Term,
        *,
        beside: bool = False,
    ) -> tuple[Term, Term]:
        """The boxes and lines that clicks refer to, and their figure: the first, or the one `beside` it."""
        shape = {"color": color, "link_values": link_values, "focus": self.focus or None, "width_px": self._width_px}
        picture = call(fabric_picture, fabric, **shape).named("picture")
        if beside:
            self._beside = self._memo.value(picture)
        else:
            self._drawn = self._memo.value(picture)
        return picture, call(plot_fabric, fabric, **shape, highlight=highlight or None, title=title or None)

    def _show_controls(self, described: bool) -> None:
        reveal(self._map, self._drawn)
        if self._drawn is None:
            return
        view = self._drawn.view
        self._steps = [[]]
        for group in ("pod", "rack"):
            names = view.devices[group].drop_nulls().unique().to_list()
            if len(names) == 1 < group_devices(view.fabric)[group].drop_nulls().n_unique():
                self._steps.append(names)
        if self.focus not in self._steps:
            self._steps.append(self.focus)
        for step, button in enumerate(self._trail):
            reveal(button, step < len(self._steps))
            if step < len(self._steps):
                button.description = span(self._steps[step]) or "Whole fabric"
                button.icon = "angle-right" if step else "sitemap"
