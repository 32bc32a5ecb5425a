"""Draws the core cases as SVG: one panel for each setting, one bar for each case, on a logarithmic axis."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from xml.sax.saxutils import escape

from .results import Ratio, Row, Table

LABEL_WIDTH, PANEL_WIDTH, PANEL_GAP, ROW_HEIGHT, TOP, BOTTOM = 100, 180, 20, 16, 122, 34
LOWEST, HIGHEST, TICKS = 0.25, 300, (1, 10, 100)
INK, FAINT, GRID, STRIPE = "#1f2328", "#59636e", "#d1d9e0", "#f3f5f7"
AHEAD, BEHIND, STOCK = "#0b5cad", "#c2410c", "#a8cdf0"
TITLES = {
    "shm-allocate": "One host, allocated window",
    "shm-create": "One host, created window",
    "shm-dynamic": "One host, dynamic window",
    "tcp": "TCP, created window",
}


def text(x: float, y: float, content: str, anchor: str = "start", style: str = f'fill="{INK}"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{escape(content)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def position(ratio: float) -> float:
    return PANEL_WIDTH * math.log(min(max(ratio, LOWEST), HIGHEST) / LOWEST) / math.log(HIGHEST / LOWEST)


def bar(left: float, y: float, ratio: float, height: float, colour: str) -> Iterator[str]:
    if not math.isnan(ratio):
        start, end = sorted((position(1), position(ratio)))
        yield box(left + start, y + (ROW_HEIGHT - height) / 2, max(end - start, 1), height, colour)


def panel(left: float, setting: str, rows: list[Row]) -> Iterator[str]:
    bottom = TOP + len(rows) * ROW_HEIGHT
    best, stock = Ratio.mean(row.x_best for row in rows).median, Ratio.mean(row.x_stock for row in rows).median
    yield text(left, TOP - 26, TITLES.get(setting, setting), style=f'fill="{INK}" font-weight="600"')
    yield text(left, TOP - 9, f"{stock:.1f}× stock, {best:.2f}× best", style=f'fill="{AHEAD}"')
    for tick in TICKS:
        yield box(left + position(tick) - 0.5, TOP, 1, bottom - TOP + 4, FAINT if tick == 1 else GRID)
        yield text(left + position(tick), bottom + 17, f"{tick}×", "middle", f'fill="{FAINT}"')
    for index, row in enumerate(rows):
        y = TOP + index * ROW_HEIGHT
        yield from bar(left, y, row.x_stock.median, 12, STOCK)
        yield from bar(left, y, row.x_best.median, 6, AHEAD if row.x_best.median >= 1 else BEHIND)
        if row.x_best.rounds:
            lowest, highest = position(min(row.x_best.rounds)), position(max(row.x_best.rounds))
            yield box(left + lowest, y + (ROW_HEIGHT - 1) / 2, highest - lowest, 1, INK)
        else:
            yield text(left + position(1) + 4, y + 12, "no figure", style=f'fill="{BEHIND}"')


def heading() -> Iterator[str]:
    title = "How many times as fast osc-ucx is, case by case"
    yield text(14, 26, title, style=f'fill="{INK}" font-size="16" font-weight="600"')
    note = f"Two ranks, median round. Logarithmic axes; bars stop at {LOWEST}× and {HIGHEST}×. Headings give geometric means."
    yield text(14, 45, note, style=f'fill="{FAINT}"')
    keys = (
        (14, STOCK, 12, "against the stock osc/ucx"),
        (220, AHEAD, 6, "against the fastest peer on that case"),
        (490, BEHIND, 6, "slower than that peer"),
        (660, INK, 1, "lowest to highest round"),
    )
    for x, colour, height, meaning in keys:
        yield box(x, 63 - height / 2, 22, height, colour)
        yield text(x + 28, 67, meaning)


def draw(tables: Mapping[str, Table]) -> str:
    cases = list(dict.fromkeys(row.case for table in tables.values() for row in table.rows()))
    width = LABEL_WIDTH + PANEL_GAP + max(len(tables), 4) * (PANEL_WIDTH + PANEL_GAP)
    height = TOP + len(cases) * ROW_HEIGHT + BOTTOM
    shapes = [box(0, 0, width, height, "#ffffff"), *heading()]
    for index, case in enumerate(cases):
        y = TOP + index * ROW_HEIGHT
        if index % 2 == 0:
            shapes.append(box(8, y, width - 16, ROW_HEIGHT, STRIPE))
        shapes.append(text(LABEL_WIDTH, y + 12, case, "end"))
    for index, (setting, table) in enumerate(tables.items()):
        left = LABEL_WIDTH + PANEL_GAP / 2 + index * (PANEL_WIDTH + PANEL_GAP)
        shapes += panel(left, setting, [table.row(case) for case in cases])
    frame = f'viewBox="0 0 {width} {height}" width="{width}" font-family="Helvetica, Arial, sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>\n"])
