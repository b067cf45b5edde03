"""Scheduler histories as tables, and the questions that they answer."""
