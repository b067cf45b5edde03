"""Which moments stand for a period, and how far their mean can be trusted.

All GPU time is lined up by a guess at what its moments lose, and cut into equal parts. One moment is drawn from each
part, so a plain mean is unbiased whatever the guess, and a good guess only narrows the range.
"""

import numpy as np
from scipy.special import stdtrit

from workbench.studies.cluster.occupancy import Occupancy

CONFIDENCE = 0.99


class Stretches:
    """The stretches of a period in which no job starts or ends, and some job runs."""

    def __init__(self, occupancy: Occupancy, guesses: np.ndarray) -> None:
        """`guesses` has a number for each job."""
        job, start, end, weight = (occupancy.held[name].to_numpy() for name in ("job", "start", "end", "weight"))
        times, edge = np.unique(np.append(start, end), return_inverse=True)
        running, busy, lost = (
            np.bincount(edge, np.append(each, -each)).cumsum()[:-1]
            for each in (np.ones(len(job)), weight, weight * guesses[job])
        )
        used = np.flatnonzero(running > 0)
        used = used[np.argsort((lost[used] / busy[used]).round(9), kind="stable")]
        self.start_ns, self._length_ns = times[used], np.diff(times)[used]
        gpu_time = busy[used] * self._length_ns
        self.shares = gpu_time / gpu_time.sum()
        self.busy_gpus = float(self.shares @ busy[used])  # The mean, by GPU time.

    def times_ns(self, places: np.ndarray) -> np.ndarray:
        """The moments at these places in the line, from 0 to 1."""
        ends = self.shares.cumsum()
        stretch = np.minimum(np.searchsorted(ends, places, "right"), len(ends) - 1)
        length_ns = self._length_ns[stretch]
        left_ns = ((ends[stretch] - places) / self.shares[stretch] * length_ns).astype(np.int64)
        return self.start_ns[stretch] + np.clip(left_ns, 0, length_ns - 1)


def places_of(count: int, seed: int) -> np.ndarray:
    """One in each of `count` equal parts, which is a power of two. Those of half as many come first."""
    rng = np.random.default_rng([seed, 2])
    places = rng.random(1)
    while len(places) < count:
        parts = 2 * len(places)
        places = np.append(places, (((places * parts).astype(np.int64) ^ 1) + rng.random(len(places))) / parts)
    return places


def margin_of(places: np.ndarray, values: np.ndarray) -> float:
    """Half of the range of their mean. Neighbours' differences overstate the spread within a part, if anything."""
    count = len(values)
    if count < 2:
        return 0.0
    variance = np.mean(np.diff(values[np.argsort(places)]) ** 2) / 2 / count
    return float(stdtrit(max(1, 2 * (count - 1) / 3), (1 + CONFIDENCE) / 2) * np.sqrt(variance))
