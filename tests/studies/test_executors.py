import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

import workbench as wb
from tests.studies.cases import all_to_all, dies_once
from workbench.simulation import evaluate, executors, runs

GRID = {"ratio": [1, 2, 3, 4, -1], "routing": ["ecmp", "spray"]}


@pytest.fixture(scope="module")
def serial():
    return wb.sweep(all_to_all, GRID, seeds=2)


def test_threads_give_the_same_rows(serial):
    with ThreadPoolExecutor(2) as pool:
        assert_frame_equal(wb.sweep(all_to_all, GRID, seeds=2, executor=pool), serial, check_exact=True)


def test_processes_take_a_lambda_and_fill_a_folder_that_a_serial_sweep_can_use(serial, tmp_path, monkeypatch):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        table = wb.sweep(lambda ratio: all_to_all(ratio), GRID, seeds=2, executor=pool, folder=tmp_path)
    assert_frame_equal(table, serial, check_exact=True)
    monkeypatch.setattr(runs, "solve", None)
    assert_frame_equal(wb.sweep(all_to_all, GRID, seeds=2, folder=tmp_path), serial, check_exact=True)


@pytest.mark.slow
def test_dask_gives_the_same_rows_although_a_worker_dies(serial, tmp_path):
    marker = tmp_path / "died"
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        table = wb.sweep(partial(dies_once, str(marker)), GRID, seeds=2, executor=client)
    assert marker.exists()
    assert_frame_equal(table, serial, check_exact=True)


def test_a_run_that_always_ends_its_task_spoils_only_its_own_row(monkeypatch):
    def scenario(ratio):
        if ratio == 3:
            raise SystemExit("out of memory")
        return all_to_all(ratio)

    monkeypatch.setattr(executors, "PARCELS_AT_ONCE", 1)
    with ThreadPoolExecutor(1) as pool:
        table = wb.sweep(scenario, {"ratio": [2, 3, 4]}, executor=pool)
    assert table["error"].to_list() == [None, "SystemExit: out of memory", None]


def test_a_forking_pool_is_refused_since_it_would_hang():
    pool = ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork"))
    with pool, pytest.raises(wb.WorkbenchError, match="spawn"):
        wb.sweep(all_to_all, GRID, executor=pool)


def test_an_interrupted_sweep_stops_computing(monkeypatch, tmp_path):
    built = []

    def scenario(size):
        built.append(size)
        time.sleep(0.01)
        return all_to_all(size=size)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(evaluate, "keep", interrupt)
    with ThreadPoolExecutor(2) as pool, pytest.raises(KeyboardInterrupt):
        wb.sweep(scenario, {"size": range(1, 1001)}, executor=pool, folder=tmp_path)
    assert len(built) < 50
