"""Serves the ONEx HTTP API."""
