"""Trains GraphSAGE on several ranks, each with its share of the training nodes.

torchrun --standalone --nproc-per-node 2 examples/pyg/ddp.py
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DistributedSampler
from torch_geometric.nn import GraphSAGE

from graphfeed.pyg import NeighborLoader
from toy_data import CLASSES, citations

dist.init_process_group("gloo")
torch.manual_seed(0)
data = citations()
torch.manual_seed(1 + dist.get_rank())

train_nodes = data.train_mask.nonzero().flatten()
share = DistributedSampler(train_nodes)
train_loader = NeighborLoader(data, [10, 5], input_nodes=train_nodes, batch_size=32, sampler=share)
test_nodes = data.test_mask.nonzero().flatten()[dist.get_rank() :: dist.get_world_size()]
test_loader = NeighborLoader(data, [-1, -1], input_nodes=test_nodes, batch_size=256)

model = DistributedDataParallel(GraphSAGE(data.num_features, hidden_channels=32, num_layers=2, out_channels=CLASSES))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(3):
    share.set_epoch(epoch)
    for batch in train_loader:
        out = model(batch.x, batch.edge_index)[: batch.batch_size]
        loss = F.cross_entropy(out, batch.y[: batch.batch_size])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

right_count = torch.tensor(0)
with torch.no_grad():
    for batch in test_loader:
        right_count += (model.module(batch.x, batch.edge_index).argmax(dim=1) == batch.y)[: batch.batch_size].sum()
dist.all_reduce(right_count)
if dist.get_rank() == 0:
    print(f"test accuracy: {right_count / data.test_mask.sum():.3f}")
dist.destroy_process_group()
