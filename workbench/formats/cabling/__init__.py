"""Cabling of any network: the table of cables, the files that fill it, and the fabric that it describes."""
