"""The text of a written graph.yaml."""

import json
from collections.abc import Sequence


def describe(nodes: Sequence[dict[str, str]], edges: Sequence[dict[str, str]], graphs: str | None = None) -> str:
    lines = ["nodes:", *map(_line, nodes), "edges:" if edges else "edges: []", *map(_line, edges)]
    if graphs is not None:
        lines.append(f"graphs: {json.dumps(graphs)}")
    return "\n".join(lines) + "\n"


def _line(entry: dict[str, str]) -> str:
    return f"  - {json.dumps(entry, ensure_ascii=False)}"


def tables_if_unedited(text: str, header: str, suffix: str, may_have_reverse: bool) -> set[str] | None:
    """The tables that a graph.yaml with no checksum lists, if it has just the form in which it was written."""
    try:
        entries = [json.loads(line[4:]) for line in text.split("\n") if line.startswith("  - ")]
        types = [entry["type"] for entry in entries if "from" not in entry]
        nodes = [{"type": name, "files": f"nodes-{index}{suffix}"} for index, name in enumerate(types)]
        edges = []
        for index, entry in enumerate(entries[len(nodes) :]):
            if entry["from"] not in types or entry["to"] not in types:
                return None
            edges.append({key: entry[key] for key in ("type", "from", "to")} | {"files": f"edges-{index}{suffix}"})
            if may_have_reverse and "reverse" in entry:
                edges[-1]["reverse"] = entry["reverse"]
    except (ValueError, LookupError, TypeError):
        return None
    return {entry["files"] for entry in nodes + edges} if text == header + describe(nodes, edges) else None
