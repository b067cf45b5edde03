"""Traffic on imported clusters takes the links that the hardware would, in the time that a closed form gives."""

from itertools import permutations

import pytest

import workbench as wb
from tests.infra.test_samples import read

GIGABYTE = 1e9


def seconds(size_bytes, gbps):
    return size_bytes * 8 / (gbps * 1e9)


def one_flow(fabric, source, target):
    return wb.flows([{"source": fabric.endpoints[source], "target": fabric.endpoints[target], "bytes": GIGABYTE}])


@pytest.mark.parametrize("routing", ["ecmp", "spray"])
@pytest.mark.parametrize(
    "name",
    [
        "graph-dgx1.yaml",
        "graph-dgx-h100.yaml",
        "graph-dgx-a100-nested-cx5.yaml",
        "graph-nccl-dgx-a100.yaml",
        "graph-ironwood-rack.yaml",
        "graph-clos-2tier.yaml",
    ],
)
def test_accelerators_of_one_host_use_only_scale_up_links(name, routing):
    fabric = read(name)
    endpoints = fabric.nodes.filter(kind="endpoint")
    pairs = permutations(endpoints.filter(host=endpoints["host"][0])["node"], 2)
    result = wb.simulate(fabric, wb.flows([{"source": a, "target": b, "bytes": 1} for a, b in pairs]), routing)
    assert set(result.links.filter(result.links["bytes"] > 0)["tier"]) == {"scale-up"}


@pytest.mark.parametrize(
    ("name", "target", "links_side_by_side"),
    [
        ("graph-dgx1.yaml", 2, 1),  # Neighbours that also share a PCIe switch.
        ("graph-dgx1.yaml", 5, 2),  # Through GPU 1 and through GPU 4.
        ("graph-dgx-a100-nested-cx5.yaml", 1, 6),
        ("graph-dgx-h100.yaml", 7, 4),
    ],
)
def test_a_sprayed_flow_inside_a_dgx(name, target, links_side_by_side):
    fabric = read(name, gbps_by_link={"xpu_fabric": 160})
    result = wb.simulate(fabric, one_flow(fabric, 0, target), "spray")
    assert result.jct_s == pytest.approx(seconds(GIGABYTE, 160 * links_side_by_side))


def test_all_to_all_on_the_torus():
    # A 4x4x4 torus has a mean distance of 3 hops and 6 links out of each chip, so each carries half a buffer.
    result = wb.simulate(read("graph-ironwood-rack.yaml"), wb.all_to_all(64, GIGABYTE), "spray")
    assert result.jct_s == pytest.approx(seconds(GIGABYTE / 2, 1400))


@pytest.mark.parametrize(
    ("name", "gbps"),
    [
        ("proto-1tier-4host.yaml", 100),
        ("proto-3tier-256host.json", 100),
        ("graph-single-tier-4dgx.yaml", 8 * 100),
        ("graph-fattree-2tier-16dgx.json", 8 * 400),
        ("graph-annotated-ranks.json", 2 * 100),
        ("graph-fattree-3tier-64server.yaml", 2 * 100),
    ],
)
def test_rings_run_at_the_rate_of_all_a_hosts_nics(name, gbps):
    fabric = read(name)
    ranks = len(fabric.endpoints)
    result = wb.simulate(fabric, wb.all_reduce(ranks, GIGABYTE, "ring"), "spray")
    assert result.jct_s == pytest.approx(seconds(2 * (ranks - 1) / ranks * GIGABYTE, gbps))


def test_the_founding_example_has_four_ways_within_a_pair_and_two_beyond():
    fabric = read("founding-complete.yaml")
    assert wb.simulate(fabric, one_flow(fabric, 0, 1), "spray").jct_s == pytest.approx(seconds(GIGABYTE, 400))
    assert wb.simulate(fabric, one_flow(fabric, 0, 2), "spray").jct_s == pytest.approx(seconds(GIGABYTE, 200))


def test_a_dragonfly_carries_all_traffic_through_its_routers():
    result = wb.simulate(read("graph-dragonfly-36server.yaml"), wb.all_to_all(72, GIGABYTE), "spray")
    at_hosts = result.links.filter(tier="host-leaf")
    assert at_hosts["bytes"].sum() == pytest.approx(2 * 72 * 70 / 72 * GIGABYTE)  # Each byte leaves and enters once.


def test_a_written_clos_gives_the_same_job_time(tmp_path):
    fabric = wb.clos(8, 2, 2, 2, gpus_per_host=2, nics_per_host=2, scale_up_gbps=900, rail_optimized=True)
    back = wb.read_fabric(wb.write_fabric(fabric, tmp_path / "clos.json", "infra"))
    job = wb.sequence(wb.all_reduce(16, "10MB"), wb.all_to_all(16, "10MB"))
    assert wb.simulate(back, job, "spray").jct_s == pytest.approx(wb.simulate(fabric, job, "spray").jct_s, rel=1e-12)
