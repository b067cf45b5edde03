import pytest

import workbench as wb
from tests.scheduler.shapes import app, at, dump, pod, ran, read

# Two leaves of four hosts, with one 100 Gb/s uplink each.
FABRIC = wb.clos(hosts=8, hosts_per_leaf=4, spines=1, oversubscription=4, link_gbps=100, latency_us=0)


def job(name, *nodes, start=1, gpus=1):
    return app(name, 0, ran(start), [pod(f"{name}{node}", node, name, gpus) for node in nodes])


def one_flow(application, ranks):
    """One second at 100 Gb/s."""
    return wb.flows([{"source": ranks[0], "target": ranks[-1], "bytes": 12.5e9}]) if len(ranks) > 1 else None


def test_slowdowns_and_shared_links(tmp_path):
    jobs = [job("a", "host0", "host4"), job("b", "HOST1.example.org", "n5"), job("c", "host2", "host3", "lost")]
    history = read(tmp_path, dump(60, *jobs, job("single", "host7")))
    thin = wb.scale_links(FABRIC, 0.5, tier="leaf-spine")
    found = wb.replay(history, thin, one_flow, hosts={"n5": "host5"})
    # a and b get 50 Gb/s alone and 25 Gb/s together; c stays under its leaf.
    assert found.jobs["application"].to_list() == ["a", "b", "c"]
    assert found.jobs["together_s"].to_list() == pytest.approx([4, 4, 1])
    assert found.jobs["slowdown_vs_alone"].to_list() == pytest.approx([2, 2, 1])
    assert found.jobs["slowdown_vs_compact"].to_list() == pytest.approx([4, 4, 1])
    assert found.jobs.select("racks", "shared_links").rows() == [(2, 2), (2, 2), (1, 0)]
    assert found.shared_links.select("tier", "applications").rows() == [("leaf-spine", ["a", "b"])] * 2
    assert found.unmatched_nodes.rows() == [("lost", ["c"])]
    assert "'single'" in found.warnings[-1]
    assert list(wb.plot_replay(found).data[1].x) == pytest.approx([4, 4, 1])
    assert "3 jobs" in found._repr_html_()


def test_moment(tmp_path):
    early, late = job("early", "host0", "host4"), job("late", "host1", "host5", start=100)
    history = read(tmp_path, dump(60, early), dump(120, early, late), dump(180, late))
    assert wb.replay(history, FABRIC, one_flow).time == at(100)
    assert wb.replay(history, FABRIC, one_flow, at=at(50)).jobs["application"].to_list() == ["early"]
    with pytest.raises(wb.WorkbenchError, match="It covers 2025-03-03"):
        wb.replay(history, FABRIC, one_flow, at="2026-01-01")


def test_jobs_that_share_a_host_get_different_gpus(tmp_path):
    history = read(tmp_path, dump(60, job("a", "host0", gpus=2), job("b", "host0", "host1", gpus=1)))
    given = {}
    with pytest.raises(wb.WorkbenchError, match="None for all"):
        wb.replay(history, wb.clos(2, gpus_per_host=4), lambda job, ranks: given.update({job["application"]: ranks}))
    assert given == {"a": ["host0.gpu0", "host0.gpu1"], "b": ["host0.gpu2", "host1.gpu0"]}


def test_no_node_matches(tmp_path):
    with pytest.raises(wb.WorkbenchError, match=r"'x1'.*hosts="):
        wb.replay(read(tmp_path, dump(60, job("a", "x1"))), FABRIC, one_flow)
