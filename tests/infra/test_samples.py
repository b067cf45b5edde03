"""Every public sample gives the facts in its SOURCES.md, or the error that its faults call for."""

from collections import Counter

import networkx as nx
import polars as pl
import pytest

import workbench as wb
from tests.support import sample

# Nodes, links, links between devices, endpoints.
COUNTS = {
    "founding-complete.yaml": (42, 48, 16, 4),
    "proto-1tier-4host.json": (17, 16, 4, 4),
    "proto-1tier-4host.yaml": (17, 16, 4, 4),
    "proto-3tier-256host.json": (2104, 2560, 768, 256),
    "graph-dgx-h100.yaml": (33, 62, 0, 8),
    "graph-dgx1.yaml": (22, 37, 0, 8),
    "graph-dgx-a100-nested-cx5.yaml": (61, 108, 0, 8),
    "graph-ironwood-rack.yaml": (128, 288, 0, 64),
    "graph-single-tier-4dgx.yaml": (165, 312, 32, 32),
    "graph-clos-2tier.yaml": (151, 164, 20, 8),
    "graph-clos-2tier.json": (151, 164, 20, 8),
    "graph-fattree-2tier-16dgx.json": (936, 1632, 256, 128),
    "graph-fattree-3tier-64server.yaml": (1232, 1536, 384, 128),
    "graph-fattree-3tier-radix4-default.yaml": (164, 192, 48, 16),
    "graph-dragonfly-36server.yaml": (612, 738, 162, 72),
    "graph-annotated-ranks.json": (21, 24, 4, 4),
    "graph-nccl-dgx-a100.yaml": (74, 125, 0, 8),
    "graph-nccl-dgx-a100.annotated.json": (74, 125, 0, 8),
}
REFUSED = {
    "founding-complete.json": r"3 faults(.|\n)*line 59, .*npu\.1.*Use npu\.0(.|\n)*npu\.2(.|\n)*npu\.3",
    "founding-complete.flat.yaml": "line 7.*indentation",
    "founding-host-only.json": "deviceInstances: places no device",
    "founding-connections-only.json": "inventory: is missing",
    "founding-connections-only.yaml": "inventory: is missing",
    "proto-legacy-clos-8host.json": r"superseded infra\.proto 0\.x",
    "graph-openapi-3.1.0.yaml": "does not describe a fabric",
}


def read(name, **options):
    return wb.read_fabric(sample(f"infra/{name}"), **options)


def test_every_sample_is_listed():
    assert {path.name for path in sample("infra").iterdir() if path.suffix in (".json", ".yaml")} == {*COUNTS, *REFUSED}


@pytest.mark.parametrize("name", COUNTS)
def test_counts_and_connectedness(name):
    fabric = read(name)
    outer = fabric.links.filter(internal=False).height
    assert (fabric.nodes.height, fabric.links.height, outer, len(fabric.endpoints)) == COUNTS[name]
    assert nx.is_connected(fabric.to_networkx())


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(name):
    with pytest.raises(wb.WorkbenchError, match=REFUSED[name]):
        read(name)


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("founding-complete.yaml", {100: 16}),
        ("graph-ironwood-rack.yaml", {1400: 192, 128: 96}),
        ("graph-clos-2tier.json", {100: 8, 400: 12}),
        ("graph-fattree-2tier-16dgx.json", {400: 256}),
        ("graph-fattree-3tier-radix4-default.yaml", {100: 16, 200: 32}),
        ("graph-dragonfly-36server.yaml", {100: 162}),
        ("graph-annotated-ranks.json", {100: 4}),
        ("graph-dgx-h100.yaml", {}),
    ],
)
def test_rates(name, rates):
    assert Counter(read(name).links.filter(pl.col("capacity_gbps") < 1e9)["capacity_gbps"]) == rates


def test_parallel_cables_and_tiers_of_the_256_host_clos():
    fabric = read("proto-3tier-256host.json")
    outer = fabric.oriented_links().filter(internal=False)
    assert Counter(outer["tier"]) == {"host-leaf": 256, "leaf-spine": 256, "spine-core": 256}
    assert outer.n_unique(["lower_device", "upper_device"]) == 416
    assert Counter(fabric.nodes.filter(kind="switch")["tier"]) == {"leaf": 32, "spine": 16, "core": 8}


def test_the_founding_example_says_what_it_assumes():
    warnings = " ".join(read("founding-complete.yaml").assumptions)
    assert "non-blocking crossbar" in warnings
    assert "inner links 'pcie'" in warnings


@pytest.mark.parametrize(
    ("name", "link_type", "count"),
    [
        ("graph-dgx1.yaml", "xpu_fabric", 16),
        ("graph-dgx-h100.yaml", "xpu_fabric", 8 * 4),
        ("graph-nccl-dgx-a100.yaml", "nvlink", 8 * 6),
        ("graph-ironwood-rack.yaml", "ici", 192),
    ],
)
def test_scale_up_links_are_told_from_pcie(name, link_type, count):
    assert Counter(read(name).links.filter(tier="scale-up")["link_type"]) == {link_type: count}


def test_annotations_of_the_nccl_export():
    fabric = read("graph-nccl-dgx-a100.annotated.json")
    assert fabric.nodes.filter(kind="endpoint")["annotation_rank"].to_list() == [str(rank) for rank in range(8)]
    assert fabric.nodes["annotation_speed"].count() == 10
