"""Reports on what changed."""
