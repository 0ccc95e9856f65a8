"""Distributions of whole numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from sympy import Expr, S, log, oo

from mhdsl.distributions.base import (
    COUNT,
    INTEGER,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    Argument,
    Family,
    register,
)
from mhdsl.distributions.formulas import BETA_SHAPES, exact_log
from mhdsl.functions import Log1mExp, Log1p, LogGamma, LogRising
from mhdsl.functions.incomplete import LogBetaI, LogGammaP, LogGammaQ
from mhdsl.functions.integrals import LogBetaBinomialCdf, log_beta_binomial_mass, log_choose
from mhdsl.functions.logic import Floor
from mhdsl.functions.primitive import Less, Weighted, Where

_P = Argument("p", PROBABILITY)
_TRIALS = Argument("n", COUNT)


def _counts(*_: Expr) -> tuple[Expr, Expr]:
    return S.Zero, oo


def _up_to_trials(n: Expr, *_: Expr) -> tuple[Expr, Expr]:
    return S.Zero, n


def _log_sequence(successes: Expr, failures: Expr, p: Expr) -> Expr:
    """The log probability of one sequence of trials."""
    return Weighted(successes, exact_log(p)) + Weighted(failures, exact_log(1 - p))


def _whole(values: Any) -> Any:
    return np.asarray(values).astype(np.int64)


def _simulate_poisson(generator: np.random.Generator, size: tuple[int, ...], rate: Any) -> Any:
    huge = np.asarray(rate) > 1e18  # past NumPy's limit, where the normal limit is exact to rounding
    counts = generator.poisson(np.where(huge, 0, rate), size)
    return np.where(huge, generator.normal(rate, np.sqrt(rate), size), counts) if huge.any() else counts


register(
    Family(
        "Bernoulli",
        (_P,),
        lambda x, p: _log_sequence(x, 1 - x, p),
        lambda p: (S.Zero, S.One),
        discrete=True,
        log_cdf=lambda x, p: Weighted(1 - x, exact_log(1 - p)),
        log_ccdf=lambda x, p: Where(Less(x, 1), exact_log(p), -oo),
        quantile=lambda level, p: Less(1 - p, level),
        simulate=lambda generator, size, p: generator.binomial(1, p, size),
    )
)

register(
    Family(
        "Binomial",
        (_TRIALS, _P),
        lambda x, n, p: log_choose(n, x) + _log_sequence(x, n - x, p),
        _up_to_trials,
        discrete=True,
        log_cdf=lambda x, n, p: (
            Weighted(n, exact_log(1 - p))
            if x == 0
            else Where(Less(x, n), LogBetaI(n - x, x + 1, 1 - p, p), 0)
        ),
        log_ccdf=lambda x, n, p: Where(Less(x, n), LogBetaI(x + 1, n - x, p, 1 - p), -oo),
        simulate=lambda generator, size, n, p: generator.binomial(_whole(n), p, size),
    )
)

register(
    Family(
        "BetaBinomial",
        (_TRIALS, *BETA_SHAPES),
        log_beta_binomial_mass,
        _up_to_trials,
        discrete=True,
        log_cdf=LogBetaBinomialCdf,
        log_ccdf=lambda x, n, a, b: LogBetaBinomialCdf(n - x - 1, n, b, a),
        simulate=lambda generator, size, n, a, b: generator.binomial(_whole(n), generator.beta(a, b, size)),
    )
)

register(
    Family(
        "Poisson",
        (Argument("rate", NON_NEGATIVE),),
        lambda x, rate: Weighted(x, exact_log(rate)) - rate - LogGamma(x + 1),
        _counts,
        discrete=True,
        log_cdf=lambda x, rate: LogGammaQ(x + 1, rate),
        log_ccdf=lambda x, rate: LogGammaP(x + 1, rate),
        simulate=_simulate_poisson,
    )
)


def _log_negative_binomial_mass(x: Expr, mean: Expr, dispersion: Expr) -> Expr:
    ways = LogRising(dispersion, x) - LogGamma(x + 1)
    return (
        ways
        + Weighted(x, exact_log(mean))
        - x * log(dispersion)
        - (x + dispersion) * Log1p(mean / dispersion)
    )


# At 0 both tails are elementary, which makes zero-truncated and hurdle models several times faster.
register(
    Family(
        "NegativeBinomial",
        (Argument("mean", NON_NEGATIVE), Argument("dispersion", POSITIVE)),
        _log_negative_binomial_mass,
        _counts,
        discrete=True,
        log_cdf=lambda x, mean, dispersion: (
            _log_negative_binomial_mass(x, mean, dispersion)
            if x == 0
            else LogBetaI(dispersion, x + 1, dispersion, mean)
        ),
        log_ccdf=lambda x, mean, dispersion: (
            Log1mExp(_log_negative_binomial_mass(x, mean, dispersion))
            if x == 0
            else LogBetaI(x + 1, dispersion, mean, dispersion)
        ),
        simulate=lambda generator, size, mean, dispersion: _simulate_poisson(
            generator, size, generator.gamma(dispersion, mean / dispersion, size)
        ),
    )
)

register(
    Family(
        "Geometric",
        (_P,),
        lambda x, p: _log_sequence(S.One, x, p),
        _counts,
        discrete=True,
        log_cdf=lambda x, p: Log1mExp((x + 1) * exact_log(1 - p)),
        log_ccdf=lambda x, p: (x + 1) * exact_log(1 - p),
        quantile=lambda level, p: -Floor(-Log1p(-level) / Log1p(-p)) - 1,
        simulate=lambda generator, size, p: generator.geometric(p, size) - 1,
    )
)

register(
    Family(
        "DiscreteUniform",
        (Argument("low", INTEGER), Argument("high", INTEGER)),
        lambda x, low, high: -log(high - low + 1),
        lambda low, high: (low, high),
        discrete=True,
        log_cdf=lambda x, low, high: log(x - low + 1) - log(high - low + 1),
        log_ccdf=lambda x, low, high: exact_log(high - x) - log(high - low + 1),
        quantile=lambda level, low, high: low - Floor(-level * (high - low + 1)) - 1,
        simulate=lambda generator, size, low, high: generator.integers(_whole(low), _whole(high) + 1, size),
    )
)
