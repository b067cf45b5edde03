"""Reports on how a cluster is used."""
