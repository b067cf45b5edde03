"""The array kernel, in JAX: every event passes over every transfer. It runs on any device."""
