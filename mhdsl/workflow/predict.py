"""Prior and posterior predictions, for the fitted data or for new rows and groups."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping

import numpy as np
from sympy import Symbol

from mhdsl.analysis.angles import periods
from mhdsl.analysis.outline import quantity_of
from mhdsl.codegen.simulator import Simulator
from mhdsl.data.dataset import Dataset
from mhdsl.errors import DataError, Error, Source, counted
from mhdsl.model.build import elaborate
from mhdsl.model.checked import Variable
from mhdsl.results.inference import Inference
from mhdsl.results.naming import element_name, listed
from mhdsl.results.posterior import Quantity, Role
from mhdsl.results.predictions import Predictions
from mhdsl.sampling.limits import require_count
from mhdsl.sampling.target import Floats
from mhdsl.simulation.ancestral import covered
from mhdsl.simulation.blocks import block_generator, over_draws
from mhdsl.simulation.forwards import Forwards
from mhdsl.workflow import generative, plugins
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.draws import Draws
from mhdsl.workflow.prediction.conditioning import Stack, require_conditionable, stack_of
from mhdsl.workflow.prediction.jitter import with_jitter
from mhdsl.workflow.prediction.layout import Layout, fitted_lengths
from mhdsl.workflow.prediction.omissions import uncomputable
from mhdsl.workflow.prediction.recipe import Recipe, fitted_copies
from mhdsl.workflow.prediction.summaries import Summaries

MOST_VALUES = 500_000_000  # over all draws
MOST_EXPRESSION_VALUES = 50_000_000  # a larger named expression is left out


def predict(
    model: BoundModel,
    fit: Inference | None = None,
    data: object = None,
    draws: int = 1000,
    seed: int | None = None,
) -> Predictions:
    """Each observed variable, each parameter that had to be simulated, and the named expressions."""
    count = require_count("draws", draws, 1)
    seed = generative.chosen_seed(seed)
    model = model if fit is None else _fitted_model(model, fit, data)
    posterior = None if fit is None else _posterior(model, fit, count)

    def model_on(dataset: Dataset) -> Summaries:
        lengths = {} if model.dataset is None else fitted_lengths(model.checked)
        new = plugins.loaded_on_failure(
            lambda: elaborate(model.source, model.statements, dataset, True, lengths)
        )
        return Summaries(Layout(new if model.dataset is None else model.checked, new), posterior)

    shown = model_on(generative.bind_inputs(model, data))
    faults = uncomputable(with_jitter(shown.layout, shown.model), shown.layout.density)
    stack = Stack(shown.layout) if fit is None or data is None else stack_of(shown)
    recipe = Recipe(model_on(stack.dataset()) if stack.sizes else shown, bool(stack.sizes))
    if fit is None:
        generative.refuse_factors(recipe.model, "prior prediction")
    else:
        require_conditionable(recipe, np.random.default_rng(seed))
    quantities = _quantities(shown, recipe, faults, count)
    arrays = _simulated(shown, stack, recipe, list(quantities), count, seed)
    if recipe.refused and not (arrays.keys() - {site.variable.name for site in recipe.priors}):
        raise next(iter(recipe.refused.values()))
    notes = [] if data is None else [*shown.layout.new.notes, *shown.notes(), *stack.notes()]
    notes += [f"`{name}` is left out: {error.message}." for name, error in faults.items()]
    notes += [*recipe.notes(), *_invalid_draws(stack, recipe, quantities, arrays)]
    return Predictions({name: quantities[name] for name in arrays}, arrays, notes)


def _fitted_model(model: BoundModel, fit: Inference, data: object) -> BoundModel:
    """The model with the data of the fit."""
    if not isinstance(fit, Inference):
        hint = "`mhdsl.load_fit` opens a saved one"
        raise Error(f"`fit` must be a fit, not {type(fit).__name__}", hint=hint)
    if not fit.draws:
        raise Error("the fit has no draws to predict from")
    if _meaning(Source(fit.posterior.text)) != _meaning(model.source):
        raise Error(f"this fit is of another model than {model.source.name}", hint="sample this model first")
    fitted = fit.posterior.inputs().dataset
    if data is None and model.dataset is not None and (name := _differing(model.dataset, fitted)):
        hint = "load the model without its data, and give `predict` the rows to predict as `data=`"
        raise DataError(f"this fit is of other data than the model has: `{name}` differs", hint=hint)
    return model if model.dataset is fitted else type(model)(model.source, model.statements, fitted)


def _differing(one: Dataset, other: Dataset) -> str | None:
    for name, values in one.values.items():
        if not np.array_equal(values, other.values[name], equal_nan=True):
            return name
    return next((size for size in one.sizes if one.labels.get(size) != other.labels.get(size)), None)


def _meaning(source: Source) -> list[str]:
    """The words and signs of a model, without its comments and layout."""
    tokens = re.findall(r'"[^"\n]*"|#.*|\w+|\S', source.text)
    return [token for token in tokens if not token.startswith("#")]


def _posterior(model: BoundModel, fit: Inference, count: int) -> dict[Symbol, Floats]:
    """Every unknown, at draws that are spread evenly through the fit. They repeat if it has too few."""
    return Draws.of(model, fit, np.arange(count) * (fit.chains * fit.draws) // count).unknowns


def _quantities(
    shown: Summaries, recipe: Recipe, faults: Mapping[str, Error], count: int
) -> dict[str, Quantity]:
    model, angles = shown.model, periods(shown.model)

    def quantity(variable: Variable, role: Role, integer: bool) -> Quantity:
        return quantity_of(model.variables[variable.name], model, role, integer, angles)

    priors = recipe.priors if recipe.model.likelihoods else recipe.model.priors
    found = {}
    for site in (*recipe.responses, *priors):
        role: Role = "observed" if site.observed else "parameter"
        found[site.variable.name] = quantity(site.variable, role, site.distribution.discrete)
    if (values := count * sum(q.size for q in found.values())) > MOST_VALUES:
        hint = f"ask for at most {math.floor(count * MOST_VALUES / values):,} draws"
        raise Error(f"the predictions would hold {values:,} numbers, which is too many", hint=hint)
    lacking = {model.variables[name].symbol for name in (*faults, *recipe.unknown)}
    for name, variable in model.variables.items():
        if variable.role != "expression" or name in found:
            continue
        if not lacking or lacking.isdisjoint(generative.ancestors(model, [variable.symbol])):
            expression = quantity(variable, "expression", False)
            if count * expression.size <= MOST_EXPRESSION_VALUES:
                found[name] = expression
    return found


def _simulated(
    shown: Summaries, stack: Stack, recipe: Recipe, names: list[str], count: int, seed: int
) -> dict[str, Floats]:
    """The draws of those quantities that differ from draw to draw."""
    model, forwards = shown.model, recipe.forwards()
    wanted = symbols = [model.variables[name].symbol for name in names]
    replicates = {variable: forwards.replicate(recipe.sites(variable)) for variable in recipe.replicated()}
    derived, copies = None, fitted_copies(shown)
    if stack.sizes:  # derived quantities see the new rows alone
        read = filter(
            None, map(recipe.layout.variables.get, recipe.layout.density & forwards.evaluator.varying)
        )
        stacked = {model.variables[variable.name].symbol: variable for variable in read}
        known = {symbol: np.zeros((1, *model.evaluator.shape(symbol))) for symbol in stacked}
        derived = Simulator(Forwards(model.evaluator, known | copies(np.zeros(1, np.intp)), stacked), symbols)
        stacked = {symbol: stacked[symbol] for symbol in derived.reads if symbol in stacked}
        wanted = [variable.symbol for variable in stacked.values()]
    simulator = Simulator(forwards, [*wanted, *replicates.values(), *(v.symbol for v in replicates)])

    def block(draws: slice) -> dict[str, Floats]:
        numbers, generator = np.arange(draws.start, draws.stop), block_generator([seed], draws)
        evaluator, fresh = simulator(recipe.given_at(numbers), len(numbers), generator), {}
        for variable, copy in replicates.items():
            is_replicated = ~np.isnan(recipe.inputs[variable.symbol]) & is_covered[variable]
            values = np.where(is_replicated, evaluator.array(copy), evaluator.array(variable.symbol))
            fresh[variable.name] = stack.cut(variable, values)
        if derived is not None:
            cut = {symbol: stack.cut(v, evaluator.array(v.symbol)) for symbol, v in stacked.items()}
            evaluator = derived(cut | copies(numbers), len(numbers), generator)
        return {s.name: evaluator.array(s) for s in symbols if s in evaluator.varying} | fresh

    is_covered = {
        variable: covered(recipe.model.evaluator, recipe.sites(variable)) for variable in replicates
    }
    # A summary of unknowns is taken over the fitted rows, which may be far more than the new ones.
    copied = sum(math.prod(recipe.model.evaluator.shape(copy)) for copy in recipe.summaries.unknown.values())
    return over_draws(block, count, simulator.stride(count, copied), "Predicting")


def _invalid_draws(
    stack: Stack, recipe: Recipe, quantities: Mapping[str, Quantity], arrays: Mapping[str, Floats]
) -> Iterator[str]:
    """A note for each response that some draws could not predict, and an error if none could."""
    for site in recipe.responses:
        name = site.variable.name
        invalid = np.isnan(arrays[name]) & stack.cut(
            site.variable, covered(recipe.model.evaluator, [site])[None]
        )
        for place in np.flatnonzero(invalid.all(0)):
            raise DataError(
                f"`{element_name(quantities[name], int(place))}` cannot be predicted: "
                "its statement reads a missing value, or has an invalid argument",
                site.span,
                "to forecast a series, keep its past values in the data and leave the future ones empty",
            )
        if draws := int(invalid.reshape(len(invalid), -1).any(1).sum()):
            yield f"{listed([name])} is missing in {counted(draws, 'draw')}, which have an invalid argument."
