"""At which GPU price, job mix, placement rule or order of ranks another design would be the one to buy."""

import math
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import polars as pl

from workbench.studies.cluster.host_choice import PLACEMENTS
from workbench.studies.cluster.models import WIDE_GROUPS
from workbench.studies.design.mix import is_mix, weighted
from workbench.studies.design.trials import TIE, Option, Trials
from workbench.wording import BARELY_NOTICEABLE, spoken

PRICE_SPAN = 10
"""A GPU price that is this many times higher or lower than the given one is of no interest."""

_MODEL_WORDS = {"dense": "a dense model", "moe": "a mixture of experts"}


class PriceChange(NamedTuple):
    gpu_price: float
    design: Option


class Rerun(NamedTuple):
    """The choice made again with one thing changed."""

    case: str
    best: Option  # The first choice, unless another beats it by more than a tie.
    goodput: float  # Of the first choice.
    table: pl.DataFrame


def price_changes(trials: Trials) -> tuple[PriceChange | None, PriceChange | None]:
    """The nearest lower and higher price of a GPU at which another design costs the same for its work."""
    chosen, price = trials.leader, trials.ownership.catalog.gpu_price
    own = trials.scores[chosen].goodput
    lower: list[PriceChange] = []
    higher: list[PriceChange] = []
    for design in trials.found:
        other = trials.scores[design].goodput
        if abs(other - own) > BARELY_NOTICEABLE * own:
            # Each total grows by the same amount, until the two are as their goodputs.
            growth = (trials.total_cost(design) * own - trials.total_cost(chosen) * other) / (other - own)
            change = PriceChange(price + growth / trials.ownership.gpus, design)
            if price / PRICE_SPAN < change.gpu_price < (price * PRICE_SPAN or math.inf):
                (higher if other > own else lower).append(change)
    by_price = attrgetter("gpu_price")
    return max(lower, key=by_price, default=None), min(higher, key=by_price, default=None)


def quoted(trials: Trials) -> list[Option]:
    """The other designs whose goodput a verdict rests on or states. They need all the moments too."""
    designs = [trials.best_cheaper] if trials.leader is trials.anchor else []
    if trials.goal.max_slowdown is None:
        designs += [change.design for change in price_changes(trials) if change]
    elif trials.top_speed > (1 + TIE) * trials.scores[trials.fastest].speed:
        designs.append(max(trials.found, key=lambda design: trials.scores[design].speed))
    return [design for design in designs if design]


def placement_reruns(trials: Trials, designs: Sequence[Option], bar: Any) -> list[Rerun]:
    """For each other rule; none if one job fills the cluster."""
    rules = [rule for rule in PLACEMENTS if trials.is_sampled and rule != trials.setup["placement"]]
    return [rerun(trials, designs, bar, rule, placement=rule) for rule in rules]


def order_reruns(trials: Trials, designs: Sequence[Option], bar: Any) -> list[Rerun]:
    """With ranks that do not follow the cabling; none if one job fills the cluster, or the full fabric won."""
    case = "each job's ranks take its hosts in a random order"
    matters = trials.is_sampled and trials.leader is not trials.anchor
    return [rerun(trials, designs, bar, case, shuffled=True)] if matters else []


def mix_reruns(trials: Trials, designs: Sequence[Option], bar: Any) -> list[Rerun]:
    """With all the GPU time given to each kind of job in turn; none if there is only one kind."""
    extremes = list(_extremes(trials))
    return [rerun(trials, designs, bar, case, **changes) for case, changes in extremes if len(extremes) > 1]


def rerun(trials: Trials, designs: Sequence[Option], bar: Any, case: str, **changes: Any) -> Rerun:
    chosen = trials.leader
    again = trials.varied(dict.fromkeys([trials.anchor, chosen, *designs]), bar, **changes)
    again.run_in_full([chosen])  # Its goodput is quoted, even where it has clearly lost.
    if chosen in again.failed:
        raise again.failed[chosen]
    holds = again.rank(chosen, again.scores[chosen].times(1 + TIE)) <= again.standing(again.leader)
    return Rerun(case, chosen if holds else again.leader, again.scores[chosen].goodput, again.table())


def _extremes(trials: Trials) -> Iterator[tuple[str, dict[str, Any]]]:
    setup = trials.setup
    if is_mix(setup["work"]):
        for workload, _ in weighted(setup["work"]):
            yield spoken(workload.name or workload.describe()), {"work": workload}
    elif setup.get("workload_for") is None:
        for model, words in _MODEL_WORDS.items():
            yield words, {"models": {model: 1}}
        largest = max(len(tenant.ranks) for visit in trials.found[trials.leader].visits for tenant in visit.tenants)
        if widest := max((gpus for gpus in WIDE_GROUPS if gpus <= largest), default=0):
            yield f"a mixture with expert groups of up to {widest} GPUs", {"models": {"wide-moe": 1}}
