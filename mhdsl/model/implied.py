"""Bounds that observations put on a parameter: under `y ~ Uniform(0, theta)`, theta > max y."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import sympy
from sympy import Expr, oo

from mhdsl.errors import DataError
from mhdsl.functions.primitive import Equal
from mhdsl.ir.indexed import Largest, Smallest, array_and_indices, new_index, parts_of, symbols_of
from mhdsl.ir.steps import Rows
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.model.distributions import Interval, Mixture, intersect, whole_numbers

MOST_PAIRS = 20_000_000  # of an observation and an element that it might bound


def with_implied_bounds(model: CheckedModel) -> CheckedModel:
    for place, site in enumerate(model.sites):
        if not site.observed or site.censored or site.event or not model.evaluator.is_fixed(site.element):
            continue
        if site.distribution.find(Mixture) or not model.evaluator.is_fixed(site.weight):
            continue
        respected = frozenset(side for side in (0, 1) if _narrow(model, site, side))
        model.sites[place] = replace(site, implied_ends=respected) if respected else site
    return model


def _narrow(model: CheckedModel, site: SampleSite, side: int) -> bool:
    """If this end is linear in one parameter, move that parameter's own bound."""
    end, evaluator = site.support[side], model.evaluator
    unknown = symbols_of(end) & evaluator.varying
    priors = [(place, prior) for place, prior in enumerate(model.sites) if prior.variable.symbol in unknown]
    if len(unknown) != 1 or len(priors) != 1:
        return False
    (place, prior), point = priors[0], sympy.Dummy(real=True)
    read = next(part for part in parts_of(end) if array_and_indices(part)[0] in unknown)
    line = end.xreplace({read: point})
    slope, offset = line.coeff(point), line.coeff(point, 0)
    if prior.event or prior.via or prior.variable.symbol in evaluator.steps or not slope.is_number:
        return False
    if slope == 0 or line != slope * point + offset or not evaluator.is_fixed(offset):
        return False
    if model.dataset and evaluator.grid(site.rows).size * evaluator.grid(prior.rows).size > MOST_PAIRS:
        return False
    is_lower = bool(slope > 0) == (side == 1)
    bound = _bound(site, prior, read, (site.element - offset) / slope, is_lower)
    if bound is None:
        return False
    low, high = intersect(prior.support, whole_numbers(bound) if prior.distribution.discrete else bound)
    model.sites[place] = replace(prior, support=(low, high))
    room = prior.distribution.has_room(low, high)
    if (
        model.dataset
        and evaluator.is_fixed(room)
        and not np.all(evaluator.at(room, evaluator.grid(prior.rows)))
    ):
        name = prior.variable.name
        message = f"the prior of `{name}` has no value at which all of `{site.variable.name}` is possible"
        raise DataError(message, site.span, f"widen the prior of `{name}`")
    return True


def _bound(site: SampleSite, prior: SampleSite, read: Expr, limit: Expr, is_lower: bool) -> Interval | None:
    indices = array_and_indices(read)[1]
    if indices == site.rows.indices and site.rows == _renamed(prior, indices):
        limit = limit.xreplace(dict(zip(indices, prior.indices, strict=True)))  # one observation each
    else:
        if indices and prior.support[0 if is_lower else 1].is_infinite:
            return None  # an element with no observations would have an infinite bound
        same = sympy.Mul(*(Equal(index, own) for index, own in zip(indices, prior.indices, strict=True)))
        limit = site.rows.where(same).reduce(limit, Largest if is_lower else Smallest)
        # The bound is read within this statement's own loops, which must not capture its indices.
        limit = limit.xreplace({index: new_index(index.name) for index in site.rows.indices})
    return (limit, oo) if is_lower else (-oo, limit)


def _renamed(prior: SampleSite, indices: tuple[Expr, ...]) -> Rows | None:
    if prior.indices != prior.rows.indices or prior.rows.condition != 1:
        return None
    return Rows(tuple(loop._replace(symbol=i) for loop, i in zip(prior.rows.loops, indices, strict=True)))
