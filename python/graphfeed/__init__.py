"""The Python client of graphfeed."""
