"""HTTP clients. They fetch, and `formats` parses."""
