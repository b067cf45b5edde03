"""What to build: sweeps, optimising and buying."""
