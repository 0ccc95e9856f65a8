"""`ICAR`: a scale, times a field whose neighbours are alike, less the field's mean over each connected piece.

The means that are taken away are given a normal prior. So the coefficients have a proper density and no
constraint, and the sums are zero exactly.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from sympy import Expr, S, Symbol, Tuple, log, pi

from mhdsl.distributions.base import Family
from mhdsl.errors import DataError
from mhdsl.functions.primitive import LessEqual, Where
from mhdsl.ir import array as arrays
from mhdsl.ir.array import Array
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.indexed import Element, Total, new_index
from mhdsl.ir.steps import Loop, Rows, Step
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.model.distributions import REAL_LINE
from mhdsl.model.points import Integers
from mhdsl.model.processes.base import Arrays, Coefficients, over
from mhdsl.model.reads import ReadChecker

if TYPE_CHECKING:
    from mhdsl.model.processes.maps import Map


def add_field(model: CheckedModel, scale: Step, left: Array, right: Array) -> None:
    """`scale` is a step that covers the field with its scale. Its last loop is over the areas."""
    assert scale.span is not None
    own, (*outer, (area, _, count)) = Arrays(model, scale.array.name, scale.span), scale.rows.loops
    graph = linked = total = None
    model.borders[own.name] = np.empty((0, 2), np.intp)
    with suppress(NotSupplied):
        model.borders[own.name] = borders = _borders(model, scale.array, left, right)
        linked, total = len(np.unique(borders)), model.evaluator.integer(count)
        if linked:
            from mhdsl.model.processes.maps import Map  # SciPy's sparse matrices are slow to import

            graph = Map(total, borders)
    at, positive = scale.indices[:-1], {"the scale of ICAR": scale.body}
    size = own.size("m", total)
    z = own.parameter("z", *model.evaluator.shapes[scale.array][:-1], size)
    if linked == 0:
        own.normal(z, scale.rows, S.One, positive)
        model.define(scale.with_body(scale.body * Element(z.symbol, *scale.indices)))
        return
    field = _Field(own, count)
    if graph:
        field.fill(graph)
    (event,), k = over("i", [field.linked]).loops, new_index("k")
    family = Family(
        "ICAR",
        (),
        field.log_density,
        simulate=graph.simulate if graph else None,
        mean=lambda: Array((field.linked,), lambda _: S.Zero),
        rank=1,
    )
    prior = Coefficients(family, (), (), (field.linked,), positive=tuple(positive.items()))
    rows = Rows(tuple(outer))
    model.sites.append(SampleSite(own.span, z, (*at, event.symbol), rows, (event,), prior, False, REAL_LINE))
    if graph is None or graph.linked < len(graph.places):
        own.normal(z, rows.within(Loop(area, field.linked + 1, size)), S.One, {})
    values = Array((size,), lambda place: Element(z.symbol, *at, place))
    by_piece = rows.within(Loop(k, S.One, field.pieces))
    means = own.computed("mean", by_piece, field.total(values, k) / field.size(k))
    place = Element(field.places, area)
    mean = Where(
        LessEqual(place, field.linked), Element(means, *rows.indices, Element(field.piece, place)), 0
    )
    model.define(replace(scale, body=scale.body * (values.at(place) - mean)))


def _borders(model: CheckedModel, field: Symbol, left: Array, right: Array) -> Integers:
    """Each once, counted from 0."""
    rows, evaluator = over("e", left.shape), model.evaluator
    ends = [end.at(*rows.indices) for end in (left, right)]
    grid, first = evaluator.grid(rows), [1] * (len(evaluator.shapes[field]) - 1)
    ReadChecker(model).check(Tuple(*(Element(field, *first, end) for end in ends)), rows)
    borders = np.stack([grid.flat(evaluator.at(end, grid)) for end in ends], 1).astype(np.intp) - 1
    for border in np.flatnonzero(borders[:, 0] == borders[:, 1])[:1]:
        raise DataError(f"border {border + 1} joins an area to itself", hint="remove it from the list")
    return np.unique(np.sort(borders, axis=1), axis=0)


class _Field:
    """A map, as arrays of the model."""

    def __init__(self, own: Arrays, count: Expr) -> None:
        def places(stem: str, length: Expr) -> Expr:
            return own.new(stem, length, integer=True, positive=True)

        self.own, self.linked, self.borders, self.pieces = own, own.size("n"), own.size("E"), own.size("C")
        self.places, self.piece = places("p", count), places("c", self.linked)
        self.first, self.last = places("first", self.pieces), places("last", self.pieces)
        self.left, self.right = places("left", self.borders), places("right", self.borders)
        self.weights, self.log_determinant = own.new("w", self.borders, positive=True), own.new("logdet")

    def fill(self, graph: Map) -> None:
        left, right = graph.borders.T
        for array, values in (
            (self.linked, graph.linked), (self.borders, len(left)), (self.pieces, len(graph.sizes)),
            (self.places, graph.places + 1), (self.piece, graph.pieces + 1),
            (self.first, graph.starts + 1), (self.last, graph.starts + graph.sizes),
            (self.left, left + 1), (self.right, right + 1),
            (self.weights, graph.weights[left]), (self.log_determinant, graph.log_determinant),
        ):  # fmt: skip
            self.own.fill(array, values)

    def size(self, piece: Expr) -> Expr:
        return Element(self.last, piece) - Element(self.first, piece) + 1

    def total(self, values: Array, piece: Expr) -> Expr:
        m = new_index("m")
        return Total(values.at(m), m, Element(self.first, piece), Element(self.last, piece))

    def log_density(self, z: Array) -> Expr:
        def difference(e: Expr) -> Expr:
            return (
                Element(self.weights, e) * (z.at(Element(self.left, e)) - z.at(Element(self.right, e))) ** 2
            )

        means = arrays.over(self.pieces, lambda k: self.total(z, k) ** 2 / self.size(k))
        return (
            self.log_determinant - self.linked * log(2 * pi) - arrays.over(self.borders, difference) - means
        ) / 2
