"""PyG's `Batch` for whole graphs. Where each graph's rows are is worked out only once a single graph is asked for."""

from typing import Any

import torch
from torch_geometric.data import Batch, Data, HeteroData

from graphfeed._errors import Error

# For "graph", "node" and "edge": where each graph's rows start, and then where the last ends.
_Starts = dict[str, list[int]]


class _BothMetaclasses(type(Batch), type(Data)):  # type: ignore[misc]
    pass


class _WholeGraphs(Batch, metaclass=_BothMetaclasses):  # type: ignore[misc]
    """`_levels` says, by store, whether each attribute has a row for each graph, node or edge."""

    def get_example(self, idx: int) -> Any:
        if "_levels" not in vars(self):  # `from_data_list` has made it.
            return super().get_example(idx)
        if "_starts" not in vars(self):
            object.__setattr__(self, "_starts", {store._key: self._find_starts(store) for store in self.stores})
        data, index = HeteroData() if isinstance(self, HeteroData) else Data(), range(self.num_graphs)[idx]
        for store in self.stores:
            own = data if store._key is None else data[store._key]
            starts = self._starts.get(store._key, {})
            rows = {level: slice(at[index], at[index + 1]) for level, at in starts.items()}
            for key, level in self._levels.get(store._key, {}).items():
                if key == "edge_index" and key in store:
                    firsts = torch.stack([end["ptr"][index : index + 1] for end in self._ends(store)])
                    own[key] = store[key][:, rows[level]] - firsts
                elif key in store:
                    own[key] = store[key][rows[level]]
            if "node" in rows:
                own.num_nodes = rows["node"].stop - rows["node"].start
        return data

    def _ends(self, edges: Any) -> list[Any]:
        return [edges, edges] if edges._key is None else [self[edges._key[0]], self[edges._key[2]]]

    def _find_starts(self, store: Any) -> _Starts:
        starts = {"graph": list(range(self.num_graphs + 1))}
        if "ptr" in store:
            starts["node"] = store["ptr"].tolist()
        if "edge_index" in store:
            graphs = self._ends(store)[1]["batch"][store["edge_index"][1]]
            if bool((graphs[1:] < graphs[:-1]).any()):
                raise Error("this batch's `edge_index` is no longer in the order of its graphs, so it cannot be cut")
            starts["edge"] = [0, *torch.bincount(graphs, minlength=self.num_graphs).cumsum(0).tolist()]
        return starts

    def __reduce__(self) -> tuple[Any, ...]:
        # PyG would build a class of its own.
        return _allocate, (type(self),), dict(vars(self))


class DataBatch(_WholeGraphs, Data):  # type: ignore[misc]
    pass


class HeteroDataBatch(_WholeGraphs, HeteroData):  # type: ignore[misc]
    pass


def _allocate(batch_class: type) -> Any:
    return object.__new__(batch_class)
