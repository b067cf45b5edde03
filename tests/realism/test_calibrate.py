import polars as pl
import pytest

import workbench as wb
from benchmarks import validation
from tests.support import ROOT, sample

FABRIC = wb.clos(hosts=8, gpus_per_host=8, nics_per_host=8, scale_up_gbps=3600, rail_optimized=True)
RUNS = wb.read_nccl_tests(*sorted((ROOT / "data/nccl").glob("*.log")))


@pytest.fixture(scope="module")
def calibration():
    extra = {"collective": ["sendrecv", "AllReduce"], "ranks": 8, "size_bytes": [1e6, 0], "time_us": 9.0}
    return wb.calibrate(FABRIC, pl.concat([RUNS, pl.DataFrame(extra)], how="diagonal_relaxed").to_pandas())


def test_the_values_behind_the_synthetic_log_are_found_again(calibration):
    found = [calibration.nic_efficiency, calibration.scale_up_efficiency, calibration.step_us]
    assert found == pytest.approx([0.86, 0.82, 4], rel=0.05)
    assert calibration.errors["ranks"].to_list() == [8, 16, 32, 64, None]
    assert calibration.errors["held_out_error"].max() < 0.06


def test_simulate_gives_the_predicted_times_and_algorithms(calibration):
    for row in calibration.runs.gather_every(7).iter_rows(named=True):
        result = wb.simulate(FABRIC, wb.all_reduce(row["ranks"], row["size_bytes"], "auto"), "spray", calibration)
        assert result.jct_s * 1e6 == pytest.approx(row["predicted_us"])
        assert result.steps["algorithm"][0] == row["predicted_algorithm"]


def test_what_is_left_out_is_said(calibration):
    assert calibration.runs.filter(~pl.col("fitted"))["run"].unique().to_list() == ["all_reduce-faulty.log"]
    for phrase in ("Degraded: all_reduce-faulty.log", "not modelled: 'sendrecv'", "no bytes"):
        assert any(phrase in warning for warning in calibration.warnings), phrase
    assert "nvls_efficiency" in next(each for each in calibration.assumptions if each.code == "unfitted-fields")


@pytest.mark.slow
def test_a_held_out_scale_has_no_say_in_its_own_prediction():
    def held_out_us(factor):
        runs = RUNS.filter(pl.col("ranks") <= 16)
        runs = runs.with_columns(pl.col("time_us") * pl.when(ranks=16).then(factor).otherwise(1))
        return wb.calibrate(FABRIC, runs).runs.filter(ranks=16).select("held_out_us", "predicted_us")

    plain, slower = held_out_us(1), held_out_us(1.3)
    assert slower["held_out_us"].to_list() == pytest.approx(plain["held_out_us"].to_list())
    assert slower["predicted_us"][0] > 1.2 * plain["predicted_us"][0]


def test_the_plot_shows_the_held_out_predictions(calibration):
    figure = wb.plot_calibration(calibration, title="<b>mine</b>")
    measured, predicted, _ = (trace for trace in figure.data if trace.name == "64 ranks")
    rows = calibration.runs.filter(ranks=64)
    assert list(measured.y) == pytest.approx(list(rows["time_us"] * 1e-6))
    assert list(predicted.y) == pytest.approx(list(rows["held_out_us"] * 1e-6))
    assert "<b>" not in figure.layout.title.text


@pytest.mark.slow
def test_the_degraded_cluster_is_flagged_from_its_log():
    runs = wb.read_nccl_tests(sample("nccl/degraded-aicr-2n-all_reduce-sharp-off-then-on.log")).head(8)
    calibration = wb.calibrate(wb.clos(2, gpus_per_host=8, nics_per_host=8, scale_up_gbps=7200), runs)
    assert calibration.runs["hardware_share"][0] == pytest.approx(162.67 / 400, rel=0.05)
    assert "no run is sound" in calibration.warnings[0]
    assert calibration.errors["held_out_error"].null_count() == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ranks": 65}, "1 to 64"),
        ({"time_us": -1.0}, "time_us"),
        ({"collective": "allreduse"}, "Did you mean 'all_reduce'"),
        ({"algorithm": "rings"}, "Did you mean 'ring'"),
        ({"ranks": 1}, "no runs"),
    ],
)
def test_bad_runs_are_refused(changes, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.calibrate(FABRIC, [{"collective": "all_reduce", "ranks": 8, "size_bytes": 1e6, "time_us": 50.0} | changes])


@pytest.mark.slow
def test_the_model_meets_its_targets_on_measurements():
    sample("nccl"), sample("packet-level")
    assert [row for row in validation.measure() if not row[-1]] == []
