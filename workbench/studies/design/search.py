"""Decides which of the catalog's designs are worth simulating.

No design runs its jobs faster than one with no limit between its switches, nor than a fuller one of its own kind. It
is left out if even that speed would not beat the best so far.
"""

from workbench.studies.design.changes import quoted
from workbench.studies.design.designs import BuildPlan
from workbench.studies.design.trials import Score, Trials


def search(designs: list[BuildPlan], trials: Trials, shortlist: int) -> None:
    """`designs` are sorted by cost."""
    for_comparison = _for_comparison(designs)
    while True:
        waiting = [each for each in designs if each not in trials.found and each not in trials.failed]
        next_design = next((each for each in for_comparison if each in waiting), None)
        if next_design is None and not trials.found:
            next_design = next(iter(waiting), None)
        elif next_design is None:
            next_design = _next_design(designs, waiting, trials, shortlist)
        if next_design is None:
            return
        trials.run(next_design)


def usual_first(designs: list[BuildPlan]) -> list[BuildPlan]:
    """The fullest first. The very first is what would be bought without a study: one switch, or else rails at 1:1."""

    def oddness(design: BuildPlan) -> tuple:
        is_tree = design.family in ("rail-optimised", "fat tree")
        is_one_switch = design.family == "fat tree" and design.figures["tiers"] == 1
        is_rails = design.family == "rail-optimised" and design.oversubscription >= 1
        return max(design.oversubscription, 1), not is_tree, design.network == "roce", not is_one_switch, not is_rails

    return sorted(designs, key=oddness)


def ladder(design: BuildPlan, designs: list[BuildPlan]) -> list[BuildPlan]:
    """The designs that differ from this one only in their taper, the fullest first."""
    kin = [each for each in designs if each.kind == design.kind]
    fullest = min(kin, key=lambda each: each.oversubscription)
    steepest = max(kin, key=lambda each: each.oversubscription)
    tapered = (steepest if design is fullest else design).tapered_by
    rungs = [each for each in kin if each is fullest or each.tapered_by == tapered]
    return sorted(rungs, key=lambda each: each.oversubscription)


def _for_comparison(designs: list[BuildPlan]) -> list[BuildPlan]:
    """The fullest design of each family and of each network. A plain dragonfly is too slow to solve just for that."""
    fullest: dict[str, BuildPlan] = {}
    for design in usual_first(designs):
        if design.family != "dragonfly":
            for trait in (f"{design.family}, {design.nic_gbps}", design.network):
                fullest.setdefault(trait, design)
    return list(dict.fromkeys(fullest.values()))


def _next_design(
    designs: list[BuildPlan], waiting: list[BuildPlan], trials: Trials, shortlist: int
) -> BuildPlan | None:
    ran = {design: trials.best_case(design) for design in designs if design in trials.found}
    top_speed = trials.top_speed
    if promising := trials.rivals({design: _bound(design, ran, top_speed) for design in waiting}):
        return next(design for design in waiting if design is promising[0])
    if waiting and len(trials.found) < shortlist:
        cost = trials.leader.cost
        return min(waiting, key=lambda design: (design.family == "dragonfly", abs(design.cost - cost)))
    if in_doubt := trials.in_doubt():
        return next(design for design in designs if design is in_doubt)
    leader = next(design for design in designs if design is trials.leader)
    rough = [design for design in quoted(trials) if not trials.is_settled(design)]
    rungs = [design for design in ladder(leader, designs) if design in waiting]
    return next(iter(rungs or [design for design in designs if design in rough]), None)


def _bound(design: BuildPlan, ran: dict[BuildPlan, Score], top_speed: float) -> Score:
    """The best score that a design could have, by those that have run."""
    ceiling = max(1.0, top_speed)
    # What even the fastest design loses, as to latency or hashing, another shape might not.
    speeds = [score.speed * ceiling / top_speed for other, score in ran.items() if other.outdoes(design)]
    kept = [score.goodput / score.speed for other, score in ran.items() if other.planes == design.planes]
    speed = min([ceiling, *speeds])
    return Score(speed * max(kept, default=1.0), speed)
