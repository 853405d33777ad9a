"""Makes the benchmark's graphs: as Parquet tables for graphfeed, and as sorted arrays for the peers.

The reference graph has the dimensions of ogbn-products. Its degrees are heavy-tailed, most edges stay inside a
community, and a node's id tells neither, so no sampler gets locality for free.
"""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

NODES, LINKS, SEEDS = 2_449_029, 61_859_140, 196_615  # Each link is an edge in both directions.
FEATURES, CLASSES = 100, 47
COMMUNITY_NODES, SHARE_INSIDE = 2_000, 0.8
LINKS_PER_PART, NODES_PER_PART = 4_000_000, 250_000
END_OF_TIME = 10**9
SMALLEST_SCALE = 0.01  # Below it there are too few seeds for a batch.

# The reference's nodes with fewer edges and more features, so that the features are nearly all of its bytes.
WIDE_LINKS, WIDE_FEATURES, WIDE_NODES_PER_PART = 5 * NODES, 544, 50_000
WIDE_FEATURE_BYTES = 4 * WIDE_FEATURES * NODES

# A shop's tables with their rows, and each foreign key as the table that has it and the one that it points to.
RELATIONAL_ROWS = {"customer": 100_000, "product": 20_000, "order": 3_000_000, "line": 9_000_000, "review": 1_000_000}
FOREIGN_KEYS = [
    ("order", "customer"),
    ("line", "order"),
    ("line", "product"),
    ("review", "customer"),
    ("review", "product"),
]
TASK_ROWS_PER_CUSTOMER = 8

Arrays = dict[str, np.ndarray]


class Graphs:
    """Each graph is made under `folder` when it is first asked for, and kept."""

    def __init__(self, folder: Path, scale: float) -> None:
        self._folder = folder
        quarter, tenth = (max(scale / part, SMALLEST_SCALE) for part in (4, 10))
        self._recipes = {
            "reference": (partial(_write_reference, scale=scale), _reference_arrays),
            "quarter": (partial(_write_reference, scale=quarter), _reference_arrays),
            "timed": (partial(_write_timed, scale=tenth), _timed_arrays),
            "typed": (partial(_write_typed, scale=tenth), _typed_arrays),
            "relational": (partial(_write_relational, scale=scale), _relational_arrays),
            "wide": (partial(_write_wide, scale=scale), _wide_arrays),
        }

    def tables(self, name: str) -> Path:
        write, _ = self._recipes[name]
        return _made_once(self._folder / name, write)

    def arrays(self, name: str) -> Path:
        """A folder of .npy files."""
        tables, (_, convert) = self.tables(name), self._recipes[name]

        def write(out: Path) -> None:
            for array_name, values in convert(tables).items():
                np.save(out / array_name, values)

        return _made_once(self._folder / f"{name}-arrays", write)


def _made_once(folder: Path, write: Callable[[Path], None]) -> Path:
    if not folder.exists():
        print(f"making {folder}", flush=True)
        draft = folder.with_name(f"{folder.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        write(draft)
        draft.rename(folder)
    return folder


def _write_part(table_folder: Path, part: int, **columns: np.ndarray | pa.Array) -> None:
    table_folder.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), table_folder / f"part-{part:05}.parquet", use_dictionary=["split"])


def _random_edges(random: np.random.Generator, ids: np.ndarray, links: int) -> Iterator[Arrays]:
    """`ids` lists the nodes community by community. A node owns a stretch of a line, as long as it is popular."""
    bounds = np.append(0.0, np.cumsum(random.lognormal(0.0, 1.2, len(ids))))

    def owners(points: np.ndarray) -> np.ndarray:
        return np.minimum(np.searchsorted(bounds, points, side="right") - 1, len(ids) - 1)

    for done in range(0, links, LINKS_PER_PART):
        count = min(LINKS_PER_PART, links - done)
        one = owners(np.sort(random.random(count)) * bounds[-1])
        community = one - one % COMMUNITY_NODES
        stays_inside = random.random(count) < SHARE_INSIDE
        low = np.where(stays_inside, bounds[community], 0.0)
        high = np.where(stays_inside, bounds[np.minimum(community + COMMUNITY_NODES, len(ids))], bounds[-1])
        other = owners(low + random.random(count) * (high - low))
        order = random.permutation(2 * count)
        yield {"src": ids[np.append(one, other)[order]], "dst": ids[np.append(other, one)[order]]}


def _random_split(random: np.random.Generator, rows: int, seeds: int) -> np.ndarray:
    split = np.full(rows, "test", dtype="U5")
    split[random.choice(rows, seeds, replace=False)] = "train"
    return split


def _write_reference(out: Path, scale: float) -> None:
    random = np.random.default_rng(0)
    ids = random.permutation(round(NODES * scale))
    for part, edges in enumerate(_random_edges(random, ids, round(LINKS * scale))):
        _write_part(out / "edges", part, **edges)

    label = np.argsort(ids) // COMMUNITY_NODES % CLASSES
    split = _random_split(random, len(ids), round(SEEDS * scale))
    centres = 0.1 * random.standard_normal((CLASSES, FEATURES), np.float32)
    for part, first in enumerate(range(0, len(ids), NODES_PER_PART)):
        rows = np.arange(first, min(first + NODES_PER_PART, len(ids)))
        values = centres[label[rows]] + random.standard_normal((len(rows), FEATURES), np.float32)
        feat = pa.FixedSizeListArray.from_arrays(values.ravel(), FEATURES)
        _write_part(out / "nodes", part, id=rows, feat=feat, label=label[rows], split=split[rows])


def _write_wide(out: Path, scale: float) -> None:
    """All nodes have the same features, so that the tables take little disk. Neither side's own copy is compressed."""
    random = np.random.default_rng(4)
    ids = random.permutation(round(NODES * scale))
    for part, edges in enumerate(_random_edges(random, ids, round(WIDE_LINKS * scale))):
        _write_part(out / "edges", part, **edges)
    (out / "nodes").mkdir()
    for part, first in enumerate(range(0, len(ids), WIDE_NODES_PER_PART)):
        rows = np.arange(first, min(first + WIDE_NODES_PER_PART, len(ids)))
        feat = pa.FixedSizeListArray.from_arrays(np.tile(_wide_row(), len(rows)), WIDE_FEATURES)
        table = pa.table({"id": rows, "feat": feat, "label": rows % CLASSES})
        pq.write_table(table, out / "nodes" / f"part-{part:05}.parquet", use_dictionary=False, compression="zstd")


def _wide_row() -> np.ndarray:
    return np.arange(WIDE_FEATURES, dtype=np.float32)


def _write_timed(out: Path, scale: float) -> None:
    """The reference graph's shape with no features. Edges have a weight and a time, and seeds a time."""
    random = np.random.default_rng(1)
    ids = random.permutation(round(NODES * scale))
    for part, edges in enumerate(_random_edges(random, ids, round(LINKS * scale))):
        count = len(edges["src"])
        weight = random.lognormal(0.0, 1.0, count).astype(np.float32)
        _write_part(out / "edges", part, **edges, weight=weight, time=random.integers(END_OF_TIME, size=count))
    split = _random_split(random, len(ids), len(ids) // 2)
    _write_part(out / "nodes", 0, id=np.sort(ids), split=split, time=random.integers(END_OF_TIME, size=len(ids)))


def _write_typed(out: Path, scale: float) -> None:
    """Users buy items. A tenth of the purchases are the seeds, and the others carry messages both ways."""
    random = np.random.default_rng(2)
    ids = random.permutation(round(NODES * scale))
    for part, edges in enumerate(_random_edges(random, ids, round(LINKS * scale / 2))):
        split = np.where(random.random(len(edges["src"])) < 0.1, "train", "message")
        _write_part(out / "edges", part, **edges, split=split)
    _write_part(out / "nodes", 0, id=np.sort(ids))
    description = {
        "nodes": [{"type": "user", "files": "nodes"}, {"type": "item", "files": "nodes"}],
        "edges": [{"type": "buys", "from": "user", "to": "item", "files": "edges", "reverse": "bought_by"}],
    }
    (out / "graph.yaml").write_text(json.dumps(description))


def _write_relational(out: Path, scale: float) -> None:
    """Orders and reviews have times, and a line has its order's. The seeds are a table of customers and late times."""
    random = np.random.default_rng(3)
    counts = {name: round(rows * scale) for name, rows in RELATIONAL_ROWS.items()}
    tables = {name: {"id": np.arange(count)} for name, count in counts.items()}
    for table, target in FOREIGN_KEYS:
        popularity = random.lognormal(0.0, 0.5 if target == "order" else 1.2, counts[target])
        tables[table][target] = random.choice(counts[target], counts[table], p=popularity / popularity.sum())
    for name in ("order", "review"):
        tables[name]["time"] = random.integers(END_OF_TIME, size=counts[name])
    tables["line"]["time"] = tables["order"]["time"][tables["line"]["order"]]
    customers = np.tile(tables["customer"]["id"], TASK_ROWS_PER_CUSTOMER)
    times = random.integers(END_OF_TIME // 2, END_OF_TIME, len(customers))
    tables["task"] = {"id": customers, "time": times, "label": random.integers(2, size=len(customers))}
    for name, columns in tables.items():
        _write_part(out / name, 0, **columns)
    edges = [
        {"type": f"{table}_{target}", "reverse": f"{target}_{table}", "from": table, "to": target}
        | {"files": f"{table}-{target}"}
        for table, target in FOREIGN_KEYS
    ]
    # Tables of their own, with no `time`, so that each edge has its sender's as in PyG.
    for table, target in FOREIGN_KEYS:
        _write_part(out / f"{table}-{target}", 0, src=tables[table]["id"], dst=tables[table][target])
    (out / "graph.yaml").write_text(json.dumps({"nodes": [{"type": name} for name in counts], "edges": edges}))


def _read(table_folder: Path, columns: list[str] | None = None) -> Arrays:
    def to_numpy(column: pa.ChunkedArray) -> np.ndarray:
        if pa.types.is_fixed_size_list(column.type):
            return column.combine_chunks().flatten().to_numpy().reshape(len(column), -1)
        return column.to_numpy()

    table = pq.read_table(table_folder, columns=columns)
    return {name: to_numpy(table[name]) for name in table.column_names}


def _offsets(receivers: np.ndarray, node_count: int) -> np.ndarray:
    return np.append(0, np.cumsum(np.bincount(receivers, minlength=node_count)))


def _edges_by_receiver(tables: Path, node_count: int) -> Arrays:
    parts = map(_read, sorted((tables / "edges").iterdir()))
    pairs = np.concatenate([part["dst"] << 32 | part["src"] for part in parts])
    pairs.sort()
    indptr = np.searchsorted(pairs, np.arange(node_count + 1) << 32)
    pairs &= 0xFFFF_FFFF
    return {"indptr": indptr, "indices": pairs}


def _reference_arrays(tables: Path) -> Arrays:
    nodes = _read(tables / "nodes")
    columns = {"seeds": np.flatnonzero(nodes["split"] == "train"), "feat": nodes["feat"], "label": nodes["label"]}
    return _edges_by_receiver(tables, len(nodes["id"])) | columns


def _wide_arrays(tables: Path) -> Arrays:
    nodes = _read(tables / "nodes", ["id", "label"])
    # This view takes no memory, and is saved in full.
    feat = np.broadcast_to(_wide_row(), (len(nodes["id"]), WIDE_FEATURES))
    return _edges_by_receiver(tables, len(feat)) | {"seeds": nodes["id"], "feat": feat, "label": nodes["label"]}


def _timed_arrays(tables: Path) -> Arrays:
    nodes, edges = _read(tables / "nodes"), _read(tables / "edges")
    order = np.argsort(edges["dst"] * END_OF_TIME + edges["time"])
    seeds = np.flatnonzero(nodes["split"] == "train")
    return {
        "indptr": _offsets(edges["dst"], len(nodes["id"])),
        "indices": edges["src"][order],
        "weight": edges["weight"][order],
        "time": edges["time"][order],
        "seeds": seeds,
        "seed_time": nodes["time"][seeds],
    }


def _typed_arrays(tables: Path) -> Arrays:
    node_count, edges = len(_read(tables / "nodes")["id"]), _read(tables / "edges")
    ends = np.stack([edges["src"], edges["dst"]])
    users, items = ends[:, edges["split"] == "message"]
    arrays = {"seeds": ends[:, edges["split"] == "train"]}
    for name, senders, receivers in (("buys", users, items), ("bought_by", items, users)):
        arrays[f"{name}_indptr"] = _offsets(receivers, node_count)
        arrays[f"{name}_indices"] = np.sort(receivers << 32 | senders) & 0xFFFF_FFFF
    return arrays


def _relational_arrays(tables: Path) -> Arrays:
    columns, task = {name: _read(tables / name) for name in RELATIONAL_ROWS}, _read(tables / "task")
    arrays = {"seeds": task["id"], "seed_time": task["time"]}
    arrays |= {f"{name}_time": table["time"] for name, table in columns.items() if "time" in table}
    for table, target in FOREIGN_KEYS:
        rows, keys = columns[table]["id"], columns[table][target]
        order = np.lexsort([columns[table]["time"], keys])
        arrays[f"{table}_{target}_indptr"] = _offsets(keys, len(columns[target]["id"]))
        arrays[f"{table}_{target}_indices"] = rows[order]
        arrays[f"{target}_{table}_indptr"], arrays[f"{target}_{table}_indices"] = np.arange(len(rows) + 1), keys
    return arrays
