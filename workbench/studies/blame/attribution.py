"""Each cause's part of the extra time."""

import math
from dataclasses import replace

from workbench.display import progress_bar
from workbench.errors import WorkbenchError
from workbench.studies.blame.case import Case
from workbench.studies.blame.neighbour_causes import OldTraffic
from workbench.studies.blame.scenario import Cause
from workbench.wording import listed, longer

_BLIND = {"ecmp": "static routes (ECMP)", "spray": "spraying"}


def attribute(case: Case, causes: list[Cause], old: OldTraffic, *, progress: bool) -> tuple[float, float]:
    """Fills in each simulated cause's `loss` and `alone_slowdown`. Returns the job's time before and after.

    A new placement costs what it does on the sound fabric, among the traffic that was there already. The other causes
    are then simulated on the new hosts, each alone and each as the only one undone. The mean of the two is its weight,
    so that of two bottlenecks that hide each other neither gets nothing. The weights share out what all of them cost
    together, over the time on those hosts without them.
    """
    model, workload = case.model, case.after.workload
    has_moved = case.before.hosts != case.after.hosts
    before_s = model.run(case.before.workload, filter(None, [old.met])).jct_s
    if before_s == 0:
        raise WorkbenchError("The workload takes no time, so it cannot slow down. Give it traffic between endpoints.")
    # A neighbour's effect holds the old traffic too, so it takes the place of this one.
    usual = list(filter(None, [old.standing if has_moved else old.met]))
    placed_s = model.time_s(workload, usual) if has_moved else before_s

    def time_s(present: list[Cause]) -> float:
        has_neighbour = any(cause.kind == "noisy neighbour" for cause in present)
        effects = [cause.effect for cause in present if cause.effect]
        return model.time_s(workload, effects if has_neighbour else [*usual, *effects]) if present else placed_s

    simulated = [cause for cause in causes if cause.effect]
    with progress_bar(2 * len(simulated), "Causes", "run", show=progress) as bar:
        shown = []
        for cause in simulated:
            alone_s = time_s([cause])
            cause.alone_slowdown = alone_s / placed_s
            if math.isinf(alone_s):
                cause.evidence.append("In the model, the job cannot run at all with this.")
            elif cause.confidence != "possible":
                shown.append((cause, alone_s))
            bar.update()
        after_s = time_s([cause for cause, _ in shown])
        if math.isinf(after_s):  # Each leaves a path, and together they leave none.
            after_s = max(alone_s for _, alone_s in shown)
        weights = []
        for cause, alone_s in shown:
            undone_s = min(after_s, time_s([other for other, _ in shown if other is not cause]))
            weights.append(max(0.0, alone_s - placed_s + after_s - undone_s))
            bar.update()

    for (cause, _), weight in zip(shown, weights, strict=True):
        cause.loss = (after_s - placed_s) / before_s * weight / sum(weights) if weight else 0.0
    for cause in causes:
        if cause.kind == "placement":
            cause.alone_slowdown, cause.loss = placed_s / before_s, placed_s / before_s - 1
    return before_s, after_s


def doubt_adaptive_routing(case: Case, causes: list[Cause], least_cost: float) -> None:
    """Marks the changed cables that are harmless only if traffic is steered around them, which no file shows."""
    cables = [cause for cause in causes if cause.effect and cause.effect.changes]
    harmless = [cause for cause in cables if (cause.alone_slowdown or math.inf) < 1 + least_cost]
    if not harmless or case.model.routings != ("adaptive", "adaptive"):
        return
    workload = case.after.workload
    models = {mode: replace(case.model, routings=(mode, mode)) for mode in _BLIND}
    sound_s = {mode: model.time_s(workload) for mode, model in models.items()}
    for cause in harmless:
        times_s = {mode: model.time_s(workload, filter(None, [cause.effect])) for mode, model in models.items()}
        if any(times_s[mode] > sound_s[mode] * (1 + least_cost) for mode in models):
            costs = [f"{longer(sound_s[mode], times_s[mode])} with {words}" for mode, words in _BLIND.items()]
            cause.doubt = f"Adaptive routing steers around it. If that is off, the job takes {listed(costs)}."
