"""Ranking fits of the same observations by PSIS-LOO."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.errors import DataError, Error, counted
from mhdsl.questions.files import load_fit
from mhdsl.questions.fit import Fit
from mhdsl.results import extras
from mhdsl.results.loo import Loo, largest_good_k, leave_one_out, stacking_weights
from mhdsl.results.naming import UnknownName, listed
from mhdsl.results.table import Row, Rows, Table

Source = Fit | str | PathLike[str]

FEWEST_DRAWS = 100  # in all, for the tail of the importance ratios to be fitted
FEWEST_OBSERVATIONS = 5
SMALLEST_CLEAR_DIFFERENCE = 4  # below it, the standard error itself is unreliable (Sivula et al.)
LAYOUTS = {"elpd": ".1f", "se": ".1f", "p_loo": ".1f", "elpd_diff": "z.1f", "diff_se": ".1f", "weight": ".2f"}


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
        rows = [[name, *(format(row[key], LAYOUTS[key]) for key in LAYOUTS)] for name, row in self.items()]
        return Table(["", *LAYOUTS], rows, [self.conclusion, *self.problems])


def compare(fits: Mapping[str, Source] | Sequence[Source], variable: str | None = None) -> Comparison:
    """Rank fits, or the files that hold them, by how well they predict `variable` (default: all the data)."""
    named = _named(fits)
    if len(named) < 2:
        raise Error("a comparison needs at least two different fits")
    variables = {name: _variables(name, fit, variable) for name, fit in named.items()}
    _require_same_observations(named, variables)
    with np.errstate(all="ignore"):
        loos = {name: _loo(name, fit, variables[name]) for name, fit in named.items()}
    if len({loo.elpd.size for loo in loos.values()}) > 1:
        raise DataError(f"{listed(list(loos))} divide the data into different numbers of observations")
    ranked = sorted(loos, key=lambda name: -loos[name].elpd.sum())
    weights = stacking_weights(np.array([loos[name].elpd for name in ranked]))
    rows = {name: _row(loos[name], loos[ranked[0]], w) for name, w in zip(ranked, weights, strict=True)}
    problems = [problem for name in ranked for problem in _problems(name, named[name], loos[name])]
    if (count := loos[ranked[0]].elpd.size) < FEWEST_OBSERVATIONS:
        problems.append(
            f"With {counted(count, 'observation')}, the standard errors mean little. "
            "A multivariate value counts as one."
        )
    return Comparison(rows, problems)


def _named(fits: Mapping[str, Source] | Sequence[Source]) -> dict[str, Fit]:
    sources = fits.values() if isinstance(fits, Mapping) else fits
    kinds = (Fit, str, PathLike)
    if isinstance(fits, kinds) or not all(isinstance(source, kinds) for source in sources):
        hint = 'write `compare([first, second])` or `compare({"full": first, "saved": "fit.nc"})`'
        raise Error("`compare` takes a list or mapping of fits, or of their files", hint=hint)
    if not isinstance(fits, Mapping):
        fits = {f"fit {i}" if isinstance(fit, Fit) else str(fit): fit for i, fit in enumerate(fits, 1)}
    return {name: fit if isinstance(fit, Fit) else load_fit(fit) for name, fit in fits.items()}


def _variables(name: str, fit: Fit, chosen: str | None) -> list[str]:
    observed = sorted(quantity.name for quantity in extras.observed_quantities(fit))
    if not observed:
        raise DataError(f"`{name}` has no observations to predict")
    if chosen is not None and chosen not in observed:
        raise UnknownName.among(chosen, observed, f"the data of `{name}`")
    return observed if chosen is None else [chosen]


def _require_same_observations(fits: Mapping[str, Fit], variables: Mapping[str, list[str]]) -> None:
    def values(name: str) -> NDArray[Any]:
        return np.concatenate([np.ravel(fits[name].posterior.observed(v)) for v in variables[name]])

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


def _loo(name: str, fit: Fit, variables: Sequence[str]) -> Loo:
    total = fit.chains * fit.draws
    if total < FEWEST_DRAWS:
        raise Error(f"`{name}` has {counted(total, 'draw')}, and PSIS-LOO needs at least {FEWEST_DRAWS}")
    terms = [extras.log_likelihood(fit, variable) for variable in variables]
    if not any(block.size for block in terms):
        raise DataError(f"every observation of `{name}` is missing")
    if not all(np.isfinite(block).all() for block in terms):
        raise Error(f"the log likelihood of `{name}` is not finite at every draw, so PSIS-LOO does not apply")
    sizes = np.concatenate([fit.estimates(parameter).ess_bulk for parameter in fit.parameters])
    return leave_one_out(terms, float(np.nan_to_num(sizes, nan=total).mean()) / total)


def _row(loo: Loo, best: Loo, weight: float) -> Row:
    differences = loo.elpd - best.elpd
    return {
        "elpd": float(loo.elpd.sum()),
        "se": math.sqrt(loo.elpd.size * loo.elpd.var()),
        "p_loo": float((loo.fitted - loo.elpd).sum()),
        "elpd_diff": float(differences.sum()),
        "diff_se": math.sqrt(differences.size * differences.var()),
        "weight": float(weight),
    }


def _problems(name: str, fit: Fit, loo: Loo) -> list[str]:
    problems = [] if fit.ok else [f"`{name}` failed its diagnostics, so its row is not reliable."]
    limit = largest_good_k(fit.chains * fit.draws)
    if influential := int(np.count_nonzero(loo.pareto_k > limit)):
        problems.append(
            f"`{name}` has {counted(influential, 'observation')} with a Pareto k over {limit:.2g}, "
            "so its elpd may be too high."
        )
    return problems


def _conclusion(rows: Mapping[str, Mapping[str, float]]) -> str:
    best, *others = rows
    close = [
        name
        for name in others
        if -rows[name]["elpd_diff"] < max(SMALLEST_CLEAR_DIFFERENCE, 2 * rows[name]["diff_se"])
    ]
    if close:
        return f"`{best}` predicts best, but not clearly better than {listed(close)}."
    return f"`{best}` clearly predicts best."
