"""Each mechanism alone against its formula in docs/transports.md."""

from dataclasses import fields, replace

import jax
import polars as pl
import pytest

import workbench as wb

RATE = 50e9  # Bytes a second.
FABRIC = wb.clos(8, 4, 4, gpus_per_host=2, nics_per_host=2, scale_up_gbps=800, rail_optimized=True, sharp=True)


def flows(pairs, size=1e9):
    return wb.flows(pl.DataFrame(pairs, ["source", "target"], orient="row").with_columns(bytes=size))


def time_s(workload, fabric=FABRIC, routing="spray", **changes):
    return wb.simulate(fabric, workload, routing, wb.Transport(**changes)).jct_s


ACROSS, INSIDE = [("host0.gpu0", "host4.gpu0")], [("host0.gpu0", "host0.gpu1")]


@pytest.mark.parametrize(
    ("pairs", "changes", "expected_s"),
    [
        (ACROSS, {"payload_bytes": 1000, "header_bytes": 100}, 1.1e9 / RATE + 4e-6),
        (ACROSS, {"startup_us": 10, "step_us": 5, "scale_up_step_us": 99}, 1e9 / RATE + 19e-6),
        (INSIDE, {"step_us": 99, "scale_up_step_us": 5, "window_bytes": 1}, 1e9 / (2 * RATE) + 7e-6),
        (ACROSS, {"window_bytes": 8e4}, 1e9 / (8e4 / 8e-6) + 4e-6),
        (ACROSS, {"window_bytes": 8e4, "queue_pairs": 2}, 1e9 / (16e4 / 8e-6) + 4e-6),
        (ACROSS, {"nic_efficiency": 0.5, "scale_up_efficiency": 0.1}, 2e9 / RATE + 4e-6),
        (INSIDE, {"nic_efficiency": 0.1, "scale_up_efficiency": 0.5}, 1e9 / RATE + 2e-6),
        # Rounds of 50, 100 and 200 kB take 8 us each; then the window covers the 400 kB in flight.
        (ACROSS, {"initial_window_bytes": 5e4}, 24e-6 + (1e9 - 35e4) / RATE + 4e-6),
    ],
)
def test_one_flow(pairs, changes, expected_s):
    assert time_s(flows(pairs), **changes) == pytest.approx(expected_s, rel=1e-9)


def test_a_flow_within_the_first_window_loses_nothing_to_slow_start():
    assert time_s(flows(ACROSS, 5e4), initial_window_bytes=5e4) == pytest.approx(5e4 / RATE + 4e-6)


@pytest.mark.parametrize(("ratio", "kept"), [(1, 1), (2, 0.9), (4, 0.85)])
def test_an_overloaded_uplink_loses_capacity(ratio, kept):
    shift = flows([(f"host{n}", f"host{n + 4}") for n in range(4)])
    fabric = wb.clos(8, 4, 1, ratio, latency_us=0)
    assert time_s(shift, fabric, congestion_loss=0.2) == pytest.approx(ratio * 1e9 / RATE / kept)


def test_incast_loses_nothing_because_the_receiver_paces_it():
    incast = flows([(f"host{n}", "host4") for n in range(4)])
    assert time_s(incast, wb.clos(8, 4, 1, 4, latency_us=0), congestion_loss=0.2) == pytest.approx(4e9 / RATE)


@pytest.mark.parametrize(
    ("field", "ranks", "algorithm", "slowdown"),
    [
        ("tree_efficiency", 16, "tree", 2),
        ("tree_efficiency", 4, "tree", 1),
        ("tree_efficiency", 16, "ring", 1),
        ("sharp_efficiency", 16, "sharp", 2),
        ("nvls_efficiency", 2, "nvls", 2),
    ],
)
def test_an_algorithms_efficiency_slows_it_alone(field, ranks, algorithm, slowdown):
    step = wb.all_reduce(ranks, 1e12, algorithm)
    assert time_s(step, **{field: 0.5}) == pytest.approx(slowdown * time_s(step), rel=1e-4)


@pytest.mark.parametrize(("size", "fullness"), [(4e6, 1), (4e7, 1), (1e6, 0.5), (0, 0)])
def test_a_tree_fills_its_pipeline(size, fullness):
    step = wb.all_reduce(16, size, "tree")  # Six steps, and a quarter of the buffer on each connection.
    extra_s = time_s(step, chunk_us=10, full_chunk_bytes=1e6) - time_s(step)
    assert extra_s == pytest.approx(6 * 10e-6 * fullness, abs=1e-15)


@pytest.mark.parametrize(("size", "hidden_s"), [(1e9, 29 / 30 * 68e-6), (32e3, 29 * 1e3 / RATE)])
def test_ring_latency_hides_behind_data(size, hidden_s):
    step = wb.all_reduce(16, size, "ring")  # Each of two laps has 2 steps of 4 us, through a spine, and 13 of 2 us.
    assert time_s(step) - time_s(step, step_overlap=1) == pytest.approx(hidden_s)


def test_queue_pairs_split_a_flow_and_even_out_hashing():
    fabric = wb.clos(32, 16, 16)
    shift = flows([(f"host{n}", f"host{n + 16}") for n in range(16)])
    one, many = (wb.simulate(fabric, shift, "ecmp", wb.Transport(queue_pairs=count)) for count in (1, 64))
    assert many.flows.height == 16
    assert many.links["bytes"].sum() == pytest.approx(one.links["bytes"].sum())
    assert 1e9 / RATE < many.jct_s < 1.4e9 / RATE < 2e9 / RATE < one.jct_s


def test_a_step_keeps_its_own_transport():
    slow = flows(ACROSS).using(wb.Transport(nic_efficiency=0.5, queue_pairs=2))
    result = wb.simulate(FABRIC, wb.sequence(slow, flows(ACROSS)), "ecmp", wb.Transport(nic_efficiency=0.8))
    assert result.steps["duration_s"].to_list() == pytest.approx([2e9 / RATE + 4e-6, 1.25e9 / RATE + 4e-6])
    assert any("own transport takes the place" in each for each in result.assumptions)


@pytest.mark.parametrize("preset", ["roce", "infiniband", "tcp", "eqds"])
def test_presets_cost_time_and_run_steps_without_traffic(preset):
    result = wb.simulate(FABRIC, flows(ACROSS), transport=preset)
    assert 1e9 / RATE < result.jct_s < 2e9 / RATE
    assert any("typical values" in each for each in result.assumptions)
    alone = [kind(1, 1e9) for kind in (wb.all_reduce, wb.all_gather, wb.reduce_scatter, wb.all_to_all, wb.broadcast)]
    idle = wb.sequence(wb.compute(1), *alone, wb.repeat(flows(ACROSS), 0))
    assert wb.simulate(FABRIC, idle, transport=preset).jct_s == 1
    assert wb.simulate(FABRIC, wb.sequence(), transport=preset).jct_s == 0


def test_every_float_field_has_a_true_gradient():
    fabric = wb.set_oversubscription(FABRIC, 8)
    steps = [wb.all_reduce(ranks, 3e6, name) for ranks, name in ((16, "ring"), (8, "tree"), (8, "sharp"), (2, "nvls"))]
    steps += [wb.all_gather(16, 1e4, "ring"), wb.all_reduce(16, 3e9, "ring"), wb.all_to_all(16, 1e4, "pxn")]
    steps.append(wb.all_gather([0, 2], 3e9, "ring"))
    workload = wb.sequence(*steps, flows(ACROSS), flows([("host0.gpu0", "host1.gpu0")]))
    changes = {"window_bytes": 3e5, "buffer_bytes": 4e4, "sharp_efficiency": 0.6, "congestion_loss": 0.2}
    transport = wb.transport_preset("tcp", nic_efficiency=0.9, **changes)
    model = wb.FlowModel(fabric, workload, "spray", transport)
    with jax.enable_x64(True):
        gradient = jax.grad(lambda given: model.jct_s(transport=given))(transport)
    for name in (each.name for each in fields(wb.Transport) if each.type is float):
        value = getattr(transport, name)
        above, below = (model.jct_s(transport=replace(transport, **{name: value * f})) for f in (1.0001, 0.9999))
        assert above != below, name
        assert float(getattr(gradient, name)) == pytest.approx((above - below) / (0.0002 * value), rel=1e-4), name


@pytest.mark.parametrize(
    "changes",
    [
        *({"header_bytes": -1}, {"payload_bytes": 0}, {"nic_efficiency": 90}, {"nic_efficiency": 0}),
        *({"congestion_loss": 1}, {"queue_pairs": 1.5}, {"step_us": "2"}, {"step_us": float("nan")}, {"nvls": "no"}),
        {"stepus": 1},
    ],
)
def test_bad_fields_are_named(changes):
    with pytest.raises(wb.WorkbenchError, match=next(iter(changes))):
        wb.transport_preset("roce", **changes)


def test_a_billion_queue_pairs_are_refused():
    with pytest.raises(wb.WorkbenchError, match="too large"):
        time_s(flows(ACROSS), routing="ecmp", queue_pairs=10**9)
