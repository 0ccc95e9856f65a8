"""Posterior moments that are known not to exist.

By Tonelli's theorem, E|q|^k is infinite if the integral of |q|^k times the density is infinite along each of
an open set of rays. A ray from a random start stands for such a set, since growth rates are continuous there.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import sympy
from sympy import Expr, Symbol

from mhdsl.analysis.structure import Structure
from mhdsl.analysis.tails.growth import LOG
from mhdsl.analysis.tails.rays import Rays, can_follow, diverges
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.graphs import components
from mhdsl.ir.indexed import Element, array_and_indices, new_index, symbols_of
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Loop, Rows
from mhdsl.model.checked import CheckedModel, SampleSite, Variable
from mhdsl.model.distributions import JointPart, Named, Truncated
from mhdsl.model.propriety import integrates_to_one
from mhdsl.passes.inline import inline
from mhdsl.passes.joint import Joint, reparameterise
from mhdsl.passes.marginalise import marginalise
from mhdsl.sampling.target import Floats

# Rays times rows. A parameter that more rows bear on almost always has its moments, and is not examined.
MOST_ROWS, MOST_ROWS_IF_LIKELY = 1_000, 50_000
SEARCHED_STATEMENTS = 1_000  # in all: each search goes through the whole model
HIGHEST = 4  # the diagnostics of squared deviations need it
LARGEST_EXPRESSION = 16  # elements


def missing_moments(model: CheckedModel) -> dict[str, int]:
    """For each quantity whose every element is known to lack one, the lowest such moment: 1 to 4."""
    search, found = _Search(model), {}
    for variable in model.variables.values():
        with suppress(NotSupplied):
            if (
                variable.symbol in model.evaluator.varying
                and (order := search.of_variable(variable)) <= HIGHEST
            ):
                found[variable.name] = int(order)
    return found


def _is_plain_prior(site: SampleSite) -> bool:
    is_joint = any(isinstance(part, JointPart) for part in site.distribution.nested())
    return integrates_to_one(site) and not is_joint and site.support == site.distribution.support


class _Search:
    """Each method gives the lowest moment that is known to be missing, or infinity."""

    def __init__(self, model: CheckedModel) -> None:
        self.model, self._generator = model, np.random.default_rng(0)
        self._inputs: dict[Symbol, set[Symbol]] = {}
        self._priors: dict[Symbol, list[SampleSite]] = {}
        for step in model.definitions:
            self._inputs.setdefault(step.array, set()).update(symbols_of(step.body))
        for site in model.sites:
            limits = *site.support, *(part.interval for part in site.censored)
            read = symbols_of(sympy.Tuple(site.distribution.dependencies, site.weight, *limits))
            self._inputs.setdefault(site.variable.symbol, set()).update(read)
        for site in model.priors:
            self._priors.setdefault(site.variable.symbol, []).append(site)
        weighty = [d.variable.symbol for d in model.sites if d.observed or not _is_plain_prior(d)]
        informed = self._ancestors(sympy.Tuple(*weighty, *(factor.body for factor in model.factors)))
        others = (site for site in model.priors if site.variable.symbol not in informed)
        limiting = [site.variable.symbol for site in others if self._may_be_invalid(site)]
        # Everything else follows its prior given these, and integrates out to 1.
        self._informed = informed | self._ancestors(sympy.Tuple(*limiting))
        self._joints: dict[frozenset[Symbol], Joint] = {}
        self._orders: dict[Symbol, float] = {}
        self._searches_left = 2 + SEARCHED_STATEMENTS // (len(model.sites) + len(model.definitions))

    @cached_property
    def _structure(self) -> Structure:
        return Structure(reparameterise(self.model))

    def _may_be_invalid(self, site: SampleSite) -> bool:
        """Whether an argument may leave its domain. The density is then 0, which limits what it reads."""
        distribution, rows = site.distribution, site.term_rows
        if self.model.evaluator.is_fixed(distribution.dependencies):
            return False
        arguments = (argument for part in distribution.nested() for argument in part.inputs)
        with suppress(NotSupplied):
            return any("singularity" in self._structure.flaws(a, rows) for a in arguments) or not all(
                self._structure.holds(need.condition, rows.within(*need.loops))
                for need in distribution.requirements()
            )
        return True

    def _ancestors(self, expression: Expr) -> frozenset[Symbol]:
        groups = components(symbols_of(expression), lambda symbol: self._inputs.get(symbol, ()))
        return frozenset(symbol for group in groups for symbol in group)

    def of_variable(self, variable: Variable) -> float:
        symbol = variable.symbol
        if symbol not in self._orders:
            self._orders[symbol] = math.inf  # for a recurrence
            self._orders[symbol] = self._of_variable(variable)
        return self._orders[symbol]

    def _of_variable(self, variable: Variable) -> float:
        symbol, sites = variable.symbol, self._priors.get(variable.symbol, [])
        rows = Rows(tuple(Loop(new_index("i"), sympy.S.One, length) for length in variable.shape))
        element = Element(symbol, *rows.indices)
        if not sites:
            is_small = self.model.evaluator.grid(rows).size <= LARGEST_EXPRESSION
            return self._of_expression(element, rows) if is_small else math.inf
        if any(step.array == symbol for step in self.model.definitions):
            return math.inf  # some elements are given
        order = math.inf if symbol in self._informed else max(map(self._of_prior, sites))
        if order > 1 and not any(map(self._is_light, sites)):
            order = min(order, self._along_rays(element, rows, {symbol}))
        return order

    def _bound(self, distribution: Named, rows: Rows) -> Floats:
        """Moments exist below it, at each row; NaN if it varies."""
        bound, evaluator = (
            sympy.S(distribution.family.moments_below(*distribution.arguments)),
            self.model.evaluator,
        )
        return np.asarray(evaluator.at(bound, evaluator.grid(rows)) if evaluator.is_fixed(bound) else np.nan)

    def _is_light(self, site: SampleSite) -> bool:
        distribution = (
            site.distribution.inner if isinstance(site.distribution, Truncated) else site.distribution
        )
        is_bounded = all(end.is_finite for end in site.support)
        return is_bounded or (
            isinstance(distribution, Named)
            and bool(np.all(self._bound(distribution, site.term_rows) > HIGHEST))
        )

    def _of_prior(self, site: SampleSite) -> float:
        """A variable that nothing informs lacks what its distribution, its location or its scale lacks."""
        distribution = site.distribution
        if not isinstance(distribution, Named):
            return math.inf
        orders = [
            float(
                np.nan_to_num(np.ceil(self._bound(distribution, site.term_rows).max(initial=0)), nan=math.inf)
            )
        ]
        if distribution.family.location_scale is not None:
            location, scale = map(sympy.S, distribution.family.location_scale(*distribution.arguments))
            if distribution.support[0].is_infinite:
                orders += [self._of_expression(part, site.term_rows) for part in (location, scale)]
            elif sum(not self.model.evaluator.is_fixed(argument) for argument in distribution.arguments) == 1:
                orders.append(self._of_expression(stabilise(sympy.exp(location)), site.term_rows))
        return max(min(orders), 1.0)

    def _of_expression(self, expression: Expr, rows: Rows) -> float:
        array = array_and_indices(expression.as_coeff_Mul()[1])[0]
        if array in self._priors:
            return self.of_variable(self._priors[array][0].variable)
        return self._along_rays(expression, rows, set(self._ancestors(expression) & self._priors.keys()))

    def _joint(self, expression: Expr) -> Joint:
        """The marginal density of all that bears on the expression."""
        model, kept = self.model, self._informed | self._ancestors(expression)
        key = frozenset(kept & model.evaluator.varying)
        if key not in self._joints:
            sites = [site for site in model.sites if site.variable.symbol in kept]
            steps = [step for step in model.definitions if step.array in kept]
            self._joints[key] = marginalise(
                inline(reparameterise(replace(model, sites=sites, definitions=steps)))
            )
        return self._joints[key]

    def _along_rays(self, expression: Expr, rows: Rows, parameters: set[Symbol]) -> float:
        if not (parameters and self._searches_left):
            return math.inf
        self._searches_left -= 1
        joint = self._joint(expression)
        if any(block.integer for block in joint.blocks) or any(
            summed.sites[0].variable.symbol in self._ancestors(expression) for summed in joint.summed
        ):
            return math.inf
        sizes = [joint.evaluator.grid(block.rows).size for block in joint.blocks]
        observed = sum(
            joint.evaluator.grid(site.term_rows).size for site in joint.model.sites if site.observed
        )
        orders = np.full(joint.evaluator.grid(rows).size, math.inf)
        for parameter in sorted(parameters, key=str):
            own = [block.site.variable.symbol == parameter for block in joint.blocks]
            structure = Structure(
                joint, (b.coordinate for b, is_own in zip(joint.blocks, own, strict=True) if is_own)
            )
            moved = [joint.evaluator.grid(t.rows).size for t in joint.terms if not structure.is_fixed(t.body)]
            if not can_follow(structure):
                continue
            for allowance, directions in self._directions(np.repeat(own, sizes), observed < sum(sizes)):
                if len(directions) * (sum(moved) + len(orders)) > allowance:
                    break
                found = self._orders_along(structure, directions, expression, rows)
                orders = np.minimum(orders, found)
                if np.isinf(found).all() or orders.max() == 1:
                    break
        return float(orders.max()) if orders.size else math.inf

    def _directions(self, own: Floats, has_few_data: bool) -> Iterator[tuple[int, Floats]]:
        """The first axis and one direction at random; then, if those show anything, every axis.

        With fewer observations than unknowns, even a scalar that many terms read may keep its prior's tail.
        """
        places = np.flatnonzero(own)

        def axes(count: int) -> Floats:
            return np.equal.outer(places[:count], np.arange(len(own))) * 1.0

        first = np.vstack((axes(1), own * self._generator.standard_normal(len(own))))
        if has_few_data and len(places) == 1:
            yield MOST_ROWS_IF_LIKELY, np.vstack((axes(1), -axes(1)))
            return
        yield MOST_ROWS, np.vstack((first, -first))
        if 1 < len(places) ** 2 <= MOST_ROWS_IF_LIKELY:
            yield MOST_ROWS_IF_LIKELY, np.vstack((axes(len(places)), -axes(len(places))))

    @np.errstate(all="ignore")
    def _orders_along(self, structure: Structure, directions: Floats, expression: Expr, rows: Rows) -> Floats:
        # Starts below 0 make a positive parameter small, and few degrees of freedom are the heavy case.
        starts = np.tile(self._generator.uniform(-1.5, -0.5, directions.shape[1]), (len(directions), 1))
        rays = Rays(structure, starts, directions)
        density, dimension = rays.log_density()[:, None], np.count_nonzero(directions, axis=1)[:, None]
        size = rays.at_rows(expression, rows)[..., LOG]
        powers = np.arange(1.0, HIGHEST + 1)
        orders = np.select([diverges(density + k * size, dimension) for k in powers], list(powers), math.inf)
        # An improper posterior is another fault, with its own message.
        if np.isinf(orders).all() or diverges(density, dimension).any() or not rays.starts_inside().all():
            orders[:] = math.inf
        lowest: Floats = orders.min(axis=0)
        return lowest
