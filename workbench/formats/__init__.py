"""File formats, to and from the domain types: one module or package for each."""
