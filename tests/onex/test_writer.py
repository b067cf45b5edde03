"""A fabric written as an ONEx config reads back the same, or is refused."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.onex.configs import two_racks
from tests.support import ROOT, sample


def read_back(fabric, path):
    return wb.read_fabric(wb.write_fabric(fabric, path, format="onex"))


def assert_same_links(fabric, other):
    """Switches are renamed, so each link is known by the hosts below its two ends."""

    def described(fabric):
        below = {host: {host} for host in fabric.endpoints}
        links = fabric.oriented_links().sort("lower_level")
        for lower, upper in links.select("lower_device", "upper_device").rows():
            below.setdefault(upper, set()).update(below.setdefault(lower, set()))
        return sorted(
            (sorted(below[lower]), sorted(below[upper]), level, float(f"{gbps:.9g}"), latency_us)
            for lower, upper, level, gbps, latency_us in links.select(
                "lower_device", "upper_device", "upper_level", "capacity_gbps", "latency_us"
            ).rows()
        )

    assert other.endpoints == fabric.endpoints
    assert described(other) == described(fabric)


@settings(max_examples=20)
@given(
    hosts=st.integers(1, 24),
    hosts_per_leaf=st.integers(1, 5),
    spines=st.integers(1, 3),
    oversubscription=st.sampled_from([1, 2, "3:2", 0.5, 2**0.5]),
    link_gbps=st.sampled_from([25, 100, 400, 12.5]),
    latency_us=st.sampled_from([0, 1, 0.35, 1e-5]),
    leaves_per_pod=st.sampled_from([None, 2, 3]),
    nics_per_host=st.integers(1, 2),
    rail_optimized=st.booleans(),
)
def test_a_clos_reads_back_the_same(tmp_path_factory, **shape):
    fabric = wb.clos(**shape)
    assert_same_links(fabric, read_back(fabric, tmp_path_factory.mktemp("written") / "clos.yaml"))


@pytest.mark.parametrize("generation", ["v0.0.1", "v0.0.48"])
def test_a_read_config_keeps_even_its_names(tmp_path, generation):
    fabric = wb.read_fabric(sample(f"onex/{generation}/sdk-simple-fabric-with-oversubscription.json"))
    again = read_back(fabric, tmp_path / "again.json")
    assert again.nodes.equals(fabric.nodes)
    assert again.links.equals(fabric.links)


def test_ecmp_modes_are_kept(tmp_path):
    fabric = wb.read_fabric(ROOT / "data" / "small.onex.yaml")
    assert read_back(fabric, tmp_path / "again.yaml").nodes.equals(fabric.nodes)


def test_racks_with_their_own_ratios_and_a_lone_switch(tmp_path):
    clos = wb.clos(hosts=6, hosts_per_leaf=2, spines=2)
    uneven = wb.scale_links(clos, 0.25, links=["leaf1--spine0", "leaf1--spine1"])
    for fabric in (uneven, wb.clos(hosts=3, spines=0)):
        assert_same_links(fabric, read_back(fabric, tmp_path / "again.yaml"))


def test_names_stay_text(tmp_path):
    names = ["2:1", "007", "null", "é: [x]"]
    config = {"hosts": [{"name": name, "address": "10.0.0.1"} for name in names]}
    assert read_back(wb.Experiment(config).fabric, tmp_path / "names.yaml").endpoints == names


def with_links(edit):
    fabric = wb.clos(hosts=4, hosts_per_leaf=2, spines=2)
    return fabric.replace(links=edit(fabric.links))


def with_one_pod_switch_spraying():
    fabric = wb.Experiment(two_racks(pod_switches=2)).fabric
    mode = pl.when(pl.col("node") == "Pod Switch 1.2").then(pl.lit("spray"))
    return fabric.replace(nodes=fabric.nodes.with_columns(downlink_mode=mode))


LAST = pl.col("link") == "leaf1--spine1"


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: wb.clos(hosts=2, gpus_per_host=2), "several parts"),
        (lambda: wb.clos(hosts=2, sharp=True), "SHARP"),
        (lambda: with_links(lambda links: links.filter(~LAST)), "not a regular Clos"),
        (lambda: with_links(lambda links: links.with_columns(capacity_gbps=400 - 100 * LAST)), "'leaf1' to 'spine0'"),
        (lambda: with_links(lambda links: links.with_columns(capacity_gbps=400 - 400 * LAST)), "down"),
        (lambda: with_links(lambda links: links.with_columns(latency_us=1 + LAST)), "different latencies"),
        (lambda: with_links(lambda links: pl.concat([links, links.filter(LAST)]).drop("link")), "parallel cables"),
        (with_one_pod_switch_spraying, "ECMP modes"),
    ],
)
def test_what_onex_cannot_express_is_an_error(tmp_path, build, words):
    with pytest.raises(wb.WorkbenchError, match=f"ONEx cannot express.*{words}"):
        wb.write_fabric(build(), tmp_path / "refused.yaml", format="onex")
    assert list(tmp_path.iterdir()) == []
