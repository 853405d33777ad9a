"""Ranks what a user buys above a random item, from the purchases of earlier days alone.

python examples/pyg/temporal_recommender.py
"""

import torch
import torch.nn.functional as F
from torch_geometric.nn import GraphSAGE, to_hetero

from graphfeed.pyg import LinkNeighborLoader
from toy_data import purchases

BUYS = ("user", "buys", "item")
FIRST_TEST_DAY = 300

torch.manual_seed(0)
data = purchases()
model = to_hetero(GraphSAGE((-1, -1), hidden_channels=32, num_layers=2), data.metadata())


def loader_of(is_seed: torch.Tensor, shuffle: bool) -> LinkNeighborLoader:
    return LinkNeighborLoader(
        data,
        [8, 4],
        edge_label_index=(BUYS, data[BUYS].edge_index[:, is_seed]),
        # A seed sees the edges of its own time, and so would see itself.
        edge_label_time=data[BUYS].time[is_seed] - 1,
        time_attr="time",
        temporal_strategy="last",
        neg_sampling={"mode": "triplet", "amount": 1},
        batch_size=128,
        shuffle=shuffle,
    )


def margins(batch) -> torch.Tensor:
    """How much higher each purchase scores than its negative."""
    out, items = model(batch.x_dict, batch.edge_index_dict), batch["item"]
    difference = out["item"][items.dst_pos_index] - out["item"][items.dst_neg_index]
    return (out["user"][batch["user"].src_index] * difference).sum(dim=1)


train_loader = loader_of(data[BUYS].time < FIRST_TEST_DAY, shuffle=True)
test_loader = loader_of(data[BUYS].time >= FIRST_TEST_DAY, shuffle=False)
margins(next(iter(train_loader)))  # The first layer learns its input sizes.
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(2):
    for batch in train_loader:
        loss = -F.logsigmoid(margins(batch)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}, loss: {loss.item():.3f}")

with torch.no_grad():
    print(f"test AUC: {(torch.cat([margins(batch) for batch in test_loader]) > 0).float().mean():.3f}")
