"""Puts a run's results into docs/performance.md, its chart, and the README's headline.

python benches/compare/report.py target/compare/results.json

Of several files, each replaces the suites that it has in those before it.
"""

import argparse
import csv
import json
import re
from pathlib import Path
from typing import Any

import chart
from libraries import RELEASE, is_peer

Results = dict[str, Any]
EARLIER_RATIOS = Path(__file__).with_name("processors.csv")
HEADLINE_RACES = {
    "`layout: subgraph` over PyG": ("Subgraph, structure only", "Subgraph, with features"),
    "`layout: blocks` over the faster of DGL and GraphBolt": ("Blocks, structure only", "Blocks, with features"),
}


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
    has_release = RELEASE.lower() in results["versions"]
    return (
        f"Measured on {conditions['cores']} cores ({conditions['processor']}) with "
        f"{conditions['memory_bytes'] / 2**30:.0f} GiB of memory, at scale {conditions['scale']:g}.\n"
        f"Each rate is the median of {conditions['repeats']} measurements of at least {conditions['seconds']:g} s.\n"
        f"Versions: {versions}.\n"
    ) + ("" if has_release else "The comparisons with the last release are left out, for want of `--release`.\n")


def _rate(side: dict[str, Any]) -> str:
    rates = [window["batches"] / window["seconds"] for window in side["windows"]]
    return f"{_number(side['batches_per_s'])} ({_number(min(rates))} to {_number(max(rates))})"


def _race_row(race: dict[str, Any]) -> list[str]:
    ours, baseline = race["ours"], race["baseline"]
    target = "" if race["target"] is None else _target(f"{race['target']:g}", race["ratio"] >= race["target"])
    return [race["name"], f"**{_number(race['ratio'])}**", target, _rate(ours), _rate(baseline), baseline["setting"]]


def _size_row(race: dict[str, Any]) -> list[str]:
    sizes = (f"{race[side][size]:,.0f}" for size in ("nodes", "edges") for side in ("ours", "baseline"))
    return [race["name"], *sizes]


def _figure_row(figure: dict[str, Any]) -> list[str]:
    value, unit, limit = figure["value"], figure["unit"], figure["at_most"]
    target = "" if limit is None else _target(f"under {limit} {unit}", value < limit)
    return [figure["name"], f"**{_number(value)} {unit}**", target]


def _training(results: Results) -> str:
    if "training" not in results["suites"]:
        return ""
    over_pyg, over_ready = results["suites"]["training"]
    steps, conditions = over_pyg["epoch_steps"], results["conditions"]
    sides = {
        "PyG's `NeighborLoader` at its best": over_pyg["baseline"],
        "graphfeed, through `to_pyg()`": over_pyg["ours"],
        "No loader: batches that are already there": over_ready["baseline"],
    }

    def epoch_cell(side: dict[str, Any]) -> str:
        seconds = [steps * window["seconds"] / window["batches"] for window in side["windows"]]
        return f"{_number(steps / side['batches_per_s'])} ({_number(min(seconds))} to {_number(max(seconds))})"

    timed_steps = min(sum(window["batches"] for window in side["windows"]) for side in sides.values())
    best_ratio = over_ready["baseline"]["batches_per_s"] / over_pyg["baseline"]["batches_per_s"]
    rows = [[name, epoch_cell(side)] for name, side in sides.items()]
    return (
        f"{_table(['Training GraphSAGE on the CPU', 'Seconds an epoch (range)'], rows)}\n"
        f"Training runs at **{over_pyg['ratio']:.2f} times** its speed with PyG's loader, and with no loader at all at "
        f"{best_ratio:.2f} times:\na loader saves only the time that the model does not take. Each figure is of at "
        f"least {timed_steps} steps on {conditions['cores']} cores\n({conditions['processor']}), scaled to the "
        f"epoch's {steps}.\n"
    )


def _ratios_by_processor(results: Results) -> dict[str, dict[str, float]]:
    """The headline's ratios in this run and in the earlier ones. Smaller graphs' cannot be set beside those."""
    with EARLIER_RATIOS.open() as file:
        rows = {row.pop("Processor"): row for row in csv.DictReader(file)}
    ratios = {
        f"{name} (an earlier release)": {race: float(text) for race, text in row.items()} for name, row in rows.items()
    }
    if results["conditions"]["scale"] != 1:
        return ratios
    measured = {race["name"]: race["ratio"] for race in _rows(results, "ratio")}
    return {f"{results['conditions']['processor']} (this run)": measured} | ratios


def _processors(results: Results) -> str:
    races = [race for pair in HEADLINE_RACES.values() for race in pair]
    rows = [
        [processor, *(f"{ratios[race]:.1f}" if race in ratios else "not measured" for race in races)]
        for processor, ratios in _ratios_by_processor(results).items()
    ]
    return _table(["Ratios to the peers, by processor", *races], rows)


def markdown(results: Results) -> str:
    races = _rows(results, "ratio")
    rates = ["Comparison", "Ratio", "Target", "Batches a second (range)", "The baseline's", "Baseline"]
    sizes = ["Mean size of a batch", "Nodes", "The baseline's", "Edges", "The baseline's"]
    parts = [
        _conditions(results),
        _training(results),
        _table(rates, [_race_row(race) for race in races]),
        _table(["Figure", "Measured", "Target"], [_figure_row(figure) for figure in _rows(results, "value")]),
        _table(sizes, [_size_row(race) for race in races]),
    ]
    return "\n".join(filter(None, parts))


def headline(results: Results) -> str:
    runs = _ratios_by_processor(results).values()

    def ratio_range(race: str) -> str:
        ratios = [run[race] for run in runs if race in run]
        return f"{min(ratios):.1f} to {max(ratios):.1f} times"

    rows = [[name, *map(ratio_range, races)] for name, races in HEADLINE_RACES.items()]
    parts = [
        _training(results),
        "With nothing training, over all the processors measured, some of them with an earlier release:\n",
        _table(["Batches a second", "Structure only", "With float32 features"], rows),
    ]
    return "\n".join(parts)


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
        chart.Bar(race["name"].replace("`", ""), race["baseline"]["library"], race["ratio"], race["target"])
        for race in _rows(results, "ratio")
        if is_peer(race["baseline"]["library"])
    ]
    if not bars:
        parser.error("the results have no comparison with a peer")
    docs = args.project / "docs"
    (docs / "performance.svg").write_text(chart.svg(bars))
    picture = "![graphfeed's batches a second, as multiples of each peer's](performance.svg)"
    _fill(docs / "performance.md", f"{picture}\n\n{markdown(results)}\n{_processors(results)}")
    if "training" in results["suites"]:
        _fill(args.project / "README.md", headline(results))
    else:
        print("README.md is left as it was: its headline needs the suite `training`")


if __name__ == "__main__":
    main()
