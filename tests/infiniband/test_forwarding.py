from collections import Counter

import numpy as np
import polars as pl
import pytest

import workbench as wb
from tests.infiniband.cases import sample_fabric, saved
from tests.support import sample

HOSTS = 128
SOURCES, TARGETS = np.tile(np.arange(HOSTS), HOSTS - 1), np.repeat(np.arange(1, HOSTS), HOSTS)
TARGETS = (SOURCES + TARGETS) % HOSTS


def tables(name):
    return wb.read_forwarding(sample(f"infiniband/ibsim/{name}"))


@pytest.fixture
def healthy():
    return sample_fabric("ibsim/fattree128.ibnetdiscover.txt")


def edited(tmp_path, switch, lid, new_port):
    """The ftree tables with one entry changed, or gone."""
    before, heading, after = sample("infiniband/ibsim/ftree.opensm-lfts.dump").read_text().partition(f"('{switch}'):")
    start = after.index(f"0x{lid:04x} ")
    entry = "" if new_port is None else f"0x{lid:04x} {new_port:03}"
    return wb.read_forwarding(
        saved(tmp_path, before + heading + after[:start] + entry + after[after.index("\n", start) :])
    )


@pytest.mark.parametrize(
    ("cabling", "dump", "entries", "shifts", "loads"),
    [
        ("fattree128", "ftree.opensm-lfts.dump", 1668, {1: 127}, (112, 112)),
        ("fattree128", "ftree.dump_fts.txt", 1668, {1: 127}, (112, 112)),
        ("fattree128", "ftree.fdbs", 1668, {1: 127}, (112, 112)),
        ("fattree128", "updn.opensm-lfts.dump", 1668, {1: 127}, (112, 112)),
        ("fattree128", "minhop.opensm-lfts.dump", 1680, {1: 127}, (112, 112)),
        ("degraded", "degraded.ftree.opensm-lfts.dump", 1668, {1: 27, 2: 100}, (112, 224)),
        ("degraded", "degraded.minhop.opensm-lfts.dump", 1680, {1: 18, 2: 109}, (96, 224)),
    ],
)
def test_published_link_loads(cabling, dump, entries, shifts, loads):
    fabric, routes = sample_fabric(f"ibsim/{cabling}.ibnetdiscover.txt"), tables(dump)
    assert (routes.entries.height, routes.warnings) == (entries, ())
    pair, link = routes.walk(fabric, SOURCES, TARGETS)
    assert Counter(np.bincount(pair)) == {2: 1920, 4: 14336}
    flows = np.zeros((HOSTS - 1, 2 * fabric.links.height), int)
    np.add.at(flows, (pair // HOSTS, link), 1)
    assert Counter(flows.max(axis=1)) == shifts
    between_switches = flows.sum(axis=0)[np.repeat(fabric.links["tier"] == "leaf-spine", 2)]
    assert (between_switches.min(), between_switches.max()) == loads


@pytest.mark.parametrize("form", ["ibnetdiscover-p.txt", "iblinkinfo.txt", "topoconfig.conf"])
def test_tables_fit_cabling_of_any_format(healthy, form):
    routes = tables("ftree.opensm-lfts.dump")
    walked = routes.walk(sample_fabric(f"ibsim/fattree128.{form}"), SOURCES, TARGETS)
    np.testing.assert_array_equal(walked, routes.walk(healthy, SOURCES, TARGETS))


def test_simulate_follows_the_tables(healthy):
    flow = wb.flows({"source": ["node000 mlx5_0"], "target": ["node127 mlx5_0"], "bytes": [1e9]})
    result = wb.simulate(healthy, flow, tables("ftree.dump_fts.txt"), "ideal")
    used = result.links.filter(pl.col("bytes") > 0, tier="leaf-spine")["link"]
    assert used.to_list() == ["leaf0[32]--spine3[4]", "leaf7[32]--spine3[32]"]
    assert result.jct_s == pytest.approx(8e9 / 100e9)


@pytest.mark.parametrize(
    ("port", "message"),
    [(None, "'spine3' has no entry for its LID 140"), (36, "port 36, which has no live cable"), (255, "no entry")],
)
def test_holes_are_named(tmp_path, healthy, port, message):
    with pytest.raises(wb.ForwardingHoleError, match=f"to 'node127 mlx5_0'.*{message}"):
        edited(tmp_path, "spine3", 140, port).walk(healthy, [0], [127])


def test_delivery_to_the_wrong_hca_is_a_hole(tmp_path, healthy):
    with pytest.raises(wb.ForwardingHoleError, match="deliver it to 'node112 mlx5_0'"):
        edited(tmp_path, "leaf7", 140, 1).walk(healthy, [0], [127])


def test_loops_are_named(tmp_path, healthy):
    with pytest.raises(wb.ForwardingLoopError, match=r"(leaf7|spine3) -> (leaf7|spine3) -> \1"):
        edited(tmp_path, "leaf7", 140, 32).walk(healthy, [1, 0], [2, 127])


def test_stale_tables_are_refused():
    degraded, routes = sample_fabric("ibsim/degraded.ibnetdiscover.txt"), tables("ftree.opensm-lfts.dump")
    with pytest.raises(wb.ForwardingHoleError, match=r"to 'node005 mlx5_0': its LID is not known"):
        routes.walk(degraded, [0], [5])
    with pytest.raises(wb.WorkbenchError, match="a table for no switch of clos"):
        routes.walk(wb.clos(hosts=2), [0], [1])


def test_two_dumps_in_one_file_are_refused(tmp_path):
    text = "".join(sample(f"infiniband/ibsim/{name}.opensm-lfts.dump").read_text() for name in ("ftree", "minhop"))
    with pytest.raises(wb.WorkbenchError, match=r"lines \d+.*has two ports on one switch"):
        wb.read_forwarding(saved(tmp_path, text))


def test_routes_past_the_limit_are_refused(healthy):
    routes = tables("ftree.fdbs")
    wb.set_limits(route_entries=20_000)
    with pytest.raises(wb.WorkbenchError, match="route_entries limit"):
        routes.walk(healthy, SOURCES, TARGETS)
