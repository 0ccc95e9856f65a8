"""Distributions of whole numbers."""

from __future__ import annotations

from sympy import Expr, S, log, oo

from mhdsl.distributions import counts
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
from mhdsl.distributions.saddle_point import log_beta_kernel, log_binomial, log_poisson
from mhdsl.functions import Log1mExp, Log1p, LogGamma, LogRising, Softplus
from mhdsl.functions.cancelling import cancelling
from mhdsl.functions.gamma import log_choose
from mhdsl.functions.incomplete import LogBetaI, LogGammaP, LogGammaQ
from mhdsl.functions.integrals import (
    LogBetaBinomialCdf,
    LogHypergeometricCdf,
    log_beta_binomial_mass,
    log_hypergeometric_mass,
)
from mhdsl.functions.logic import Floor, Larger, Smaller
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


def _log_binomial_mass(x: Expr, n: Expr, log_p: Expr, log_q: Expr) -> Expr:
    return cancelling(
        log_choose(n, x) + Weighted(x, log_p) + Weighted(n - x, log_q),
        lambda: log_binomial(x, n - x, log_p, log_q),
        n * Less(0, x) * Less(x, n),
    )


def _log_beta_binomial_mass(x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
    def by_bayes() -> Expr:
        """Likelihood times prior over posterior, at the posterior mean."""
        odds = log(a + x) - log(b + n - x)
        logs = -Softplus(-odds), -Softplus(odds)
        prior, posterior = log_beta_kernel(a, b, *logs), log_beta_kernel(a + x, b + n - x, *logs)
        return _log_binomial_mass(x, n, *logs) + prior - posterior

    return cancelling(log_beta_binomial_mass(x, n, a, b), by_bayes, n)


def _log_poisson_mass(x: Expr, rate: Expr) -> Expr:
    return cancelling(
        Weighted(x, exact_log(rate)) - rate - LogGamma(x + 1),
        lambda: log_poisson(x, exact_log(rate) - log(x)),
        x,
    )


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
        mean=lambda p: p,
    )
)

register(
    Family(
        "Binomial",
        (_TRIALS, _P),
        lambda x, n, p: _log_binomial_mass(x, n, exact_log(p), exact_log(1 - p)),
        _up_to_trials,
        discrete=True,
        log_cdf=lambda x, n, p: (
            Weighted(n, exact_log(1 - p))
            if x == 0
            else Where(Less(x, n), LogBetaI(n - x, x + 1, 1 - p, p), 0)
        ),
        log_ccdf=lambda x, n, p: Where(Less(x, n), LogBetaI(x + 1, n - x, p, 1 - p), -oo),
        simulate=counts.binomial,
        mean=lambda n, p: n * p,
    )
)

register(
    Family(
        "BetaBinomial",
        (_TRIALS, *BETA_SHAPES),
        _log_beta_binomial_mass,
        _up_to_trials,
        discrete=True,
        log_cdf=LogBetaBinomialCdf,
        log_ccdf=lambda x, n, a, b: LogBetaBinomialCdf(n - x - 1, n, b, a),
        simulate=lambda generator, size, n, a, b: counts.binomial(
            generator, size, n, generator.beta(a, b, size)
        ),
        mean=lambda n, a, b: n * a / (a + b),
    )
)

register(
    Family(
        "Hypergeometric",
        (_TRIALS, Argument("successes", COUNT), Argument("failures", COUNT)),
        log_hypergeometric_mass,
        lambda n, successes, failures: (Larger(0, n - failures), Smaller(n, successes)),
        discrete=True,
        log_cdf=LogHypergeometricCdf,
        log_ccdf=LogHypergeometricCdf.log_complement,
        simulate=counts.hypergeometric,
        mean=lambda n, successes, failures: Weighted(n, successes / (successes + failures)),
    )
)

register(
    Family(
        "Poisson",
        (Argument("rate", NON_NEGATIVE),),
        _log_poisson_mass,
        _counts,
        discrete=True,
        log_cdf=lambda x, rate: LogGammaQ(x + 1, rate),
        log_ccdf=lambda x, rate: LogGammaP(x + 1, rate),
        simulate=counts.poisson,
        mean=lambda rate: rate,
        size_biased=lambda rate: ("Poisson", rate),
    )
)


def _log_negative_binomial_mass(x: Expr, mean: Expr, dispersion: Expr) -> Expr:
    ways = LogRising(dispersion, x) - LogGamma(x + 1)
    powers = Weighted(x, exact_log(mean)) - x * log(dispersion) - (x + dispersion) * Log1p(mean / dispersion)

    def as_binomial() -> Expr:
        odds = exact_log(mean) - log(dispersion)
        return log_binomial(x, dispersion, -Softplus(-odds), -Softplus(odds)) - Log1p(x / dispersion)

    return cancelling(ways + powers, as_binomial, x)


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
        simulate=lambda generator, size, mean, dispersion: counts.poisson(
            generator, size, generator.gamma(dispersion, mean / dispersion, size)
        ),
        mean=lambda mean, dispersion: mean,
        size_biased=lambda mean, dispersion: ("NegativeBinomial", mean + mean / dispersion, dispersion + 1),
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
        simulate=counts.geometric,
        mean=lambda p: (1 - p) / p,
        size_biased=lambda p: ("NegativeBinomial", 2 * (1 - p) / p, S(2)),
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
        simulate=counts.uniform,
        mean=lambda low, high: (low + high) / 2,
    )
)
