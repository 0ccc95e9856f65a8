"""The ranks from a calibration: their tests, their plots and the verdict."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from mhdsl.errors import counted
from mhdsl.results.pictures.panel import ALARM, INK, MAIN, Mark, Panel
from mhdsl.results.pictures.svg import svg
from mhdsl.results.table import Row, Rows, Table
from mhdsl.results.writing import check_destination, write_figure, write_text
from mhdsl.sampling.target import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FALSE_ALARMS = 0.01  # at most this share of correct samplers fail, however many quantities there are
MOST_TROUBLED = 0.1  # of the runs
MOST_SHOWN, PANELS_ACROSS = 24, 4
SUFFIXES = (".png", ".pdf", ".svg", ".html")
STYLE = (
    "<style>.mhdsl-ranks svg{width:230px;background:#fff}.mhdsl-ranks .axis{fill:none;stroke:#999}"
    ".mhdsl-ranks text{font-size:10px;text-anchor:middle}.mhdsl-ranks .end{text-anchor:end}</style>"
)


def departure(ranks: Floats) -> tuple[float, str]:
    """A p-value for uniformity, and how the posterior departs from the truth if it is small.

    The normal scores of uniform ranks are standard normal, so their mean and variance have exact tests.
    """
    scores, count = special.ndtri(ranks), len(ranks)
    squares = float(np.sum((scores - scores.mean()) ** 2))
    gaps = np.arange(1, count + 1) / count - np.sort(ranks)
    distance = max(gaps.max(), 1 / count - gaps.min())
    shift = "too low" if scores.mean() > 0 else "too high"
    tests = [
        (special.ndtr(-abs(scores.mean()) * math.sqrt(count)), shift),
        (special.chdtrc(count - 1, squares), "too narrow"),
        (special.chdtr(count - 1, squares), "too wide"),
    ]
    shape = special.smirnov(count, distance), "of the wrong shape"
    smallest, fault = min(*tests, shape)
    if 6 * min(tests)[0] < FALSE_ALARMS:  # a wrong centre or width is a wrong shape too, and says more
        fault = min(tests)[1]
    return min(1.0, 6 * float(smallest)), fault  # three tests, each of two tails


class Calibration(Rows):
    """A row for each element of each parameter. `ranks` holds the true values' ranks, scaled to (0, 1)."""

    def __init__(
        self, ranks: Mapping[str, Floats], runs: int, seed: int, troubles: Sequence[str] = ()
    ) -> None:
        self.ranks, self.runs, self.seed = dict(ranks), runs, seed
        self._tests = {name: departure(values) for name, values in ranks.items()}
        level = FALSE_ALARMS / len(ranks)
        self._failed = [name for name in self._worst_first() if self._tests[name][0] < level]
        self.problems = [f"`{name}`: the posterior is {self._tests[name][1]}." for name in self._failed]
        self.notes: list[str] = []
        if troubles:
            sentence = f"{len(troubles):,} of the {runs:,} fits were unreliable. One said: {troubles[0]}"
            (self.problems if len(troubles) > MOST_TROUBLED * runs else self.notes).append(sentence)

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def rows(self) -> dict[str, Row]:
        def row(ranks: Floats, p: float) -> Row:
            inside = {f"in {level}%": float(np.mean(np.abs(ranks - 0.5) < level / 200)) for level in (50, 90)}
            return {"mean rank": float(ranks.mean()), **inside, "p": p}

        return {name: row(ranks, self._tests[name][0]) for name, ranks in self.ranks.items()}

    def _worst_first(self) -> list[str]:
        return sorted(self._tests, key=self._tests.__getitem__)

    def _shown(self) -> list[str]:
        worst = set(self._worst_first()[:MOST_SHOWN])
        return [name for name in self.ranks if name in worst]

    def table(self) -> Table:
        rows = self.rows
        cells = [
            [name, *(f"{v:.2{'g' if k == 'p' else 'f'}}" for k, v in rows[name].items())]
            for name in self._shown()
        ]
        if len(rows) > MOST_SHOWN:
            cells.append([f"and {len(rows) - MOST_SHOWN:,} more, with larger p"])
        verdict = "passed: the ranks are consistent with uniform" if self.ok else "failed"
        runs = f"{counted(self.runs, 'simulated data set')}; seed {self.seed}."
        notes = [runs, *self.notes, f"Calibration {verdict}.", *self.problems[:MOST_SHOWN]]
        return Table(["", *next(iter(rows.values()))], cells, notes)

    def _panel(self, name: str) -> Panel:
        """A histogram, and lines that hold 99% of the bars if the ranks are uniform."""
        ranks = self.ranks[name]
        bins = int(np.clip(len(ranks) // 15, 4, 20))
        counts, edges = np.histogram(ranks, bins, (0, 1))
        cdf = special.bdtr(np.arange(len(ranks) + 1), len(ranks), 1 / bins)
        low, high = np.searchsorted(cdf, [0.005, 0.995])
        colour = ALARM if name in self._failed else MAIN
        bars = Mark("area", np.repeat(edges, 2)[1:-1], np.repeat(counts, 2), colour, 0.7)
        levels = np.array([low, low, np.nan, high, high])
        band = Mark("line", np.array([0, 1, np.nan, 0, 1]), levels, INK, 0.5)
        return Panel("", [bars, band], f"rank of {name}")

    def plot(self) -> Figure:
        from matplotlib.figure import Figure

        from mhdsl.results.pictures.figure import draw_panel

        names = self._shown()
        across, down = min(len(names), PANELS_ACROSS), math.ceil(len(names) / PANELS_ACROSS)
        figure = Figure(figsize=(2.6 * across, 1.9 * down), layout="constrained")
        for place, name in enumerate(names, 1):
            draw_panel(self._panel(name), figure.add_subplot(down, across, place))
        return figure

    def save(self, path: str | PathLike[str]) -> None:
        """Write the rank plots as a picture, or with the table as an HTML page."""
        file = check_destination(path, SUFFIXES)
        if file.suffix.lower() == ".html":
            head = '<!doctype html><meta charset="utf-8"><title>Calibration</title>'
            write_text(file, head + self._repr_html_())
            return
        write_figure(file, self.plot())

    def _repr_html_(self) -> str:
        plots = "".join(svg(self._panel(name)) for name in self._shown())
        return f'{self.table().html()}{STYLE}<div class="mhdsl-ranks">{plots}</div>'
