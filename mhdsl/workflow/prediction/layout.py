"""Which sizes count a model's rows and groups, and how new data differs along them from the fitted data."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from sympy import Expr, Symbol

from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, Node, Reduction, parts_of, symbols_of
from mhdsl.ir.steps import loops_of
from mhdsl.model.checked import CheckedModel, SampleSite, Variable
from mhdsl.model.terms import Term, terms_of
from mhdsl.sampling.target import Floats
from mhdsl.workflow.generative import ancestors
from mhdsl.workflow.prediction.terms import leaves


def padded(values: Floats, shape: tuple[int, ...]) -> Floats:
    """Cut, or filled out with NaN."""
    result = np.full(shape, np.nan)
    common = tuple(map(slice, np.minimum(shape, values.shape)))
    result[common] = values[common]
    return result


def fitted_lengths(fitted: CheckedModel) -> dict[str, int]:
    """Lengths of parameters that summarise the data, as in `p[1:max(y)]`. New data does not change them."""

    def is_summary(leaf: Expr) -> bool:
        parts = [part for step in fitted.evaluator.steps.get(leaf, ()) for part in leaves(step.body)]
        return isinstance(leaf, Reduction) or (bool(parts) and all(map(is_summary, parts)))

    lengths = (leaf for site in fitted.priors for length in site.variable.shape for leaf in leaves(length))
    return {str(leaf): fitted.evaluator.integer(leaf) for leaf in lengths if is_summary(leaf)}


class Layout:
    """A model on new data, beside the same model on the fitted data. These are sets of sizes:

    first: the first axes of the responses.
    groups: those that have labels. A group is the same one in both data sets.
    rows: the first axes that have none, so that row 3 of the new data need not be row 3 of the old.
    units: all that change from one observation to the next. Others count columns, or some other table.
    replaced: those along which the new data is neither the old, nor the old with more at its end.
    """

    def __init__(self, fitted: CheckedModel, model: CheckedModel) -> None:
        assert fitted.dataset is not None
        assert model.dataset is not None
        self.fitted, self.model, self.old, self.new = fitted, model, fitted.dataset, model.dataset
        self.variables = {variable.symbol: variable for variable in model.variables.values()}
        self._along: dict[Symbol, set[str]] = defaultdict(set)
        roots = [part for site in model.sites for part in (site.variable.symbol, site.rows.condition)]
        roots += [factor.body for factor in model.factors]
        roots += [model.variables[name].symbol for name in fitted_lengths(fitted).keys() & model.variables]
        self.density = ancestors(model, roots, through_distributions=True)  # every name that it reads
        self.terms = self.density_terms(model)
        self.groups = {v.labelled for v in model.variables.values() if v.labelled} | self.old.labels.keys()
        self.first, self.units = self._observed_sizes()
        self.rows = {size for size in self.first - self.groups if not size.isdecimal()}
        self._add_indexed_units()
        self.resized = {size for size, count in self.old.sizes.items() if self.new.sizes[size] != count}
        self.altered = [model.variables[name] for name in self.old.values if self._is_altered(name)]
        self.replaced = {size for size in self.resized if self.new.sizes[size] < self.old.sizes[size]}
        for sizes in (self.sizes(*variable.shape) for variable in self.altered):
            self.replaced |= (sizes & self.rows or sizes) | (sizes & self.resized)
        self.replaced -= self.groups
        self.changed = self.replaced | self.resized
        # Responses whose rows are correlated, as in an observed Gaussian process.
        along = self.first | self.resized
        self.joint = [site.variable for site in model.likelihoods if self.correlates(site) & along]

    @cached_property
    def responses(self) -> set[Symbol]:
        """The observed variables, and all that is computed from them."""
        found, steps = {site.variable.symbol for site in self.model.likelihoods}, self.model.evaluator.steps
        for symbol in self.variables:  # each comes after those that it reads
            if any(found & symbols_of(step.body) for step in steps.get(symbol, ())):
                found.add(symbol)
        return found

    def density_terms(self, model: CheckedModel) -> list[Term]:
        terms = [term for term in terms_of(model) if self.is_in_density(term)]
        for term in terms:
            self.learn(term)
        return terms

    def is_in_density(self, term: Term) -> bool:
        return term.gives is None or term.gives.symbol in self.density

    def sizes(self, *lengths: Expr) -> set[str]:
        """The N of `N - 1`, and of `M` after `M = N - 1`. Any other length, such as `5`, is its own size."""
        found = {str(length) for length in lengths if length.is_Integer}
        for symbol in (leaf for length in lengths for leaf in leaves(length) if leaf in self.variables):
            steps = self.model.evaluator.steps.get(symbol, ())
            found |= self.sizes(*(step.body for step in steps if not step.body.is_number)) or {symbol.name}
        return found

    def subscripts(self, read: Expr) -> list[tuple[Expr, set[str]]]:
        """Each subscript of an array, with the sizes of its axis."""
        variable = self.variables.get(read.args[0]) if isinstance(read, Element) else None
        places = zip(read.args[1:], variable.shape, strict=True) if variable else ()
        return [(subscript, self.sizes(length)) for subscript, length in places]

    def learn(self, term: Term) -> None:
        """Find the sizes that each index of a term runs along, from its range and from what it subscripts."""
        uses = [(subscript, self.sizes(length)) for subscript, length in term.places]
        loops = [*term.rows.loops, *(loop for part in parts_of(term.body) for loop in loops_of(part))]
        uses += [(loop.symbol, self.sizes(loop.high)) for loop in loops]
        uses += [use for part in parts_of(term.body) for use in self.subscripts(part)]
        for subscript, sizes in uses:
            for index in self.indices(*(leaf for leaf in leaves(subscript) if not isinstance(leaf, Node))):
                self._along[index] |= sizes

    def indices(self, *expressions: Expr, along: set[str] | None = None) -> set[Symbol]:
        """The free loop indices: all, or those that run along one of these sizes."""
        symbols = (symbol for expression in expressions for symbol in symbols_of(expression))
        found = {s for s in symbols if s.is_Dummy and s.is_integer and s not in self.model.evaluator.shapes}
        return found if along is None else {index for index in found if self._along[index] & along}

    def along(self, indices: Iterable[Symbol]) -> set[str]:
        return {size for index in indices for size in self._along[index]}

    def fitted_value(self, expression: Expr) -> float:
        """Of a single value; NaN if it depends on unknowns."""
        names = symbols_of(expression) & self.variables.keys()
        if any(symbol.name in self.model.functions for symbol in names):
            return math.nan
        fitted = expression.xreplace({symbol: self.fitted.variables[symbol.name].symbol for symbol in names})
        if not self.fitted.evaluator.is_fixed(fitted):
            return math.nan
        labels = {symbol: self.model.evaluator.array(symbol) for symbol in symbols_of(expression) - names}
        return float(self.fitted.evaluator.branch(None, labels).at(fitted, Grid()))

    def correlates(self, site: SampleSite) -> set[str]:
        """The sizes along which a multivariate distribution ties its elements."""
        if not site.distribution.shape or (site.observed and site.structure):
            return set()
        return self.sizes(*(loop.high for loop in site.event))

    def is_new(self, variable: Variable, but_for: str | None = None) -> bool:
        """Whether it has an element for each row, and those are not the fitted rows."""
        return bool((self.sizes(*variable.shape) & self.rows & self.replaced) - {but_for})

    def _observed_sizes(self) -> tuple[set[str], set[str]]:
        """The first axes of the responses, and all their axes. Shares of one whole are a single value."""
        model = self.model
        shapes = [
            site.variable.shape[: len(site.indices) - len(site.event) if site.structure else None]
            for site in model.likelihoods
        ]
        unknown = self.sizes(*(length for site in model.priors for length in site.variable.shape))
        loops = (loop for factor in model.factors for loop in factor.rows.loops[:1])
        first = self.sizes(*(shape[0] for shape in shapes if shape))
        first |= self.sizes(*(loop.high for loop in loops)) - unknown  # a likelihood written as a `factor`
        return first, first | self.sizes(*(length for shape in shapes for length in shape))

    def _add_indexed_units(self) -> None:
        """`a[g[i]]` makes a unit of whatever size `a` has."""
        uses = [use for term in self.terms for part in parts_of(term.body) for use in self.subscripts(part)]
        count = 0
        while count < len(self.units):
            count = len(self.units)
            self.units.update(*(sizes for at, sizes in uses if self.indices(at, along=self.units)))

    def _is_altered(self, name: str) -> bool:
        old = self.old.values[name]
        new = padded(self.new.values[name], old.shape)
        return bool(np.any(~np.isclose(new, old, 1e-12, 0) & ~np.isnan(new) & ~np.isnan(old)))
