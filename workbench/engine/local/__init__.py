"""The local kernel, in numba: every event touches only what it changes. It runs on the CPU."""
