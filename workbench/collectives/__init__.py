"""Collectives as stages of transfers: a file per algorithm, and `table.py` to find each."""
