import numpy as np
import polars as pl
import pytest

import workbench as wb
from tests.studies.cases import all_to_all, sprayed_s

MARKUP = "<b>$x$ %{y}"


def traces(figure, **wanted):
    return list(figure.select_traces(wanted))


def test_ecmp_is_a_band_beside_a_sprayed_line_and_failed_runs_are_counted():
    table = wb.sweep(all_to_all, {"routing": ["spray", "ecmp"], "ratio": [4, 2, -1]}, seeds=4)
    figure = wb.plot_sweep(table.to_pandas())
    (band,), (spray,) = traces(figure, fill="toself"), traces(figure, name="spray")
    np.testing.assert_allclose(spray.y, [np.nan, 1e3 * sprayed_s(2), 1e3 * sprayed_s(4)])
    assert band.legendgroup == "ecmp"
    assert max(band.y) == pytest.approx(1e3 * table["jct_s"].max())
    assert "8 runs failed" in figure.layout.title.text


def test_text_parameters_stay_text():
    table = pl.DataFrame({"plan": [MARKUP, "2020-01", None], "seed": 0, "jct_s": [1.0, 2.0, None]})
    figure = wb.plot_sweep(table)
    assert figure.layout.xaxis.ticktext == ("&lt;b&gt;&#36;x&#36; &#37;{y}", "2020-01", "None")
    assert list(figure.data[0].x) == [0, 1, 2]


def test_bottleneck_bars_split_at_the_floor():
    fabric, shuffle = all_to_all(7)
    figure = wb.plot_bottlenecks(wb.bottlenecks(fabric, shuffle.named(MARKUP), "spray"))
    left, saved = figure.data
    assert [left.x[0], saved.x[0]] == pytest.approx([1e3 * sprayed_s(1), 1e3 * (sprayed_s(7) - sprayed_s(1))])
    assert saved.text == ("helps to 4\N{MULTIPLICATION SIGN}, then host-leaf",)
    assert MARKUP not in figure.layout.yaxis.ticktext[0]
    by_link = wb.plot_bottlenecks(wb.bottlenecks(fabric, shuffle, "spray", by="link"))
    assert sum(by_link.data[0].x) == pytest.approx(1e6 * sprayed_s(7) / 100)


def test_failures_that_are_alike_share_a_bar_and_trials_count_their_partitions():
    figure = wb.plot_failures(wb.failure_impact(*all_to_all(4), "spray", kind="switch"))
    assert figure.layout.yaxis.ticktext == ("leaf0 and 1 alike", "spine0 and 1 alike")
    assert traces(figure, name="spine switch")[0].x[0] == pytest.approx(2)
    trials = wb.plot_failures(wb.failure_impact(*all_to_all(4), "spray", tier="spine", failures=[1, 2], trials=2))
    assert trials.layout.xaxis.ticktext == ("1<br>0 of 2 partitioned", "2<br>2 of 2 partitioned")


def test_a_comparison_shows_each_results_change():
    table = wb.compare({f"{ratio}:1": wb.simulate(*all_to_all(ratio), "spray") for ratio in (2, 3)})
    assert [(bars.name, bars.text) for bars in wb.plot_comparison(table).data] == [
        ("2:1", ("", "")),
        ("3:1", ("+50.0%", "+50.0%")),
    ]


def test_the_frontier_marks_the_choice_and_names_its_prices():
    figure = wb.plot_frontier(wb.optimize(*all_to_all(), "spray", budget=4 * 2200, per="tier"))
    (chosen,) = traces(figure, name="chosen design")
    assert [chosen.x[0], chosen.y[0]] == pytest.approx([4 * 2200, 1e3 * sprayed_s(2)])
    assert "made-up example prices" in figure.layout.xaxis.title.text


@pytest.mark.parametrize("name", ["sweep", "bottlenecks", "failures", "comparison", "frontier"])
def test_the_wrong_table_is_refused(name):
    with pytest.raises(wb.WorkbenchError):
        getattr(wb, f"plot_{name}")(wb.clos(2, 2).links)
