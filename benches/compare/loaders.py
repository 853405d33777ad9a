"""Each library's loader for a workload, as an endless iterator over the sizes of its batches.

The libraries live in different environments, so each function imports its own. `place` is the daemon's socket for
graphfeed, and the folder of the graph's arrays for a peer. A peer prepares a graph once, outside any timing.
"""

import mmap
import os
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import libraries
import numpy as np
from workload import Workload

Sizes = Iterator[tuple[int, int]]  # nodes and edges
READY_BATCHES = 4  # One alone may be larger or smaller than most.


def graphfeed_arrays(workload: Workload, place: Path, workers: int) -> Sizes:
    import graphfeed

    with graphfeed.Loader(workload.stream_name, socket=place) as loader:
        for batch in loader:
            node_sets = batch.node_types.values() if workload.is_typed else [batch]
            edge_sets = batch.edge_types.values() if workload.is_typed else [batch]
            nodes = sum(len(node_set.node_ids) for node_set in node_sets)
            edges = sum(edge_set.edge_index.shape[1] for edge_set in edge_sets)
            if workload.features:
                assert len(batch.nodes["feat"]) == nodes
            yield nodes, edges


def graphfeed_to_pyg(workload: Workload, place: Path, workers: int) -> Sizes:
    import graphfeed

    with graphfeed.Loader(workload.stream_name, socket=place) as loader:
        for batch in loader:
            data = batch.to_pyg()
            if workload.features and not workload.trains:
                data.x.sum()  # Only the pages that a process has read count as its memory.
            yield _use(data, workload)


def ready(workload: Workload, place: Path, workers: int) -> Sizes:
    import graphfeed

    with graphfeed.Loader(workload.stream_name, socket=place) as loader:
        copies = [batch.to_pyg().clone() for batch in islice(loader, READY_BATCHES)]
    for data in cycle(copies):
        yield _use(data, workload)


def _use(data: Any, workload: Workload) -> tuple[int, int]:
    if workload.trains:
        from sage import train_step

        train_step(data)
    return data.num_nodes, data.num_edges


def pyg(
    workload: Workload, place: Path, workers: int, filter_per_worker: bool = True, map_advice: int = mmap.MADV_NORMAL
) -> Sizes:
    import torch
    import torch_geometric
    from torch_geometric.data import Data
    from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
    from torch_geometric.sampler import NeighborSampler

    assert torch_geometric.typing.WITH_PYG_LIB, "install pyg-lib, which is PyG's fast sampler"
    fanouts, seeds = list(workload.fanouts), _tensor(place, "seeds")
    options = _loader_options(workload, workers) | {"filter_per_worker": filter_per_worker}
    # On several threads, pyg-lib 0.4's typed sampler at times loses a tenth of the nodes. Workers still use every core.
    torch.set_num_threads(1 if workload.is_typed else len(os.sched_getaffinity(0)))

    # A sampler that the loader made itself would move the graph to shared memory, and off its huge pages.
    if workload.task == "link":
        data = _pyg_typed_graph(place)
        sampler = NeighborSampler(data, fanouts, is_sorted=True)
        options |= {"edge_label_index": (("user", "buys", "item"), seeds), "neg_sampling": "triplet"}
        loader = LinkNeighborLoader(data, fanouts, neighbor_sampler=sampler, **options)
    elif workload.graph == "relational":
        sampler = NeighborSampler(
            _pyg_relational_graph(place, has_times=True), fanouts, time_attr="time", is_sorted=True
        )
        options |= {"time_attr": "time", "input_time": _tensor(place, "seed_time"), "neighbor_sampler": sampler}
        loader = NeighborLoader(_pyg_relational_graph(place, has_times=False), fanouts, ("customer", seeds), **options)
    else:
        structure = {"edge_index": _pyg_edge_index(place, ""), "num_nodes": len(_tensor(place, "indptr")) - 1}
        attributes = {"time_attr": "time"} if workload.temporal else {}
        attributes |= {"weight_attr": "weight"} if workload.sampler == "weighted" else {}
        edge_columns = {name: _tensor(place, name) for name in attributes.values()}
        sampler = NeighborSampler(Data(**structure, **edge_columns), fanouts, is_sorted=True, **attributes)
        gathered = {}
        if workload.features:
            x = _mapped_tensor(place, "feat", map_advice) if workload.graph == "wide" else _tensor(place, "feat")
            gathered = {"x": x, "y": _tensor(place, "label")}
        options |= attributes | {"input_time": _tensor(place, "seed_time") if workload.temporal else None}
        loader = NeighborLoader(Data(**structure, **gathered), fanouts, seeds, neighbor_sampler=sampler, **options)
    for batch in _endless(loader):
        yield _use(batch, workload)


@cache
def _pyg_edge_index(place: Path, prefix: str) -> Any:
    import torch

    receivers = torch.repeat_interleave(_tensor(place, f"{prefix}indptr").diff())
    return torch.stack([torch.from_numpy(np.load(place / f"{prefix}indices.npy")), receivers])


def _pyg_typed_graph(place: Path) -> Any:
    from torch_geometric.data import HeteroData

    data = HeteroData()
    for sender, name, receiver in (("user", "buys", "item"), ("item", "bought_by", "user")):
        data[receiver].num_nodes = len(_tensor(place, f"{name}_indptr")) - 1
        data[sender, name, receiver].edge_index = _pyg_edge_index(place, f"{name}_")
    return data


def _pyg_relational_graph(place: Path, has_times: bool) -> Any:
    from torch_geometric.data import HeteroData

    data = HeteroData()
    for file in sorted(place.glob("*_indptr.npy")):
        sender, receiver, _ = file.stem.split("_")
        name = f"{sender}_{receiver}"
        data[receiver].num_nodes = len(_tensor(place, file.stem)) - 1
        data[sender, name, receiver].edge_index = _pyg_edge_index(place, f"{name}_")
        if has_times and (place / f"{receiver}_time.npy").exists():
            data[receiver].time = _tensor(place, f"{receiver}_time")
    return data


def dgl(workload: Workload, place: Path, workers: int) -> Sizes:
    from dgl.dataloading import DataLoader, NeighborSampler

    sampler = NeighborSampler(list(reversed(workload.fanouts)))
    loader = DataLoader(_dgl_graph(place), _tensor(place, "seeds"), sampler, **_loader_options(workload, workers))
    for inputs, _, blocks in _endless(loader):
        if workload.features:
            _tensor(place, "feat").index_select(0, inputs)
        yield len(inputs), sum(block.num_edges() for block in blocks)


@cache
def _dgl_graph(place: Path) -> Any:
    import torch
    from dgl import graph

    no_edge_ids = torch.empty(0, dtype=torch.int64)
    return graph(("csc", (_tensor(place, "indptr"), _tensor(place, "indices"), no_edge_ids))).formats("csc")


def graphbolt(workload: Workload, place: Path, workers: int) -> Sizes:
    import dgl.graphbolt as gb

    seeds = gb.ItemSet(_tensor(place, "seeds").int(), names="seeds")
    pipe = gb.ItemSampler(seeds, batch_size=workload.batch_size, shuffle=True, drop_last=True)
    pipe = pipe.sample_neighbor(_graphbolt_graph(place), list(reversed(workload.fanouts)))
    if workload.features:
        store = gb.BasicFeatureStore({("node", None, "feat"): gb.TorchBasedFeature(_tensor(place, "feat"))})
        pipe = pipe.fetch_feature(store, node_feature_keys=["feat"])
    for batch in _endless(gb.DataLoader(pipe, num_workers=workers)):
        yield len(batch.input_nodes), sum(len(hop.sampled_csc.indices) for hop in batch.sampled_subgraphs)


@cache
def _graphbolt_graph(place: Path) -> Any:
    import dgl.graphbolt as gb

    return gb.fused_csc_sampling_graph(_tensor(place, "indptr").int(), _tensor(place, "indices").int())


@cache
def _tensor(place: Path, name: str) -> Any:
    import torch

    return torch.from_numpy(np.load(place / f"{name}.npy"))


def _mapped_tensor(place: Path, name: str, advice: int) -> Any:
    """It is not kept, since the pages of a map cannot be dropped from the page cache."""
    import torch

    array = np.load(place / f"{name}.npy", mmap_mode="c")  # torch warns of an array that cannot be written.
    array.base.madvise(advice)
    return torch.from_numpy(array)


def _loader_options(workload: Workload, workers: int) -> dict[str, Any]:
    batches = {"batch_size": workload.batch_size, "shuffle": True, "drop_last": True}
    return batches | {"num_workers": workers, "persistent_workers": workers > 0}


def _endless(epoch: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from epoch


LOADERS = {
    libraries.GRAPHFEED: graphfeed_arrays,
    libraries.RELEASE: graphfeed_arrays,
    libraries.TO_PYG: graphfeed_to_pyg,
    libraries.READY: ready,
    libraries.PYG: pyg,
    libraries.PYG_MAIN_GATHERS: partial(pyg, filter_per_worker=False),
    libraries.PYG_RANDOM_READS: partial(pyg, map_advice=mmap.MADV_RANDOM),
    libraries.DGL: dgl,
    libraries.GRAPHBOLT: graphbolt,
}
