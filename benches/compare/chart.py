"""Draws ratios as horizontal bars."""

import xml.etree.ElementTree as xml
from typing import NamedTuple

WIDTH, BARS_LEFT, BARS_WIDTH, BARS_TOP, ROW_HEIGHT = 820, 250, 440, 64, 38
OURS, PEER, INK = "#2a6fbb", "#a3aab3", "#1f2328"


class Bar(NamedTuple):
    name: str
    peer: str
    ratio: float
    target: float | None


def svg(bars: list[Bar]) -> str:
    height = BARS_TOP + ROW_HEIGHT * len(bars) + 6
    style = f"font: 13px sans-serif; fill: {INK}"
    root = xml.Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {WIDTH} {height}", style=style)
    root.set("width", str(WIDTH))

    def box(x: float, y: float, width: float, height: float, fill: str) -> None:
        xml.SubElement(root, "rect", x=f"{x:.1f}", y=str(y), width=f"{width:.1f}", height=str(height), fill=fill)

    def text(x: float, y: float, words: str, style: str = "") -> None:
        xml.SubElement(root, "text", x=f"{x:.1f}", y=str(y), style=style).text = words

    box(0, 0, WIDTH, height, "white")
    text(BARS_LEFT, 22, "Batches a second, as multiples of the peer's", "font-size: 15px; font-weight: bold")
    for x, width, fill, words in ((0, 12, OURS, "graphfeed"), (100, 12, PEER, "the peer"), (190, 2, INK, "target")):
        box(BARS_LEFT + x, 35, width, 12, fill)
        text(BARS_LEFT + x + width + 6, 46, words)

    unit = BARS_WIDTH / max(max(bar.ratio, bar.target or 0, 1) for bar in bars)
    for row, bar in enumerate(bars):
        top = BARS_TOP + ROW_HEIGHT * row
        text(BARS_LEFT - 10, top + 16, bar.name, "text-anchor: end")
        box(BARS_LEFT, top, unit * bar.ratio, 18, OURS)
        box(BARS_LEFT, top + 19, unit, 7, PEER)
        if bar.target is not None:
            box(BARS_LEFT + unit * bar.target - 1, top - 3, 2, 24, INK)
        text(BARS_LEFT + unit * max(bar.ratio, bar.target or 0) + 8, top + 14, f"{bar.ratio:.1f} × {bar.peer}")
    xml.indent(root)
    return xml.tostring(root, encoding="unicode") + "\n"
