"""Solves a program from the host, on numpy parameters."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from workbench.compile.lower import Program, check_not_starved, lower, unhindered
from workbench.compile.symmetry import one_of_each_kind
from workbench.compile.types import Parameters
from workbench.display import progress_bar
from workbench.engine.choice import Engine
from workbench.engine.problem import Array, Piece, Problem, Quantities, Times
from workbench.errors import WorkbenchError
from workbench.simulation.numerics import Numerics
from workbench.simulation.timing import Timing, with_waits


class Solution(NamedTuple):
    timing: Timing
    engine: Engine
    events: int
    spared_transfers: int  # By their symmetry.


class Solving:
    """A run under way. Its pieces are solved in two rounds: the lone steps, and then those that wait for them."""

    def __init__(self, program: Program, parameters: Parameters, numerics: Numerics) -> None:
        self.program, self.engine = program, numerics.engine(program)
        quantities = lower(program, parameters)
        check_not_starved(program, parameters.capacity_gbps, quantities)
        times = Times(quantities.delay.copy(), unhindered(program, quantities).busy)
        self._timing = Timing(quantities, times, parameters.compute_s)
        self._events = self._spared = 0

    def cases(self, round_number: int) -> Iterator["Case"]:
        if round_number:
            self._timing = with_waits(self.program, self._timing)
        for piece in self.program.rounds[round_number]:
            given = self._timing.quantities.at(piece.links, piece.transfers)
            yield Case(self, piece, *one_of_each_kind(piece.problem, given))

    def take(self, case: "Case", times: Times, events: int) -> None:
        self._timing.times.start[case.piece.transfers] = times.start[case.stand_in]
        self._timing.times.busy[case.piece.transfers] = times.busy[case.stand_in]
        self._events, self._spared = self._events + events, self._spared + case.spared

    def solution(self) -> Solution:
        if not np.isfinite(self._timing.end_s).all():
            dtype = self.engine.dtype
            raise WorkbenchError(f"Some times overflow {dtype}. Check the sizes and capacities, and their units.")
        return Solution(self._timing, self.engine, self._events, self._spared)


class Case(NamedTuple):
    """What a kernel is given of one piece: a transfer of each kind, which stands in for the others."""

    run: Solving
    piece: Piece
    problem: Problem
    given: Quantities
    stand_in: Array

    @property
    def spared(self) -> int:
        return len(self.piece.problem.route) - len(self.problem.route)


def solve(program: Program, parameters: Parameters, numerics: Numerics, *, progress: bool = False) -> Solution:
    run = Solving(program, parameters, numerics)
    total = sum(len(piece.problem.route) for pieces in program.rounds for piece in pieces)
    with progress_bar(total, "Simulating", " flows", show=progress) as bar:
        for case in chain(run.cases(0), run.cases(1)):
            run.take(case, *run.engine.run(case.problem, case.given, numerics.tolerance, bar.update))
            bar.update(case.spared)
    return run.solution()


def solve_together(runs: list[Solving], tolerance: float) -> None:
    """Finish runs of one engine, with each round of all of them as one batch."""
    for round_number in (0, 1):
        if cases := [case for run in runs for case in run.cases(round_number)]:
            answers = runs[0].engine.run_together([(case.problem, case.given) for case in cases], tolerance)
            for case, answer in zip(cases, answers, strict=True):
                case.run.take(case, *answer)
