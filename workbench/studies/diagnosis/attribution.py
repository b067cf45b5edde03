"""Each cause's part of the extra time."""

import math

from workbench.display import progress_bar
from workbench.errors import WorkbenchError
from workbench.studies.diagnosis.case import Case
from workbench.studies.diagnosis.scenario import Cause, Effect


def attribute(
    case: Case, causes: list[Cause], earlier_traffic: Effect | None, *, progress: bool
) -> tuple[float, float]:
    """Fills in each simulated cause's `loss` and `alone_slowdown`. Returns the job's time before and after.

    A new placement costs what it does on the sound, quiet fabric. The other causes are then simulated on the new hosts,
    each alone and each as the only one undone. The mean of the two is its weight, so that of two bottlenecks that hide
    each other neither gets nothing. The weights share out what all of them cost together.
    """
    model, workload = case.model, case.after.workload
    sound_s = case.sound_run.jct_s
    quiet_s = sound_s if case.before.hosts == case.after.hosts else model.run(case.before.workload).jct_s
    if quiet_s == 0:
        raise WorkbenchError("The workload takes no time, so it cannot slow down. Give it traffic between endpoints.")
    before_s = model.time_s(case.before.workload, [earlier_traffic]) if earlier_traffic else quiet_s

    simulated = [(cause, cause.effect) for cause in causes if cause.effect]
    alone_s = {}
    with progress_bar(2 * len(simulated), "Causes", "run", show=progress) as bar:
        for cause, effect in simulated:
            alone_s[id(cause)] = model.time_s(workload, [effect])
            cause.alone_slowdown = alone_s[id(cause)] / sound_s
            if math.isinf(cause.alone_slowdown):
                cause.evidence.append("In the model, the job cannot run at all with this.")
            bar.update()
        shown = [
            (cause, effect)
            for cause, effect in simulated
            if cause.confidence != "possible" and math.isfinite(alone_s[id(cause)])
        ]
        after_s = model.time_s(workload, [effect for _, effect in shown]) if shown else sound_s
        if math.isinf(after_s):  # Each leaves a path, and together they leave none.
            after_s = max(alone_s[id(cause)] for cause, _ in shown)
        weights = []
        for cause, _ in shown:
            others = [effect for other, effect in shown if other is not cause]
            undone_s = min(after_s, model.time_s(workload, others)) if others else sound_s
            weights.append(max(0.0, alone_s[id(cause)] - sound_s + after_s - undone_s))
            bar.update()

    for (cause, _), weight in zip(shown, weights, strict=True):
        extra_s = (after_s - sound_s) * weight / sum(weights) if weight else 0.0
        if cause.kind == "noisy neighbour":
            extra_s -= before_s - quiet_s
        cause.loss = extra_s / before_s
    for cause in causes:
        if cause.kind == "placement":
            cause.alone_slowdown, cause.loss = sound_s / quiet_s, (sound_s - quiet_s) / before_s
    return before_s, after_s
