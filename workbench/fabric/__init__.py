"""The fabric: what is cabled to what, and how fast."""
