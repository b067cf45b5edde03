"""What figures with a row for each step, link or cause share."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.plots.style import INK, Figure, plain


class LabelledBar(NamedTuple):
    label: str
    length: float
    text: str
    color: str


def row_axis(labels: Iterable[object]) -> dict[str, object]:
    """A y axis that names rows 0, 1, ... from the top. Plotly would merge equal labels, or read them as dates."""
    texts = [plain(label) for label in labels]
    return {"tickvals": list(range(len(texts))), "ticktext": texts, "autorange": "reversed", "showgrid": False}


def add_labelled_bars(figure: Figure, bars: Sequence[LabelledBar]) -> None:
    """A row for each bar, with its text at its end."""
    figure.add_bar(
        x=[bar.length for bar in bars],
        y=list(range(len(bars))),
        orientation="h",
        marker_color=[bar.color for bar in bars],
        text=[bar.text for bar in bars],
        textposition="outside",
        textfont_color=INK,
        cliponaxis=False,
        hoverinfo="skip",
    )
    figure.update_yaxes(row_axis(bar.label for bar in bars))


def shown_of(shown: int, total: int, what: str) -> str:
    """The end of a title that says what was left out."""
    return f" ({what} {shown:,} of {total:,})" if shown < total else ""
