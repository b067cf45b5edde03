import polars as pl
import pytest

import workbench as wb
from tests.plots.fabrics import torus, ungrouped
from workbench.fabric.grouping import find_nodes

RAILS = {"gpus_per_host": 4, "nics_per_host": 4, "rail_optimized": True}


@pytest.mark.parametrize("options", [{"leaves_per_pod": 3}, {"leaves_per_pod": 8, **RAILS}])
def test_inferred_pods_and_racks_are_the_ones_that_were_built(options):
    built = wb.clos(48, 4, 2, **options)
    assert wb.group_devices(ungrouped(built)).equals(wb.group_devices(built))


def test_a_host_cabled_to_two_racks_does_not_merge_them():
    built = wb.clos(16, 4, 2)
    stray = pl.DataFrame({"source": ["host0"], "target": ["leaf3"], "capacity_gbps": [400.0]})
    fabric = ungrouped(built.replace(links=pl.concat([built.links, stray], how="diagonal")))
    assert wb.group_devices(fabric)["rack"].equals(wb.group_devices(built)["rack"])


def test_rails_with_spines_of_their_own_are_one_pod():
    built = wb.clos(8, 4, 4, **RAILS)
    number = pl.col("source", "target").str.extract(r"(\d+)$").cast(int) % 4
    other_rail = built.links.select(number).select(pl.col("source") != pl.col("target")).to_series()
    fabric = ungrouped(built.replace(links=built.links.filter(~((built.links["tier"] == "leaf-spine") & other_rail))))
    assert wb.group_devices(fabric).filter(pl.col("level") < 2)["pod"].unique().to_list() == ["pod0"]


def test_rack_names_that_each_pod_reuses_are_told_apart():
    built = wb.clos(8, 4, 1, leaves_per_pod=1)
    fabric = built.replace(nodes=built.nodes.with_columns(pl.col("rack").replace("rack1", "rack0")))
    assert set(wb.group_devices(fabric)["rack"].drop_nulls()) == {"pod0/rack0", "pod1/rack0"}


def test_a_switchless_fabric_has_no_groups():
    assert wb.group_devices(torus(3, 3)).select("pod", "rack").null_count().row(0) == (9, 9)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("HOST1\u00a0", ["host1"]),
        ("ost1", ["host1", "host10", "host11"]),
        ("0xAB", ["leaf2"]),
        ("S-00000000000000ab", ["leaf2"]),
        ("host.*", []),
    ],
)
def test_search_by_name_or_guid(text, found):
    built = wb.clos(12, 4, 2)
    guid = pl.when(pl.col("node") == "leaf2").then(pl.lit("0x00000000000000ab"))
    assert find_nodes(built.replace(nodes=built.nodes.with_columns(guid=guid)), text)["node"].to_list() == found
