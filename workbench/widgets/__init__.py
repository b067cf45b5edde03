"""Notebook widgets. They hold no analysis: each calls the public functions, and can show the calls."""
