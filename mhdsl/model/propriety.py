"""Models whose posterior cannot exist, whatever the data."""

from __future__ import annotations

from sympy import Symbol

from mhdsl.errors import ModelError
from mhdsl.ir.graphs import reachable
from mhdsl.ir.indexed import symbols_of
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.model.distributions import Truncated


def integrates_to_one(site: SampleSite) -> bool:
    restricted = any(truncated.restricted for truncated in site.distribution.find(Truncated))
    return site.distribution.normalised and not restricted and not site.is_constrained


def require_posterior(model: CheckedModel) -> None:
    if not model.priors:
        hint = "a name on the left of `~` that is not in a `data` line is a parameter"
        raise ModelError("the model has no parameters to sample", model.sites[0].span, hint)
    inputs: dict[Symbol, set[Symbol]] = {}
    for step in model.definitions:
        inputs.setdefault(step.array, set()).update(symbols_of(step.body))
    informed = {symbol for factor in model.factors for symbol in symbols_of(factor.body)}
    for site in model.sites:
        read = symbols_of(site.distribution.dependencies) | symbols_of(site.weight)
        inputs.setdefault(site.variable.symbol, set()).update(read)
        if site.observed or not integrates_to_one(site):
            informed |= read
            if site.observed or not _is_flat(site):
                informed.add(site.variable.symbol)
    informed = set(reachable(informed, lambda symbol: inputs.get(symbol, ())))
    for site in filter(_is_flat, model.priors):
        if site.variable.symbol not in informed and any(end.is_infinite for end in site.support):
            name = site.variable.name
            message = f"`{name}` has a flat prior and nothing informs it, so the posterior is improper"
            hint = "give it a proper prior, use it in a likelihood, or remove it"
            raise ModelError(message, site.span, hint)


def _is_flat(site: SampleSite) -> bool:
    return site.distribution.name == "Flat" and not (site.structure and site.structure.is_bounded)
