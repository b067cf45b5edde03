import pandas as pd
import polars as pl
import pytest

import workbench as wb
from tests.model.builders import fabric_of


def tiers(fabric):
    return {row["tier"]: row for row in fabric.summary().iter_rows(named=True)}


def test_two_tier_clos_has_the_stated_ratio():
    summary = tiers(wb.clos(128, 16, 8, "3:1"))
    assert (summary["host-leaf"]["links"], summary["leaf-spine"]["links"]) == (128, 64)
    assert summary["leaf-spine"]["capacity_gbps"] == pytest.approx(128 * 400 / 3)
    assert summary["leaf-spine"]["oversubscription"] == pytest.approx(3)


def test_the_third_tier_is_one_to_one_unless_set():
    assert tiers(wb.clos(64, 4, 2, 2, leaves_per_pod=4))["spine-core"]["oversubscription"] == pytest.approx(1)
    tapered = wb.clos(64, 4, 2, 2, leaves_per_pod=4, core_oversubscription=4)
    assert tiers(tapered)["spine-core"]["capacity_gbps"] == pytest.approx(64 * 400 / 2 / 4)
    assert tapered.nodes.filter(tier="spine").height == 4 * 2


def test_rails_put_each_gpu_of_a_host_on_its_own_leaf():
    fabric = wb.clos(4, 2, 2, gpus_per_host=4, nics_per_host=4, rail_optimized=True, scale_up_gbps=3600)
    assert fabric.endpoints[:5] == ["host0.gpu0", "host0.gpu1", "host0.gpu2", "host0.gpu3", "host1.gpu0"]
    assert fabric.links.filter(target="leaf5", tier="host-leaf")["source"].to_list() == ["host2.gpu1", "host3.gpu1"]
    assert fabric.links.filter(tier="scale-up")["internal"].all()


def test_tables_are_completed_and_parallel_cables_survive_export():
    nodes = pd.DataFrame({"Node": ["a", "b", "s"], "kind": ["endpoint", "Endpoint", "switch"]})
    links = pd.DataFrame({"source": ["a", "a", "s"], "target": ["s", "s", "b"], "capacity_gbps": [1, 2, 3]})
    fabric = wb.Fabric(nodes, links)
    assert fabric.endpoints == ["a", "b"]
    assert fabric.links["link"].to_list() == ["a--s", "a--s#2", "s--b"]
    assert fabric.links["tier"].unique().to_list() == ["host-leaf"]
    assert [cable["capacity_gbps"] for cable in fabric.to_networkx()["a"]["s"].values()] == [1, 2]


def test_all_faults_are_reported_at_once():
    nodes = {"node": ["a", "a", "leaf"], "kind": ["endpoint", "endpoint", "swich"]}
    with pytest.raises(wb.ValidationError) as caught:
        wb.Fabric(nodes, {"source": ["a"], "target": ["laef"], "capacity_gbps": [-1]})
    assert [fault.place for fault in caught.value.faults] == [
        "row 1, node",
        "row 2, kind",
        "row 0, capacity_gbps",
        "row 0, target",
    ]
    assert "Did you mean 'leaf'?" in str(caught.value)


def test_a_fabric_cannot_be_changed_through_its_tables_or_a_copy():
    fabric = fabric_of("a-S S-b")
    fabric.links.replace_column(3, pl.Series("capacity_gbps", [1.0, 1.0]))
    assert fabric.with_capacity([1, 2]).links["capacity_gbps"].to_list() == [1, 2]
    assert fabric.links["capacity_gbps"].to_list() == [400, 400]


@pytest.mark.parametrize(
    "options",
    [{"hosts": 0}, {"hosts": 10**9}, {"oversubscription": "2:0"}, {"gpus_per_host": 8, "nics_per_host": 3}],
    ids=str,
)
def test_bad_clos_arguments_are_refused(options):
    with pytest.raises(wb.WorkbenchError):
        wb.clos(**options)


def test_one_of_a_thing_is_singular():
    assert repr(wb.clos(1, 1, 0)).endswith(": 1 endpoint on 1 host, 1 switch, 1 link>")
    assert wb.repeat(wb.compute(1), 1).describe() == "repeat 1 time"


def test_guids_become_canonical_and_a_misspelt_latency_is_pointed_out():
    fabric = fabric_of("a-S", guid={"a": "AB"})
    assert fabric.nodes["guid"].to_list() == ["0x00000000000000ab", None]
    misspelt = fabric.replace(links=fabric.links.rename({"latency_us": "latency"}))
    assert misspelt.warnings == [
        "latency_us is missing for 1 link: assumed 0. The column 'latency' is kept but not read."
    ]
