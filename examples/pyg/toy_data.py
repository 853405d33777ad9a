"""Small PyG graphs that a GNN can learn, so that the examples need no download."""

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import RandomNodeSplit, ToUndirected

CLASSES = 4


def pairs_within_classes(sender_count: int, receiver_count: int, count: int) -> torch.Tensor:
    """A node's class is its number modulo `CLASSES`, and nine in ten pairs join nodes of one class."""
    senders = torch.randint(sender_count, (count,))
    receivers = torch.randint(receiver_count // CLASSES, (count,)) * CLASSES + senders % CLASSES
    strays = torch.randint(receiver_count, (count,))
    return torch.stack([senders, torch.where(torch.rand(count) < 0.9, receivers, strays)])


def noisy_features(count: int) -> torch.Tensor:
    """By themselves they give a node's class a little more than half of the time."""
    return torch.eye(CLASSES, 16)[torch.arange(count) % CLASSES] + torch.randn(count, 16)


def citations(papers: int = 1000) -> Data:
    edge_index = pairs_within_classes(papers, papers, 5 * papers)
    data = Data(x=noisy_features(papers), y=torch.arange(papers) % CLASSES, edge_index=edge_index)
    return RandomNodeSplit(num_val=0.2, num_test=0.2)(ToUndirected()(data))


def authors_and_papers(authors: int = 600, papers: int = 1000) -> HeteroData:
    data = HeteroData()
    data["author"].x = noisy_features(authors)
    data["paper"].x, data["paper"].y = noisy_features(papers), torch.arange(papers) % CLASSES
    data["author", "writes", "paper"].edge_index = pairs_within_classes(authors, papers, 5 * papers)
    data["paper", "cites", "paper"].edge_index = pairs_within_classes(papers, papers, 3 * papers)
    return RandomNodeSplit(num_val=0.2, num_test=0.2)(ToUndirected()(data))


def purchases(users: int = 200, items: int = 200, count: int = 4000) -> HeteroData:
    """Only a user's earlier purchases tell which class of items they like."""
    data = HeteroData()
    data["user"].x, data["item"].x = torch.ones(users, 1), noisy_features(items)
    data["user", "buys", "item"].edge_index = pairs_within_classes(users, items, count)
    data["user", "buys", "item"].time = torch.randint(365, (count,))
    return ToUndirected()(data)
