"""PyG's loaders, sampled by graphfeed: `from graphfeed.pyg import NeighborLoader` is all that a script changes."""

from graphfeed.pyg._data_loader import DataLoader
from graphfeed.pyg._loaders import LinkNeighborLoader, NeighborLoader

__all__ = ["DataLoader", "LinkNeighborLoader", "NeighborLoader"]
