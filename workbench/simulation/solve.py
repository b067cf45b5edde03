"""Solves a program from the host, on numpy parameters."""

from typing import NamedTuple

import numpy as np

from workbench.compile.lower import Program, check_not_starved, lower, unhindered
from workbench.compile.symmetry import one_of_each_kind
from workbench.compile.types import Parameters
from workbench.display import progress_bar
from workbench.engine.choice import Engine
from workbench.engine.problem import Piece, Times
from workbench.errors import WorkbenchError
from workbench.simulation.numerics import Numerics
from workbench.simulation.timing import Timing, with_waits


class Solution(NamedTuple):
    timing: Timing
    engine: Engine
    events: int
    spared_transfers: int  # By their symmetry.


def solve(program: Program, parameters: Parameters, numerics: Numerics, *, progress: bool = False) -> Solution:
    engine, quantities = numerics.engine(program), lower(program, parameters)
    check_not_starved(program, parameters.capacity_gbps, quantities)
    timing = Timing(quantities, Times(quantities.delay.copy(), unhindered(quantities).busy), parameters.compute_s)
    lone, joint = program.rounds
    total = sum(len(piece.problem.route) for piece in (*lone, *joint))

    with progress_bar(total, "Simulating", " flows", show=progress) as bar:

        def run(piece: Piece) -> tuple[int, int]:
            given = timing.quantities.at(piece.links, piece.transfers)
            problem, given, stand_in = one_of_each_kind(piece.problem, given)
            times, events = engine.run(problem, given, numerics.tolerance, bar.update)
            timing.times.start[piece.transfers] = times.start[stand_in]
            timing.times.busy[piece.transfers] = times.busy[stand_in]
            bar.update(spared := len(piece.problem.route) - len(problem.route))
            return events, spared

        counts = [run(piece) for piece in lone]
        timing = with_waits(program, timing)
        counts += [run(piece) for piece in joint]
    if not np.isfinite(timing.end_s).all():
        raise WorkbenchError(f"Some times overflow {engine.dtype}. Check the sizes and capacities, and their units.")
    return Solution(timing, engine, sum(events for events, _ in counts), sum(spared for _, spared in counts))
