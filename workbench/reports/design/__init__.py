"""Reports on what to build."""
