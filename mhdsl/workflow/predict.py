"""Prior and posterior predictions, for the fitted data or for new rows and groups."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from sympy import S, Symbol

from mhdsl.analysis.angles import periods
from mhdsl.analysis.outline import quantity_of
from mhdsl.data.dataset import Dataset
from mhdsl.data.lookup import wanted_by
from mhdsl.data.sources import open_all
from mhdsl.data.unread import unread_columns
from mhdsl.errors import DataError, Error, ModelError, counted
from mhdsl.model.build import elaborate
from mhdsl.model.checked import Variable
from mhdsl.results.inference import Inference
from mhdsl.results.naming import element_name, listed
from mhdsl.results.posterior import Axis, Quantity, Role
from mhdsl.results.predictions import Predictions
from mhdsl.results.summary import INTERVAL, levels
from mhdsl.sampling.limits import require_count
from mhdsl.sampling.target import Floats
from mhdsl.simulation.blocks import require_room
from mhdsl.simulation.expected import add_means, add_probabilities, category_count
from mhdsl.simulation.forwards import Forwards
from mhdsl.workflow import generative, plugins
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.draws import Draws
from mhdsl.workflow.prediction.columns import columns_of
from mhdsl.workflow.prediction.conditioning import Stack, require_conditionable, stack_of
from mhdsl.workflow.prediction.jitter import with_jitter
from mhdsl.workflow.prediction.layout import Layout, fitted_lengths
from mhdsl.workflow.prediction.omissions import uncomputable
from mhdsl.workflow.prediction.recipe import Recipe
from mhdsl.workflow.prediction.running import simulated
from mhdsl.workflow.prediction.summaries import Summaries
from mhdsl.workflow.prediction.typical import typical_columns, with_typical_groups
from mhdsl.workflow.sameness import on_fitted_data, require_same_data

MOST_EXPRESSION_VALUES = 50_000_000  # over all draws; a larger named expression is left out


def predict(
    model: BoundModel,
    fit: Inference | None = None,
    data: object = None,
    draws: int = 1000,
    seed: int | None = None,
    expected: bool = False,
    typical: str | Sequence[str] | None = None,
    interval: float = INTERVAL,
) -> Predictions:
    """Each observed variable, each parameter that had to be simulated, and the named expressions."""
    count, seed = require_count("draws", draws, 1), generative.chosen_seed(seed)
    levels(interval)  # so that a mistake is found before the work is done
    model = model if fit is None else _fitted_model(model, fit, data)
    groups = typical_columns(model.checked, typical or ())
    declarations, is_bound = generative.declarations(model), data is None or isinstance(data, Dataset)
    supplies = [] if is_bound else open_all(data, wanted_by(declarations))
    dataset = generative.bind_inputs(model, data if is_bound else supplies, groups)
    posterior = None if fit is None else _posterior(model, fit, count)

    def model_on(dataset: Dataset) -> Summaries:
        lengths = {} if model.dataset is None else fitted_lengths(model.checked)
        new = plugins.loaded_on_failure(
            lambda: elaborate(model.source, model.statements, dataset, True, lengths)
        )
        return Summaries(Layout(new if model.dataset is None else model.checked, new), posterior)

    shown = model_on(with_typical_groups(model.checked, dataset, groups))
    faults = uncomputable(with_jitter(shown.layout, shown.model), shown.layout.density)
    stack = Stack(shown.layout) if fit is None or data is None else stack_of(shown)
    recipe = Recipe(model_on(stack.dataset()) if stack.sizes else shown, bool(stack.sizes), groups.values())
    if fit is None:
        generative.refuse_factors(recipe.model, "prior prediction")
    else:
        require_conditionable(recipe, np.random.default_rng(seed))

    quantities, forwards = _quantities(shown, recipe, faults, count), recipe.forwards()
    means, meanless = _expectations(recipe, forwards, quantities) if expected else ({}, {})
    require_room(
        count, sum(quantity.size for quantity in quantities.values() if quantity.role != "expression")
    )
    arrays = simulated(shown, stack, recipe, forwards, list(quantities), means, count, seed)
    left_out = [*recipe.refused.values(), *meanless.values()]
    if left_out and not (arrays.keys() - {site.variable.name for site in (*recipe.priors, *recipe.centred)}):
        raise left_out[0]
    notes = [] if data is None else [*shown.layout.new.notes, *shown.notes(), *stack.notes()]
    notes += [f"`{name}` is left out: {error.message}." for name, error in (faults | meanless).items()]
    notes += [*recipe.notes(), *_invalid_draws(stack, recipe, quantities, arrays, expected)]
    found = {name: arrays[name] for name in quantities if name in arrays}
    columns = list(columns_of(shown.model, model.statements, unread_columns(declarations, supplies, dataset)))
    return Predictions({name: quantities[name] for name in found}, found, notes, columns, interval)


def _fitted_model(model: BoundModel, fit: Inference, data: object) -> BoundModel:
    """The model with the data of the fit."""
    if not isinstance(fit, Inference):
        hint = "`mhdsl.load_fit` opens a saved one"
        raise Error(f"`fit` must be a fit, not {type(fit).__name__}", hint=hint)
    if not fit.draws:
        raise Error("the fit has no draws to predict from")
    fitted = on_fitted_data(model, fit)
    if data is None:
        hint = "load the model without its data, and give `predict` the rows to predict as `data=`"
        require_same_data(model, fitted, hint)
    return fitted


def _posterior(model: BoundModel, fit: Inference, count: int) -> dict[Symbol, Floats]:
    """Every unknown, at draws that are spread evenly through the fit. They repeat if it has too few."""
    return Draws.of(model, fit, np.arange(count) * (fit.chains * fit.draws) // count).unknowns


def _quantities(
    shown: Summaries, recipe: Recipe, faults: Mapping[str, Error], count: int
) -> dict[str, Quantity]:
    model, angles = shown.model, periods(shown.model)

    def quantity(variable: Variable, role: Role, integer: bool) -> Quantity:
        return quantity_of(model.variables[variable.name], model, role, integer, angles)

    priors = [*recipe.priors, *recipe.centred] if recipe.model.likelihoods else recipe.model.priors
    priors = [site for site in priors if not model.is_process(site.variable.part_of)]
    found = {}
    for site in (*recipe.responses, *priors):
        role: Role = "observed" if site.observed else "parameter"
        found[site.variable.name] = quantity(site.variable, role, site.distribution.discrete)
    lacking = {model.variables[name].symbol for name in (*faults, *recipe.unknown)}
    for name, variable in model.variables.items():
        if variable.role != "expression" or name in found:
            continue
        if not lacking or lacking.isdisjoint(generative.ancestors(model, [variable.symbol])):
            expression = quantity(variable, "expression", False)
            if count * expression.size <= MOST_EXPRESSION_VALUES:
                found[name] = expression
    return found


def _expectations(
    recipe: Recipe, forwards: Forwards, quantities: dict[str, Quantity]
) -> tuple[dict[Variable, Symbol], dict[str, Error]]:
    """The array of each response's expected values, or why it has none. Its quantity is changed to suit."""
    arrays: dict[Variable, Symbol] = {}
    faults: dict[str, Error] = {}
    for variable in dict.fromkeys(site.variable for site in recipe.responses):
        name, sites = variable.name, recipe.sites(variable)
        quantity, count = quantities[name], category_count(sites)
        labels = quantity.labels or tuple(range(1, 1 + forwards.evaluator.integer(count or S.Zero)))
        quantities[name] = quantity = replace(quantity, integer=False, labels=None)
        try:
            if labels and not any(site.event for site in sites):
                arrays[variable] = add_probabilities(forwards, sites, len(labels))
                quantities[name] = replace(quantity, axes=(*quantity.axes, Axis(len(labels), name, labels)))
            else:
                arrays[variable] = add_means(forwards, sites)
        except ModelError as error:
            faults[name] = ModelError(
                error.message, sites[0].span, "predict it without `expected`, and take quantiles"
            )
            del quantities[name]
    return arrays, faults


def _invalid_draws(
    stack: Stack,
    recipe: Recipe,
    quantities: Mapping[str, Quantity],
    arrays: Mapping[str, Floats],
    expected: bool,
) -> Iterator[str]:
    """A note for each response that some draws could not predict, and an error if none could."""
    cause = "an invalid argument" + (", or tails too heavy to have a mean" if expected else "")
    for variable in dict.fromkeys(site.variable for site in recipe.responses if site.variable.name in arrays):
        name, covered = variable.name, stack.cut(variable, recipe.covered(variable)[None])
        invalid = (np.isnan(arrays[name]).T & covered.T).T  # categories come last
        for place in np.flatnonzero(invalid.all(0)):
            raise DataError(
                f"`{element_name(quantities[name], int(place))}` cannot be predicted: "
                f"its statement reads a missing value, or has {cause}",
                recipe.sites(variable)[0].span,
                "to forecast a series, keep its past values in the data and leave the future ones empty",
            )
        if draws := int(invalid.reshape(len(invalid), -1).any(1).sum()):
            yield f"{listed([name])} is missing in {counted(draws, 'draw')}, for {cause}."
