"""The model of the training suite: PyG's own GraphSAGE, with a layer for each hop."""

from functools import cache

import torch
from graphs import CLASSES, FEATURES
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

HIDDEN_CHANNELS = 256


@cache
def _model(layers: int) -> tuple[GraphSAGE, torch.optim.Optimizer]:
    model = GraphSAGE(FEATURES, HIDDEN_CHANNELS, num_layers=layers, out_channels=CLASSES)
    return model, torch.optim.Adam(model.parameters())


def train_step(data: Data) -> None:
    model, optimizer = _model(len(data.num_sampled_edges))
    optimizer.zero_grad()
    # With these counts, each layer leaves out the hops that no longer reach a seed.
    counts = {"num_sampled_nodes_per_hop": data.num_sampled_nodes, "num_sampled_edges_per_hop": data.num_sampled_edges}
    scores = model(data.x, data.edge_index, **counts)
    torch.nn.functional.cross_entropy(scores[: data.batch_size], data.y[: data.batch_size]).backward()
    optimizer.step()
