"""Trains GraphSAGE on sampled neighbourhoods, and tests it layer by layer on whole ones.

python examples/pyg/graph_sage.py
"""

import copy

import torch
import torch.nn.functional as F
from torch_geometric.nn import GraphSAGE

from graphfeed.pyg import NeighborLoader
from toy_data import CLASSES, citations

torch.manual_seed(0)
data = citations()
train_loader = NeighborLoader(data, [10, 5], input_nodes=data.train_mask, batch_size=64, shuffle=True)
layer_loader = NeighborLoader(copy.copy(data), [-1], batch_size=256)
del layer_loader.data.y

model = GraphSAGE(data.num_features, hidden_channels=32, num_layers=2, out_channels=CLASSES)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


@torch.no_grad()
def infer() -> torch.Tensor:
    """Each layer's output for all nodes is the next one's `x`, so no neighbourhood is computed twice."""
    layer_loader.data.x = data.x
    for depth, layer in enumerate(model.convs, start=1):
        out = torch.cat([layer(batch.x, batch.edge_index)[: batch.batch_size] for batch in layer_loader])
        layer_loader.data.x = out.relu() if depth < model.num_layers else out
    return layer_loader.data.x


for epoch in range(3):
    for batch in train_loader:
        out = model(batch.x, batch.edge_index)[: batch.batch_size]
        loss = F.cross_entropy(out, batch.y[: batch.batch_size])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    is_right = (infer().argmax(dim=1) == data.y).float()
    print(f"epoch {epoch}, validation accuracy: {is_right[data.val_mask].mean():.3f}")
print(f"test accuracy: {is_right[data.test_mask].mean():.3f}")
