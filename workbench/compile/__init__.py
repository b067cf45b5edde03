"""The passes from a workload to the kernels' problems. `types.py` has their records and the glossary."""
