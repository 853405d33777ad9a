"""The suite in which a model trains on the batches."""

from collections.abc import Iterator

import numpy as np
from lab import CORES, Lab
from libraries import PYG, PYG_MAIN_GATHERS, READY, TO_PYG, is_peer
from processes import Trainer
from races import Race, Row, Setting, Side, Track, Window, run_races
from workload import Workload


class TrainingTrack(Track):
    """A step takes seconds, so there are few."""

    FEWEST_SEEDS, FEWEST_TRIAL_BATCHES = 4096, 2
    SIZE_TOLERANCE = 0.03  # The mean of so few batches varies more.

    def _settings(self, side: Side) -> list[Setting]:
        if not is_peer(side.libraries[0]):
            return super()._settings(side)
        # Beside a model, even one worker can help. With none, the libraries are the same.
        counts = sorted({1, max(CORES // 2, 1), CORES})
        return [Setting(PYG, 0), *(Setting(library, count) for library in side.libraries for count in counts)]

    def _take(self, trainer: Trainer, workers: int, seconds: float, batches: int) -> Window:
        # A loader fills its queue during the step that opens it. From then on it makes one batch in each step.
        return trainer.call("take", seconds=seconds, batches=batches)


def training(lab: Lab) -> Iterator[Row]:
    workload = Workload(features="float32", trains=True)
    ours = Side(workload, (TO_PYG,))
    rows = run_races(
        lab,
        Race("Training GraphSAGE", ours, Side(workload, (PYG, PYG_MAIN_GATHERS)), None),
        Race("Training GraphSAGE, over having no loader", ours, Side(workload, (READY,)), None),
        track_type=TrainingTrack,
    )
    epoch_steps = len(np.load(lab.graphs.arrays(workload.graph) / "seeds.npy")) // workload.batch_size
    for row in rows:
        yield row | {"epoch_steps": epoch_steps}
