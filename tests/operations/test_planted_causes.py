"""A quick part of the planted-cause suite. `python -m benchmarks diagnosis` runs the whole, on other seeds."""

import pytest

from benchmarks.diagnosis import scores
from benchmarks.planted import CASES, SUBSETS, trials


@pytest.mark.slow
def test_the_planted_cause_is_found_and_no_verdict_is_confidently_wrong():
    # Each incident gets all its files, and a third of the other subsets in turn.
    subsets = [[*SUBSETS[nth % 3 : -1 : 3], SUBSETS[-1]] for nth in range(len(CASES))]
    done = [trial for case, own in zip(CASES, subsets, strict=True) for trial in trials(case, 0, own)]
    assert sum(trial.can_show for trial in done) >= 15
    assert [figure for figure in scores(done) if figure[2] and not figure[3]] == []
