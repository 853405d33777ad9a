"""Trains on a scheduled mix of three graphs on several ranks. Kill it, run it again, and it goes on exactly.

torchrun --standalone --nproc-per-node 2 examples/distributed_mix.py FOLDER

FOLDER gets three toy graphs, the stream file mix.yaml and the checkpoint. Edit mix.yaml while it runs to change the
mix. To use your own graphs, put your own mix.yaml there first.
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.nn import GraphSAGE

import graphfeed
from toy_graph import CLASSES, write_toy_graph

STREAM = """\
sources: [./large, ./medium, ./small]
names: [large, medium, small]
schedule:
  - {schedule_type: const, weights: [8, 2, 0], steps: 50}
  - {schedule_type: changing, init_weights: [8, 2, 0], end_weights: [1, 1, 1]}
total_steps: 200
global_batch_size: 64
fanouts: [5, 5]
"""
SYNC_EVERY_STEPS = 20


def prepare(stream_file: Path) -> None:
    for seed, (name, nodes) in enumerate({"large": 2000, "medium": 1000, "small": 200}.items()):
        write_toy_graph(stream_file.parent / name, nodes, seed)
    stream_file.write_text(STREAM)


def train(loader: graphfeed.Loader, classes: int, checkpoint_file: Path, checkpoint_every: int) -> None:
    first_source = next(iter(loader.info["sources"].values()))
    _, features = first_source["node_types"]["node"]["columns"]["feat"]["shape"]
    model = DistributedDataParallel(GraphSAGE(features, hidden_channels=64, num_layers=2, out_channels=classes))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint_file.exists():
        # Rank 0's state of the loader serves every rank, also if their number has changed.
        for name, state in torch.load(checkpoint_file).items():
            parts[name].load_state_dict(state)

    for batch in loader:
        data = batch.to_pyg()
        loss = F.cross_entropy(model(data.x, data.edge_index)[: data.batch_size], data.y[: data.batch_size])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        if dist.get_rank() == 0:
            print(f"step {batch.step}: loss {loss.item():.6f}, seeds {batch.counts}", flush=True)
            if batch.step > 0 and batch.step % checkpoint_every == 0:
                draft = checkpoint_file.with_suffix(".draft")
                torch.save({name: part.state_dict() for name, part in parts.items()}, draft)
                draft.replace(checkpoint_file)
        if batch.step % SYNC_EVERY_STEPS == 0:
            loader.sync()  # Ranks on different daemons take an edit of the stream file here, together.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--classes", type=int, default=CLASSES)
    parser.add_argument("--checkpoint-every", type=int, default=100, metavar="STEPS")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    stream_file = args.folder / "mix.yaml"
    if dist.get_rank() == 0 and not stream_file.exists():
        prepare(stream_file)
    dist.barrier()
    # With `graphfeed serve FOLDER` running, Loader("mix") would do the same with one daemon for the whole host.
    with graphfeed.Loader.from_file(stream_file) as loader:
        train(loader, args.classes, args.folder / "checkpoint.pt", args.checkpoint_every)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
