"""What a loader is asked to deliver, in terms that graphfeed and its peers share."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Workload:
    """The defaults are the reference workload, structure only."""

    graph: str = "reference"
    batch_size: int = 1024
    fanouts: tuple[int, ...] = (15, 10, 5)
    layout: str = "subgraph"
    features: str | None = None  # their dtype
    sampler: str = "uniform"
    temporal: bool = False
    task: str = "node"
    sources: int = 1
    trains: bool = False  # Whether a model takes a step on each batch.

    @property
    def is_typed(self) -> bool:
        return self.graph in ("typed", "relational")

    @property
    def stream_name(self) -> str:
        """The graph, and whatever differs from the defaults."""
        changed = [field.name for field in fields(self)[1:] if getattr(self, field.name) != field.default]
        words = [f"{name}-{getattr(self, name)}" for name in changed]
        return "-".join(re.findall(r"\w+", " ".join([self.graph, *words])))

    def stream_keys(self, tables: Path) -> dict[str, Any]:
        """graphfeed's stream file."""
        source = {"path": str(tables), "type": "buys"} if self.task == "link" else str(tables)
        # Each peer's own habit: PyG gathers the labels of all nodes, and DGL does not.
        columns = ["feat", "label"] if self.layout == "subgraph" else ["feat"]
        keys = {
            "sources": [source] * self.sources,
            "names": [f"source-{index}" for index in range(self.sources)],
            "schedule": [{"schedule_type": "const", "weights": [1] * self.sources}],
            "global_batch_size": self.batch_size,
            "fanouts": self.fanouts,
            "layout": self.layout,
            "node_columns": columns if self.features else [],
            "sampler": self.sampler,
            "temporal": self.temporal,
            "task": self.task,
        }
        if self.task == "link":
            keys["message_splits"] = ["message"]
        if self.graph == "relational":
            keys["sources"] = [{"path": str(tables), "type": "customer", "seeds": str(tables / "task")}]
            keys["temporal"] = {"inclusive": True}
        if self.features not in (None, "float32"):
            keys["feature_dtype"] = self.features
        return keys
