import polars as pl
import pytest

import workbench as wb
from tests.training.cases import DENSE
from workbench.wording import duration, percent


@pytest.mark.parametrize("routing", ["adaptive", "ecmp"])
def test_the_lead_the_tiles_and_the_table_give_one_step_time(routing):
    step = wb.training_step(DENSE, data=4, pipeline=2, microbatches=2, order="tp-pp-dp", gpu_tflops=100)
    job = wb.Job(wb.clos(8, 2, 2), step.placed([0, 2, 4, 6, 1, 3, 5, 7]), routing)
    times_s = [wb.simulate(job, seed=seed).jct_s for seed in range(3)]
    assert (len(set(times_s)) > 1) == (routing == "ecmp")
    step_s, report = sum(times_s) / 3, wb.report_run(job, seeds=3)
    table = report.tables["steps"]
    waiting = percent(table.filter(~pl.col("is_compute"))["exposed_s"].sum() / step_s)

    assert report.lead.startswith(f"The job takes {duration(step_s)} ")
    assert report.headlines["Job time"][0] == duration(step_s)
    assert report.headlines["Tokens a second"][0] == f"{step.tokens / step_s:,.0f}"
    assert (table["exposed_s"].sum(), table["time_share"].sum()) == pytest.approx((step_s, 1))
    assert report.headlines["Waiting for the network"][0] == waiting
    assert any(f"waits for the network for {waiting} " in finding for finding in report.findings)
