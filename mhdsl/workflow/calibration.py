"""Simulation-based calibration: a value drawn from the prior ranks uniformly among its posterior's draws."""

from __future__ import annotations

from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mhdsl.data.dataset import Dataset
from mhdsl.errors import Error, ModelError, Source
from mhdsl.model.build import check_model
from mhdsl.model.checked import CheckedModel
from mhdsl.results.inference import Inference
from mhdsl.results.naming import element_names
from mhdsl.sampling.limits import require_count
from mhdsl.sampling.target import Floats
from mhdsl.simulation.ancestral import simulate
from mhdsl.simulation.blocks import running
from mhdsl.syntax.parser import parse
from mhdsl.workflow import generative, plugins
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.draws import Draws
from mhdsl.workflow.many import run_all, seeds_from
from mhdsl.workflow.ranks import Calibration
from mhdsl.workflow.sample import sample

KEPT = 99  # draws of each fit; the diagnostics ask for an ESS of 400, so these are close to independent
FEWEST_RUNS = 10
LIKELIHOOD = "log likelihood"


class Outcome(NamedTuple):
    ranks: dict[str, float]  # in (0, 1); empty if there was no fit
    trouble: str | None = None


class _Simulated(BoundModel):
    def _cache_entry(self, purpose: str = "") -> None:
        """No later run will have this data."""


def calibrate(
    model: BoundModel,
    runs: int = 200,
    seed: int | None = None,
    executor: Executor | None = None,
    data: object = None,
    progress: bool = True,
    **options: Any,
) -> Calibration:
    """Fit data sets simulated from the priors, which need predictors only. Options go to `Model.sample`."""
    runs, seed = require_count("runs", runs, FEWEST_RUNS), generative.chosen_seed(seed)
    dataset = generative.bind_inputs(model, data)
    checked = check_model(model.source, model.statements, dataset, predicting=True)
    _require_calibratable(checked)
    jobs = [(model.source, dataset, each, options) for each in seeds_from(seed, runs)]
    outcomes = run_all(_run, jobs, executor, progress)
    fitted = [outcome.ranks for outcome in outcomes if outcome.ranks]
    if not fitted:
        raise Error(f"none of the simulated data sets could be fitted. The first gave: {outcomes[0].trouble}")
    ranks = {name: np.array([found[name] for found in fitted]) for name in fitted[0]}
    return Calibration(ranks, runs, seed, [outcome.trouble for outcome in outcomes if outcome.trouble])


def _require_calibratable(model: CheckedModel) -> None:
    generative.refuse_factors(model, "calibration")
    generative.require_generative(model, model.sites, "calibration")
    responses = {site.variable.symbol for site in model.likelihoods}
    for site in model.sites:
        reason = None
        if site.censored:
            reason = "the model does not say which rows would be censored"
        elif site.weight != 1:
            reason = "a weighted likelihood is not the distribution of any data"
        elif site.observed and site.variable.role != "data":
            reason = f"`{site.variable.name}` is computed from the data, which cannot be worked back from it"
        elif responses & generative.ancestors(model, [generative.coverage(site)]):
            reason = "the rows of this statement depend on the response"
        if reason:
            raise ModelError(f"calibration cannot simulate this statement: {reason}", site.span)
    try:
        simulate(model, model.sites, 1, np.random.default_rng(0), {})
    except ModelError as error:  # such as a prior that reads the response
        raise ModelError(f"calibration cannot simulate the data: {error.message}", error.span) from None


def _run(source: Source, inputs: Dataset, seed: int, options: dict[str, Any]) -> Outcome:
    generator, statements = np.random.default_rng([seed, 0]), parse(source)
    recipe = plugins.loaded_on_failure(lambda: check_model(source, statements, inputs, predicting=True))
    evaluator = simulate(recipe, recipe.sites, 1, generator, {})
    truth = {site.variable.name: evaluator.array(site.variable.symbol) for site in recipe.sites}
    wholes = filter(None, (recipe.variables.get(str(site.variable.part_of)) for site in recipe.priors))
    truth |= {whole.name: evaluator.array(whole.symbol) for whole in wholes}
    data = {site.variable.name: truth[site.variable.name][0, ...] for site in recipe.likelihoods}
    try:
        if not all(np.isfinite(values).all() for values in truth.values()):
            raise Error("the priors gave values that are not finite")
        model = _Simulated(source, statements, replace(inputs, values=inputs.values | data))
        fit = sample(model, seed=seed, progress=False, **options)
    except Error as error:
        return Outcome({}, error.message)
    if fit.run.interrupted:
        raise KeyboardInterrupt
    return Outcome(_ranks(model, fit, truth, generator), next(iter(fit.problems), None))


def _ranks(
    model: BoundModel, fit: Inference, truth: dict[str, Floats], generator: np.random.Generator
) -> dict[str, float]:
    total = fit.chains * fit.draws
    count = min(KEPT, total)
    kept = np.divmod(np.arange(count) * total // count, fit.draws)
    names = [name for name in fit if name in fit.parameters or fit.quantity(name).part_of]
    arrays = {name: np.concatenate([truth[name], fit[name][kept]]) for name in names}
    columns: dict[str, Floats] = {}
    for name, values in arrays.items():
        columns.update(zip(element_names(fit.quantity(name)), values.reshape(count + 1, -1).T, strict=True))
    # A posterior that ignored the data would rank every parameter uniformly, but not the likelihood.
    if observed := dict.fromkeys(site.variable.name for site in model.checked.likelihoods):
        draws = Draws(model, arrays, (count + 1,), fit.seed)
        with (
            running(progress=False, threads=1),
            suppress(Error),
        ):  # some models have none for single observations
            columns[LIKELIHOOD] = np.sum(
                [draws.log_likelihood(name).sum(1, float) for name in observed], axis=0
            )
    return {name: _rank(column[0], column[1:], generator) for name, column in columns.items()}


def _rank(true: float, draws: Floats, generator: np.random.Generator) -> float:
    """Spread at random over its step, and over any ties, so that it is exactly uniform on (0, 1)."""
    tied = np.isclose(draws, true, rtol=1e-13, atol=0)
    return float(np.sum((draws < true) & ~tied) + generator.random() * (tied.sum() + 1)) / (len(draws) + 1)
