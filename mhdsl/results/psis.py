"""Leave-one-out predictive densities, by ArviZ's Pareto-smoothed importance sampling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from numpy.typing import NDArray
from scipy.optimize import LinearConstraint, minimize

from mhdsl.sampling.explore.survey import log_sum
from mhdsl.sampling.run import Progress
from mhdsl.sampling.target import Floats

# `arviz_stats.loo` holds several copies of the whole log likelihood, and takes twice as long.
OBSERVATIONS_AT_A_TIME = 64
EVEN_WEIGHT = 2  # if none is this many times their mean, the tail is too small for its shape to matter
HEAVIEST_WEIGHT = 0.05  # of all, for one draw, if the tail's shape cannot be estimated


class Pointwise(NamedTuple):
    """One entry for each observation."""

    elpd: Floats
    fitted: Floats  # the log predictive density with the observation left in
    pareto_k: Floats


@np.errstate(all="ignore")
def leave_one_out(
    log_likelihoods: Sequence[NDArray[Any]], efficiency: float, progress: Progress
) -> Pointwise:
    """Each log likelihood is (chains, draws, observations). `efficiency` is the ESS per draw."""
    starts = [(t, start) for t in log_likelihoods for start in range(0, t.shape[2], OBSERVATIONS_AT_A_TIME)]
    blocks: list[Floats] = []
    for terms, start in starts:
        progress("Leaving out", len(blocks), len(starts))
        blocks.append(_block(terms[..., start : start + OBSERVATIONS_AT_A_TIME], efficiency))
    return Pointwise(*np.hstack(blocks))


def largest_good_k(draws: int) -> float:
    return min(1 - 1 / math.log10(draws), 0.7)


def stacking_weights(elpds: Floats) -> Floats:
    """The mixture of the fits (one a row) that best predicts the left-out observations."""
    densities = np.exp(elpds - elpds.max(0))

    def loss(weights: Floats) -> tuple[float, Floats]:
        mixed = weights @ densities + 1e-100
        return -np.log(mixed).mean(), -(densities / mixed).mean(1)

    count = len(densities)
    simplex = {"bounds": [(0, 1)] * count, "constraints": LinearConstraint(np.ones(count), 1, 1)}
    return np.asarray(minimize(loss, np.full(count, 1 / count), jac=True, tol=1e-12, **simplex).x)


def _block(terms: NDArray[Any], efficiency: float) -> Floats:
    rows = np.ascontiguousarray(terms.reshape(-1, terms.shape[2]).T, float)
    log_weights, pareto_k = zip(*(_smoothed(row, efficiency) for row in rows), strict=True)
    return np.array([log_sum((rows + log_weights).T), log_sum(rows.T) - math.log(rows.shape[1]), pareto_k])


def _smoothed(log_likelihood: Floats, efficiency: float) -> tuple[Floats, float]:
    """Normalised log weights, and the Pareto k of their tail."""
    if not np.isfinite(log_likelihood).all():
        return np.full_like(log_likelihood, math.nan), math.inf
    # Where many of the largest weights are equal, as with discrete parameters, ArviZ raises or gives NaN.
    with suppress(ValueError):
        log_weights, pareto_k = array_stats.psislw(log_likelihood, r_eff=efficiency)
        if not np.isnan(log_weights).any():
            is_even = log_weights.max() + math.log(len(log_weights)) < math.log(EVEN_WEIGHT)
            return log_weights, math.nan if is_even and pareto_k > 0.5 else float(pareto_k)
    log_weights = -log_likelihood - log_sum(-log_likelihood)
    return log_weights, math.inf if log_weights.max() > math.log(HEAVIEST_WEIGHT) else math.nan
