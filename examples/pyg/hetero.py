"""Classifies papers in a graph of authors and papers, with a model that `to_hetero` has made of a plain one.

python examples/pyg/hetero.py
"""

import torch
import torch.nn.functional as F
from torch_geometric.nn import SAGEConv, to_hetero

from graphfeed.pyg import NeighborLoader
from toy_data import CLASSES, authors_and_papers


class TwoLayers(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = SAGEConv((-1, -1), 32), SAGEConv(32, CLASSES)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(x, edge_index).relu(), edge_index)


torch.manual_seed(0)
data = authors_and_papers()
fanouts = {edge_type: [10, 5] if edge_type[1] == "cites" else [5, 5] for edge_type in data.edge_types}
train_loader = NeighborLoader(data, fanouts, ("paper", data["paper"].train_mask), batch_size=64, shuffle=True)
test_loader = NeighborLoader(data, [-1, -1], ("paper", data["paper"].test_mask), batch_size=256)
model = to_hetero(TwoLayers(), data.metadata())


def scores_and_labels(batch) -> tuple[torch.Tensor, torch.Tensor]:
    seeds = slice(batch["paper"].batch_size)
    return model(batch.x_dict, batch.edge_index_dict)["paper"][seeds], batch["paper"].y[seeds]


scores_and_labels(next(iter(train_loader)))  # The first layer learns its input sizes.
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(3):
    for batch in train_loader:
        loss = F.cross_entropy(*scores_and_labels(batch))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}, loss: {loss.item():.3f}")

with torch.no_grad():
    is_right = torch.cat([scores.argmax(dim=1) == labels for scores, labels in map(scores_and_labels, test_loader)])
print(f"test accuracy: {is_right.float().mean():.3f}")
