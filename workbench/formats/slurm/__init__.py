"""Slurm's accounting and topology."""
