"""What each suspect of a diagnosis costs in the model, and whether that clears it, or leaves it in doubt."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from workbench.studies.blame.attribution import attribute, is_luck, slowdown_range
from workbench.studies.blame.case import Case
from workbench.studies.blame.cause import Cause
from workbench.studies.blame.job_runs import NOISE
from workbench.studies.blame.neighbour_causes import OldTraffic
from workbench.studies.routings import routings_for
from workbench.wording import listed, longer, percent

_BLIND = {"ecmp": "static routes (ECMP)", "spray": "spraying"}


class ModelTimes(NamedTuple):
    """The job's time under each seed, before and with every cause that can be simulated."""

    before_s: np.ndarray
    after_s: np.ndarray


def weigh(case: Case, causes: list[Cause], old: OldTraffic) -> ModelTimes:
    """Gives each suspect its cost, and its final confidence or an alibi.

    A new placement costs what it does on the sound fabric, among the traffic that was there already. The other causes
    are simulated on the new hosts.
    """
    simulated = {cause.effect: cause for cause in causes if cause.effect and not cause.alibi}
    found = attribute(case.after.model, list(simulated), standing=old.standing)
    case.notes += found.notices
    placed_s = before_s = found.sound_s
    if case.has_moved and not case.is_resized:
        (before_s,) = case.before.model.times_s([old.met])
        for cause in (cause for cause in causes if cause.kind == "placement"):
            by_luck = is_luck(placed_s - before_s)
            loss = 0.0 if by_luck else max(0.0, placed_s.mean() / before_s.mean() - 1)
            _judge(case, cause, before_s, placed_s, loss, by_luck=by_luck)
    for cause, blame in zip(simulated.values(), found.blames, strict=True):
        _judge(case, cause, placed_s, blame.alone_s, blame.lost_s / before_s.mean(), by_luck=blame.is_luck)
    for cause in causes:
        if not case.is_placed:
            cause.at_most("possible", "Nothing says where the job runs, so it may not meet this.")
        if cause.confidence == "possible" or cause.loss == math.inf:
            cause.loss = None
    return ModelTimes(before_s, found.faulty_s)


def _judge(case: Case, cause: Cause, sound_s: np.ndarray, alone_s: np.ndarray, loss: float, *, by_luck: bool) -> None:
    cause.alone_slowdown = float(alone_s.mean() / sound_s.mean())
    cause.loss = float(loss)
    least, most = slowdown_range(sound_s, alone_s)
    cost = max(cause.alone_slowdown - 1, loss)
    luck = f"The real hash is not known. By the seed, the job takes from {longer(1, least)} to {longer(1, most)}."
    guess = _guess_in_model(case)
    if math.isinf(cost):
        cause.evidence.append("In the model, the job cannot run at all with this.")
    elif (cost < NOISE or by_luck) and case.is_placed:
        if most >= 1 + NOISE:
            cause.blind_spot = luck
        cause.blind_spot = cause.blind_spot or _routing_blind_spot(case, cause)
        if cause.blind_spot:
            cause.at_most("possible", cause.blind_spot, "tables" if cause.kind.endswith("cable") else None)
        elif guess:
            cause.at_most("possible", f"It costs little in the model. {guess[0]}", guess[1])
        else:
            cause.alibi = f"In the model it costs the job {percent(cost) if cost > 5e-4 else 'nothing'}."
    elif least < 1 + NOISE <= most:
        cause.at_most("likely", luck)
    if guess:
        cause.at_most("likely", *guess)


def _guess_in_model(case: Case) -> tuple[str, str] | None:
    """What keeps the model from speaking for this job, and the evidence that would put it right."""
    if not case.has_cabling:
        return "With no cabling, the model's fabric is a guess.", "cabling"
    return None if case.has_workload else ("One all-reduce stands in for the job's real traffic.", "workload")


def _routing_blind_spot(case: Case, cause: Cause) -> str | None:
    """A changed cable may be harmless only by adaptive routing, which no file shows to be on, or by a lucky hash."""
    model, effect = case.after.model, cause.effect
    if not (effect and effect.changes and (model.job.routing == "adaptive" or model.job.is_hashed)):
        return None
    cables = case.sound_links.filter(pl.col("link").is_in(case.diff["old_link"][list(effect.changes)].implode()))
    if not (cables["lower_level"] > 0).any():
        return None
    if model.job.routing == "adaptive":
        blind = {mode: words for mode, words in _BLIND.items() if mode in routings_for(model.job.fabric)}
        times_s = {words: model.with_routing(mode).times_s([[], [effect]]) for mode, words in blind.items()}
        hurt = {words: (sound.mean(), alone.mean()) for words, (sound, alone) in times_s.items()}
        costs = [f"{longer(*pair)} with {words}" for words, pair in hurt.items() if pair[1] > pair[0] * (1 + NOISE)]
        if costs:
            return f"Adaptive routing steers around it. If that is off, the job takes {listed(costs)}."
    return (
        "It costs little in the model, but static routes may send a flow over it."
        if cause.kind == "slow cable"
        else None
    )
