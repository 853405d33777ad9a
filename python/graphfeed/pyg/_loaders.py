"""PyG's loader classes, with the daemon for their sampler and their workers."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch_geometric.loader as pyg
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NeighborSampler

from graphfeed.pyg._gather import subgraph
from graphfeed.pyg._memory import ReusedMemory
from graphfeed.pyg._sampler import DaemonSampler, draw_random_seed
from graphfeed.pyg._structure import ends_of, of_data, of_sampler
from graphfeed.pyg._tables import check_nodes

_SAMPLER_SETTINGS = ("num_neighbors", "replace", "subgraph_type", "disjoint", "temporal_strategy")


class _OnDaemon(torch.utils.data.DataLoader):  # type: ignore[misc]
    """What the two loaders share. It comes before PyG's class among their bases."""

    def _start(self, arguments: dict[str, Any], pygs_init: Callable[..., None], for_torch: dict[str, Any]) -> None:
        self._daemon_sampler = _sampler_for(arguments)
        self._memory = ReusedMemory()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")  # It will not.
            pygs_init(self, **arguments | {"neighbor_sampler": self._daemon_sampler}, **for_torch)
        # Lightning makes a loader anew, with another sampler, from the attributes that are named as its arguments.
        for name, value in arguments.items():
            if name not in vars(self):
                setattr(self, name, value)
        self._prepare_seeds()
        self._daemon_sampler.stream_for(self.input_data, getattr(self, "neg_sampling", None))

    def _prepare_seeds(self) -> None:
        inputs, counts = self.input_data, self._daemon_sampler.structure.node_counts
        if hasattr(inputs, "node"):
            owner, node_types = "`input_nodes`", {"node": inputs.input_type}
        else:
            sender, receiver = ends_of(inputs.input_type)
            owner, node_types = "the edges of `edge_label_index`", {"row": sender, "col": receiver}
        for field, node_type in node_types.items():
            nodes = _plain_seeds(owner, getattr(inputs, field))
            setattr(inputs, field, nodes)
            if node_type in counts and nodes.numel():
                check_nodes(owner, nodes, counts[node_type])

    def __iter__(self) -> "_Pass":
        return self._get_iterator()

    def _get_iterator(self) -> "_Pass":
        if self.batch_sampler is None:
            raise NotImplementedError("`batch_size=None` is not supported; pass a number, or a `batch_sampler`")
        indexes, random_seed = iter(self.batch_sampler), draw_random_seed(self.generator)
        own_collate = getattr(self.collate_fn, "__func__", None)
        if own_collate not in (pyg.NodeLoader.collate_fn, pyg.LinkLoader.collate_fn):
            # A script's own `collate_fn` samples when it is called, so nothing can be asked for ahead.
            return _Pass(self, indexes, self)
        negatives = getattr(self, "neg_sampling", None)
        return _Pass(
            self, self._daemon_sampler.sample_each(self.input_data, indexes, negatives, random_seed), self.filter_fn
        )

    def filter_fn(self, out: Any) -> Any:
        if not isinstance(self.data, Data | HeteroData):
            return super().filter_fn(out)  # A `FeatureStore` gathers for itself.
        if self.transform_sampler_output:
            out = self.transform_sampler_output(out)
        batch = subgraph(self.data, out, self._memory)
        self._describe_seeds(batch, *out.metadata)
        return batch if self.transform is None else self.transform(batch)


class _Pass:
    """One loop over a loader. It goes on after an error in a `transform`, and not after one in sampling."""

    def __init__(self, loader: _OnDaemon, sampled: Iterator[Any], finish: Callable[[Any], Any]) -> None:
        self._loader = loader
        self._sampled = sampled
        self._finish = finish
        self._has_failed = False
        self._pins = loader.pin_memory and torch.cuda.is_available()

    def __iter__(self) -> "_Pass":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._has_failed:
            raise RuntimeError("this loop lost its batches under way to an earlier error or interrupt; start a new one")
        try:
            sampled = next(self._sampled)
        except BaseException as error:
            self._has_failed = not isinstance(error, StopIteration)
            raise
        batch = self._finish(sampled)
        return torch.utils.data._utils.pin_memory.pin_memory(batch) if self._pins else batch


def _sampler_for(arguments: dict[str, Any]) -> DaemonSampler:
    data, given = arguments["data"], arguments["neighbor_sampler"]
    if isinstance(given, DaemonSampler):
        return given
    if given is not None:
        return DaemonSampler(of_sampler(given), *(getattr(given, name) for name in _SAMPLER_SETTINGS))
    settings = {name: arguments[name] for name in _SAMPLER_SETTINGS}
    if not arguments["directed"]:
        warnings.warn("`directed=False` is deprecated in PyG; pass `subgraph_type='induced'`", stacklevel=4)
        settings["subgraph_type"] = "induced"
    attributes = {name: arguments[name] for name in ("time_attr", "weight_attr")}
    if isinstance(data, Data | HeteroData):
        return DaemonSampler(of_data(data, **attributes), **settings)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*pyg-lib")  # It only reads the stores.
        return DaemonSampler(of_sampler(NeighborSampler(data, [], **attributes)), **settings)


def _plain_seeds(owner: str, nodes: Any) -> Any:
    """PyG also takes the column that `mask.nonzero()` gives, and the floats that `torch.Tensor([3, 17])` gives."""
    if nodes.shape[1:] == (1,):
        nodes = nodes[:, 0]
    if nodes.ndim != 1:
        raise ValueError(f"{owner} must have one node for each seed, not the shape {list(nodes.shape)}")
    return nodes.long() if nodes.is_floating_point() and not nodes.frac().any() else nodes


def _store(batch: Any, name: Any) -> Any:
    return batch.stores[0] if name is None else batch[name]


def _own(local_variables: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in local_variables.items() if name not in ("self", "kwargs")}


class NeighborLoader(_OnDaemon, pyg.NeighborLoader):  # type: ignore[misc]
    """PyG's `NeighborLoader`, whose documentation holds for each argument. It starts no worker processes."""

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        *,
        input_id: Any = None,
        custom_cls: Any = None,
        **kwargs: Any,
    ) -> None:
        self._start(_own(locals()), pyg.NeighborLoader.__init__, kwargs)

    def _describe_seeds(self, batch: Any, input_id: Any, times: Any, *_: Any) -> None:
        store = _store(batch, self.input_data.input_type)
        store["input_id"], store["seed_time"], store["batch_size"] = input_id, times, input_id.shape[0]


class LinkNeighborLoader(_OnDaemon, pyg.LinkNeighborLoader):  # type: ignore[misc]
    """PyG's `LinkNeighborLoader`, whose documentation holds for each argument. It starts no worker processes."""

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Any = None,
        edge_label_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        *,
        input_id: Any = None,
        custom_cls: Any = None,
        **kwargs: Any,
    ) -> None:
        self._start(_own(locals()), pyg.LinkNeighborLoader.__init__, kwargs)

    def _describe_seeds(self, batch: Any, input_id: Any, *labels: Any) -> None:
        edge_type = self.input_data.input_type
        links = _store(batch, edge_type)
        links["input_id"] = input_id
        if self.neg_sampling is None or self.neg_sampling.is_binary():
            links["edge_label_index"], links["edge_label"], links["edge_label_time"] = labels[:3]
            return
        senders, receivers = (_store(batch, name) for name in ends_of(edge_type))
        senders["src_index"], receivers["dst_pos_index"], receivers["dst_neg_index"], times = labels[:4]
        senders["seed_time"] = receivers["seed_time"] = times
        # The graph's own would be about other edges.
        links["edge_label_index"] = links["edge_label_time"] = None
