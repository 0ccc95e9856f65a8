"""A panel as inline SVG. A report holds hundreds, which would take matplotlib most of a minute."""

from __future__ import annotations

import html
import math
from typing import NamedTuple

import numpy as np

from mhdsl.results.naming import printable
from mhdsl.results.pictures.panel import Mark, Panel
from mhdsl.sampling.target import Floats

SUBPIXELS = 4  # paths are written in whole numbers of these
CHARACTER_WIDTH = 5.6


class Scale(NamedTuple):
    low: float
    high: float
    start: float
    end: float

    def __call__(self, values: Floats | float) -> Floats:
        share = (np.asarray(values, float) - self.low) / (self.high - self.low)
        return np.asarray(self.start + share * (self.end - self.start))


def svg(panel: Panel, width: int = 230, height: int = 150) -> str:
    y_limits = panel.limits("y")
    y_ticks = _ticks(*y_limits, most=5) if panel.y_ticks else {}
    left = (24 if panel.y_label else 10) + CHARACTER_WIDTH * max(map(len, y_ticks.values()), default=0)
    right, top, bottom = width - 10, 20 if panel.title else 6, height - 32
    across, up = Scale(*panel.limits("x"), left, right), Scale(*y_limits, bottom, top)
    parts = [f'<path class="axis" d="M{left:.0f} {top}V{bottom}H{right}"/>']
    for value, label in _x_ticks(panel, across).items():
        parts.append(f'<path class="axis" d="M{across(value):.1f} {bottom}v3"/>')
        parts.append(_text(label, float(across(value)), bottom + 14))
    for value, label in y_ticks.items():
        parts.append(_text(label, left - 4, float(up(value)) + 3, 'class="end"'))
    marks = "".join(_path(mark, across, up) for mark in panel.marks)
    middle = (left + right) / 2
    parts += [
        f'<g transform="scale({1 / SUBPIXELS})">{marks}</g>',
        _text(panel.title, middle, 12, 'class="title"'),
        _text(_shortened(panel.x_label, right - left), middle, height - 4),
        _text(_shortened(panel.y_label, bottom), -(top + bottom) / 2, 10, 'transform="rotate(-90)"'),
    ]
    description = html.escape(printable(" ".join([panel.title, panel.x_label, panel.y_label]).strip()))
    return f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{description}">{"".join(parts)}</svg>'


def _path(mark: Mark, across: Scale, up: Scale) -> str:
    x, y = mark.x, mark.y
    if mark.kind == "area":
        x, y = np.r_[x[0], x, x[-1]], np.r_[0, y, 0]
    points = SUBPIXELS * np.column_stack([across(x), up(y)])
    visible = np.abs(points).max(1) < 1e6
    if not (visible.any() and mark.opacity):
        return ""
    continues = np.r_[False, visible[:-1]][visible] & (mark.kind != "points")
    dot = "h0" if mark.kind == "points" else ""  # a stroke of no length, with round ends
    places = zip(continues.tolist(), points[visible].round().astype(int).tolist(), strict=True)
    outline = "".join([f"{' ' if joined else 'M'}{x} {y}{dot}" for joined, (x, y) in places])
    paint = f'fill="none" stroke="{mark.colour}" stroke-width="{mark.width * SUBPIXELS:g}"'
    if mark.kind in ("area", "band"):
        paint = f'fill="{mark.colour}"'
    return f'<path {paint} opacity="{mark.opacity:g}" d="{outline}"/>'


def _x_ticks(panel: Panel, across: Scale) -> dict[float, str]:
    room = across.end - across.start
    if panel.x_names:
        each = room / len(panel.x_names) - 4
        return {float(place): _shortened(name, each) for place, name in enumerate(panel.x_names, 1)}
    ticks = _ticks(across.low, across.high, most=int(room // 35))
    longest = CHARACTER_WIDTH * max(map(len, ticks.values()), default=0) + 8
    return dict(list(ticks.items())[:: max(1, math.ceil(len(ticks) * longest / room))])


def _ticks(low: float, high: float, most: int) -> dict[float, str]:
    """Round values, with as many digits as tell them apart."""
    rough = (high - low) / max(most, 2)
    place = math.floor(math.log10(rough))
    step = next(m * 10.0**place for m in (1, 2, 5, 10) if m * 10.0**place >= rough)
    digits = max(math.floor(math.log10(max(-low, high))) - place + 1, 5)
    multiples = range(math.ceil(low / step), math.floor(high / step) + 1)
    return {k * step: f"{k * step:z.{digits}g}" for k in multiples}


def _shortened(text: str, room: float) -> str:
    most = max(int(room / CHARACTER_WIDTH), 2)
    return text if len(text) <= most else text[: most - 1] + "…"


def _text(text: str, x: float, y: float, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{html.escape(printable(text))}</text>' if text else ""
