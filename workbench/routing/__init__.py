"""Which share of each transfer crosses which link."""
