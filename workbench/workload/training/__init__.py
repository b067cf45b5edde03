"""One iteration of training a transformer, as a graph. docs/training.md derives every count."""
