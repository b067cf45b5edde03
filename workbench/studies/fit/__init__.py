"""Transports and training steps, fitted to measurements."""
