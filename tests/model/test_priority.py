"""`workload.prioritized`: strict between classes, and max-min within one."""

import jax
import numpy as np
import pytest

import workbench as wb
from tests.model.builders import fabric_of, flows_of
from tests.model.reference import max_min

both_kernels = pytest.mark.parametrize("kernel", ["local", "array"])


def line(rates_gbps):
    """Switches in a row, each with a host on a link that never fills."""
    trunks = [f"S{at}-S{at + 1}:{gbps}" for at, gbps in enumerate(rates_gbps)]
    return fabric_of(" ".join([*trunks, *(f"h{at}-S{at}:100000" for at in range(len(rates_gbps) + 1))]))


def class_by_class_s(crosses, gbps, gigabits, priority):
    left, end_s, now_s = gigabits.copy(), np.full(len(gigabits), np.inf), 0.0
    while np.isinf(end_s).any():
        rate = np.zeros(len(left))
        for rank in sorted(set(priority), reverse=True):
            room = np.maximum(gbps - rate @ crosses, 0)
            rate += max_min(crosses, room, np.full(len(left), 1e9), np.isinf(end_s) & (priority == rank))
        due_s = np.divide(left, rate, out=np.full(len(left), np.inf), where=rate > 0)
        now_s, left = now_s + due_s.min(), left - rate * due_s.min()
        end_s[due_s <= due_s.min()] = now_s
    return end_s


def random_case(seed, classes):
    rng = np.random.default_rng(seed)
    gbps, sizes = rng.choice([100.0, 200.0, 400.0], 6), rng.uniform(1e8, 1e9, 24)
    first, last = np.sort([rng.choice(7, 2, replace=False) for _ in sizes]).T
    priority = rng.integers(classes, size=len(sizes)) - 3
    sends = (flows_of(f"h{a}>h{b}", size) for a, b, size in zip(first, last, sizes, strict=True))
    workload = wb.parallel(*(send.prioritized(rank) for send, rank in zip(sends, priority, strict=True)))
    crosses = ((first[:, None] <= np.arange(6)) & (np.arange(6) < last[:, None])).astype(float)
    return wb.Job(line(gbps), workload), lambda gbps=gbps: class_by_class_s(crosses, gbps, sizes * 8e-9, priority)


@both_kernels
@pytest.mark.parametrize("classes", [2, 3, 8])
def test_times_match_filling_one_class_after_another(kernel, classes):
    for seed in range(8):
        job, plain_s = random_case(seed, classes)
        np.testing.assert_allclose(wb.simulate(job, kernel=kernel).step_totals["total_s"], plain_s(), rtol=1e-9)


@both_kernels
def test_gradients_match_finite_differences_of_that(kernel):
    for seed in range(4):
        job, plain_s = random_case(seed, 3)
        model, rng = wb.FlowModel(job, kernel=kernel, gradient="exact"), np.random.default_rng(seed)
        gbps, direction = model.capacity_gbps, rng.normal(size=6)
        gbps[:6] *= rng.uniform(0.8, 1.2, 6)  # So that nothing ties.
        above, below = (plain_s(gbps[:6] + step * direction).mean() for step in (1e-4, -1e-4))
        slope = model.value_and_gradient(gbps, "mean_fct")[1][:6] @ direction
        assert slope == pytest.approx((above - below) / 2e-4, rel=1e-4)


@pytest.mark.parametrize("network", ["ideal", "roce", "infiniband"])
def test_a_protected_job_is_no_slower_than_alone_and_the_other_pays(network):
    fabric = wb.clos(16, 4, 1, oversubscription=4, network=network)
    mine, other = (wb.all_to_all(list(range(first, 16, 2)), "1GB", "direct") for first in (0, 1))
    alone_s = wb.simulate(fabric, mine).jct_s
    both = wb.parallel(mine.prioritized(1).named("mine"), other.named("other"))
    assert wb.simulate(fabric, both).jobs["finish_s"].to_list() == pytest.approx([alone_s, 2 * alone_s], rel=1e-3)


def test_the_kernels_agree_where_crowding_costs_capacity():
    sends = [wb.arrivals(8, count=30, per_s=1e3, size="100MB", seed=rank).prioritized(rank) for rank in range(3)]
    job = wb.Job(wb.clos(8, 4, 1, oversubscription=4), wb.parallel(*sends), transport=wb.Transport(congestion_loss=0.2))
    local, array = (wb.simulate(job, kernel=kernel).flows["finish_s"] for kernel in ("local", "array"))
    np.testing.assert_allclose(local, array, rtol=1e-8)


def test_bytes_and_rates_on_links_are_in_their_own_units():
    both = wb.parallel(flows_of("h0>h1", 5e9).prioritized(2), flows_of("h0>h1", 1e10))
    result = wb.simulate(line([400]), both)
    assert result.links["bytes"][0] == pytest.approx(1.5e10)
    assert result.step_links.filter(link=result.links["link"][0])["bytes"].to_list() == pytest.approx([5e9, 1e10])
    assert result.links_at(0.05)["forward_gbps"][0] == pytest.approx(400)
    model = wb.FlowModel(result.job)
    slopes = jax.grad(lambda size_bytes: model.step_s(size_bytes=size_bytes)[0])(jax.numpy.asarray(model.size_bytes))
    np.testing.assert_allclose(slopes * 5e10, [1, 0], atol=1e-6)


def test_what_cannot_be_ranked_is_refused():
    sends = [flows_of("h0>h1").prioritized(rank) for rank in range(3)]
    with pytest.raises(wb.WorkbenchError, match="from -7 to 7"):
        sends[0].prioritized(8)
    with pytest.raises(wb.WorkbenchError, match="float64"):
        wb.simulate(line([400]), wb.parallel(*sends), precision="float32")
    two = wb.simulate(line([400]), wb.parallel(*sends[:2]), precision="float32")
    assert two.step_totals["total_s"].to_list() == pytest.approx([0.04, 0.02], rel=1e-4)


def test_the_highest_of_all_classes_has_a_gradient_on_a_link_of_its_own():
    sends = [flows_of("h0>h1", 1e9).prioritized(rank) for rank in range(-7, 7)]
    model = wb.FlowModel(line([400, 100]), wb.parallel(*sends, flows_of("h0>h2", 1e9).prioritized(7)))
    # The first link is never idle, and carries 15 times 8 Gb.
    time_s, slopes = model.value_and_gradient()
    np.testing.assert_allclose([time_s, *slopes], [120 / 400, -120 / 400**2, 0, 0, 0, 0], atol=1e-12)
