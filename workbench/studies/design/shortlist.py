"""The order in which `choose_fabric` tries the catalog's designs, and how fast each could be."""

from itertools import chain

from workbench.studies.design.changes import quoted
from workbench.studies.design.designs import BuildPlan
from workbench.studies.design.trials import Score, Trials


class Shortlist(Trials[BuildPlan]):
    def bound(self, design: BuildPlan) -> Score:
        """It is no faster than one with no limit between its switches, nor than a fuller one of its own kind."""
        top_speed = self.top_speed
        ceiling = max(1.0, top_speed)
        # What even the fastest design loses, as to latency or hashing, another shape might not.
        speeds = [self.best_case(other).speed * ceiling / top_speed for other in self.found if other.outdoes(design)]
        kept = [score.goodput / score.speed for other, score in self.scores.items() if other.planes == design.planes]
        speed = min([ceiling, *speeds])
        return Score(speed * max(kept, default=1.0), speed)

    def search(self, designs: list[BuildPlan], fewest: int) -> None:
        """`designs` are sorted by cost."""
        for design in _for_comparison(designs):
            self.run(design)
        while next_design := self._next_design(designs, fewest):
            self.run(next_design)

    def _next_design(self, designs: list[BuildPlan], fewest: int) -> BuildPlan | None:
        waiting = [each for each in designs if each not in self.found and each not in self.failed]
        if not self.found:
            return next(iter(waiting), None)
        ladders: dict[tuple, list[BuildPlan]] = {}
        for design in waiting:
            ladders.setdefault(design.shape, []).append(design)
        if rival := next(chain.from_iterable(map(self.rivals, ladders.values())), None):
            return rival
        if waiting and len(self.found) < fewest:
            return min(waiting, key=lambda design: (design.family == "dragonfly", abs(design.cost - self.leader.cost)))
        # A report draws the leader's tapers, and quotes a few other designs.
        rungs = [design for design in tapers_of(self.leader, designs) if design in waiting]
        named = quoted(self)
        rough = [design for design in designs if design in named and not self.is_settled(design)]
        return self.in_doubt() or next(iter(rungs or rough), None)


def usual_first(designs: list[BuildPlan]) -> list[BuildPlan]:
    """The fullest first. The very first is what would be bought without a study: one switch, or else rails at 1:1."""

    def oddness(design: BuildPlan) -> tuple:
        is_tree = design.family in ("rail-optimised", "fat tree")
        is_one_switch = design.family == "fat tree" and design.figures["tiers"] == 1
        is_rails = design.family == "rail-optimised" and design.oversubscription >= 1
        return max(design.oversubscription, 1), not is_tree, design.network == "roce", not is_one_switch, not is_rails

    return sorted(designs, key=oddness)


def tapers_of(design: BuildPlan, designs: list[BuildPlan]) -> list[BuildPlan]:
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
