"""Recorded and generated traces of training steps. docs/traces.md says how each format is replayed."""
