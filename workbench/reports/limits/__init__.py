"""The report on what limits one run."""
