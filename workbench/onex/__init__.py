"""ONEx experiments: a config as a run, its metrics, and the server that answers the ONEx API."""
