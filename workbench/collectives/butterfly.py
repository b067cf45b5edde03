"""An all-reduce by pairwise exchanges, which knows nothing of hosts."""

import numpy as np

from workbench.collectives.call import Call
from workbench.collectives.stage import Stage


def butterfly(call: Call) -> list[Stage]:
    """Each round exchanges the whole buffer. Ranks past a power of two fold in before, and out after."""
    rounds = call.count.bit_length() - 1
    core, surplus = np.arange(1 << rounds), np.arange(1 << rounds, call.count)
    exchanges = [call.sends(core, core ^ (1 << bit), 1.0) for bit in range(rounds)]
    if not len(surplus):
        return exchanges
    partners = core[: len(surplus)]
    return [call.sends(surplus, partners, 1.0), *exchanges, call.sends(partners, surplus, 1.0)]
