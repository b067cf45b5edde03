"""Graphs, arrivals and uneven exchanges, and what a result says about them."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx  # noqa: PT013

import workbench as wb
from tests.model.builders import BYTES_PER_S, flows_of
from workbench.collectives.table import ALGORITHMS
from workbench.workload import collectives

STAR = wb.clos(8, 8, 0, latency_us=0)
GB_S = 1e9 / BYTES_PER_S
both_kernels = pytest.mark.parametrize("kernel", ["array", "local"])


@both_kernels
def test_a_graph_that_no_nesting_can_express_shares_links_while_its_parts_overlap(kernel):
    # c waits for a and b, d only for b. So d shares a's link for d's last gigabyte, and c starts when a ends.
    parts = {"a": flows_of("host0>host1", 3e9), "b": wb.compute(GB_S), "c": wb.compute(1), "d": flows_of("host0>host2")}
    result = wb.simulate(STAR, wb.graph(parts, after={"c": ["a", "b"], "d": "b"}), kernel=kernel)
    assert result.jobs["job"].to_list() == result.step_totals["name"].to_list() == list("abcd")
    assert result.jobs["start_s"].to_list() == approx([0, 0, 4 * GB_S, GB_S])
    assert result.jobs["finish_s"].to_list() == approx([4 * GB_S, GB_S, 4 * GB_S + 1, 3 * GB_S])


def test_graphs_nest_and_repeat():
    inner = wb.graph({"send": flows_of("host0>host1"), "think": wb.compute(1)}, {"think": ["send"]})
    outer = wb.graph({"twice": wb.repeat(inner, 2), "once": inner}, {"once": ["twice"]})
    assert wb.simulate(STAR, wb.repeat(outer, 5)).jct_s == approx(15 * (1 + GB_S))
    assert wb.simulate(STAR, wb.graph({})).jct_s == 0


@pytest.mark.parametrize(
    ("after", "message"),
    [
        ({"a": ["b"], "b": ["c"], "c": ["b"]}, "cycle: 'b' waits for 'c', which waits for 'b'"),
        ({"a": "a"}, "cycle: 'a' waits for 'a'"),
        ({"a": ["bb"]}, "'bb', which is not a part"),
        ({"d": ["a"]}, "'d', which is not a part"),
        ([("a", "b")], "by name"),
    ],
)
def test_bad_waits_are_named(after, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.graph(dict.fromkeys("abc", wb.compute(1)), after)


def test_jobs_are_the_named_parts_of_the_outermost_parallel():
    first, second = flows_of("host0>host1").named("first"), wb.sequence(flows_of("host0>host2", 2e9), name="second")
    jobs = wb.simulate(STAR, wb.parallel(first, second, wb.compute(9))).jobs
    assert jobs.rows() == [("first", 0, approx(2 * GB_S)), ("second", 0, approx(3 * GB_S))]


def test_stats_count_transfers_before_and_after_folding():
    stats = wb.simulate(STAR, wb.repeat(wb.all_to_all(8, 1e9), 1000)).stats
    assert (stats.kernel, stats.device, stats.transfers, stats.solved_transfers) == ("local", "cpu", 56_000, 56)
    assert (stats.events, stats.seconds > 0) == (2, True)


def test_an_even_all_to_all_v_is_an_all_to_all():
    fabric = wb.clos(8, 4, 2, 3)
    uneven, even = wb.all_to_all_v(8, np.full((8, 8), 1e9)), wb.all_to_all(8, 8e9)
    assert wb.simulate(fabric, uneven, "spray").jct_s == approx(wb.simulate(fabric, even, "spray").jct_s)


@pytest.mark.parametrize(
    ("sizes", "message"), [([[1, 2]], "2 rows of 2"), ([[1, 2], [3]], "differ"), ([[0, -1], [0, 0]], r"\[0\]\[1\]")]
)
def test_bad_sizes_are_named(sizes, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.all_to_all_v(2, sizes)


def test_arrivals_at_one_link_wait_as_processor_sharing_predicts():
    # Each direction is an M/G/1 queue under processor sharing: a flow takes its own time over (1 - load).
    load = wb.arrivals(2, count=200_000, per_s=2 * 0.5 / (2 * GB_S), size=["1GB", 3e9], seed=1)
    flows = wb.simulate(STAR, load).flows
    assert flows["bytes", "fct_s"].group_by("bytes").mean().sort("bytes")["fct_s"].to_list() == approx(
        [2 * GB_S, 6 * GB_S], rel=0.02
    )
    assert flows["start_s"].is_sorted()
    assert (flows["source"] != flows["target"]).all()


@both_kernels
def test_each_flows_time_has_a_gradient_under_jit_and_vmap(kernel):
    model = wb.FlowModel(STAR, flows_of("host0>host1 host0>host2", [1e9, 3e9]), kernel=kernel)
    assert model.fct_s() == approx([2 * GB_S, 4 * GB_S])
    slopes = jax.jit(jax.vmap(jax.grad(lambda gbps: model.fct_s(gbps)[0])))(
        jnp.outer(jnp.array([1, 2]), jnp.full(8, 400.0))
    )
    assert np.asarray(slopes.sum(axis=1)) == approx([-2 * GB_S / 400, -GB_S / 800])


def test_using_reaches_every_step_of_any_workload():
    slow, step = wb.Transport(nic_efficiency=0.5), flows_of("host0>host1")
    job = wb.sequence(wb.repeat(step, 2), wb.parallel(step, wb.compute(0)), wb.graph({"last": step}))
    assert wb.simulate(STAR, job.using(slow)).jct_s == approx(8 * GB_S)
    assert wb.simulate(STAR, wb.compute(1).using(slow)).jct_s == 1


def test_nothing_runs_under_a_name_that_is_not_its_own():
    class Strange(wb.Workload):
        pass

    with pytest.raises(wb.WorkbenchError, match="A Strange is no workload"):
        wb.simulate(STAR, wb.sequence(Strange()))
    with pytest.raises(wb.WorkbenchError, match="no algorithm 'swing'"):
        wb.simulate(STAR, replace(wb.all_reduce(8, 1), algorithm="swing"))


def test_the_algorithms_that_are_accepted_are_those_that_can_run():
    accepted = {(kind, name) for kind, names in collectives.ALGORITHMS.items() for name in names if name != "auto"}
    with_own_builders = {"all_to_all_v", "expert_exchange", "kv_transfer"}
    assert accepted == {(kind, name) for kind, name in ALGORITHMS if kind not in with_own_builders}
