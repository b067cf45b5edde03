"""A step's sends and exchanges are one transfer each, and its replicas one timeline where that changes nothing."""

from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from tests.training.cases import EXPERTS

FABRIC = wb.clos(32, 8, oversubscription=4)
MODEL = wb.ModelShape(8, 4096, 16384, 4096, 1024)
UNREDUCED = {"pipeline": 4, "gradient_bytes": 0}


def separate(step):
    """The same graph, in which every message is a flow of its own."""
    done = {}

    def change(part):
        if id(part) not in done:
            done[id(part)] = replace(part, lockstep=False) if hasattr(part, "lockstep") else part._with_parts(change)
        return done[id(part)]

    return change(step)


@pytest.mark.parametrize("transport", [None, "roce", "tcp"])
@pytest.mark.parametrize("routing", ["spray", "ecmp"])
def test_lockstep_takes_nearly_the_time_of_separate_flows(routing, transport):
    ranks = wb.place_ranks(FABRIC, 32, "random")
    step = wb.training_step(EXPERTS, data=16, expert=4, pipeline=2, interleave=2, microbatches=4, zero=1, ranks=ranks)
    together, apart = (wb.simulate(FABRIC, each, routing, transport) for each in (step, separate(step)))
    assert together.jct_s == pytest.approx(apart.jct_s, rel=0.03)
    assert together.links["bytes"].to_list() == pytest.approx(apart.links["bytes"].to_list())
    assert together.stats.solved_transfers < apart.stats.solved_transfers / 10


def slow_ends(share=0.02):
    """The first stage of one replica, and the last of the other."""
    return wb.scale_links(wb.clos(8, 8, 0, latency_us=0), share, links=["host0--leaf0", "host7--leaf0"])


def slowest_alone_s(fabric, replicas, **options):
    return max(wb.simulate(fabric, wb.training_step(MODEL, ranks=ranks, **options)).jct_s for ranks in replicas)


@pytest.mark.parametrize("routing", ["adaptive", "ecmp"])
@pytest.mark.parametrize(("share", "microbatches"), [(0.02, 4), (0.05, 4), (0.02, 1)])
def test_replicas_that_share_nothing_take_the_time_of_the_slower(share, microbatches, routing):
    fabric, options = slow_ends(share), UNREDUCED | {"microbatches": microbatches}
    result = wb.simulate(fabric, wb.training_step(MODEL, data=2, **options), routing)
    assert result.jct_s == pytest.approx(slowest_alone_s(fabric, [[0, 2, 4, 6], [1, 3, 5, 7]], **options))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("layout", [{}, {"tensor": 2}, {"context": 2}, {"interleave": 2}])
def test_delays_of_different_replicas_do_not_add_up(layout, seed):
    width, random = layout.get("tensor", 1) * layout.get("context", 1), np.random.default_rng(seed)
    fabric = wb.clos(20 * width, 20 * width, 0, latency_us=0)
    for host in random.choice(20 * width, 6, replace=False):
        fabric = wb.scale_links(fabric, random.uniform(0.01, 0.2), links=f"host{host}--leaf0")
    options = UNREDUCED | layout | {"microbatches": 4}
    replicas = np.arange(20 * width).reshape(4, 5, width).swapaxes(0, 1).reshape(5, -1)
    time_s = wb.simulate(fabric, wb.training_step(MODEL, data=5, **options)).jct_s
    assert time_s == pytest.approx(slowest_alone_s(fabric, replicas, **options), rel=2e-3)


def test_background_load_also_parts_replicas():
    load = wb.background({"source": ["host0", "leaf0"], "target": ["leaf0", "host7"], "rate_gbps": 392})
    fabric, options = wb.clos(8, 8, 0, latency_us=0), UNREDUCED | {"microbatches": 4}
    layouts = ({"data": 2}, {"ranks": [0, 2, 4, 6]}, {"ranks": [1, 3, 5, 7]})
    both_s, *alone_s = (
        wb.simulate(fabric, wb.training_step(MODEL, **options, **layout), background=load).jct_s for layout in layouts
    )
    assert both_s == pytest.approx(max(alone_s))


def test_replicas_on_their_own_timelines_still_meet_for_gradients():
    step = wb.training_step(MODEL, data=2, pipeline=4, microbatches=4, overlap=False).using("tcp")
    result = wb.simulate(slow_ends(), wb.repeat(step, 1))
    timeline = wb.pipeline_timeline(result).filter(stage=0)
    assert timeline["timeline"].n_unique() == 2
    (reduced_s,) = timeline.filter(phase="reduce gradients")["start_s"]
    assert reduced_s == pytest.approx(timeline.filter(phase="backward")["finish_s"].max())
    folded = wb.simulate(wb.clos(8, 8, 0), step)
    assert result.links["bytes"].to_list() == pytest.approx(folded.links["bytes"].to_list())
    exposed, unharmed = (wb.exposed_communication(each) for each in (result, folded))
    assert exposed["exposed_s"].sum() == pytest.approx(result.jct_s)
    assert exposed["exposed_s"][0] == pytest.approx(unharmed["exposed_s"][0])
    assert [len(bars.x) for bars in wb.plot_pipeline(result).data] == [16, 16, 4]


def test_every_way_in_parts_the_replicas():
    step = wb.training_step(MODEL, data=2, microbatches=4, **UNREDUCED)
    expected_s = [wb.simulate(slow_ends(share), step).jct_s for share in (1, 0.02)]
    swept = wb.sweep(lambda share: wb.Job(slow_ends(share), step), {"share": [1, 0.02]})
    assert swept["jct_s"].to_list() == pytest.approx(expected_s)
    assert wb.FlowModel(slow_ends(), step).jct_s() == pytest.approx(expected_s[1])


@pytest.mark.parametrize("slow", [[], ["host0--leaf0"], ["host0--leaf0", "host6--leaf0"]])
def test_replicas_stay_folded_while_one_is_the_slowest_throughout(slow):
    fabric, step = wb.clos(8, 8, 0), wb.training_step(MODEL, data=2, pipeline=4, microbatches=4)
    result = wb.simulate(wb.scale_links(fabric, 0.02, links=slow) if slow else fabric, step)
    assert result.step_totals.height == step.step_count


def test_a_step_too_large_for_all_its_timelines_says_what_that_costs(monkeypatch):
    monkeypatch.setattr("workbench.simulation.replicas.MOST_STEPS", 0)
    replicas, options = np.arange(24).reshape(8, 3).T, {"pipeline": 8, "gradient_bytes": 0}
    links = [f"host{ranks[stage]}--leaf0" for ranks, stage in zip(replicas, (1, 3, 5), strict=True)]
    fabric = wb.scale_links(wb.clos(24, 24, 0, latency_us=0), 0.02, links=links)
    result = wb.simulate(fabric, wb.training_step(MODEL, data=3, **options))
    excess = result.jct_s / slowest_alone_s(fabric, replicas, **options) - 1
    (said,) = (each for each in result.assumptions if each.code == "replicas-in-lockstep")
    assert f"{excess:.1%}" in said
