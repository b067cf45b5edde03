"""Requests to a language model that is served by prefill and decode instances. docs/serving.md has the model."""
