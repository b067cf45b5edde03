"""What each model of GPU has for scale-up links, beside the rate that its preset gives."""

_HOPPERS = ("H100", "H800", "H200")
_BLACKWELLS = ("B200", "GB200", "B300", "GB300")

NVLS_SHARES = dict.fromkeys(_HOPPERS, 1.0) | dict.fromkeys(_BLACKWELLS, 0.74 / 0.85)
"""The GPUs whose NVSwitch can reduce, and how well beside Hopper's. The two efficiencies are NCCL's."""

MESHED = frozenset({"MI300X"})
"""The GPUs that have no switch: each has a link of its own to each other GPU of its host."""

_AMPERE, _HOPPER, _BLACKWELL = (23.6, 17.8), (41.4, 36.0), (42.8, 24.0)
TREE_CHANNEL_GBYTES_PER_S = {
    **dict.fromkeys(("A100-40GB", "A100-80GB"), _AMPERE),
    **dict.fromkeys(_HOPPERS, _HOPPER),
    **dict.fromkeys(_BLACKWELLS, _BLACKWELL),
}
"""The most that NCCL's tuner expects of one channel of a tree: on two hosts, and on more."""

LIKE_BY_SCALE_UP_GBPS = {2400: "A100-80GB", 3600: "H100", 7200: "B200"}
"""Any other GPU is tuned as the one with the nearest scale-up rate, or as an H100 if it has no such links."""
