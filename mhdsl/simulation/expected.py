"""Steps that take the place of draws: a response's expected value, and the centre of a prior."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import sympy
from sympy import Expr, S, Symbol

from mhdsl.errors import ModelError
from mhdsl.functions.logic import Larger
from mhdsl.functions.primitive import Where
from mhdsl.ir.array import Array
from mhdsl.ir.indexed import new_index
from mhdsl.ir.steps import Loop, Step
from mhdsl.model.checked import SampleSite
from mhdsl.model.distributions import Named
from mhdsl.simulation.forwards import Forwards, element_of
from mhdsl.simulation.means import Means, centre_of
from mhdsl.simulation.noise import is_valid
from mhdsl.simulation.vectors import is_plane


def category_count(sites: Sequence[SampleSite]) -> Expr | None:
    """If the statements choose among categories, numbered from 1, whose mean would say little."""
    parts = (part for site in sites for part in site.distribution.find(Named) if not part.shape)
    counts = [part.support[1] for part in parts if any(argument.rank for argument in part.family.arguments)]
    return reduce(Larger, counts) if counts else None


def add_probabilities(forwards: Forwards, sites: Sequence[SampleSite], count: int) -> Symbol:
    """An array of the variable's shape, with a last axis for the categories."""
    array, k = forwards.workspace.temporary([*sites[0].variable.shape, count]), new_index("k")
    for site in sites:
        probability = sympy.exp(site.distribution.log_density_anywhere(k))
        body = Where(is_valid(site.distribution), probability, forwards.missing)
        rows = forwards.settled(site.element_rows).within(Loop(k, S.One, S(count)))
        forwards.evaluator.define(Step(array, (*site.indices, k), rows, body, site.span))
    return array


def add_means(forwards: Forwards, sites: Sequence[SampleSite]) -> Symbol:
    """Each element's mean, given all that its statement reads."""
    array = forwards.workspace.temporary(sites[0].variable.shape)
    for site in (replace(site, rows=forwards.settled(site.rows)) for site in sites):
        forwards.evaluator.define(
            Step(array, site.indices, site.element_rows, _mean(forwards, site), site.span)
        )
    return array


def _mean(forwards: Forwards, site: SampleSite) -> Expr:
    means = Means(partial(forwards.stored, site), forwards.missing)
    if site.is_constrained:
        raise ModelError("the mean under this constraint has no formula")
    if not site.distribution.shape:
        return means.of(site.distribution)
    mean, gaps = element_of(site, means.of_vector(site.distribution)), forwards.gaps(site)
    if not (gaps.any(-1) & ~gaps.all(-1)).any():
        return mean
    no_noise = Array(site.distribution.shape, lambda k: S.Zero)
    return Where(forwards.column(site, gaps), forwards.completed(site, no_noise, S.Half), mean)


def add_centre(forwards: Forwards, site: SampleSite) -> None:
    """The statement's elements are at the centre of their distribution."""
    if category_count([site]) is not None:
        raise ModelError(f"`{site.variable.name}` is a category, so its prior has no centre", site.span)
    if is_plane(site) and not site.distribution.normalised:
        body = S(site.structure.total if site.structure else 0) / site.event[0].length
    elif not site.distribution.normalised or (site.is_constrained and not is_plane(site)):
        hint = "that needs a named distribution, with no order imposed on its elements"
        raise ModelError(f"the prior of `{site.variable.name}` has no known centre", site.span, hint)
    else:
        centre = centre_of(site.distribution)
        body = element_of(site, centre) if isinstance(centre, Array) else centre
    rows = forwards.settled(site.element_rows)
    forwards.evaluator.define(Step(site.variable.symbol, site.indices, rows, body, site.span))
