import json

import pytest

import workbench as wb
from tests.infiniband.cases import saved
from tests.operations.cases import FAULTS, fault

ONE_ROW = [("all_reduce", 4, 2, 1e6, 100)]


def rows(path):
    return wb.read_nccl_tests(path).select("collective", "ranks", "hosts", "size_bytes", "time_us").rows()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("docker-host-all_reduce.log", [("all_reduce", 4, 1, 1e6, 100), ("all_reduce", 4, 1, 2e6, 100)]),
        ("split-groups-all_reduce.log", [("all_reduce", 2, 2, 1e9, 25000)]),
        ("2019-all_gather.log", [("all_gather", 4, 4, 4e8, 30000)]),
        ("hypercube-blank-redop.log", [*ONE_ROW, ("hypercube", 4, 2, 1e6, 75)]),
        ("numbers-after-sweep-all_reduce.log", ONE_ROW),
        ("rccl-in-place-only-all_reduce.log", ONE_ROW),
        ("all_reduce.json", [("all_reduce", 2, 2, 1e6, 100)]),
        ("pdsh-prefix-all_reduce.log", [("all_reduce", 4, 4, 1e6, 100)]),
    ],
)
def test_each_kind_of_log(name, expected):
    assert rows(FAULTS / name) == expected


def test_runs_keep_their_hosts_and_groups():
    runs = wb.read_nccl_tests(FAULTS / "split-groups-all_reduce.log", FAULTS / "all_reduce.json")
    assert runs.select("groups", "host_names").rows() == [(2, ["elm01", "elm02"]), (1, ["elm01", "elm02"])]


@pytest.mark.parametrize(
    "ending", ["", "elm01: Test NCCL failure common.cu:958 'remote error'", "elm01:1:2 [0] NCCL WARN x\nsrun: killed"]
)
def test_a_run_that_hung_gives_its_whole_rows(tmp_path, ending):
    with pytest.warns(UserWarning, match="line 7: the log is cut off"):
        assert rows(saved(tmp_path, fault("cut-off-all_reduce.log").rstrip() + ending)) == ONE_ROW


def test_hosts_that_print_in_turns_under_pdsh_are_runs_of_their_own(tmp_path):
    lines = fault("rccl-in-place-only-all_reduce.log").replace("elm02", "elm01").splitlines()
    mixed = "".join(f"{host}: {line.replace('elm01', host)}\n" for line in lines for host in ("ash1", "ash2"))
    assert wb.read_nccl_tests(saved(tmp_path, mixed))["host_names"].to_list() == [["ash1"], ["ash2"]]


def test_reduce_scatter_of_2019(tmp_path):
    log = fault("2019-all_gather.log").replace("type ", "type redop").replace("float", "float sum")
    assert rows(saved(tmp_path, log, "reduce_scatter.log"))[0][0] == "reduce_scatter"


def test_json_with_only_in_place_results_and_cpu_time(tmp_path):
    tree = json.loads(fault("all_reduce.json").replace('"time"', '"cpu_time"'))
    tree["results"][0]["out_of_place"] = None
    assert rows(saved(tmp_path, tree)) == [("all_reduce", 2, 2, 1e6, 100)]
    del tree["results"][0]["size"]
    with pytest.raises(wb.WorkbenchError, match="not the JSON of nccl-tests"):
        rows(saved(tmp_path, tree))


def test_a_folder_may_hold_a_run_that_printed_nothing(tmp_path):
    saved(tmp_path, fault("numbers-after-sweep-all_reduce.log"), "a.log")
    saved(tmp_path, "srun: job aborted", "b.log")
    with pytest.warns(UserWarning, match="b.log has no rows"):
        assert rows(tmp_path) == ONE_ROW


@pytest.mark.parametrize(
    ("gcn", "gbps", "codes"), [("gfx942", 3584, []), ("gfx90a", 2800, []), ("gfx9", 3584, ["scale-up-rate"])]
)
def test_xgmi_links_are_scale_up_links(tmp_path, gcn, gbps, codes):
    path = tmp_path / "topo.xml"
    to_cpu = '<xgmi target="0" count="2" tclass="0x068001"/></gpu>'
    path.write_text((FAULTS / "xgmi.xml").read_text().replace("gfx942", gcn).replace("</gpu>", to_cpu))
    filled = wb.fill_hosts(wb.read_fabric(FAULTS.parents[2] / "data/operations/before/ibnetdiscover.txt"), path)
    assert set(filled.links.filter(tier="scale-up")["capacity_gbps"]) == {gbps}
    assert [warning.code for warning in filled.warnings if warning.code == "scale-up-rate"] == codes
