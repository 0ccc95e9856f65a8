"""Prior and posterior predictions, for the fitted data or for new rows and groups."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
from sympy import Symbol

from mhdsl.analysis.outline import axes_of
from mhdsl.data.dataset import Dataset
from mhdsl.errors import DataError, Error, Source
from mhdsl.ir.indexed import symbols_of
from mhdsl.model.build import check_model
from mhdsl.model.checked import CheckedModel, SampleSite, Variable
from mhdsl.results.fit import Fit
from mhdsl.results.naming import element_name, listed
from mhdsl.results.posterior import Quantity
from mhdsl.results.predictions import Predictions
from mhdsl.simulation.ancestral import can_simulate, simulate
from mhdsl.simulation.blocks import in_blocks
from mhdsl.simulation.distributions import Floats
from mhdsl.simulation.pointwise import redrawn
from mhdsl.simulation.recovery import recovered
from mhdsl.workflow import generative
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.fitted import Fitted, padded, sizes_in

MOST_VALUES = 500_000_000  # over all draws
MOST_EXPRESSION_VALUES = 50_000_000  # a larger named expression is left out


def predict(
    model: BoundModel, fit: Fit | None = None, data: object = None, draws: int = 1000, seed: int | None = None
) -> Predictions:
    """Each observed variable, each parameter that had to be simulated, and the named expressions."""
    count = generative.require_count("draws", draws, 1)
    generator = np.random.default_rng(generative.chosen_seed(seed))
    model = model if fit is None else _fitted_model(model, fit, data)
    dataset = generative.bind_inputs(model, data)
    unfitted = model.dataset is None
    fitted = Fitted(
        check_model(model.source, model.statements, dataset, True) if unfitted else model.checked, dataset
    )
    new = check_model(
        model.source, fitted.statements(tuple(model.statements)), dataset, True, fitted.reduction
    )
    responses = [site for site in new.likelihoods if can_simulate(site)] or new.likelihoods
    for site in new.sites:
        _require_known_rows(new, site)
    given: dict[Symbol, Any] = {}
    if fit is None:
        generative.refuse_factors(new, "prior prediction")
    else:
        given = _carried_over(fitted, new, _posterior(model, fit, count, generator))
    priors = [site for site in new.priors if _has_gaps(new, site, given.get(site.variable.symbol))]
    generative.require_generative(new, [*priors, *responses], "prediction")
    quantities = _quantities(new, responses, priors if responses else new.priors, count)
    inputs = {} if fit is None else _inputs(fitted, new, given)

    def block(size: int, known: dict[Symbol, Floats]) -> dict[Symbol, Floats]:
        evaluator = simulate(new, [*priors, *responses], size, generator, inputs | known)
        found = {variable.symbol: evaluator.array(variable.symbol) for variable in quantities}
        again = [site for site in responses if site.variable.symbol in inputs]
        for symbol, values in redrawn(evaluator, again, generator).items():
            found[symbol] = np.where(np.isnan(inputs[symbol]), found[symbol], values)
        return {symbol: values for symbol, values in found.items() if symbol in evaluator.varying}

    arrays = in_blocks(block, new, given, count)
    for site in responses:
        _require_predicted(new, site, quantities[site.variable], arrays[site.variable.symbol])
    results = {q.name: _typed(q, arrays[v.symbol]) for v, q in quantities.items() if v.symbol in arrays}
    notes = [note for note in dataset.notes if data is not None]
    if skipped := [site.variable.name for site in new.likelihoods if site not in responses]:
        notes.append(f"{listed(skipped)} cannot be simulated, since the density is taken as given.")
    computed = dict.fromkeys(site.variable.name for site in responses if site.variable.role == "expression")
    for name in filter(str.isidentifier, computed):  # the others are written out, as in `winner == home`
        notes.append(
            f"`{name}` is computed from the data, and is predicted as it stands. To predict the data itself, "
            "put the expression on the left of `~`, as in `log(y) ~ ...`."
        )
    if any(site.censored for site in responses):
        notes.append("These are the values before any censoring.")
    return Predictions({q.name: q for q in quantities.values()}, results, notes)


def _fitted_model(model: BoundModel, fit: Fit, data: object) -> BoundModel:
    """The model with the data of the fit."""
    if not isinstance(fit, Fit):
        raise Error(
            f"`fit` must be a fit, not {type(fit).__name__}", hint="`mhdsl.load_fit` opens a saved one"
        )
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


def _posterior(model: BoundModel, fit: Fit, count: int, generator: np.random.Generator) -> dict[str, Floats]:
    """Every unknown, at draws that are spread evenly through the fit."""
    pipeline, total = model.pipeline, fit.chains * fit.draws
    chosen = np.divmod(np.arange(count) * total // count, fit.draws)
    shown = {name: fit[name][chosen].reshape(count, -1).astype(float) for name in fit.parameters}
    parameters = pipeline.outline.parameters(shown, count)
    if pipeline.joint.summed:
        parameters |= recovered(
            pipeline.joint, pipeline.outline.coordinates.beside(parameters, count), generator
        )
    return {symbol.name: values for symbol, values in parameters.items()}


def _carried_over(fitted: Fitted, new: CheckedModel, posterior: dict[str, Floats]) -> dict[Symbol, Floats]:
    """The fit's draws of the elements that mean the same in the new data, and NaN for the others."""
    given = {}
    for name, values in posterior.items():
        variable = new.variables[name]
        sizes, shape = sizes_in(variable.shape), new.evaluator.shape(variable.symbol)
        if variable.role == "data" and sizes & fitted.replaced:
            continue  # the gaps that were imputed are in other rows
        if renewed := sorted(sizes & fitted.replaced & fitted.rows):
            _refuse_tied(new, variable, renewed[0])
        elif changed := sorted(sizes & fitted.replaced & fitted.resized):
            old, now = fitted.old.sizes[changed[0]], fitted.new.sizes[changed[0]]
            raise DataError(
                f"`{name}` was fitted with `{changed[0]}` = {old}, but now it is {now}", variable.span
            )
        else:
            given[variable.symbol] = padded(values, (len(values), *shape))
    return given


def _refuse_tied(model: CheckedModel, variable: Variable, size: str) -> None:
    """New rows get new values of a parameter, unless it is a series or a process that runs through them."""
    sites = [site for site in model.priors if site.variable == variable]
    ends = (loop.high for site in sites if site.distribution.shape for loop in site.event)
    read = generative.ancestors(
        model, (site.distribution.dependencies for site in sites), through_distributions=True
    )
    if size in sizes_in(ends) or variable.symbol in read:
        raise DataError(
            f"the elements of `{variable.name}` depend on each other along `{size}`, "
            "and the new data does not begin with the fitted rows",
            sites[-1].span,
            "append the new rows to the fitted ones, and leave their responses empty",
        )


def _places(model: CheckedModel, site: SampleSite) -> Any:
    grid = model.evaluator.grid(site.element_rows)
    return grid.flat(model.evaluator.positions(site.variable.symbol, site.indices, grid))


def _has_gaps(model: CheckedModel, site: SampleSite, values: Floats | None) -> bool:
    return values is None or bool(np.isnan(values[0].ravel()[_places(model, site)]).any())


def _require_known_rows(model: CheckedModel, site: SampleSite) -> None:
    read = generative.ancestors(model, [generative.layout(site)])
    for response in (other.variable for other in model.likelihoods if other.variable.symbol in read):
        if np.isnan(model.evaluator.array(response.symbol)).any():
            raise DataError(
                f"the rows of this statement depend on `{response.name}`, which is to be predicted",
                site.span,
                "write the cases as one `Mixture`",
            )


def _inputs(fitted: Fitted, new: CheckedModel, given: dict[Symbol, Floats]) -> dict[Symbol, Floats]:
    """Known values of the responses that the model also reads: a series goes on from these."""
    bodies = [
        *(site.distribution.dependencies for site in new.sites),
        *(step.body for step in new.definitions),
    ]
    read, inputs = set().union(*map(symbols_of, bodies)), {}
    for variable in dict.fromkeys(site.variable for site in new.likelihoods):
        if variable.symbol in read or any(d.event for d in new.likelihoods if d.variable == variable):
            values = new.evaluator.array(variable.symbol)
            old = fitted.old.values.get(variable.name)
            if old is not None and np.isnan(values).all() and not sizes_in(variable.shape) & fitted.replaced:
                values = padded(old, values.shape)
            inputs[variable.symbol] = values
            if variable.symbol in given:  # with its gaps imputed
                given[variable.symbol] = np.where(np.isnan(values), given[variable.symbol], values)
    return inputs


def _quantities(
    model: CheckedModel, responses: list[SampleSite], priors: list[SampleSite], count: int
) -> dict[Variable, Quantity]:
    def quantity(variable: Variable, role: Any, integer: bool) -> Quantity:
        return Quantity(variable.name, role, axes_of(variable, model), integer)

    found = {
        site.variable: quantity(site.variable, "observed", site.distribution.discrete) for site in responses
    }
    found |= {
        site.variable: quantity(site.variable, "parameter", site.distribution.discrete) for site in priors
    }
    if (values := count * sum(q.size for q in found.values())) > MOST_VALUES:
        hint = f"ask for at most {math.floor(count * MOST_VALUES / values):,} draws"
        raise Error(f"the predictions would hold {values:,} numbers, which is too many", hint=hint)
    for variable in model.variables.values():
        if variable.role == "expression" and variable not in found:
            expression = quantity(variable, "expression", False)
            if count * expression.size <= MOST_EXPRESSION_VALUES:
                found[variable] = expression
    return found


def _require_predicted(model: CheckedModel, site: SampleSite, quantity: Quantity, values: Floats) -> None:
    places = _places(model, site)
    for place in places[np.isnan(values).all(0).ravel()[places]]:
        raise DataError(
            f"`{element_name(quantity, int(place))}` cannot be predicted: "
            "its statement reads a missing value, or has an invalid argument",
            site.span,
            "to forecast a series, keep its past values in the data and leave the future ones empty",
        )


def _typed(quantity: Quantity, values: Floats) -> Any:
    return values.astype(np.int64) if quantity.integer and np.all(np.abs(values) < 2**53) else values
