"""Learns node embeddings with no labels, by telling edges from random pairs, and then classifies nodes by them.

python examples/pyg/unsupervised.py
"""

import torch
import torch.nn.functional as F
from torch_geometric.nn import GraphSAGE

from graphfeed.pyg import LinkNeighborLoader
from toy_data import CLASSES, citations

torch.manual_seed(0)
data = citations()
loader = LinkNeighborLoader(data, [10, 5], batch_size=512, shuffle=True, neg_sampling_ratio=1.0)
model = GraphSAGE(data.num_features, hidden_channels=32, num_layers=2)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(2):
    for batch in loader:
        senders, receivers = model(batch.x, batch.edge_index)[batch.edge_label_index]
        loss = F.binary_cross_entropy_with_logits((senders * receivers).sum(dim=1), batch.edge_label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}, loss: {loss.item():.3f}")

# Each node gets the class whose training nodes lie nearest on average.
embeddings = model(data.x, data.edge_index).detach()
centres = torch.stack([embeddings[data.train_mask & (data.y == label)].mean(dim=0) for label in range(CLASSES)])
is_right = torch.cdist(embeddings, centres).argmin(dim=1) == data.y
print(f"test accuracy: {is_right[data.test_mask].float().mean():.3f}")
