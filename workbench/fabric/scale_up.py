"""What each model of GPU has for scale-up links, beside the rate that its preset gives."""

NVLS_SHARES = {"H100": 1.0, "H800": 1.0, "H200": 1.0, "B200": 0.74 / 0.85, "GB200": 0.74 / 0.85}
"""The GPUs whose NVSwitch can reduce, and how well beside Hopper's. The two efficiencies are NCCL's."""

MESHED = frozenset({"MI300X"})
"""The GPUs that have no switch: each has a link of its own to each other GPU of its host."""
