"""The likelihood of each group of observations, given what the groups share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mhdsl.errors import DataError
from mhdsl.model.checked import SampleSite
from mhdsl.questions import effects
from mhdsl.questions.ownership import ownership
from mhdsl.results.inference import Inference
from mhdsl.results.naming import element_name
from mhdsl.results.posterior import Chosen
from mhdsl.sampling.target import Floats, Indices
from mhdsl.simulation.ancestral import places
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.derived import Recomputed
from mhdsl.workflow.vectors import Vectors


class Groups(NamedTuple):
    log_likelihoods: Floats  # (chains, draws, groups); NaN if the groups cannot be told apart
    used: list[int]  # those that have observations
    integrated: list[str]  # the parameters of which each group has its own part
    may_keep_effects: bool  # some other array is long enough to have an element for each group


def groups_of(
    fit: Inference, model: BoundModel, numbers: Mapping[str, Indices], count: int, chosen: Chosen
) -> Groups:
    """`numbers` has the group of each element of the responses."""
    draws, checked = Recomputed(fit.posterior, model).afterwards(fit.run, chosen), model.checked
    outline, found = model.pipeline.outline, np.zeros((*draws.samples, count))
    sites: dict[SampleSite, Indices] = {}
    used: set[int] = set()
    for response, own in numbers.items():
        name, observed = outline.variables[response].name, fit.posterior.observations(response).places
        for place in observed[own.flat[observed] < 0]:
            element = element_name(outline.quantities[response], int(place))
            raise DataError(f"`{element}` is in no group", hint="`by` has a missing value there")
        used.update(np.unique(own.flat[observed]).tolist())
        vectors = Vectors.of(checked, name)
        statements = [site for site in checked.likelihoods if site.variable.name == name]
        for site in () if vectors and vectors.is_one else statements:
            _require_whole_values(site, own.flat[places(checked.evaluator, site)], model)
        if vectors:
            found += vectors.log_likelihood_of_groups(draws, own, count)
        else:
            sites |= dict.fromkeys(statements, own)
    integrated = []
    if sites and (owned := ownership(outline.coordinates, sites)):
        found += effects.log_likelihoods(draws, owned, count).reshape(found.shape)
        blocks = (b for b, at in outline.coordinates.slices.items() if np.any(owned.coordinates[at] >= 0))
        integrated = list(dict.fromkeys(block.site.variable.name for block in blocks))
    elif sites:
        found[...] = np.nan
    sizes = (fit.quantity(name).size for name in fit.parameters if name not in integrated)
    return Groups(found, sorted(used), integrated, max(sizes, default=0) >= len(used) - 1)


def _require_whole_values(site: SampleSite, of_elements: Indices, model: BoundModel) -> None:
    rows = model.checked.evaluator.grid(site.rows).size
    if site.event and rows and np.any(np.ptp(of_elements.reshape(rows, -1), axis=1)):
        message = f"`by` divides the vectors of `{site.variable.name}`, each of which is one observation"
        raise DataError(message, site.span, "group them by their rows")
