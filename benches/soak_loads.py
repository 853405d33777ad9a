"""The soak's awkward trainers. Each load runs once for each call, and raises if the daemon handles it badly."""

import collections
import itertools
import mmap
import re
from pathlib import Path

import numpy as np

import graphfeed
import support

HUB_NODES, HUB_FEATURES, HUB_BATCH_SEEDS = 20_000, 128, 100
HOARDER = "hoarder"
FAR_STEP = 20_000
MAX_KEPT_ARRAYS = 500


class Loads:
    def __init__(self, root: Path, streams: Path) -> None:
        self._root = root
        self._kept: collections.deque[tuple[np.ndarray, list[int]]] = collections.deque(maxlen=MAX_KEPT_ARRAYS)
        self._far_frame: bytes | None = None
        self.all = [self.hub_batches, self.keep_arrays, self.write_again, self.seek_far, self.hoard]

        # Every node has one in-neighbour, and node 0 has them all.
        ids = np.arange(HUB_NODES)
        feat = ids.astype(np.float32).repeat(HUB_FEATURES).reshape(HUB_NODES, -1)
        support.write_table(root / "hub" / "nodes.parquet", id=ids, feat=feat)
        support.write_table(root / "hub" / "edges.parquet", src=np.r_[ids, ids[:-1]], dst=np.r_[0 * ids, ids[1:]])
        self._ring = {"edge_index": np.stack([ids, np.roll(ids, 1)]), "x": feat}
        graphfeed.write_graph(self._ring, root / "ring")
        for name in "hub", "ring":
            keys = {"names_weights": {name: 1}, "global_batch_size": HUB_BATCH_SEEDS, "fanouts": [-1]}
            support.write_stream(streams / f"{name}.yaml", data_root=root, **keys)

    def hub_batches(self, daemon: support.Daemon) -> None:
        with daemon.loader("hub", run="hub") as loader:
            hub_bytes = next(len(batch.frame) for batch in loader if len(batch.node_ids) == HUB_NODES)
            held_bytes = []
            # The next pass has a hub batch too, but not at both ends of this stretch.
            for _ in range(3):
                collections.deque(itertools.islice(loader, 40), maxlen=0)
                runs = [run for stream in daemon.status()["streams"] for run in stream["runs"]]
                held_bytes += [run["ranks"][0]["slot_bytes"] for run in runs if run["name"] == "hub"]
        assert min(held_bytes) < hub_bytes, f"slots have {min(held_bytes)} bytes long after a hub batch"

    def keep_arrays(self, daemon: support.Daemon) -> None:
        with daemon.loader("ring") as loader:
            self._kept.extend((batch.node_ids, batch.node_ids.tolist()) for batch in itertools.islice(loader, 50))
        assert all(array.tolist() == expected for array, expected in self._kept), "a kept array has changed"
        slots = re.findall(r"graphfeed-slot.*?^Rss: +(\d+) kB", Path("/proc/self/smaps").read_text(), re.S | re.M)
        held_bytes = 1024 * sum(map(int, slots))
        own_bytes = sum(array.nbytes + 2 * mmap.PAGESIZE for array, _ in self._kept)
        assert held_bytes <= own_bytes, f"{len(self._kept)} small arrays of closed loaders hold {held_bytes} bytes"

    def write_again(self, daemon: support.Daemon) -> None:
        graphfeed.write_graph(self._ring, self._root / "ring")
        with daemon.loader("ring") as loader:
            batch = next(loader)
            assert np.array_equal(batch.nodes["feat"][:, 0], batch.node_ids), "wrong features after write_graph"

    def seek_far(self, daemon: support.Daemon) -> None:
        with daemon.loader("ring") as loader:
            loader.seek(FAR_STEP)
            batch = next(loader)
            self._far_frame = self._far_frame or bytes(batch.frame)
            assert (batch.step, batch.frame) == (FAR_STEP, self._far_frame), "a far seek gave another batch"

    def hoard(self, daemon: support.Daemon) -> None:
        with daemon.loader("ring", run=HOARDER, global_batch_size=4000) as hoarder:
            kept: list[graphfeed.Batch] = []
            try:
                kept.extend(hoarder)
            except graphfeed.LimitError as error:
                assert f"keeps {len(kept)} batches" in str(error) and "by this run" in str(error), error
            with daemon.loader("ring", global_batch_size=4000) as neighbour:
                assert [batch.step for batch in itertools.islice(neighbour, 5)] == list(range(5))
            kept.clear()
