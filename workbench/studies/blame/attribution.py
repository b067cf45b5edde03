"""Each cause's part of a job's extra time. `cabling_impact` and `diagnose` both blame in this way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.notices import Notice, merged, warning
from workbench.studies.blame.model import Effect, Model
from workbench.wording import change, differs


@dataclass(frozen=True)
class Blame:
    """What one effect costs. Times have an item for each hash seed.

    Attributes:
        alone_s, undone_s: The job's time with only this effect, and with all but this one.
        lost_s: Its part of the extra time; infinite if it stops the job.
        is_luck: Whether it deals hashed routes anew, and costs no more than other seeds do.
    """

    alone_s: np.ndarray
    undone_s: np.ndarray
    lost_s: float
    is_luck: bool


@dataclass(frozen=True)
class Attribution:
    """The job's time under each seed with no effect and with all, and a `Blame` for each effect."""

    sound_s: np.ndarray
    faulty_s: np.ndarray
    blames: list[Blame]
    notices: tuple[Notice, ...]


def attribute(
    model: Model, effects: Sequence[Effect], *, standing: Sequence[Effect] = (), unweighed: Sequence[Effect] = ()
) -> Attribution:
    """Each effect is simulated alone, and as the only one undone. Its part is the mean of what it costs in the two.

    So of two bottlenecks that hide each other neither gets nothing. The parts never add up to more than the whole.
    `standing` effects are in every run, and `unweighed` ones are among all, but get no part.
    """
    every = [*standing, *effects, *unweighed]
    sound, faulty = model.outcomes([standing, every])
    sound_s = np.array(sound.checked().times_s)
    alone = [[*standing, effect] for effect in effects]
    undone = [[other for other in every if other is not effect] for effect in effects]
    faulty_s, *times_s = model.times_s([every, *alone, *undone])
    blames = [
        _blame(sound_s, alone_s, undone_s, faulty_s, model.reroutes(effect))
        for effect, alone_s, undone_s in zip(effects, times_s, times_s[len(effects) :], strict=False)
    ]
    whole_s, parts_s = max(0.0, faulty_s.mean() - sound_s.mean()), sum(blame.lost_s for blame in blames)
    if whole_s < parts_s:
        blames = [replace(blame, lost_s=blame.lost_s * whole_s / parts_s) for blame in blames]
    stopped = [warning("cannot-run", f"After the change: {faulty.error}")] if faulty.error else []
    return Attribution(sound_s, faulty_s, blames, merged(sound.notices, faulty.notices, stopped))


def _blame(
    sound_s: np.ndarray, alone_s: np.ndarray, undone_s: np.ndarray, faulty_s: np.ndarray, reroutes: bool
) -> Blame:
    if np.isinf(alone_s).any() or (np.isinf(faulty_s).any() and np.isfinite(undone_s).all()):
        return Blame(alone_s, undone_s, math.inf, is_luck=False)
    costs_s = alone_s - sound_s
    if np.isfinite(undone_s).all():
        costs_s = (costs_s + faulty_s - undone_s) / 2
    by_luck = reroutes and is_luck(costs_s)
    return Blame(alone_s, undone_s, 0.0 if by_luck else max(0.0, float(costs_s.mean())), by_luck)


def is_luck(costs_s: np.ndarray) -> bool:
    """Whether some seeds gain and some lose, and the mean loss is within two standard errors of none."""
    if not costs_s.min() < 0 < costs_s.max():
        return False
    return bool(costs_s.mean() < 2 * costs_s.std(ddof=1) / math.sqrt(len(costs_s)))


def slowdown_range(before_s: np.ndarray, after_s: np.ndarray) -> tuple[float, float]:
    """The least and the greatest slowdown, seed for seed."""
    slowdowns = after_s / before_s
    return float(slowdowns.min()), float(slowdowns.max())


def range_in_words(slowdowns: tuple[float, float], seeds: int) -> str:
    """What stands beside a mean over hash seeds; empty if they all agree."""
    if not differs(*slowdowns, fine=True):
        return ""
    least, most = (change(1, slowdown, fine=True).replace("unchanged", "no change") for slowdown in slowdowns)
    return f"mean of {seeds} hash seeds, which range from {least} to {most}"
