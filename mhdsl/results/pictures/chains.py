"""Panels that show the draws of parameters."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.results import extras
from mhdsl.results.diagnostics import as_columns, autocorrelation, unwrapped
from mhdsl.results.inference import Inference
from mhdsl.results.naming import element_name, element_names, subscriptable
from mhdsl.results.pictures.density import Grid
from mhdsl.results.pictures.panel import ALARM, CHAIN_COLOURS, INK, Mark, Panel, uprights
from mhdsl.results.summary import Section

TRACE_POINTS = 200
RANK_BINS = 20
LAGS = 30
MOST_CHAINS = 12
PAIR_POINTS = 700
MOST_INTERVALS = 2000
MOST_NAMED_INTERVALS = 30


@dataclass(frozen=True)
class Element:
    """One scalar's (chains, draws), on the user's scale and on the scale of its coordinate."""

    name: str
    values: NDArray[Any]
    coordinate_name: str
    coordinate: NDArray[Any]


def elements(fit: Inference, name: str, most: int) -> list[Element]:
    """A quantity's elements in order. If there are too many, those with the fewest effective draws."""
    quantity, estimates = fit.quantity(name), fit.estimates(name)
    chosen = np.sort(np.argsort(np.fmin(estimates.ess_bulk, estimates.ess_tail), kind="stable")[:most])
    label, coordinates = extras.unconstrained(fit, name) or (name, fit[name])
    paired = coordinates.shape == fit[name].shape  # a simplex, say, has fewer coordinates than elements
    values, coordinates = as_columns(fit[name]), as_columns(coordinates)
    if quantity.period:  # its coordinate would cut the circle, perhaps through the mass
        label, values = name, unwrapped(values, estimates.mean, quantity.period)
    found = []
    for index in chosen.tolist():
        title, own = element_name(quantity, index), values[..., index]
        if label == name or index >= coordinates.shape[2]:
            found.append(Element(title, own, title, own))
        else:
            place = title.removeprefix(name) if paired else f"coordinate {index + 1}"
            found.append(Element(title, own, f"{label} {place}".strip(), coordinates[..., index]))
    return found


def element_panels(element: Element) -> list[Panel]:
    """Its density on both scales, then its trace, ranks and autocorrelation."""
    shown = element.coordinate[:MOST_CHAINS]
    return [
        _density("Density", element.name, element.values),
        _density("Unconstrained density", element.coordinate_name, element.coordinate),
        _trace(element.coordinate_name, shown),
        _ranks(shown),
        _autocorrelation(element.values[:MOST_CHAINS]),
    ]


def intervals(fit: Inference, name: str, interval: float) -> Panel:
    """The median and central interval of each element of an array."""
    quantity = fit.quantity(name)
    estimates = Section(quantity, fit.estimates(name)).with_interval(fit[name], interval).estimates
    chosen = extras.spread_draws(quantity.size, MOST_INTERVALS)
    few = quantity.size <= MOST_NAMED_INTERVALS
    names = [title[len(subscriptable(quantity)) + 1 : -1] for title in element_names(quantity)] if few else []
    marks = [
        uprights(chosen + 1, estimates.q5[chosen], estimates.q95[chosen], opacity=0.6, width=2 if few else 1),
        Mark("points", chosen + 1, estimates.q50[chosen], INK, width=5 if few else 2),
    ]
    return Panel(
        f"Medians and {100 * interval:g}% intervals",
        marks,
        "" if few else "element",
        quantity.name,
        x_names=names,
    )


def pair(across: Element, up: Element, diverging: NDArray[np.bool_]) -> Panel:
    x, y = across.coordinate.ravel(), up.coordinate.ravel()
    marks = []
    for places, colour, opacity in (
        (np.flatnonzero(~diverging), CHAIN_COLOURS[0], 0.35),
        (np.flatnonzero(diverging), ALARM, 1.0),
    ):
        shown = places[extras.spread_draws(len(places), PAIR_POINTS)]
        marks.append(Mark("points", x[shown], y[shown], colour, opacity, width=3))
    return Panel("", marks, across.coordinate_name, up.coordinate_name)


def _by_chain(x: NDArray[Any], rows: Sequence[NDArray[Any]] | NDArray[Any], **style: Any) -> list[Mark]:
    colours = itertools.cycle(CHAIN_COLOURS)
    return [Mark("line", x, y, colour, **style) for y, colour in zip(rows, colours, strict=False)]


def _density(title: str, name: str, values: NDArray[Any]) -> Panel:
    grid = Grid.covering(values)
    marks = [grid.mark(values, filled=True, opacity=0.25), grid.mark(values, width=1.5)]
    return Panel(title, marks, name, y_ticks=False)


def _trace(name: str, values: NDArray[Any]) -> Panel:
    shown = extras.spread_draws(values.shape[1], TRACE_POINTS)
    return Panel("Trace", _by_chain(shown + 1, values[:, shown], opacity=0.7, width=0.7), "draw", name)


def _ranks(values: NDArray[Any]) -> Panel:
    """Each chain's share of the pooled ranks, which is flat if they agree. Ties are broken at random."""
    order = np.lexsort((np.random.default_rng(0).random(values.size), values.ravel()))
    bins = np.empty(values.size, int)
    bins[order] = np.arange(values.size) * RANK_BINS // values.size
    counts = np.array([np.bincount(row, minlength=RANK_BINS) for row in bins.reshape(values.shape)])
    shares = counts * RANK_BINS / values.shape[1]
    steps = np.repeat(np.linspace(0, 1, RANK_BINS + 1), 2)[1:-1]
    # An unseen mark keeps mere noise from filling the plot.
    frame = Mark("line", np.array([0, 1]), np.array([0, 2]), opacity=0)
    return Panel("Ranks by chain", [frame, *_by_chain(steps, np.repeat(shares, 2, axis=1))], "pooled rank")


def _autocorrelation(values: NDArray[Any]) -> Panel:
    correlations = autocorrelation(values, LAGS)
    lags = np.arange(correlations.shape[1])
    zero = Mark("line", lags[[0, -1]], np.zeros(2), INK, opacity=0.3)
    return Panel("Autocorrelation", [zero, *_by_chain(lags, correlations)], "lag")
