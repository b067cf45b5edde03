"""Questions about training steps: what a result says of them, and how they compare with measured runs."""
