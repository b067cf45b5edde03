from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import workbench as wb
from tests.studies.cases import all_to_all, sprayed_s
from workbench.simulation import runs
from workbench.simulation.kept import KeptRun, keep, read_kept


@pytest.fixture
def solved(monkeypatch):
    """For each program that is routed, the number of points that it solves."""
    counts, solve = Counter(), runs.solve

    def counting(program, *arguments):
        counts[program] += 1
        return solve(program, *arguments)

    monkeypatch.setattr(runs, "solve", counting)
    return counts


def test_sprayed_all_to_all_matches_the_closed_form_and_is_routed_once(solved):
    grid = {"ratio": [1, 1.75, 2, 4], "link_gbps": np.array([50, 100, 200, 400]), "size": [1e6, 1e9]}
    table = wb.sweep(all_to_all, grid, routing="spray")
    assert table.columns == [*grid, "routing", "transport", "seed", "jct_s", "error", "warnings", "assumptions"]
    np.testing.assert_allclose(table["jct_s"], [sprayed_s(*point) for point in table[list(grid)].rows()], rtol=1e-9)
    assert list(solved.values()) == [32]


def test_latency_compute_and_flow_sizes_share_routes_too(solved):
    def scenario(latency_us, seconds, size):
        flow = wb.flows({"source": ["host0"], "target": ["host1"], "bytes": [size]})
        return wb.clos(2, 2, 0, latency_us=latency_us), wb.repeat(wb.sequence(flow, wb.compute(seconds)), 2)

    table = wb.sweep(scenario, {"latency_us": [1, 500], "seconds": [0, 1], "size": [0, 5e10]})
    expected = table.select(2 * (2e-6 * pl.col("latency_us") + pl.col("seconds") + pl.col("size") / 5e10))
    np.testing.assert_allclose(table["jct_s"], expected.to_series())
    assert list(solved.values()) == [8]


@pytest.mark.parametrize("algorithm", ["tree", "butterfly", "sharp", "auto"])
def test_points_that_share_routes_equal_separate_runs_under_a_real_transport(algorithm):
    def scenario(size, spine0):
        fabric = wb.scale_links(wb.clos(8, 4, 2, 4, sharp=True), spine0, links="leaf0--spine0")
        return fabric, wb.sequence(wb.all_reduce(8, size, algorithm), wb.compute(1e-6), wb.all_gather(6, size))

    table = wb.sweep(scenario, {"size": [0, 1e3, 1e9], "spine0": [0.1, 2]}, transport="roce")
    alone = [wb.simulate(*scenario(*point), transport="roce").jct_s for point in table["size", "spine0"].rows()]
    np.testing.assert_allclose(table["jct_s"], alone, rtol=1e-12)


def test_more_queue_pairs_bring_hashing_closer_to_spraying():
    pairs = wb.flows({"source": ["host0", "host1"], "target": ["host4", "host5"], "bytes": 1e9})
    table = wb.sweep(lambda: (wb.clos(8, 4, 4, 8, latency_us=0), pairs), {"queue_pairs": [1, 256]}, seeds=4)
    one, many = wb.summarize_seeds(table)["mean_s"]
    assert 0.08 <= many < 0.1 < 0.16 <= one


def test_background_traffic_starves_only_the_points_that_it_fills():
    load = wb.background({"source": ["host0"], "target": ["host1"], "rate_gbps": [100]})
    flow = wb.flows({"source": ["host0"], "target": ["host1"], "bytes": [1e9]})
    table = wb.sweep(lambda gbps: (wb.clos(2, 2, 0, 1, gbps, 0), flow), {"gbps": [100, 180]}, background=load)
    assert table["jct_s"].to_list() == [None, pytest.approx(0.1)]
    assert "starved" in table["error"][0]


def test_hashing_1000_flows_over_16_links_loads_the_busiest_by_about_1_23():
    # The mean of the largest of 16 multinomial counts, over 62.5. One seed deviates by 0.065, so 40 by 0.01.
    pairs = {"source": [f"host{flow % 4}" for flow in range(1000)], "target": ["host4"] * 1000, "bytes": 1e6}
    case = wb.clos(8, 4, 16, oversubscription=1000, latency_us=0), wb.flows(pairs)
    table = wb.summarize_seeds(wb.sweep(lambda: case, {}, routing=["ecmp", "spray"], seeds=40))
    hashed, sprayed = table.rows(named=True)
    assert sprayed["min_s"] == sprayed["max_s"] == pytest.approx(8e9 / 1.6e9)
    assert hashed["mean_s"] / sprayed["mean_s"] == pytest.approx(1.23, abs=0.03)
    assert sprayed["mean_s"] < hashed["min_s"] < hashed["median_s"] < hashed["max_s"]


def test_points_that_change_routes_equal_separate_runs():
    def scenario(failed, placement, seed):
        fabric = wb.fail_links(wb.clos(8, 4, 2, 4), failed)
        return fabric, wb.all_reduce(wb.place_ranks(fabric, 6, placement, seed), "1GB")

    failures = [[], ["leaf0--spine0"]]
    table = wb.sweep(scenario, {"failed": failures, "placement": ["spread", "random"]}, seeds=[3, 7])
    cases = [(failed, placement, seed) for failed in failures for placement in ("spread", "random") for seed in (3, 7)]
    np.testing.assert_allclose(table["jct_s"], [wb.simulate(*scenario(*p), seed=p[2]).jct_s for p in cases])


def test_routing_transports_and_their_fields_are_axes():
    transports = [None, wb.Transport(name="slow", startup_us=1000), wb.Transport(name="slow", startup_us=2000)]
    table = wb.sweep(all_to_all, {"transport": transports, "header_bytes": [0, 4096], "routing": "spray"})
    assert table["transport"].unique(maintain_order=True).to_list() == ["ideal", "slow", "slow #2"]
    expected = [startup_s + wire * sprayed_s() for startup_s in (0, 1e-3, 2e-3) for wire in (1, 2)]
    np.testing.assert_allclose(table["jct_s"], expected, rtol=1e-3)


@pytest.mark.parametrize("form", [list, pl.DataFrame, lambda rows: pl.DataFrame(rows).to_pandas()])
def test_a_table_lists_the_points_themselves(form):
    table = wb.sweep(all_to_all, form([{"ratio": 2, "size": 1e6}, {"ratio": 4, "size": 3e6}]), routing="spray")
    np.testing.assert_allclose(table["jct_s"], [sprayed_s(2, size=1e6), sprayed_s(4, size=3e6)])


def test_a_failing_point_is_a_row_with_its_error():
    def scenario(case):
        fabric, workload = all_to_all()
        return {"good": (fabric, workload), "cut": (wb.fail_switch(fabric, "leaf0"), workload), "odd": fabric}[case]

    table = wb.sweep(scenario, {"case": ["cut", "good", "odd", "absent"]}, routing="spray")
    assert table["jct_s"].to_list() == [None, pytest.approx(sprayed_s()), None, None]
    cut, good, odd, absent = table["error"]
    assert ("host0" in cut, good, "(fabric, workload)" in odd, absent) == (True, None, True, "KeyError: 'absent'")


def test_warnings_reach_the_rows():
    table = wb.sweep(lambda gpus: (wb.clos(4, 2, 1, gpus_per_host=gpus), wb.all_reduce(4, 1e6)), {"gpus": [1, 2]})
    assert ["No scale-up rate" in text for text in table["assumptions"]] == [False, True]
    with pytest.warns(wb.WorkbenchWarning, match="to itself"):
        table = wb.sweep(lambda to: (wb.clos(4), wb.flows([{"source": 0, "target": to, "bytes": 1}])), {"to": [1, 0]})
    assert ["to itself" in (text or "") for text in table["warnings"]] == [False, True]


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"ration": [1]}, {}, "Did you mean 'ratio'"),
        ({"ratio": []}, {}, "no points"),
        ({"seed": [1]}, {}, "seeds go in seeds="),
        ({"ratio": range(10**9)}, {}, "table_rows limit"),
        ({}, {"seeds": 10**9}, "table_rows limit"),
        ({}, {"seeds": 0}, "at least 1"),
        ({}, {"routing": "spary"}, "Did you mean 'spray'"),
        ({}, {"executor": 4}, "Dask client"),
        ([{"ratio": 1}, {"size": 1}], {}, "same parameters"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused_before_it_starts(grid, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.sweep(all_to_all, grid, **options)


def test_an_interrupted_sweep_resumes(tmp_path, solved, monkeypatch):
    solve = runs.solve

    def interrupted(*arguments):
        if solved.total() == 3:
            raise KeyboardInterrupt
        return solve(*arguments)

    grid = {"size": [1e6, 2e6, 3e6]}
    with monkeypatch.context() as patch:
        patch.setattr(runs, "solve", interrupted)
        with pytest.raises(KeyboardInterrupt):
            wb.sweep(all_to_all, grid, seeds=2, folder=tmp_path / "kept")
    assert len(read_kept(tmp_path / "kept")) == 3
    resumed = wb.sweep(all_to_all, grid, seeds=2, folder=tmp_path / "kept")
    assert solved.total() == 6
    assert_frame_equal(resumed, wb.sweep(all_to_all, grid, seeds=2))


def test_a_folder_never_answers_for_a_changed_scenario(tmp_path):
    for link_gbps, size in [(400, 1e6), (100, 1e6), (100, 2e6)]:
        case = all_to_all(2, link_gbps, size)
        table = wb.sweep(lambda case=case: case, {}, routing="spray", folder=tmp_path)
        assert table["jct_s"][0] == pytest.approx(sprayed_s(2, link_gbps, size))


@given(st.dictionaries(st.text(), st.builds(KeptRun, jct_s=st.floats(0, 1e300), warnings=st.lists(st.text()))))
def test_kept_runs_read_back_the_same(tmp_path_factory, kept):
    folder = tmp_path_factory.mktemp("kept")
    keep(folder, kept)
    assert read_kept(folder) == kept


@given(st.integers(1, 90), st.binary(max_size=4))
def test_a_damaged_file_is_named(tmp_path_factory, cut, junk):
    folder = tmp_path_factory.mktemp("kept")
    keep(folder, {"a": KeptRun(jct_s=1, warnings=["a long enough warning"])})
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:cut] + junk)
    with pytest.raises(wb.WorkbenchError, match=path.name):
        read_kept(folder)


def test_a_later_format_version_is_refused(tmp_path):
    (tmp_path / "runs-0.json").write_text('{"format_version": 2, "runs": {}}')
    with pytest.raises(wb.WorkbenchError, match="not a version 1 file"):
        wb.sweep(all_to_all, {}, folder=tmp_path)


def test_runs_from_an_earlier_model_stay_in_the_folder_but_are_computed_again(tmp_path):
    wb.sweep(all_to_all, {}, routing="spray", folder=tmp_path / "new")
    (name,) = read_kept(tmp_path / "new")
    old = {name.partition("-")[2]: KeptRun(jct_s=123, warnings=[])}
    keep(tmp_path, old)
    with pytest.warns(UserWarning, match="1 run from an earlier version"):
        table = wb.sweep(all_to_all, {}, routing="spray", folder=tmp_path)
    assert table["jct_s"][0] == pytest.approx(sprayed_s())
    assert "simulated again" in table["warnings"][0]
    assert old.items() < read_kept(tmp_path).items()
