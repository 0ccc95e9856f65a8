"""The table of estimates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mhdsl.errors import Error
from mhdsl.results.diagnostics import COLUMNS, Estimates, quantiles
from mhdsl.results.naming import element_name, element_names, listed
from mhdsl.results.posterior import Quantity
from mhdsl.results.table import Row, Rows, Table

INTERVAL = 0.9  # whose ends are among the `Estimates`
QUANTILES = ("q5", "q50", "q95")
ESTIMATES = ("mean", "sd", "q5", "q50", "q95")
NEEDS_MOMENT = {"mean": 1, "sd": 2, "mcse": 2}
UNDEFINED = {1: "The mean and sd do not exist", 2: "The sd and the mean's Monte Carlo error do not exist"}
LONGEST_TABLE = 40  # a longer one is abridged
LEADING_ROWS = 5  # of each abridged quantity
ABSENT = "-"


class Section(NamedTuple):
    quantity: Quantity
    estimates: Estimates
    missing_moment: int | None = None
    is_partly_undefined: bool = False  # an element is NaN in some draws, but not in all

    def with_interval(self, draws: NDArray[Any], interval: float) -> Section:
        """The ends of this central interval of (chains, draws, *shape) take the place of 5% and 95%."""
        if interval == INTERVAL:
            return self
        low, high = quantiles(draws, levels(interval), self.quantity.period)
        return self._replace(estimates=self.estimates._replace(q5=low, q95=high))


def levels(interval: float) -> tuple[float, float]:
    """Of the quantiles at the ends of a central interval."""
    if not (isinstance(interval, Real) and 0 < interval < 1):
        raise Error(
            f"an interval is a probability between 0 and 1, not {interval!r}", hint="for 95%, give 0.95"
        )
    return (1 - interval) / 2, (1 + interval) / 2


class Summary(Rows):
    """Rows by element name, as in `summary["a[2]"]["mean"]`. What does not exist is NaN."""

    def __init__(
        self,
        sections: Sequence[Section],
        columns: Sequence[str] = COLUMNS,
        full: bool = False,
        interval: float = INTERVAL,
    ) -> None:
        """The sections must be `with_interval` of the same probability."""
        self._sections = [_without_missing_moments(section) for section in sections]
        low, high = (f"q{100 * level:.10g}" for level in levels(interval))
        self._fields = tuple(columns)
        self.columns = tuple({"q5": low, "q95": high}.get(field, field) for field in columns)
        self._full = full

    @cached_property
    def rows(self) -> dict[str, Row]:
        rows: dict[str, Row] = {}
        for quantity, estimates, *_ in self._sections:
            values = zip(*(getattr(estimates, field).tolist() for field in self._fields), strict=True)
            for name, row in zip(element_names(quantity), values, strict=True):
                rows[name] = dict(zip(self.columns, row, strict=True))
        return rows

    def __len__(self) -> int:
        return sum(section.quantity.size for section in self._sections)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        for moment, absent in UNDEFINED.items():
            if names := [s.quantity.name for s in self._sections if s.missing_moment == moment]:
                notes.append(f"{absent} for {listed(names)}: the tails are too heavy. Use the quantiles.")
        if names := [section.quantity.name for section in self._sections if section.is_partly_undefined]:
            notes.append(
                f"Some draws give no number for {listed(names)}. Look for a log or root of a negative value."
            )
        quantities = [section.quantity for section in self._sections]
        if angles := [quantity.name for quantity in quantities if quantity.period]:
            notes.append(
                f"The mean and sd of {listed(angles)} are circular, and the quantiles lie within half a turn "
                "of that mean."
            )
        observed = [quantity for quantity in quantities if quantity.role == "observed"]
        if texts := [quantity.name for quantity in observed if quantity.is_text]:
            notes.append(f"For {listed(texts)}, the last index is a label, and the mean is its probability.")
        return tuple(notes)

    def table(self) -> Table:
        rows: list[list[str]] = []
        abridge = not self._full and len(self) > LONGEST_TABLE
        for section in self._sections:
            size = len(section.estimates.mean)
            shown = _telling_rows(section.estimates) if abridge and size > 2 * LEADING_ROWS else range(size)
            for index in shown:
                cells = _cells(section, index)
                rows.append([element_name(section.quantity, index), *map(cells.__getitem__, self._fields)])
            if len(shown) < size:
                rows.append([f"... {size - len(shown):,} more of {section.quantity.name}"])
        notes = list(self.notes)
        if any(len(row) == 1 for row in rows):
            notes.append("Long arrays are abridged; `--full` or `summary(full=True)` shows every row.")
        pairs = zip(self._fields, self.columns, strict=True)
        headings = (f"{column[1:]}%" if field in QUANTILES else column for field, column in pairs)
        return Table(["", *headings], rows, notes)


def _without_missing_moments(section: Section) -> Section:
    blank = np.full_like(section.estimates.mean, np.nan)
    lowest = section.missing_moment or math.inf
    absent = {column: blank for column, moment in NEEDS_MOMENT.items() if moment >= lowest}
    return section._replace(estimates=section.estimates._replace(**absent))


def _telling_rows(estimates: Estimates) -> Sequence[int]:
    """The first few, and those that mixed worst."""
    scores = (estimates.r_hat, -estimates.ess_bulk, -estimates.ess_tail)
    worst = (int(np.nan_to_num(score, nan=-np.inf).argmax()) for score in scores)
    return sorted({*range(LEADING_ROWS), *worst})


def _cells(section: Section, index: int) -> dict[str, str]:
    row = {column: float(values[index]) for column, values in section.estimates._asdict().items()}
    # The median's error is about a third of the 90% interval over √ESS. It bounds the
    # digits where heavy tails make the mean's error useless.
    effective = row["ess_bulk"] if row["ess_bulk"] > 1 else 1000
    errors = [row["mcse"], (row["q95"] - row["q5"]) / 3 / math.sqrt(effective)]
    quantile_error = min((error for error in errors if error > 0), default=math.nan)
    cells = {column: rounded(row[column], quantile_error) for column in (*ESTIMATES, "mcse")}
    if row["mcse"] > 0:
        cells |= {column: rounded(row[column], row["mcse"]) for column in NEEDS_MOMENT}
    for column in QUANTILES:
        if section.quantity.integer and row[column].is_integer():
            cells[column] = f"{row[column]:.0f}"
    for column, layout in (("ess_bulk", ".0f"), ("ess_tail", ".0f"), ("r_hat", ".3f")):
        cells[column] = ABSENT if math.isnan(row[column]) else format(row[column], layout)
    if row["r_hat"] >= 100:
        cells["r_hat"] = ">100"
    return cells


def rounded(value: float, error: float) -> str:
    """`value`, down to the first significant digit of `error`."""
    if math.isnan(value):
        return ABSENT
    if not (math.isfinite(value) and 0 < error < math.inf):
        return f"{value:.6g}"
    place = math.floor(math.log10(error))
    leading = math.floor(math.log10(abs(value))) if value else place
    if (place < -6 and leading < -4) or (place > 0 and leading > 6):
        return f"{value:.{min(max(leading - place, 1), 16)}e}"
    return f"{value:z.{max(-place, 0)}f}"
