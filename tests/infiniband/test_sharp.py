import json

import numpy as np
import polars as pl
import pytest

import workbench as wb
from tests.infiniband.cases import DATA, guid, guide, sample_fabric, saved, synthetic
from workbench.collectives.sharp_tree import sharp_tree_edges
from workbench.formats.infiniband.sharp import parse_sharp_jobs

LEAF, SPINE, HCA = 0x0200000000100000, 0x0200000000200000, 0x0200000000300000


@pytest.fixture
def jobs():
    return wb.read_sharp_jobs(DATA / "sharp-jobs.json")


def streaming(*memberships, tree_type="SAT"):
    """A job for each list of synthetic hosts, rooted at spine0, with switch GUIDs for aggregation nodes."""
    tree = {}
    for job_id, hosts in enumerate(memberships):
        nodes = {guid(SPINE): {"description": "top"}}
        for host in hosts:
            leaf = nodes.setdefault(guid(LEAF + 0x100 * (host // 8)), {"parent_guid": guid(SPINE), "hca_guids": []})
            leaf["hca_guids"].append(guid(HCA + 0x10 * host))
        tree[f"r:{job_id}"] = {"job_id": job_id, "trees": {"0": {"type": tree_type, "ANs": nodes}}}
    return parse_sharp_jobs(tree, "jobs")


@pytest.mark.parametrize(("name", "rows", "apps"), [("reservations-all", 4, 2), ("reservation-one", 2, 1)])
def test_reservations(name, rows, apps):
    table = wb.read_sharp_reservations(guide(f"sharp-{name}.json"))
    assert (table.height, table["app_id"].n_unique()) == (rows, apps)
    assert table.row(0) == ("anas1", "0x12", "0x248a0703008a850a")


@pytest.mark.parametrize(("name", "ids"), [("jobs-all", [58, 74]), ("jobs-nb-all", [58, 74]), ("job-one", [58])])
def test_the_guides_jobs_load_as_printed(name, ids):
    found = wb.read_sharp_jobs(guide(f"sharp-{name}.json"))
    assert found.jobs.select("reservation_key", "job_id").rows() == [("99", job_id) for job_id in ids]
    assert found.trees.select("type", "aggregation_nodes", "members", "levels").rows() == [("LLT", 1, 2, 1)] * len(ids)
    assert set(found.aggregation_nodes["guid"]) == {guid(0x33333)}
    assert set(found.members["guid"]) == {guid(0x78395178), guid(0x78395179)}
    assert found.warnings == []


def test_the_example_with_a_missing_brace_gets_a_clear_error(tmp_path):
    with pytest.raises(wb.WorkbenchError, match=r"line \d+.*closing brace or bracket is missing"):
        wb.read_sharp_jobs(guide("sharp-jobs-nb-one.json"))
    with pytest.raises(wb.WorkbenchError, match=r"Summary\.CreatedBy"):
        wb.read_sharp_jobs(saved(tmp_path, guide("sharp-jobs-nb-one.json").read_text(encoding="utf-8") + "}"))


@pytest.mark.parametrize(
    ("read", "name", "message"),
    [
        ("read_sharp_jobs", "diff-full-job.json", "holds no SHARP jobs"),
        ("read_sharp_jobs", "sharp-reservations-all.json", "job_id: is missing"),
        ("read_sharp_reservations", "sharp-create-guids.request.json", "is a request"),
        ("read_sharp_reservations", "sharp-jobs-all.json", "guids: is missing"),
    ],
)
def test_another_answer_is_not_mistaken_for_an_empty_one(read, name, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        getattr(wb, read)(guide(name))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"0x1": {"parent_guid": "0x2"}, "0x2": {"parent_guid": "0x1"}}, "lead to no root"),
        ({"0x1": {"hca_guids": ["0x5", "5"]}}, "twice"),
        ({"0x1": {"hca_guids": [5]}}, "in quotes"),
        ({"0x1": {"lid": 10**30}}, "less than"),
    ],
)
def test_faulty_trees(tmp_path, nodes, message):
    with pytest.raises(wb.WorkbenchError, match=rf"line \d+.*{message}"):
        wb.read_sharp_jobs(saved(tmp_path, {"r:1": {"job_id": 1, "trees": {"0": {"type": "SAT", "ANs": nodes}}}}))


def test_jobs_join_to_the_fabric(jobs):
    job = jobs.select(2, tree_id=66).on(synthetic("before"))
    assert job.aggregation_nodes.select("node", "depth").rows() == [("spine2", 0), ("leaf2", 1), ("leaf3", 1)]
    assert job.members["host"].to_list() == [f"gpu{n}" for n in range(20, 32)]
    assert job.ranks(synthetic("before")) == synthetic("before").endpoints[20:]
    assert "lacks 15 of the GUIDs" in job.on(wb.clos(hosts=2)).warnings[0]
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'synthetic-a:1'"):
        jobs.select("synthetic-a:9")


def test_snapshots_of_jobs(jobs):
    tree = json.loads((DATA / "sharp-jobs.json").read_text())
    tree["new:3"] = tree.pop("synthetic-b:2") | {"job_id": 3, "reservation_key": "new"}
    del tree["synthetic-a:1"]["trees"]["1"]
    nodes = tree["synthetic-a:1"]["trees"]["65"]["ANs"]
    nodes[hex(LEAF + 0x108)]["hca_guids"].append(nodes[hex(LEAF + 8)]["hca_guids"].pop())
    assert wb.diff_sharp(jobs, parse_sharp_jobs(tree, "later")).rows() == [
        ("added", "job", "new:3", None, None, None, None),
        ("removed", "tree", "synthetic-a:1", 1, None, "LLT", None),
        ("changed", "member", "synthetic-a:1", 65, guid(HCA + 0x70), guid(LEAF + 8), guid(LEAF + 0x108)),
        ("removed", "job", "synthetic-b:2", None, None, None, None),
    ]
    assert wb.diff_sharp(jobs, jobs).is_empty()


def test_snapshots_of_reservations():
    before = {"app_id": ["a", "a", "b"], "pkey": ["0x1"] * 3, "guid": ["0x1", "0x2", "0x3"]}
    after = {"app_id": ["a"], "pkey": ["0x2"], "guid": ["1"]}
    assert wb.diff_sharp(before, after).select("change", "item", "owner", "guid").rows() == [
        ("changed", "reservation", "a", None),
        ("removed", "port", "a", guid(2)),
        ("removed", "reservation", "b", None),
    ]


def test_quantum_contends_per_switch_and_quantum_2_per_port(jobs):
    fabric = synthetic("before")
    assert wb.sharp_contention(jobs, fabric).select("generation", "switch", "job", "rivals").rows() == [
        ("Quantum", "leaf2", "synthetic-a:1", "synthetic-b:2"),
        ("Quantum", "leaf2", "synthetic-b:2", "synthetic-a:1"),
    ]
    assert wb.sharp_contention(jobs, fabric, generation="quantum-2").is_empty()
    # Two cables join each leaf to the root, so it takes a third tree to pass the limit there.
    assert wb.sharp_contention(streaming([0, 8], [1, 16]), fabric, generation="Quantum-2").is_empty()
    crowded = wb.sharp_contention(streaming([0, 8], [1, 16], [2, 24]), fabric, generation="Quantum-2")
    assert crowded.select("switch", "peer", "trees", "limit").rows() == [("spine0", "leaf0", 3, 2)] * 3
    one_hca = wb.sharp_contention(streaming([0, 8], [0, 16]), fabric, generation="Quantum-2")
    assert one_hca.select("switch", "peer").rows() == [("leaf0", "gpu00 mlx5_0")] * 2


def test_without_a_fabric_both_limits_are_checked_and_low_latency_trees_never_contend():
    assert set(wb.sharp_contention(streaming([0, 8], [1, 16]))["generation"]) == {"Quantum", "Quantum-2"}
    assert wb.sharp_contention(streaming([0, 8], [0, 8], tree_type="LLT")).is_empty()


def test_trees_are_drawn_by_job(jobs):
    fabric = synthetic("before")
    assert dict(wb.overlay_sharp(fabric, jobs)["job"].value_counts().rows()) == {
        "synthetic-a:1": 14 + 3,
        "synthetic-b:2": 12 + 2,
    }
    shared = wb.overlay_sharp(fabric, streaming([0, 8], [0, 16])).filter(job="shared")
    assert shared.select("link", "jobs").rows() == [("gpu00 mlx5_0[1]--leaf0[1]", "r:0, r:1")]
    assert {trace.name for trace in wb.plot_sharp_trees(fabric, jobs).data} >= {"synthetic-a:1", "synthetic-b:2"}
    with pytest.raises(wb.WorkbenchError, match="No tree of these jobs"):
        wb.plot_sharp_trees(wb.clos(hosts=2), jobs)


def tree_of(fabric, ranks, tree=None):
    """Child and parent of each link, and the depth."""
    links, depth = sharp_tree_edges(fabric, np.array(ranks), tree)
    names = fabric.nodes["node"].to_numpy()
    return [tuple(names[fabric.link_ends[link // 2][:: -1 if link % 2 else 1]]) for link in links], depth


@pytest.mark.parametrize(("ranks", "links", "depth"), [(4, 4, 1), (8, 8 + 2, 2), (16, 16 + 4 + 2, 3)])
def test_a_built_tree_is_no_higher_than_its_ranks_need(ranks, links, depth):
    edges, found = tree_of(wb.clos(hosts=16, hosts_per_leaf=4, spines=2, leaves_per_pod=2, sharp=True), range(ranks))
    assert (len(edges), len(dict(edges)), found) == (links, links, depth)
    assert len({parent for _, parent in edges} - set(dict(edges))) == 1


def test_rails_spread_over_roots_and_stay_off_the_scale_up_network():
    fabric = wb.clos(hosts=4, hosts_per_leaf=2, spines=2, gpus_per_host=2, nics_per_host=2, sharp=True)
    rails = [tree_of(fabric, fabric.node_rows(fabric.endpoints[rail::2]))[0] for rail in (0, 1)]
    assert [{parent for _, parent in edges} for edges in rails] == [{"leaf0", "leaf1", f"spine{n}"} for n in (0, 1)]


def test_a_built_tree_avoids_down_links_and_needs_sharp_switches():
    fabric = wb.clos(hosts=4, hosts_per_leaf=2, spines=2, sharp=True)
    assert ("leaf0", "spine1") in tree_of(wb.fail_links(fabric, ["leaf1--spine0"]), range(4))[0]
    with pytest.raises(wb.WorkbenchError, match="no SHARP tree spans"):
        tree_of(wb.fail_links(fabric, ["leaf1--spine0", "leaf1--spine1"]), range(4))
    with pytest.raises(wb.WorkbenchError, match="sharp=True"):
        tree_of(wb.clos(hosts=4), range(4))
    lab = sample_fabric("ibnetdiscover/ufm-lab-2021.txt")
    with pytest.raises(wb.WorkbenchError, match="No live cable joins 'r-dcs96 HCA-3'"):
        tree_of(lab, range(3))


def test_a_jobs_own_tree_is_pruned_to_the_ranks(jobs):
    fabric, job = synthetic("before"), jobs.select(2)
    assert tree_of(fabric, [20, 21], job) == (
        [("gpu20 mlx5_0", "leaf2"), ("gpu21 mlx5_0", "leaf2"), ("leaf2", "spine2")],
        2,
    )
    for ranks, tree, message in (
        ([0, 20], job, "lacks 'gpu00 mlx5_0'"),
        ([20, 21], jobs, "one SHARP job"),
        ([20], "x", "must be SHARP jobs"),
    ):
        with pytest.raises(wb.WorkbenchError, match=message):
            tree_of(fabric, ranks, tree)
    unplugged = fabric.replace(
        links=fabric.links.filter((pl.col("source") != "leaf3") | (pl.col("target") != "spine2"))
    )
    with pytest.raises(wb.WorkbenchError, match="from 'leaf3' to 'spine2', but no live cable"):
        tree_of(unplugged, [20, 31], job)


def test_a_sharp_all_reduce_sends_the_buffer_once_each_way(jobs):
    fabric, job = synthetic("before"), jobs.select(2)
    for tree in (job, None):
        result = wb.simulate(fabric, wb.all_reduce(job.ranks(fabric), 1e9, "sharp", tree=tree), transport="ideal")
        used = result.links.filter(pl.col("bytes") > 0)
        assert result.jct_s == pytest.approx(8e9 / 200e9)
        assert used.select("forward_bytes", "reverse_bytes").to_numpy() == pytest.approx(np.full((12 + 2, 2), 1e9))
        assert tree is None or set(used.filter(tier="leaf-spine")["target"]) == {"spine2"}
