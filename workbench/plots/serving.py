"""The latencies of served requests."""

from collections.abc import Mapping

import polars as pl

from workbench.errors import WorkbenchError
from workbench.plots.scheduler_parts import LEGEND_ABOVE
from workbench.plots.style import COLORS, Figure, new_figure, plain, time_unit
from workbench.studies.serving import SERVED
from workbench.tables import TableLike
from workbench.units import format_seconds

_PANELS = {"ttft": "time to first token", "tpot": "time per token"}
_PERCENTILES = (50, 99)
_ROOM_FOR_LABELS = 1.3


def plot_serving(summaries: TableLike | Mapping[str, TableLike], *, title: str | None = None) -> Figure:
    """The median and the 99th percentile of the time to first token and per token, and the network's part in each.

    That part is its mean share among the 2% of requests that lie nearest to the percentile.

    Args:
        summaries: A row per request from `wb.serving_summary`, or several such tables by name.
        title: In place of the figure's own.

    Returns:
        A plotly figure.

    >>> times = pl.DataFrame({"ttft_s": [0.2], "ttft_network_s": 0.05, "tpot_s": 0.01, "tpot_network_s": 0.002})
    >>> [trace.name for trace in wb.plot_serving({"4:1": times}).data[:2]]
    ['network', 'compute and queues']
    """
    is_named = isinstance(summaries, Mapping) and "ttft_s" not in summaries
    cases = {}
    for case, summary in (summaries if is_named else {"": summaries}).items():
        table = SERVED.accept(summary)
        if "percentile" in table.columns:
            raise WorkbenchError("Give a row per request: wb.serving_summary(result), without percentiles.")
        for (job,), rows in table.group_by("job", maintain_order=True):
            cases[plain(f"{case} {job if table['job'].n_unique() > 1 else ''}".strip())] = rows
    if not cases:
        raise WorkbenchError("There are no requests to draw. Give what wb.serving_summary returns.")
    figure = new_figure(plain(title or "Latency of served requests"), height=190 + 52 * len(cases))
    figure.set_subplots(1, 2, shared_yaxes=True, horizontal_spacing=0.04)
    labels = [f"{case} p{percentile}".strip() for case in cases for percentile in _PERCENTILES]
    for column, (time, words) in enumerate(_PANELS.items(), 1):
        points = [_at(rows, time, percentile) for rows in cases.values() for percentile in _PERCENTILES]
        longest_s = max(whole_s for whole_s, _ in points)
        unit, per_s = time_unit(longest_s)
        network = [part_s * per_s for _, part_s in points]
        rest = [(whole_s - part_s) * per_s for whole_s, part_s in points]
        totals = [format_seconds(whole_s) if whole_s else "none" for whole_s, _ in points]
        for name, x, color, text in (("network", network, 1, None), ("compute and queues", rest, 0, totals)):
            figure.add_bar(
                x=x,
                y=labels,
                orientation="h",
                name=name,
                legendgroup=name,
                showlegend=column == 1,
                marker_color=COLORS[color],
                text=text,
                textposition="outside",
                hovertemplate=f"%{{y}}: %{{x:.3g}} {unit}",
                row=1,
                col=column,
            )
        span = [0, _ROOM_FOR_LABELS * longest_s * per_s or 1]
        figure.update_xaxes(title=f"{words} ({unit})", range=span, row=1, col=column)
    figure.update_yaxes(autorange="reversed", type="category")
    return figure.update_layout(barmode="stack", legend=LEGEND_ABOVE, margin_t=70)


def _at(rows: pl.DataFrame, time: str, percentile: float) -> tuple[float, float]:
    """A percentile of a time, and the network's part in it."""
    whole, part = pl.col(f"{time}_s"), pl.col(f"{time}_network_s")
    rows = rows.filter(whole > 0)
    if rows.is_empty():
        return 0.0, 0.0
    whole_s = rows.select(whole.quantile(percentile / 100, "linear")).item()
    nearest = rows.sort((whole - whole_s).abs()).head(1 + rows.height // 50)
    return whole_s, whole_s * nearest.select((part / whole).mean().fill_null(0)).item()
