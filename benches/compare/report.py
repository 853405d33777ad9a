"""Puts a run's results into docs/performance.md, its chart, and the README's headline.

python benches/compare/report.py target/compare/results.json

Of several files, each replaces the suites that it has in those before it.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import chart

Results = dict[str, Any]


def _rows(results: Results, having: str) -> list[dict[str, Any]]:
    return [row for rows in results["suites"].values() for row in rows if having in row]


def unfair_races(results: Results) -> list[str]:
    return [race["name"] for race in _rows(results, "ratio") if not race["is_fair"]]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _target(text: str, is_met: bool) -> str:
    return text if is_met else f"{text}, **missed**"


def _conditions(results: Results) -> str:
    conditions = results["conditions"]
    versions = ", ".join(f"{package} {version}" for package, version in results["versions"].items())
    return (
        f"Measured on {conditions['cores']} cores ({conditions['processor']}) with "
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
    races = _rows(results, "ratio")
    rates = ["Comparison", "Ratio", "Target", "Batches a second (range)", "The baseline's", "Baseline"]
    sizes = ["Mean size of a batch", "Nodes", "The baseline's", "Edges", "The baseline's"]
    parts = [
        _conditions(results),
        _table(rates, [_race_row(race) for race in races]),
        _table(["Figure", "Measured", "Target"], [_figure_row(figure) for figure in _rows(results, "value")]),
        _table(sizes, [_size_row(race) for race in races]),
    ]
    return "\n".join(filter(None, parts))


def headline(results: Results) -> str:
    def row(suite: str, peer: str) -> list[list[str]]:
        ratios = [f"{race['ratio']:.1f} times" for race in results["suites"].get(suite, [])]
        return [[f"`layout: {suite}` over {peer}", *ratios]] if ratios else []

    rows = row("subgraph", "PyG") + row("blocks", "the faster of DGL and GraphBolt")
    return _table(["Batches a second", "Structure only", "With float32 features"], rows)


def _fill(page: Path, text: str) -> None:
    """Replaces what stands between the page's two marks."""
    between = r"(?<=<!-- results: start -->\n).*?(?=<!-- results: end -->)"
    filled, count = re.subn(between, lambda _: f"\n{text}\n", page.read_text(), flags=re.DOTALL)
    if count != 1:
        raise SystemExit(f"{page} needs the lines <!-- results: start --> and <!-- results: end -->, once each")
    page.write_text(filled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--project", type=Path, default=Path(__file__).resolve().parents[2])
    args = parser.parse_args()
    results, *later = (json.loads(file.read_text()) for file in args.results)
    for other in later:
        if other["conditions"] != results["conditions"]:
            parser.error(f"the runs' conditions differ: {results['conditions']} and {other['conditions']}")
        results["suites"] |= other["suites"]
        results["versions"] |= other["versions"]
    if unfair := unfair_races(results):
        parser.error(f"the two sides' batches differ in size, so these ratios mean nothing: {unfair}")

    bars = [
        chart.Bar(race["name"], race["baseline"]["library"], race["ratio"], race["target"])
        for race in _rows(results, "ratio")
        if race["baseline"]["library"] != "graphfeed"
    ]
    if not bars:
        parser.error("the results have no comparison with a peer")
    docs = args.project / "docs"
    (docs / "performance.svg").write_text(chart.svg(bars))
    picture = "![graphfeed's batches a second, as multiples of each peer's](performance.svg)"
    _fill(docs / "performance.md", f"{picture}\n\n{markdown(results)}")
    _fill(args.project / "README.md", headline(results))


if __name__ == "__main__":
    main()
