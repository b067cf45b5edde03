"""The picture of a diagnosis."""

import textwrap

from workbench.errors import WorkbenchError
from workbench.plots.rows import LabelledBar, add_labelled_bars
from workbench.plots.style import COLORS, Figure, new_figure, plain
from workbench.studies.blame.diagnosis import Diagnosis
from workbench.wording import percent

CAUSES_SHOWN = 12


def plot_diagnosis(diagnosis: Diagnosis, *, title: str | None = None) -> Figure:
    """Each cause's share of the slowdown, and the share that is unexplained.

    Args:
        diagnosis: What `diagnose` returns.
        title: In place of the figure's own.

    Returns:
        A plotly figure. A cause whose share is not known has a row, but no bar.

    >>> found = wb.diagnose("data/operations/before", "data/operations/after")
    >>> wb.plot_diagnosis(found).data[0].text[2]
    'not known'
    """
    if not isinstance(diagnosis, Diagnosis):
        raise WorkbenchError(f"Expected the answer of wb.diagnose, not {type(diagnosis).__name__}.")
    causes = diagnosis.causes.head(CAUSES_SHOWN).select("kind", "subject", "share").rows()
    bars = [_share_bar(f"{kind}: {subject}", share, COLORS[0]) for kind, subject, share in causes]
    if (rest := diagnosis.causes.slice(CAUSES_SHOWN)).height:
        bars.append(_share_bar(f"{rest.height:,} more", float(rest["share"].sum()) or None, COLORS[0]))
    if diagnosis.unexplained:
        bars.append(_share_bar("unexplained", diagnosis.unexplained, COLORS[6]))
    heading = title or ("What the slowdown is made of" if bars else "No cause was found")
    figure = new_figure(plain(heading), "Share of the slowdown", height=150 + 40 * max(1, len(bars)))
    add_labelled_bars(figure, bars)
    return figure.update_xaxes(tickformat=".0%", range=[0, 1]).update_layout(margin_r=60)


def _share_bar(label: str, share: float | None, color: str) -> LabelledBar:
    text = "not known" if share is None else percent(share)
    return LabelledBar(textwrap.shorten(label, 80, placeholder="…"), share or 0, text, color)
