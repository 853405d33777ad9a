"""Puts a run's results into docs/performance.md, its chart, and the README's headline.

python benches/compare/report.py target/compare/results.json
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import chart

Results = dict[str, Any]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _target(text: str, is_met: bool) -> str:
    return text if is_met else f"{text}, **missed**"


def _conditions(conditions: dict[str, Any]) -> str:
    versions = ", ".join(f"{package} {version}" for package, version in conditions["versions"].items())
    return (
        f"Measured on {conditions['cores']} cores of an {conditions['processor']} with "
        f"{conditions['memory_bytes'] / 2**30:.0f} GiB of memory, at scale {conditions['scale']:g}.\n"
        f"Each rate is the median of {conditions['repeats']} measurements of at least {conditions['seconds']:g} s.\n"
        f"Versions: {versions}.\n"
    )


def _rate(side: dict[str, Any]) -> str:
    rates = [window["batches"] / window["seconds"] for window in side["windows"]]
    return f"{_number(side['batches_per_s'])} ({_number(min(rates))} to {_number(max(rates))})"


def _race_row(race: dict[str, Any]) -> list[str]:
    ours, baseline = race["ours"], race["baseline"]
    target = _target(f"{race['target']:.2g}", race["ratio"] >= race["target"])
    return [race["name"], f"**{_number(race['ratio'])}**", target, _rate(ours), _rate(baseline), baseline["setting"]]


def _size_row(race: dict[str, Any]) -> list[str]:
    sizes = (f"{race[side][size]:,.0f}" for size in ("nodes", "edges") for side in ("ours", "baseline"))
    return [race["name"], *sizes]


def _figure_row(figure: dict[str, Any]) -> list[str]:
    value, unit, limit = figure["value"], figure["unit"], figure["at_most"]
    target = "" if limit is None else _target(f"under {limit} {unit}", value < limit)
    return [figure["name"], f"**{_number(value)} {unit}**", target]


def markdown(results: Results) -> str:
    races = results["races"]
    rates = ["Comparison", "Ratio", "Target", "Batches a second (range)", "The baseline's", "Baseline"]
    sizes = ["Mean size of a batch", "Nodes", "The baseline's", "Edges", "The baseline's"]
    parts = [
        _conditions(results["conditions"]),
        _table(rates, [_race_row(race) for race in races]),
        _table(["Figure", "Measured", "Target"], [_figure_row(figure) for figure in results["figures"]]),
        _table(sizes, [_size_row(race) for race in races]),
    ]
    return "\n".join(filter(None, parts))


def headline(results: Results) -> str:
    def row(suite: str, peer: str) -> list[list[str]]:
        ratios = [f"{race['ratio']:.1f} times" for race in results["races"] if race["suite"] == suite]
        return [[f"`layout: {suite}` over {peer}", *ratios]] if ratios else []

    rows = row("subgraph", "PyG") + row("blocks", "the faster of DGL and GraphBolt")
    return _table(["Batches a second", "Structure only", "With float32 features"], rows)


def _fill(page: Path, name: str, text: str) -> None:
    """Replaces what stands between the page's two comments of that name."""
    between = rf"(?<=<!-- {name}: start -->\n).*?(?=<!-- {name}: end -->)"
    filled, count = re.subn(between, lambda _: f"\n{text}\n", page.read_text(), flags=re.DOTALL)
    if count != 1:
        raise SystemExit(f"{page} needs the lines <!-- {name}: start --> and <!-- {name}: end -->, once each")
    page.write_text(filled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--project", type=Path, default=Path(__file__).resolve().parents[2])
    args = parser.parse_args()
    results, docs = json.loads(args.results.read_text()), args.project / "docs"

    bars = [
        chart.Bar(race["name"], race["baseline"]["library"], race["ratio"], race["target"])
        for race in results["races"]
        if race["baseline"]["library"] != "graphfeed"
    ]
    if not bars:
        parser.error(f"{args.results} has no comparison with a peer")
    (docs / "performance.svg").write_text(chart.svg(bars))
    picture = "![graphfeed's batches a second, as multiples of each peer's](performance.svg)"
    _fill(docs / "performance.md", "results", f"{picture}\n\n{markdown(results)}")
    _fill(args.project / "README.md", "headline", headline(results))


if __name__ == "__main__":
    main()
