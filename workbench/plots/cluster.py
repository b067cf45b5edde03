"""The figures of a shared cluster: goodput against taper, and who is where."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from workbench.fabric.core import Fabric, check_fabric
from workbench.plots.scheduler_parts import blank
from workbench.plots.style import COLORS, DASHES, GRID, INK, Figure, new_figure, plain
from workbench.scheduler.history import Moment, SchedulerHistory, check_history
from workbench.studies.cluster.comparison import GOODPUTS
from workbench.studies.cluster.host_tree import host_tree
from workbench.studies.cluster.occupancy import moment_span, occupancy_of, time_of
from workbench.tables import TableLike
from workbench.units import format_ratio
from workbench.wording import counted, moment_text

_SYMBOLS = ("circle", "square", "diamond", "triangle-up")
# Only jobs that span racks have a colour of their own. With a fill pattern each, six colours tell 18 jobs apart.
_PATTERNS = ("", "/", ".")
_JOB_COLORS = COLORS[:6]
_MOST_TICKS = 32


def plot_goodput(table: TableLike, *, title: str | None = None) -> Figure:
    """Goodput against taper, with a line for each placement rule and network.

    Args:
        table: From `wb.compare_goodput`. Only `oversubscription`, `placement` and `goodput` are needed.
        title: In place of the figure's own.

    Returns:
        A plotly figure.

    >>> table = {"oversubscription": [1, 4], "placement": "tree", "goodput": [0.98, 0.9]}
    >>> wb.plot_goodput(table).layout.xaxis.ticktext
    ('1:1', '4:1')
    """
    rows = GOODPUTS.accept(table).with_columns(pl.col("network", "fabric").fill_null(""))
    figure = new_figure(plain(title or "Goodput against taper"), "oversubscription", "goodput")
    if rows.is_empty():
        return blank(figure, "There are no fabrics to draw.")
    rules, networks = (rows[name].unique(maintain_order=True).to_list() for name in ("placement", "network"))
    for (rule, network), line in rows.group_by("placement", "network", maintain_order=True):
        line, nth = line.sort("oversubscription"), rules.index(rule)
        color, name = COLORS[nth % len(COLORS)], plain(f"{rule}, {network}" if len(networks) > 1 else rule)
        below, above = line["goodput"] - line["goodput_low"], line["goodput_high"] - line["goodput"]
        figure.add_scatter(
            x=line["oversubscription"],
            y=line["goodput"],
            error_y={"array": above.to_list(), "arrayminus": below.to_list(), "thickness": 1, "width": 3},
            text=[plain(each) for each in line["fabric"]],
            hovertemplate="%{text} %{x:.3g}:1, goodput %{y:.1%}",
            mode="lines+markers",
            line={"color": color, "dash": DASHES[networks.index(network) % len(DASHES)]},
            marker={"size": 8, "symbol": _SYMBOLS[nth % len(_SYMBOLS)]},
            name=name,
        )
    ratios = rows["oversubscription"].round(2).unique().sort().to_list()
    figure.update_xaxes(type="log", tickvals=ratios, ticktext=[format_ratio(ratio) for ratio in ratios])
    return figure.update_layout(showlegend=True, legend_title_text="placement", yaxis_tickformat=".1~%")


def plot_placement(
    history: SchedulerHistory,
    fabric: Fabric,
    at: Moment | None = None,
    *,
    hosts: Mapping[str, str] | None = None,
    title: str | None = None,
) -> Figure:
    """Who is where at one moment: a column for each rack, and a colour for each job that spans racks.

    A rack is the hosts under the same leaves. What a job sends between racks crosses their uplinks.

    Args:
        history: From `wb.schedule`, `read_sacct` or `read_yunikorn`.
        fabric: The cluster that it scheduled.
        at, hosts: As for `wb.replay`, whose `time` is the worst moment of a period.
        title: In place of the figure's own.

    Returns:
        A plotly figure.

    >>> fabric = wb.fat_tree(8, hosts_per_leaf=4)
    >>> history = wb.schedule({"submit_s": [0, 0], "hosts": [6, 1], "duration_s": 60}, fabric)
    >>> [(bars.name, list(bars.y)) for bars in wb.plot_placement(history, fabric).data]
    [('1: 6 hosts in 2 racks', [4.0, 2.0]), ('within one rack', [1.0]), ('idle', [1.0])]
    """
    check_history(history)
    check_fabric(fabric, "the second argument")
    tree, span = host_tree(fabric), moment_span(history, at)
    occupancy = occupancy_of(history, tree, span, hosts, needs_gpus=True)
    racks = len(tree.rack_names)
    spanning, inside = [], np.zeros(racks)
    for tenant in sorted(occupancy.tenants_at(span[0]), key=lambda tenant: -tenant.weight):
        held = np.bincount(tree.rack[tenant.hosts], tenant.weight / len(tenant.ranks) * tenant.counts, racks)
        if np.count_nonzero(held) == 1:
            inside += held
        else:
            size = f"{counted(len(tenant.hosts), 'host')} in {np.count_nonzero(held)} racks"
            spanning.append((f"{occupancy.jobs['application'][tenant.job]}: {size}", held))
    idle = (np.bincount(tree.rack, tree.width) - inside - sum(held for _, held in spanning)).clip(0)

    when = f" on {moment_text(moment)} UTC" if (moment := time_of(span[0])) else ""
    figure = new_figure(plain(title or f"Who is where{when}"), "rack", "hosts")
    order = np.lexsort((np.arange(racks), tree.pod[np.unique(tree.rack, return_index=True)[1]]))
    names, place = np.array([plain(name) for name in tree.rack_names]), np.argsort(order)

    def add_bars(name: str, gpus: np.ndarray, marker: dict, *, is_listed: bool = True) -> None:
        if len(used := np.flatnonzero(gpus > 1e-9)):
            figure.add_bar(
                x=place[used].tolist(),
                y=(gpus[used] / tree.usual_width).tolist(),
                customdata=names[used].tolist(),
                hovertemplate=plain(name) + "<br>%{y:.3~f} in %{customdata}<extra></extra>",
                marker=marker,
                name=plain(name),
                showlegend=is_listed,
            )

    for nth, (name, held) in enumerate(spanning):
        round_, color = divmod(nth, len(_JOB_COLORS))
        pattern = {"shape": _PATTERNS[round_ % len(_PATTERNS)], "fillmode": "overlay", "size": 6}
        marker = {"color": _JOB_COLORS[color], "pattern": pattern, "line": {"color": INK, "width": 0.5}}
        add_bars(name, held, marker, is_listed=round_ < len(_PATTERNS))
    add_bars("within one rack", inside, {"color": COLORS[6]})
    add_bars("idle", idle, {"color": GRID})
    every = -(-racks // _MOST_TICKS)
    figure.update_xaxes(tickvals=list(range(0, racks, every)), ticktext=names[order][::every].tolist())
    return figure.update_layout(barmode="stack", bargap=0.12, showlegend=True, legend_traceorder="normal")
