"""ONEx configs, in the shapes of 0.0.1, 0.0.48 and the releases between."""
