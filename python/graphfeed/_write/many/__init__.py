"""Writes a list or a data set of small graphs as one folder, with only a few of them in memory at a time."""

from graphfeed._write.many.items import is_graph
from graphfeed._write.many.reading import is_data_set
from graphfeed._write.many.writing import write_many

__all__ = ["is_data_set", "is_graph", "write_many"]
