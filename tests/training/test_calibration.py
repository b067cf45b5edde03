import polars as pl
import pytest

import workbench as wb
from tests.support import ROOT, sample

PATH = ROOT / "data/training/runs.csv"
RUNS = wb.read_training_runs(PATH)


@pytest.fixture(scope="module")
def fit():
    return wb.calibrate_training(RUNS[::2])


def family(name):
    return wb.read_training_runs(sample("training/measured.csv")).filter(pl.col("run_id").str.starts_with(f"{name}/"))


def test_a_fit_finds_the_values_that_made_the_runs(fit):
    found = fit.parameters.row(0, named=True)
    assert found["software"] == "overlapped"
    assert (found["matrix_efficiency"], found["nic_efficiency"]) == pytest.approx((0.6, 0.5), rel=0.1)
    assert found["fp8_efficiency"] is None
    assert fit.predict(RUNS[1::2])["error"].abs().max() < 0.05


def test_a_prediction_is_a_simulation_and_sees_no_measurement(fit):
    run = RUNS.filter(gpus=16, tp=1, pp=1, zero_stage=3).head(1)
    blind = run.drop("step_s", "tflops_per_gpu", "run_id").to_pandas()
    model = wb.read_model_config(ROOT / "data/training", sequence=4096)
    options = {"microbatches": run["global_batch"].item() // 16, "zero": 3, "gradient_bytes": 2}
    fabric = wb.clos(2, 2, 0, link_gbps=100, latency_us=0.5, gpus_per_host=8, nics_per_host=8, scale_up_gbps=3600)
    result = wb.simulate(
        fabric, wb.training_step(model, data=16, **options, **fit.keywords()), "spray", fit.transport()
    )
    assert fit.predict(blind)["predicted_s"].item() == pytest.approx(result.jct_s)


def test_a_run_that_is_left_out_cannot_move_its_own_prediction():
    runs = RUNS.head(3)
    doubled = runs.with_columns(step_s=pl.col("step_s") * pl.Series([2, 1, 1]))
    before, after = (wb.calibrate_training(each).cross_validate()["predicted_s"] for each in (runs, doubled))
    assert before[0] == after[0]
    assert before[1] != after[1]


def test_an_odd_run_is_named_and_does_not_rule_the_fit():
    runs = RUNS.with_columns(step_s=pl.col("step_s") * pl.Series([2, *[1] * 9]), source_url=pl.col("run_id"))
    fit = wb.calibrate_training(runs)
    assert fit.gpu().matrix_efficiency == pytest.approx(0.6, rel=0.1)
    assert any("misses 1 run" in warning and "synthetic/0" in warning for warning in fit.warnings)
    assert any("from 10 sources" in warning for warning in fit.warnings)


def test_each_cluster_has_its_own_parameters():
    runs = RUNS.head(2)
    slow = runs.with_columns(pl.col("step_s") * 1.5, gpu=pl.lit("H200"))
    fit = wb.calibrate_training(pl.concat([runs, slow]))
    quick_s, slow_s = (fit.predict(each)["predicted_s"][0] for each in (runs, slow))
    assert slow_s / quick_s == pytest.approx(1.5, rel=0.05)
    with pytest.raises(wb.WorkbenchError, match="did not see"):
        fit.predict(runs.with_columns(gpu=pl.lit("B200")))


def test_another_clusters_fit_is_named_when_it_stands_in(fit):
    assert "stands in for B200" in fit.predict(RUNS.head(1).with_columns(gpu=pl.lit("B200")))["warnings"][0][0]


def test_infiniband_and_tcp_come_from_one_fit():
    fit = wb.calibrate_training(family("azure-fsdp"))
    assert fit.parameters["unstated_nic_gbps"].item() == pytest.approx(3.19 * 8, rel=0.1)  # As an all-reduce measured.
    assert fit.cross_validate()["error"].abs().mean() < 0.12


def test_a_fit_allows_for_sends_that_share_nics_with_exchanges():
    """One of DeepSeek-V3's runs, cut to four stages of its sixteen."""
    run = family("deepseek-v3")[0].with_columns(gpus=256, dp=64, pp=4, layers=16, global_batch=64 * 16, step_s=3.6)
    fit = wb.calibrate_training(run)
    assert fit.parameters["software"].item() == "fully overlapped"
    assert abs(fit.predict(run)["error"].item()) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize(("name", "most"), [("selene-2022", 0.04), ("selene-2021", 0.05)])
def test_runs_that_were_left_out_are_predicted(name, most):
    assert wb.calibrate_training(family(name)).cross_validate()["error"].abs().mean() < most


def test_the_sample_files_are_read_whole():
    assert wb.read_training_runs(sample("training/measured.csv"))["step_s"].null_count() == 3
    assert wb.read_training_runs(sample("training/measured_single_host.csv"))["gpus"].max() == 8


def test_a_spreadsheets_file_reads_the_same(tmp_path):
    header, *rows = (line.replace(",", ";") for line in PATH.read_text().splitlines())
    rows = [row.replace(".", ",").replace("true", "TRUE") for row in rows]
    (tmp_path / "runs.csv").write_text("\r\n".join(["\ufeffOur runs;;", "", header.upper(), ";;;", *rows]))
    assert wb.read_training_runs(tmp_path / "runs.csv").equals(RUNS)


@pytest.mark.parametrize("rate", ["1,600", "1.600"])
def test_a_rate_that_may_be_in_thousands_is_refused(tmp_path, rate):
    (tmp_path / "runs.csv").write_text(PATH.read_text().replace(",", "\t").replace("\t400\t", f"\t{rate}\t"))
    with pytest.raises(wb.WorkbenchError, match=r"nic_gbps .* thousands"):
        wb.read_training_runs(tmp_path / "runs.csv")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dp": 3}, "Run synthetic/0: dp .* but gpus is 8"),
        ({"global_batch": 9}, "does not divide global_batch"),
        ({"gpu": "TPU"}, "Unknown GPU 'TPU'"),
        ({"step_s": -1.0}, "row 0, step_s"),
        ({"step_s": None}, "No run has a step_s"),
        ({"gated_mlp": "maybe"}, "not a truth value"),
        ({"layers": None}, "layers: is empty"),
    ],
)
def test_bad_runs_are_named(change, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.calibrate_training(RUNS.head(1).with_columns(**{name: pl.lit(value) for name, value in change.items()}))
