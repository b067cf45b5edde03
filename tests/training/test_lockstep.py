"""A step's sends and exchanges are one transfer each. Separate flows are the reference."""

from dataclasses import replace

import pytest

import workbench as wb
from tests.training.cases import EXPERTS

FABRIC = wb.clos(32, 8, oversubscription=4)


def separate(step):
    """The same graph, in which every message is a flow of its own."""
    done = {}

    def change(part):
        if id(part) not in done:
            done[id(part)] = replace(part, lockstep=False) if hasattr(part, "lockstep") else part._with_parts(change)
        return done[id(part)]

    return change(step)


@pytest.mark.parametrize("transport", [None, "roce", "tcp"])
@pytest.mark.parametrize("routing", ["spray", "ecmp"])
def test_lockstep_takes_nearly_the_time_of_separate_flows(routing, transport):
    ranks = wb.place_ranks(FABRIC, 32, "random")
    step = wb.training_step(EXPERTS, data=16, expert=4, pipeline=2, interleave=2, microbatches=4, zero=1, ranks=ranks)
    together, apart = (wb.simulate(FABRIC, each, routing, transport) for each in (step, separate(step)))
    assert together.jct_s == pytest.approx(apart.jct_s, rel=0.03)
    assert together.links["bytes"].to_list() == pytest.approx(apart.links["bytes"].to_list())
    assert together.stats.solved_transfers < apart.stats.solved_transfers / 10
