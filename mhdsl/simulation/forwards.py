"""A model read forwards: `~` statements become steps that draw their variables.

A distribution that has a formula in noise becomes an ordinary step. Any other is drawn by NumPy, from
arguments that ordinary steps give it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Expr, S, Symbol

from mhdsl.errors import ModelError
from mhdsl.functions.primitive import Where
from mhdsl.ir.array import Array
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.indexed import Element, symbols_of
from mhdsl.ir.steps import Loop, Rows, Step, loops_of
from mhdsl.model.checked import SampleSite
from mhdsl.model.distributions import Changed, Distribution, Mixture, Named, PointMass, Truncated
from mhdsl.passes.extract import unwritten
from mhdsl.passes.workspace import Workspace
from mhdsl.simulation.ancestral import at_first, drawing_step, places
from mhdsl.simulation.noise import Known, Noise, has_formula, scalar_value, vector_value
from mhdsl.simulation.vectors import is_plane

Mask = NDArray[np.bool_]
Variates = Callable[[np.random.Generator, tuple[int, ...]], Any]
UNIFORM: Variates = np.random.Generator.random
NORMAL: Variates = np.random.Generator.standard_normal


class Forwards:
    """Collects the steps. `codegen.simulator` runs them."""

    def __init__(
        self, evaluator: Evaluator, given: Mapping[Symbol, NDArray[Any]], forgotten: Collection[Symbol] = ()
    ) -> None:
        """`given` holds a draw of each array that is given, with NaN in the elements that are not.

        The values and steps of the `forgotten` arrays are dropped, as for data that is to be drawn afresh.
        """
        self.data = evaluator
        self.workspace = Workspace(evaluator.forgetting(set(forgotten)))
        self.evaluator, self.missing = self.workspace.evaluator, self.workspace.column(np.nan)
        self.evaluator.varying.update(given)
        self.noise: dict[Symbol, Variates] = {}
        self.sources: dict[Step, SampleSite] = {}  # the steps that NumPy draws
        self.inputs = {symbol: self.workspace.temporary(evaluator.shape(symbol)) for symbol in given}
        self._gaps = {symbol: np.isnan(values[0]) for symbol, values in given.items()}
        for array in self.evaluator.varying & self.evaluator.steps.keys():
            steps = self.evaluator.steps[array]
            self.evaluator.steps[array] = [replace(step, rows=self.settled(step.rows)) for step in steps]

    def finished(self) -> Evaluator:
        """What no step writes comes from the inputs. An array that has no steps at all is its own input."""
        evaluator = self.evaluator
        for symbol, source in self.inputs.items():
            if symbol in evaluator.steps:
                for step in unwritten(self.workspace, symbol, source, self.missing):
                    evaluator.define(step)
        return evaluator

    def settled(self, rows: Rows) -> Rows:
        """The data as it is says which rows a statement has, even if that data is to be drawn afresh."""
        ends = sympy.Tuple(rows.condition, *(end for loop in rows.loops for end in loop[1:]))
        stale = sorted(symbols_of(ends) & self.evaluator.varying, key=Symbol.sort_key)
        copies = {symbol: self.workspace.column(self.data.array(symbol)) for symbol in stale}
        loops = tuple(
            Loop(index, low.xreplace(copies), high.xreplace(copies)) for index, low, high in rows.loops
        )
        return Rows(loops, rows.condition.xreplace(copies))

    def draw(self, site: SampleSite) -> None:
        """The elements of its variable that are not given."""
        site = replace(site, rows=self.settled(site.rows))
        gaps = self.gaps(site)
        is_whole = np.asarray(gaps.all(-1))
        in_part = gaps & ~is_whole[:, None]
        if in_part.any() and (site.distribution.shape or not is_plane(site)):
            normals, uniform = site.along_event(self._variate(site, NORMAL)), self._shared_uniform(site)
            rows = self._chosen(site, np.asarray(gaps.any(-1)))
            self._define(site, rows, self.completed(site, normals, uniform))
            return
        if in_part.any():  # a new group comes from the population, without the constraint
            single = replace(site, rows=site.element_rows, event=(), structure=None)
            self._draw_whole(replace(single, rows=self._chosen(single, in_part.ravel())))
        if gaps.size and is_whole.any():
            self._draw_whole(replace(site, rows=self._chosen(site, is_whole)))

    def replicate(self, sites: Collection[SampleSite]) -> Symbol:
        """New values for the statements of one variable, which read its own values and not the new ones."""
        variable = next(iter(sites)).variable
        copy = replace(variable, symbol=self.workspace.temporary(variable.shape))
        for site in sites:
            self.draw(replace(site, variable=copy))
        return copy.symbol

    def gaps(self, site: SampleSite) -> Mask:
        """Which elements are not given: a row for each of the statement's, and a column for each element."""
        at, rows = places(self.evaluator, site), self.evaluator.grid(site.rows).size
        gaps = self._gaps.get(site.variable.symbol)
        found = np.ones(len(at), bool) if gaps is None else gaps.ravel()[at]
        return found.reshape(rows, len(at) // max(rows, 1))

    def completed(self, site: SampleSite, normals: Array, uniform: Expr) -> Expr:
        """An element of a vector, given those that are known."""
        name, gaps = site.variable.name, self.gaps(site)
        if site.structure:
            message = f"only part of `{name}` is known, and the rest cannot be drawn given that part"
            raise ModelError(message, site.span, "its size must be the same as in the fit")
        if not has_formula(site.distribution):
            message = "only part of this value is known, and the rest cannot be drawn given that part"
            raise ModelError(message, site.span, "that needs MvNormal or MvStudentT, with no bounds")
        order = np.argsort(gaps, axis=-1, kind="stable")
        counts = np.broadcast_to((~gaps).sum(-1, keepdims=True), gaps.shape)
        columns = (site.along_event(self.column(site, v)) for v in (counts, order + 1, np.argsort(order) + 1))
        count, *permutations = columns
        given = Element(self.inputs[site.variable.symbol], *site.indices)
        known = Known(site.along_event(given), count.at(S.One), *permutations)
        value = vector_value(site.distribution, normals, uniform, known)
        return Where(self.column(site, gaps), element_of(site, value), given)

    def column(self, site: SampleSite, values: NDArray[Any]) -> Expr:
        """A read of data that has these values at the statement's elements."""
        column = np.zeros(self.evaluator.shape(site.variable.symbol))
        column.flat[places(self.evaluator, site)] = values.ravel()
        return Element(self.workspace.column(column, integer=True), *site.indices)

    def _chosen(self, site: SampleSite, rows: Mask) -> Rows:
        if rows.all():
            return site.rows
        each = np.repeat(rows, self.evaluator.grid(site.element_rows).size // len(rows))
        return site.rows.where(at_first(site, self.column(site, each)))

    def _draw_whole(self, site: SampleSite) -> None:
        distribution = site.distribution
        if not has_formula(distribution) or site.is_constrained:
            site = replace(site, distribution=_with_arguments(distribution, partial(self.stored, site)))
            step = drawing_step(site, narrowed=False)
            self.evaluator.define(step)
            self.sources[step] = site
        elif distribution.shape:
            normals, uniform = site.along_event(self._variate(site, NORMAL)), self._shared_uniform(site)
            value = vector_value(distribution, normals, uniform, known=None)
            self._define(site, site.rows, element_of(site, value))
        else:
            uniform, normal = (partial(self._variate, site, kind) for kind in (UNIFORM, NORMAL))
            self._define(site, site.rows, scalar_value(distribution, Noise(uniform, normal, self.missing)))

    def _define(self, site: SampleSite, rows: Rows, body: Expr) -> None:
        step = Step(site.variable.symbol, site.indices, rows.within(*site.event), body, site.span)
        self.evaluator.define(step)

    def _variate(self, site: SampleSite, kind: Variates) -> Expr:
        array = self.workspace.temporary(site.variable.shape)
        self.noise[array] = kind
        return Element(array, *site.indices)

    def _shared_uniform(self, site: SampleSite) -> Expr:
        return at_first(site, self._variate(site, UNIFORM))

    def stored(self, site: SampleSite, value: Any) -> Any:
        """A number or array at each row of a statement, as a read of an array that a step fills."""
        operand = value.operand() if isinstance(value, Array) else None
        body = value if operand is None else operand.args[0]
        if self.evaluator.is_fixed(body):
            return value
        rows, indices, shape = Rows(), (), ()
        if not symbols_of(body).isdisjoint(site.term_rows.indices):
            axes = zip(site.indices, site.variable.shape, strict=True)
            own = [axis for axis in axes if not symbols_of(axis[0]).isdisjoint(site.term_rows.indices)]
            rows, (indices, shape) = site.term_rows, zip(*own, strict=True)
        inner = Rows(() if operand is None else tuple(loops_of(operand)))
        array = self.workspace.temporary([*shape, *(loop.high for loop in inner.loops)])
        step = Step(array, (*indices, *inner.indices), rows.within(*inner.loops), body, site.span)
        self.evaluator.define(step)
        read = partial(Element, array, *indices)
        return read() if operand is None else Array(value.shape, read)


def element_of(site: SampleSite, value: Array) -> Expr:
    """The element of a whole value at the indices of the statement's event."""
    return value.at(*(loop.symbol - loop.low + 1 for loop in site.event))


def _with_arguments(distribution: Distribution, change: Callable[[Any], Any]) -> Distribution:
    if isinstance(distribution, Named):
        arguments = tuple(map(change, distribution.arguments))
        names = (argument.name for argument in distribution.family.arguments)
        return replace(distribution, arguments=arguments, written=tuple(zip(names, arguments, strict=True)))
    if isinstance(distribution, Mixture):
        components = tuple(_with_arguments(component, change) for component in distribution.components)
        return Mixture(change(distribution.weights), components)
    if isinstance(distribution, Truncated | Changed):
        return replace(distribution, inner=_with_arguments(distribution.inner, change))
    return PointMass(change(distribution.atom)) if isinstance(distribution, PointMass) else distribution
