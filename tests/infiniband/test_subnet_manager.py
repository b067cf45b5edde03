"""Our paths against `ibtracert`'s, with the real OpenSM on a simulated fabric."""

import re

import numpy as np
import pytest

import workbench as wb
from tests.infiniband.cases import DATA, saved
from tests.infiniband.ibsim import simulated
from tests.support import sample
from workbench.fabric.guids import cable_ends

TRACED_PAIRS = 25


@pytest.mark.parametrize(("cabling", "engine"), [("fattree128.net", "ftree"), ("degraded.net", "minhop")])
def test_paths_equal_ibtracerts(tmp_path, cabling, engine):
    with simulated(sample(f"infiniband/ibsim/{cabling}"), tmp_path) as run:
        roots = sample("infiniband/ibsim/fattree128.roots")
        run("opensm", "-o", "-R", engine, "-a", roots, "-D", "0x43", "-f", tmp_path / "opensm.log")
        assert f"{engine} tables configured" in (tmp_path / "opensm.log").read_text()
        fabric = wb.read_fabric(saved(tmp_path, run("ibnetdiscover")))
        pairs = np.random.default_rng(0).choice(128, (TRACED_PAIRS, 2), replace=False)
        lids = fabric.nodes["lid"].to_numpy()
        traces = [run("ibtracert", *lids[pair]) for pair in pairs]
        dumps = [tmp_path / "opensm-lfts.dump", saved(tmp_path, run("dump_fts"), "fts.txt")]
    expected = [re.findall(r'^\[(\d+)\] -> .*"(.+)"$', trace, re.MULTILINE) for trace in traces]
    assert {len(hops) for hops in expected} == {2, 4}
    for dump in dumps:
        pair, link = wb.read_forwarding(dump).walk(fabric, *pairs.T)
        hops = cable_ends(fabric)[link]
        ours = np.stack([hops["port"].cast(str), fabric.nodes["node"][hops["peer_row"]]], axis=1)
        assert [list(map(tuple, ours[pair == n])) for n in range(TRACED_PAIRS)] == expected


def test_the_real_tools_agree_with_our_reading_of_the_synthetic_fabric(tmp_path):
    ours = wb.read_fabric(DATA / "after.ibnetdiscover.txt")
    with simulated(DATA / "after.ibnetdiscover.txt", tmp_path) as run:
        run("opensm", "-o", "-f", tmp_path / "opensm.log")
        outputs = [run(*command) for command in (["ibnetdiscover", "-f"], ["ibnetdiscover", "-g"], ["iblinkinfo"])]
    for output in outputs:
        theirs = wb.read_fabric(saved(tmp_path, output))
        assert theirs.links.select("link", "capacity_gbps").equals(ours.links.select("link", "capacity_gbps"))
        assert theirs.nodes["sharp"].sum() == 8
