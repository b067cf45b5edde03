"""`wb.expert_exchange`: tokens on their way to their experts, by DeepEP's two kernels."""

from numbers import Integral

import numpy as np

from workbench.checks import number, whole_number
from workbench.errors import WorkbenchError, choose
from workbench.workload.collectives import Ranks, members_of
from workbench.workload.types import Collective, Overheads, TokenSpread

# `python -m benchmarks serving` fits these, and docs/serving.md scores them.
KERNELS = {
    "low-latency": Overheads(inside_us=4.0, across_us=13.0, nic_share=0.96, scale_up_share=0.64),
    "normal": Overheads(inside_us=36.0, across_us=36.0, scale_up_share=0.86, unhidden_share=0.31),
}
USUAL_NODES_PER_TOKEN = 4
_HEADER_BYTES = {"low-latency": 16, "normal": 80}
_SCALE_BYTES_PER_VALUE = 4 / 128


def expert_exchange(
    ranks: Ranks,
    *,
    tokens: float,
    hidden: int,
    experts_per_token: int,
    value_bytes: float = 1,
    kernel: str = "low-latency",
    experts: int | None = None,
    nodes_per_token: int | None = USUAL_NODES_PER_TOKEN,
    name: str | None = None,
) -> Collective:
    """One dispatch or one combine of a mixture-of-experts (MoE) layer, with tokens spread evenly over the experts.

    Args:
        ranks: The GPUs that share one set of experts, as for `wb.all_reduce`.
        tokens: The tokens of each rank.
        hidden: The values in one token.
        experts_per_token: How many experts a token goes to.
        value_bytes: 1 for a dispatch in FP8, whose copies also carry scales and a header; 2 for a combine in BF16.
        kernel: `"low-latency"` sends a copy straight to each expert's GPU, across rails. `"normal"` sends one to each
            host, along the sender's rail, and that host hands it on over its scale-up links.
        experts: How many experts there are. By default so many that a token's are drawn independently.
        nodes_per_token: For the normal kernel, the most hosts that a token's experts lie on: 4 as in DeepSeek-V3, or
            None for no limit.
        name: The step's name in results.

    Returns:
        A step. Its size in results is `experts_per_token` copies of one rank's tokens.

    >>> combine = wb.expert_exchange(4, tokens=1000, hidden=5000, experts_per_token=8, value_bytes=2)
    >>> round(wb.simulate(wb.clos(4, 4, 0, latency_us=0), combine).jct_s, 5)  # 3/4 of 80 MB at 50 GB/s
    0.0012
    """
    members, groups = members_of(ranks)
    kernel = choose(kernel, KERNELS, "kernel")
    spread = TokenSpread(
        experts_per_token=whole_number(experts_per_token, "experts_per_token"),
        experts=None if experts is None else whole_number(experts, "experts"),
        nodes_per_token=None if nodes_per_token is None else whole_number(nodes_per_token, "nodes_per_token"),
    )
    if spread.experts is not None and spread.experts_per_token > spread.experts:
        raise WorkbenchError(f"experts_per_token is {experts_per_token}, but experts is only {experts}.")
    each_bytes = copy_bytes(whole_number(hidden, "hidden"), number(value_bytes, "value_bytes", positive=True), kernel)
    return Collective(
        kind="expert_exchange",
        ranks=members,
        groups=groups,
        size_bytes=number(tokens, "tokens") * spread.experts_per_token * each_bytes,
        algorithm=kernel,
        spread=spread,
        overheads=KERNELS[kernel],
        name=name,
        is_placed=not isinstance(ranks, Integral),
    )


def copy_bytes(hidden: int, value_bytes: float, kernel: str) -> float:
    """Of one token on the wire. Values of less than 16 bits need their scales."""
    extras = hidden * _SCALE_BYTES_PER_VALUE + _HEADER_BYTES[kernel] if 0 < value_bytes < 2 else 0
    return hidden * value_bytes + extras


def chance_of_any(share: np.ndarray, experts_per_token: int, experts: np.ndarray | float | None) -> np.ndarray:
    """That a token has an expert among this share of the `experts`, from which it draws evenly."""
    if experts is None:
        return 1 - (1 - share) ** experts_per_token
    misses = np.ones(np.shape(share))
    for drawn in range(experts_per_token):
        misses *= np.maximum(experts * (1 - share) - drawn, 0) / np.maximum(experts - drawn, 1e-9)
    return 1 - misses


def copies_to_hosts(spread: TokenSpread, width: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For hosts of these widths and groups: the chance that a token goes to each, and to one given GPU of it."""
    ranks = np.bincount(group, width)[group]
    hosts = np.bincount(group)[group]
    limit = spread.nodes_per_token or np.inf
    to_host = chance_of_any(width / ranks, spread.experts_per_token, spread.experts)
    to_host = to_host * np.minimum(1, limit / np.bincount(group, to_host)[group])
    # A limit crowds a token's experts into a share of the hosts, where more of them meet on one GPU.
    share = np.minimum(1, limit / hosts)
    experts = None if spread.experts is None else spread.experts * share
    to_gpu = share * chance_of_any(np.minimum(1, 1 / (ranks * share)), spread.experts_per_token, experts)
    return to_host, np.minimum(to_gpu, to_host)
