"""The loaders' names, as the results show them. An option may follow a library's name, after a comma."""

GRAPHFEED, TO_PYG = "graphfeed", "graphfeed, `to_pyg()`"
RELEASE = "The last release"  # its daemon, with today's client
READY = "Batches that are already there"
PYG, PYG_MAIN_GATHERS, PYG_RANDOM_READS = "PyG", "PyG, `filter_per_worker=False`", "PyG, `MADV_RANDOM`"
DGL, GRAPHBOLT = "DGL", "GraphBolt"


def without_option(library: str) -> str:
    return library.partition(",")[0]


def is_peer(library: str) -> bool:
    return without_option(library) in (PYG, DGL, GRAPHBOLT)


def environment_of(library: str) -> str | None:
    """None is the benchmark's own interpreter, which needs no torch."""
    if library in (GRAPHFEED, RELEASE):
        return None
    return "dgl" if library in (DGL, GRAPHBOLT) else "pyg"
