"""A model's graph as SVG. Plates lie one under another, each with a row for each depth of its names."""

from __future__ import annotations

import html
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from mhdsl.results.naming import printable
from mhdsl.results.pictures.graph import Vertex
from mhdsl.results.writing import check_destination, write_text

MOST_VERTICES = 60  # past this, the picture is a tangle
ROW, RADIUS, GAP, PADDING, CHARACTER = 66, 17, 22, 12, 7.6  # pixels
SWEEPS = 12
_PAINT = {
    "parameter": 'fill="#fff" stroke="#222"',
    "observed": 'fill="#c9d3dd" stroke="#222"',
    "expression": 'fill="#fff" stroke="#666" stroke-dasharray="4 3"',
    "factor": 'fill="#eee" stroke="#222"',
    "input": 'fill="none"',
}
_ARROWHEAD = (
    '<marker id="arrow" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="7" markerHeight="7" orient="auto">'
    '<path d="M0 0L8 4L0 8z" fill="#666"/></marker>'
)
LEGEND = (
    "Rings are parameters, and shaded ones are observed. Dashed boxes are computed; bare names are inputs."
)


@dataclass(eq=False)
class _Place:
    """Of a vertex, or of an arrow that passes through a row."""

    row: int
    vertex: Vertex | None = None
    x: float = 0.0
    neighbours: list[_Place] = field(default_factory=list)

    @property
    def y(self) -> float:
        return ROW * self.row

    @property
    def half(self) -> float:
        return 0 if self.vertex is None else max(RADIUS, CHARACTER * len(self.vertex.name) / 2 + 9)


@dataclass(frozen=True)
class Graph:
    """A notebook shows it as a picture."""

    vertices: Sequence[Vertex]

    def __repr__(self) -> str:
        return "\n".join(f"{v.name} <- {', '.join(v.parents)}" for v in self.vertices if v.parents)

    def _repr_svg_(self) -> str | None:
        return self.svg() if 1 < len(self.vertices) <= MOST_VERTICES else None

    def save(self, path: str | os.PathLike[str]) -> None:
        write_text(check_destination(path, [".svg"]), self.svg())

    def svg(self) -> str:
        places = {vertex.name: _Place(row, vertex) for vertex, row in _rows(self.vertices).items()}
        routes = [_route(places[p], places[v.name]) for v in self.vertices for p in v.parents]
        everything = list(dict.fromkeys(itertools.chain(places.values(), *routes)))
        _spread(everything)
        left = min(place.x - place.half for place in everything) - 3 * PADDING
        width = max(place.x + place.half for place in everything) + 3 * PADDING - left
        top, height = -RADIUS - 2 * PADDING, max(place.y for place in everything) + 2 * RADIUS + 4 * PADDING
        parts = [*_plates(list(places.values())), *map(_arrow, routes), *map(_vertex, places.values())]
        frame = f'x="{left:.0f}" y="{top}" width="{width:.0f}" height="{height}"'
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" class="graph" role="img" width="{width:.0f}" '
            f'viewBox="{left:.0f} {top} {width:.0f} {height}" font-family="sans-serif" font-size="13" '
            f'text-anchor="middle"><title>{LEGEND}</title>{_ARROWHEAD}<rect {frame} fill="#fff"/>'
            f"{''.join(parts)}</svg>"
        )


def _rows(vertices: Sequence[Vertex]) -> dict[Vertex, int]:
    """Each name is as low as what reads it allows. An arrow that closes a cycle is not counted."""
    children = {v.name: [child.name for child in vertices if v.name in child.parents] for v in vertices}
    heights: dict[str, int] = {}

    def height(name: str) -> int:
        if name not in heights:
            heights[name] = -1
            heights[name] = 1 + max(map(height, children[name]), default=-1)
        return heights[name]

    for vertex in vertices:  # so that it is the arrows out of observations that close cycles
        for name in children[vertex.name] if vertex.kind == "observed" else ():
            height(name)
    plates: dict[str, set[int]] = defaultdict(set)
    for vertex in vertices:
        plates[vertex.plate].add(height(vertex.name))
    order = sorted(plates, key=lambda plate: (plate != "", -min(plates[plate]), -max(plates[plate])))
    rows = [(plate, level) for plate in order for level in sorted(plates[plate], reverse=True)]
    return {vertex: rows.index((vertex.plate, heights[vertex.name])) for vertex in vertices}


def _route(start: _Place, end: _Place) -> list[_Place]:
    step = 1 if start.row < end.row else -1
    route = [start, *map(_Place, range(start.row + step, end.row, step)), end]
    for first, second in itertools.pairwise(route):
        first.neighbours.append(second)
        second.neighbours.append(first)
    return route


def _spread(places: list[_Place]) -> None:
    """Each goes to the mean of its neighbours, or as near to it as the rest of its row allows."""
    rows = [[place for place in places if place.row == row] for row in sorted({p.row for p in places})]
    for sweep in range(SWEEPS):
        for row in rows if sweep % 2 else reversed(rows):
            wanted = {place: fmean(other.x for other in place.neighbours or [place]) for place in row}
            row.sort(key=wanted.__getitem__)
            gaps = (first.half + GAP + second.half for first, second in itertools.pairwise(row))
            offsets = list(itertools.accumulate(gaps, initial=0.0))
            # Less the offsets, the places must not decrease: pool those that would.
            pools: list[list[float]] = []
            for place, offset in zip(row, offsets, strict=True):
                pools.append([wanted[place] - offset])
                while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
                    pools[-2:] = [pools[-2] + pools[-1]]
            for place, offset, base in zip(row, offsets, (fmean(p) for p in pools for _ in p), strict=True):
                place.x = base + offset


def _plates(places: list[_Place]) -> Iterator[str]:
    members = defaultdict(list)
    for place in places:
        if place.vertex is not None and place.vertex.plate:
            members[place.vertex.plate].append(place)
    for plate, inside in members.items():
        left = min(place.x - place.half for place in inside) - PADDING
        right = max(place.x + place.half for place in inside) + PADDING
        top, bottom = min(p.y for p in inside) - RADIUS - 9, max(p.y for p in inside) + RADIUS + 17
        yield (
            f'<rect x="{left:.0f}" y="{top}" width="{right - left:.0f}" height="{bottom - top}" rx="6" '
            f'fill="#f6f8fa" stroke="#aaa"/><text x="{right - 5:.0f}" y="{bottom - 4}" text-anchor="end" '
            f'font-size="11" fill="#555">{html.escape(printable(plate))}</text>'
        )


def _arrow(route: list[_Place]) -> str:
    start, end = route[0], route[-1]
    if start is end:
        path = f"M{start.x + start.half - 3:.0f} {start.y - 8}c24 -14 24 30 1 16"
    else:
        edge = RADIUS if start.row < end.row else -RADIUS
        # Arrows arrive side by side, each on the side from which it comes.
        aside = max(-0.6 * end.half, min(0.6 * end.half, (route[-2].x - end.x) / 6))
        points = [
            (start.x, start.y + edge),
            *((p.x, p.y) for p in route[1:-1]),
            (end.x + aside, end.y - edge),
        ]
        bends = (
            f"C{x0:.0f} {(y0 + y1) / 2:.0f} {(x1 + (x0 - x1) / 3 if k == len(points) - 2 else x1):.0f} "
            f"{(y0 + y1) / 2:.0f} {x1:.0f} {y1}"
            for k, ((x0, y0), (x1, y1)) in enumerate(itertools.pairwise(points))
        )
        path = f"M{points[0][0]:.0f} {points[0][1]}{''.join(bends)}"
    return f'<path d="{path}" fill="none" stroke="#666" marker-end="url(#arrow)"/>'


def _vertex(place: _Place) -> str:
    assert place.vertex is not None
    name, kind = place.vertex.name, place.vertex.kind
    corner = RADIUS if kind in ("parameter", "observed") else 3
    return (
        f'<rect x="{place.x - place.half:.0f}" y="{place.y - RADIUS}" width="{2 * place.half:.0f}" '
        f'height="{2 * RADIUS}" rx="{corner}" {_PAINT[kind]}/>'
        f'<text x="{place.x:.0f}" y="{place.y + 4}" fill="#222">{html.escape(printable(name))}</text>'
    )
