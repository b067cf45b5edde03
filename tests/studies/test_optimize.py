from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product

import numpy as np
import polars as pl
import pytest

import workbench as wb
from workbench.studies.design.costs import CostModel
from workbench.studies.design.design_space import DesignSpace
from workbench.studies.design.relaxation import relax

PRICES = wb.Prices(port=40, cable=20, cable_gbps=400)
LEAVES, PER_LEAF, MOST = 3, 4, 4
SMALL = wb.clos(LEAVES * PER_LEAF, PER_LEAF, 2, latency_us=0)


@cache
def uneven(seed):
    random = np.random.default_rng(seed)
    source, hop = random.integers(0, 12, 30), random.integers(1, 12, 30)
    hosts = np.array(SMALL.endpoints)
    size = random.lognormal(18, 0.7, 30) * random.permutation([1, 2, 4])[source // PER_LEAF]
    return wb.flows({"source": hosts[source], "target": hosts[(source + hop) % 12], "bytes": size})


@cache
def every_design(seed, routing):
    """The cost and time of each way to give the three leaves 1 to 4 cables, built here without the optimiser's code."""
    designs = []
    for counts in product(range(1, MOST + 1), repeat=LEAVES):
        ends = sorted((f"leaf{leaf}", f"spine{cable % 2}") for leaf in range(LEAVES) for cable in range(counts[leaf]))
        uplinks = pl.DataFrame(ends, ["source", "target"], orient="row").with_columns(capacity_gbps=400.0)
        fabric = SMALL.replace(links=pl.concat([SMALL.links.filter(tier="host-leaf"), uplinks], how="diagonal"))
        designs.append((100 * sum(counts), wb.simulate(fabric, uneven(seed), routing).jct_s))
    return designs


@pytest.mark.parametrize(("seed", "routing"), [(0, "spray"), (1, "ecmp")])
@pytest.mark.parametrize("budget", [500, 800])
def test_within_two_percent_of_the_fastest_enumerated_design(seed, routing, budget):
    design = wb.optimize(SMALL, uneven(seed), routing, budget=budget, prices=PRICES, max_cables=MOST, seeds=1)
    best_s = min(time_s for cost, time_s in every_design(seed, routing) if cost <= budget)
    assert design.cost <= budget
    assert best_s * (1 - 1e-9) <= design.jct_s <= best_s * 1.02


@pytest.mark.parametrize(("seed", "routing"), [(0, "spray"), (1, "ecmp")])
@pytest.mark.parametrize("max_slowdown", [1.1, 1.6])
def test_within_two_percent_of_the_cheapest_enumerated_design(seed, routing, max_slowdown):
    design = wb.optimize(
        SMALL, uneven(seed), routing, max_slowdown=max_slowdown, prices=PRICES, max_cables=MOST, seeds=1
    )
    limit_s = max_slowdown * wb.simulate(SMALL, uneven(seed), routing).jct_s
    assert wb.simulate(design.fabric, uneven(seed), routing).jct_s == design.jct_s <= limit_s
    assert design.cost <= 1.02 * min(cost for cost, time_s in every_design(seed, routing) if time_s <= limit_s)
    assert design.cost == wb.fabric_cost(design.fabric, PRICES)["cost"].sum() == design.cables["cost"].sum()


def between(first, second, size_bytes, **options):
    return wb.flows({"source": [f"host{first}"], "target": [f"host{second}"], "bytes": [size_bytes]}, **options)


def test_gradients_find_the_square_root_rule_from_an_even_start():
    # Phases in turn take a / x + b / y, which for a given x + y is least at x / y = sqrt(a / b).
    fabric = wb.clos(4, 1, 1, latency_us=0)
    model = wb.FlowModel(fabric, wb.sequence(between(0, 1, 9e9), between(2, 3, 1e9)), "spray")
    space = DesignSpace(CostModel(fabric, wb.Prices(0, 1, cable_gbps=1), None), "switch", False, 1, None)
    np.testing.assert_allclose(relax(space, [(model, 1)], np.ones(4), 400 / 0.98, None), [150, 150, 50, 50], rtol=0.03)


@pytest.mark.slow
def test_a_mix_is_sized_by_its_weights():
    mix = {between(0, 1, 1e9, name="often"): 9, between(2, 3, 1e9, name="seldom"): 1}
    design = wb.optimize(wb.clos(4, 1, 1, latency_us=0), mix, "spray", budget=16, prices=wb.Prices(0, 1, 50))
    assert design.cables["cables"].to_list() == [6, 6, 2, 2]
    assert design.workloads["workload"].to_list() == ["often", "seldom"]
    np.testing.assert_allclose(design.workloads["slowdown"], [8 / 6, 8 / 2])
    assert design.slowdown == pytest.approx(0.9 * 8 / 6 + 0.1 * 8 / 2)


def test_a_short_job_of_a_mix_counts_as_much_as_a_long_one():
    # Eight cables of 50 Gb/s carry a host's rate. With 7 the mean slowdown is 1.07, though the mean time grows by 0.3%.
    mix = {between(0, 1, 1e9): 1, wb.compute(1): 1}
    options = {"max_slowdown": 1.05, "prices": wb.Prices(0, 1, 50), "per": "tier"}
    assert wb.optimize(wb.clos(2, 1, 1, latency_us=0), mix, "spray", **options).cables["cables"].to_list() == [8, 8]


def test_a_hashed_job_is_sized_for_the_mean_of_its_seeds_on_any_executor():
    job = wb.Job(SMALL, uneven(0), seed=3)
    with ThreadPoolExecutor(2) as executor:
        design = wb.optimize(job, budget=600, prices=PRICES, per="tier", simulations=0, executor=executor)
    times_s = [wb.simulate(job.replace(fabric=design.fabric, seed=seed)).jct_s for seed in range(3, 11)]
    assert (design.jct_s, *design.jct_range_s) == pytest.approx((np.mean(times_s), min(times_s), max(times_s)))
    assert min(times_s) < max(times_s)
    assert [warning.code for warning in design.warnings] == ["unlimited-ports"]


def test_a_scattered_mixture_of_experts_gains_on_the_best_uniform_taper():
    def tree(ratio):
        return wb.fat_tree(32, 16, 400, 4, ratio, "none", hosts_per_leaf=2, gpu="H100")

    model = wb.ModelShape(4, 4096, 2048, sequence=4096, experts=32, experts_per_token=4)
    step = wb.training_step(model, gpu="H100", data=32, expert=16, pipeline=2, microbatches=4)
    step = step.placed(wb.place_ranks(tree(1), 64, "random"))
    budget = wb.fabric_cost(tree(2), PRICES)["cost"].sum()
    design = wb.optimize(tree(1), step, budget=budget, prices=PRICES, simulations=8)
    assert design.cost <= budget
    assert wb.simulate(design.fabric, step).jct_s < 0.99 * wb.simulate(tree(2), step).jct_s


def test_spines_that_a_taper_does_not_need_are_left_out_and_example_prices_are_labelled():
    # Eight hosts send 8 of their 15 shares upwards, so 5 of the 8 uplinks keep up with their own links.
    design = wb.optimize(wb.clos(16, 8), wb.all_to_all(16, "1GB"), "spray", max_slowdown=1.001)
    assert design.cables["cables"].to_list() == [5, 5]
    assert design.fabric.nodes.filter(tier="spine").height == 5
    assert (design.cost, design.given_cost) == (10 * 2200, 16 * 2200)
    assert any("made-up example prices" in warning for warning in design.warnings)
    assert "made-up example prices" in repr(design)
    best = design.frontier.filter(series="best")
    assert best["cost"].is_sorted()
    assert best["jct_s"].is_sorted(descending=True)


def test_each_tier_of_three_gets_what_its_traffic_needs():
    # Per host, 12 of 15 shares leave the leaf and 8 the pod: 4 * 12 / 15 cables a leaf, and 8 * 8 / 15 a pod.
    fabric = wb.clos(16, 4, 1, latency_us=0, leaves_per_pod=2, cores_per_spine=1)
    prices = wb.Prices(port=1, cable={"leaf-spine": 1, "spine-core": 8})
    design = wb.optimize(fabric, wb.all_to_all(16, "1GB"), "spray", max_slowdown=1, prices=prices, per="tier")
    assert design.cables["cables"].to_list() == [4] * 4 + [5] * 2
    assert design.cost == 16 * 3 + 10 * 10


def test_every_uniform_count_gives_every_leaf_its_cables():
    space = DesignSpace(CostModel(wb.clos(64, 8), PRICES, None), "tier", False, 1, None)
    for count in (1, 3, 8, 11):
        uplinks = space.build(np.array([count])).links.filter(tier="leaf-spine")
        assert uplinks["source"].value_counts()["count"].to_list() == [count] * 8


def test_money_that_buys_no_time_is_not_spent_and_idle_leaves_stay_connected():
    design = wb.optimize(SMALL, between(0, 4, 1e9), "spray", budget=1e6, prices=PRICES, per="link", simulations=10)
    assert design.cables["cables"].to_list() == [2, 2, 2]
    assert design.slowdown == pytest.approx(1)


@pytest.mark.parametrize(("format", "trunks"), [("onex", True), ("infra", True), ("infra", False)])
def test_the_design_reads_back_the_same(format, trunks, tmp_path):
    prices = wb.Prices(40, 20, cable_gbps=100)
    design = wb.optimize(SMALL, uneven(0), "spray", budget=1600, prices=prices, trunks=trunks, simulations=8)
    assert design.cables["cables"].n_unique() > 1
    read = wb.read_fabric(wb.write_fabric(design.fabric, tmp_path / "design.yaml", format))
    assert sorted(read.links["capacity_gbps"]) == pytest.approx(sorted(design.fabric.links["capacity_gbps"]))
    names = dict(zip(SMALL.endpoints, read.endpoints, strict=True))
    job = wb.flows(uneven(0).table.with_columns(pl.col("source", "target").replace(names)))
    assert wb.simulate(read, job, "spray").jct_s == pytest.approx(design.jct_s, rel=1e-9)
    assert wb.fabric_cost(read, prices)["cost"].sum() == design.cost
    if not trunks:
        with pytest.raises(wb.WorkbenchError, match="ONEx cannot express parallel cables"):
            wb.write_fabric(design.fabric, tmp_path / "design.yaml", "onex")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either max_slowdown"),
        ({"budget": 1, "max_slowdown": 2}, "either max_slowdown"),
        ({"budget": 299}, "fewest cables cost 300"),
        ({"max_slowdown": 0.05, "per": "tier"}, "is a ratio"),
        ({"budget": 900, "max_cables": 10**9}, "links limit"),
        ({"budget": 900, "prices": wb.Prices(1, {"host-leaf": 1})}, "no cable for 'leaf-spine'"),
        ({"budget": 900, "prices": wb.Prices(0, 0)}, "nothing to save"),
    ],
)
def test_a_goal_that_cannot_be_met_says_why(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.optimize(SMALL, uneven(0), "spray", **{"prices": PRICES, **options})


def test_prices_show_whole_and_with_separators():
    # 8 leaves have 64 uplinks each, at 2,200 a cable.
    cost = wb.fabric_cost(wb.clos(512, 64))
    for shown in (cost, cost.filter(tier="leaf-spine").sort("cost").select("cost")):
        assert "1,126,400 " in repr(shown)
        assert "<td>1,126,400</td>" in shown._repr_html_()
    assert "1,000" not in repr(pl.DataFrame({"the user's own": [1000]}))


def test_cost_rounds_each_switch_up_to_whole_cables():
    assert wb.fabric_cost(wb.clos(32, 16, 8, 3), PRICES)["tier", "cables", "cost"].rows() == [("leaf-spine", 12, 1200)]
    assert wb.fabric_cost(SMALL, PRICES, tier="host-leaf")["cost"].to_list() == [1200]
    with pytest.raises(wb.WorkbenchError, match="port must be"):
        wb.Prices(port="ten", cable=1)
