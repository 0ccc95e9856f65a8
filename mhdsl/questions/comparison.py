"""Ranking fits of the same observations by PSIS-LOO, with their Bayes factors."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from mhdsl.errors import DataError, Error, ModelError, counted
from mhdsl.questions.files import load_fit
from mhdsl.questions.fit import Fit
from mhdsl.questions.loo import Loo, loo, responses_of
from mhdsl.results.naming import listed
from mhdsl.results.posterior import Quantity
from mhdsl.results.psis import stacking_weights
from mhdsl.results.table import Row, Rows, Table

if TYPE_CHECKING:
    from mhdsl.questions.grouping import Grouping

Source = Fit | str | PathLike[str]
Answer = TypeVar("Answer")

FEWEST_OBSERVATIONS = 5
SMALLEST_CLEAR_DIFFERENCE = 4  # below it, the standard error itself is unreliable (Sivula et al.)
LAYOUTS = {
    "elpd": ".1f", "se": ".1f", "p_loo": ".1f", "elpd_diff": "z.1f", "diff_se": ".1f", "weight": ".2f",
    "log_evidence": ".2f", "log_bayes_factor": "z.2f", "mcse": ".2f",
}  # fmt: skip


class Comparison(Rows):
    """A row for each fit, best first. `elpd_diff` is from the best, and `weight` is for stacking."""

    def __init__(self, rows: dict[str, Row], problems: Sequence[str]) -> None:
        self._rows, self.problems = rows, list(problems)
        self.conclusion = _conclusion(rows)

    @property
    def rows(self) -> dict[str, Row]:
        return self._rows

    @property
    def best(self) -> str:
        return next(iter(self))

    def table(self) -> Table:
        rows = [[name, *(_cell(row, key) for key in row)] for name, row in self.items()]
        return Table(["", *self[self.best]], rows, [self.conclusion, *self.problems])


def _cell(row: Row, key: str) -> str:
    return "-" if math.isnan(row[key]) else format(row[key], LAYOUTS[key])


def compare(
    fits: Mapping[str, Source] | Sequence[Source],
    variable: str | None = None,
    *,
    by: str | Sequence[Any] | None = None,
    refit: bool | None = None,
    evidence: bool = False,
) -> Comparison:
    """Rank fits, or the files that hold them, by how well they predict `variable` (default: all the data).

    `by` and `refit` are as in `Fit.loo`, and `evidence` adds the Bayes factors.
    """
    named = _named(fits)
    if len(named) < 2:
        raise Error("a comparison needs at least two different fits")
    responses = {name: responses_of(fit, variable, f"`{name}`") for name, fit in named.items()}
    _require_same_observations(named, responses)
    factors = _bayes_factors(named) if evidence else {}
    groups = None if by is None else _grouping(named, by)
    loos = _each(named, lambda name, fit: loo(fit, lambda: fit.model, responses[name], groups, refit))
    if len({len(found.names) for found in loos.values()}) > 1:
        raise DataError(f"{listed(list(loos))} divide the data into different numbers of observations")
    ranked = sorted(loos, key=lambda name: -loos[name].elpd)
    best, weights = loos[ranked[0]], stacking_weights(np.array([loos[name].pointwise for name in ranked]))
    rows = {n: _row(loos[n], best, w) | factors.get(n, {}) for n, w in zip(ranked, weights, strict=True)}
    problems = [problem for name in ranked for problem in _problems(name, named[name], loos[name])]
    if (count := len(best.names)) < FEWEST_OBSERVATIONS:
        problems.append(f"With {counted(count, best.unit)}, the standard errors mean little.")
    return Comparison(rows, problems)


def _each(fits: Mapping[str, Fit], question: Callable[[str, Fit], Answer]) -> dict[str, Answer]:
    answers = {}
    for name, fit in fits.items():
        try:
            answers[name] = question(name, fit)
        except Error as error:
            raise type(error)(f"in `{name}`, {error.message}", error.span, error.hint) from None
    return answers


def _grouping(fits: Mapping[str, Fit], by: str | Sequence[Any]) -> Grouping:
    """From the first model that declares the column, since one that pools the groups has no use for it."""
    from mhdsl.questions.grouping import grouping

    *first, last = fits.values()
    for fit in first:
        with suppress(ModelError):
            return grouping(fit.model, by)
    return grouping(last.model, by)


def _bayes_factors(fits: Mapping[str, Fit]) -> dict[str, Row]:
    """Against the model with the most evidence. They are of all the data, whichever part LOO scores."""
    responses = {name: responses_of(fit, None) for name, fit in fits.items()}
    _require_same_observations(fits, responses)
    found = _each(fits, lambda _, fit: fit.evidence())
    most = max(found.values(), key=lambda each: each.log)
    return {
        name: {
            "log_evidence": each.log,
            "log_bayes_factor": each.log - most.log,
            "mcse": 0.0 if each is most else math.hypot(each.mcse, most.mcse),
        }
        for name, each in found.items()
    }


def _named(fits: Mapping[str, Source] | Sequence[Source]) -> dict[str, Fit]:
    sources = fits.values() if isinstance(fits, Mapping) else fits
    kinds = (Fit, str, PathLike)
    if isinstance(fits, kinds) or not all(isinstance(source, kinds) for source in sources):
        hint = 'write `compare([first, second])` or `compare({"full": first, "saved": "fit.nc"})`'
        raise Error("`compare` takes a list or mapping of fits, or of their files", hint=hint)
    if not isinstance(fits, Mapping):
        fits = {f"fit {i}" if isinstance(fit, Fit) else str(fit): fit for i, fit in enumerate(fits, 1)}
    return {name: fit if isinstance(fit, Fit) else load_fit(fit) for name, fit in fits.items()}


def _require_same_observations(fits: Mapping[str, Fit], responses: Mapping[str, list[Quantity]]) -> None:
    variables = {name: [quantity.name for quantity in own] for name, own in responses.items()}

    def values(name: str) -> NDArray[Any]:
        return np.concatenate([np.ravel(fits[name].posterior.observed(v)) for v in variables[name]])

    def weights(name: str) -> NDArray[Any]:
        return np.concatenate([_weights(fits[name], quantity) for quantity in responses[name]])

    first, *others = fits
    for other in others:
        if not np.array_equal(values(first), values(other), equal_nan=True):
            raise DataError(
                f"`{first}` and `{other}` were fitted to different observations "
                f"({listed(variables[first])}: {counted(len(values(first)), 'value')}; "
                f"{listed(variables[other])}: {counted(len(values(other)), 'value')})",
                hint="fit the same values in the same order, or name the variable that the fits share. "
                "To model a logarithm, write `log(y) ~ ...` and leave the data as it is",
            )
        if not np.allclose(weights(first), weights(other), rtol=1e-9, atol=0, equal_nan=True):
            message = f"`{first}` and `{other}` weight their observations differently"
            raise DataError(message, hint="weights scale the scores, so give every model the same ones")


def _weights(fit: Fit, response: Quantity) -> NDArray[Any]:
    """Of each element. A weight that is unknown belongs to the model, and counts as 1."""
    weights = np.ones(response.size)
    if "weighted" not in fit.posterior.text:  # so that most saved fits need not check their model
        return weights
    from mhdsl.simulation.ancestral import places

    model, written = fit.model.checked, fit.model.pipeline.outline.variables[response.name].name
    for site in model.likelihoods:
        if site.variable.name == written and model.evaluator.is_fixed(site.weight):
            grid = model.evaluator.grid(site.element_rows)
            weights[places(model.evaluator, site)] = grid.flat(model.evaluator.at(site.weight, grid))
    return weights


def _row(found: Loo, best: Loo, weight: float) -> Row:
    differences = found.pointwise - best.pointwise
    return {
        "elpd": found.elpd,
        "se": found.se,
        "p_loo": found.p_loo,
        "elpd_diff": float(differences.sum()),
        "diff_se": math.sqrt(differences.size * differences.var()),
        "weight": float(weight),
    }


def _problems(name: str, fit: Fit, found: Loo) -> list[str]:
    problems = [] if fit.ok else [f"`{name}` failed its diagnostics, so its row is not reliable."]
    if high := list(found.high_k):
        problems.append(
            f"`{name}` has {counted(len(high), found.unit)} with a Pareto k over {found.largest_good_k:.2g} "
            f"({listed(high)}), so its elpd may be too high."
        )
    return problems


def _conclusion(rows: Mapping[str, Mapping[str, float]]) -> str:
    best, *others = rows
    close = [
        name
        for name in others
        if -rows[name]["elpd_diff"] < max(SMALLEST_CLEAR_DIFFERENCE, 2 * rows[name]["diff_se"])
    ]
    conclusion = f"`{best}` clearly predicts best."
    if close:
        conclusion = f"`{best}` predicts best, but not clearly better than {listed(close)}."
    if "log_evidence" not in rows[best]:
        return conclusion
    first, second, *_ = sorted(rows, key=lambda name: -rows[name]["log_evidence"])
    log_factor = -rows[second]["log_bayes_factor"]
    factor = (
        f"{math.exp(log_factor):,.{1 if log_factor < 4 else 0}f}"
        if log_factor < 9
        else f"10^{log_factor / math.log(10):.1f}"
    )
    return f"{conclusion} The Bayes factor for `{first}` against `{second}` is {factor}."
