"""Trains with PyTorch Lightning, whose checkpoints hold the loader's state. A second run resumes the first.

python examples/lightning_training.py FOLDER --max-steps 30
python examples/lightning_training.py FOLDER --max-steps 60

FOLDER gets a toy graph, the stream file stream.yaml and the checkpoint.
"""

import argparse
from pathlib import Path

import lightning
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import ModelCheckpoint
from torch_geometric.nn import GraphSAGE

import graphfeed
from toy_graph import CLASSES, FEATURES, write_toy_graph

STREAM = """\
sources: [./toy]
names: [toy]
global_batch_size: 64
fanouts: [10, 10]
"""


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = GraphSAGE(FEATURES, hidden_channels=64, num_layers=2, out_channels=CLASSES)

    def training_step(self, batch: graphfeed.Batch) -> torch.Tensor:
        data = batch.to_pyg().to(self.device)
        loss = F.cross_entropy(self.model(data.x, data.edge_index)[: data.batch_size], data.y[: data.batch_size])
        self.print(f"epoch {self.current_epoch}, step {self.global_step}, batch {batch.step}: loss {loss.item():.6f}")
        return loss

    def validation_step(self, batch: graphfeed.Batch) -> None:
        data = batch.to_pyg().to(self.device)
        if data.batch_size:  # A rank's share of the last step may be empty.
            is_right = (self.model(data.x, data.edge_index).argmax(dim=1) == data.y)[: data.batch_size]
            self.log("val_accuracy", is_right.float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


def train(folder: Path, save_every_steps: int | None = 10, **limits: int) -> None:
    stream_file, checkpoint_file = folder / "stream.yaml", folder / "checkpoint.ckpt"
    if not stream_file.exists():
        write_toy_graph(folder / "toy")
        stream_file.write_text(STREAM)
    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        **limits,
        callbacks=ModelCheckpoint(
            folder, checkpoint_file.stem, every_n_train_steps=save_every_steps, enable_version_counter=False
        ),
        devices=1,
        logger=False,
        enable_progress_bar=False,
    )
    with (
        graphfeed.Loader.from_file(stream_file, steps_per_epoch=20) as training,
        training.derive(split="val", mode="eval") as validation,
    ):
        trainer.fit(Classifier(), training, validation, ckpt_path=checkpoint_file if checkpoint_file.exists() else None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--max-steps", type=int, default=60)
    args = parser.parse_args()
    train(args.folder, max_steps=args.max_steps)
