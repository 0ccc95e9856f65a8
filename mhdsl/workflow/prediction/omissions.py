"""What cannot be predicted, and why. It is left out, and the rest is still predicted."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

import numpy as np
from sympy import Symbol

from mhdsl.errors import DataError, Error, ModelError
from mhdsl.model.audit import audit
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.workflow.generative import ancestors, coverage, require_generative


def uncomputable(model: CheckedModel, density: Set[Symbol]) -> dict[str, Error]:
    """Audit the model. A fault in a derived quantity, such as `x[3]` of two rows, costs only that."""
    model = replace(model.without_responses(), proposals=[])
    audit(replace(model, definitions=[s for s in model.definitions if s.array in density]), predicting=True)
    faults = {}
    for variable in model.variables.values():
        if variable.role == "expression" and variable.symbol not in density:
            steps, evaluator = model.evaluator.steps[variable.symbol], model.evaluator.branch()
            evaluator.varying.add(variable.symbol)  # so that it may be NaN, as the mean of an absent group is
            alone = replace(model, evaluator=evaluator, definitions=steps, sites=[], factors=[])
            try:
                audit(alone, predicting=True)
            except Error as error:
                faults[variable.name] = error
    return faults


def refused_responses(model: CheckedModel) -> dict[SampleSite, Error]:
    """The likelihoods that cannot be simulated, and those that would need the result."""
    refused: dict[SampleSite, Error] = {}
    for site in model.likelihoods:
        try:
            require_generative(model, [site], "prediction")
            require_known_rows(model, site)
        except Error as error:
            refused[site] = error
    unknown = unknown_responses(model, [site for site in model.likelihoods if site not in refused])
    for site in model.likelihoods if unknown else ():
        for symbol in sorted(unknown & ancestors(model, [site.distribution.dependencies], True), key=str):
            refused.setdefault(site, ModelError(f"it reads `{symbol.name}`", site.span))
    return refused


def unknown_responses(model: CheckedModel, simulated: list[SampleSite]) -> set[Symbol]:
    """Those that are neither in the data nor simulated."""
    left_out = {site.variable.symbol for site in model.likelihoods} - {s.variable.symbol for s in simulated}
    return {symbol for symbol in left_out if np.isnan(model.evaluator.array(symbol)).any()}


def require_known_rows(model: CheckedModel, site: SampleSite) -> None:
    read = ancestors(model, [coverage(site)])
    responses = (other.variable.symbol for other in model.likelihoods if other.variable.symbol in read)
    for symbol in (symbol for symbol in responses if np.isnan(model.evaluator.array(symbol)).any()):
        raise DataError(
            f"the rows of this statement depend on `{symbol.name}`, which is to be predicted",
            site.span,
            "write the cases as one `Mixture`",
        )
