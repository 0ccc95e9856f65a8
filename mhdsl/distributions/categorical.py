"""Distributions over categories, whose argument is a vector."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from sympy import Expr, S, log

from mhdsl.distributions import counts
from mhdsl.distributions.base import COUNT, POSITIVE, Argument, Domain, Family, Formula, register
from mhdsl.distributions.multivariate import shares, simulate_dirichlet
from mhdsl.distributions.saddle_point import log_poisson
from mhdsl.functions import Log1mExp, LogGamma, LogPhi, LogRising, Phi, Probit, Softplus
from mhdsl.functions.cancelling import cancelling
from mhdsl.functions.primitive import Less, Weighted, Where
from mhdsl.ir.array import Array, over
from mhdsl.ir.indexed import Total, new_index

SIMPLEX = Domain("between 0 and 1", S.Zero, S.One, closed=True, structure="simplex")
INCREASING = Domain("a finite number", structure="ordered")


def pick(generator: np.random.Generator, size: tuple[int, ...], probabilities: Any) -> Any:
    """A category from 1..K, with probabilities along the last axis."""
    below = np.cumsum(probabilities, axis=-1)
    return 1.0 + (below[..., :-1] < generator.random(size)[..., None] * below[..., -1:]).sum(axis=-1)


def _log_total(p: Array, first: Expr, last: Expr) -> Expr:
    k = new_index("k")
    return log(Total(Where(Less(k, first) + Less(last, k), 0, p.at(k)), k, 1, p.shape[0]))


def _categorical_quantile(level: Expr, p: Array) -> Expr:
    return 1 + over(p.shape[0] - 1, lambda k: Less(over(k, p.at), level * over(p.shape[0], p.at)))


def _ordered_logistic(x: Expr, eta: Expr, cuts: Array) -> Expr:
    # σ(c_x - η) - σ(c_{x-1} - η) = σ(c_x - η) σ(η - c_{x-1}) (1 - exp(c_{x-1} - c_x))
    has_lower, has_upper = Less(1, x), Less(x, cuts.shape[0] + 1)
    return (
        Where(has_upper, -Softplus(eta - cuts.at(x)), 0)
        + Where(has_lower, -Softplus(cuts.at(x - 1) - eta), 0)
        + Where(has_lower * has_upper, Log1mExp(cuts.at(x - 1) - cuts.at(x)), 0)
    )


def _ordered_probit(x: Expr, eta: Expr, cuts: Array) -> Expr:
    low, high = cuts.at(x - 1) - eta, cuts.at(x) - eta
    inner = log(Phi(high) - Phi(low))  # the `rearrange` pass takes it in the smaller tail
    return Where(Less(1, x), Where(Less(cuts.shape[0], x), LogPhi(-low), inner), LogPhi(high))


def _register_ordinal(
    name: str, log_density: Formula, log_cdf: Formula, quantile: Formula, noise: Callable[..., Any]
) -> None:
    """The category is the interval of the cuts that holds eta plus symmetric noise, which has this CDF."""
    register(
        Family(
            name,
            (Argument("eta"), Argument("cuts", INCREASING, rank=1)),
            log_density,
            support=lambda eta, cuts: (1, cuts.shape[0] + 1),
            discrete=True,
            log_cdf=lambda x, eta, cuts: Where(Less(cuts.shape[0], x), 0, log_cdf(cuts.at(x) - eta)),
            log_ccdf=lambda x, eta, cuts: Where(
                Less(cuts.shape[0], x), -S.Infinity, log_cdf(eta - cuts.at(x))
            ),
            quantile=lambda p, eta, cuts: (
                1 + over(cuts.shape[0], lambda k: Less(cuts.at(k), eta + quantile(p)))
            ),
            simulate=lambda generator, size, eta, cuts: (
                1.0 + (cuts < noise(generator, eta, 1, size)[..., None]).sum(-1)
            ),
        )
    )


def _dirichlet_multinomial(x: Array, n: Expr, alpha: Array) -> Expr:
    cells = over(x.shape[0], lambda k: LogRising(alpha.at(k), x.at(k)) - LogGamma(x.at(k) + 1))
    return cells + LogGamma(n + 1) - LogRising(over(x.shape[0], alpha.at), n)


def _multinomial(x: Array, n: Expr, p: Array) -> Expr:
    ways = LogGamma(n + 1) - over(x.shape[0], lambda k: LogGamma(x.at(k) + 1))

    def cell(k: Expr) -> Expr:
        count = x.at(k)
        return Where(Less(0, count), log_poisson(count, log(n) + log(p.at(k)) - log(count)), -n * p.at(k))

    return cancelling(
        ways + over(x.shape[0], lambda k: Weighted(x.at(k), log(p.at(k)))),
        lambda: over(x.shape[0], cell) - log_poisson(n, S.Zero),
        n,
    )


register(
    Family(
        "Categorical",
        (Argument("p", SIMPLEX, rank=1),),
        log_density=lambda x, p: log(p.at(x)),
        support=lambda p: (1, p.shape[0]),
        discrete=True,
        log_cdf=lambda x, p: _log_total(p, 1, x),
        log_ccdf=lambda x, p: _log_total(p, x + 1, p.shape[0]),
        quantile=_categorical_quantile,
        simulate=pick,
    )
)
_register_ordinal(
    "OrderedLogistic",
    _ordered_logistic,
    lambda z: -Softplus(-z),
    lambda p: log(p / (1 - p)),
    np.random.Generator.logistic,
)
_register_ordinal("OrderedProbit", _ordered_probit, LogPhi, Probit, np.random.Generator.normal)
register(
    Family(
        "Multinomial",
        (Argument("n", COUNT), Argument("p", SIMPLEX, rank=1)),
        log_density=_multinomial,
        support=lambda n, p: (0, S.Infinity),
        discrete=True,
        simulate=counts.multinomial,
        rank=1,
        structure="counts",
        mean=lambda n, p: shares(p, n),
    )
)
register(
    Family(
        "DirichletMultinomial",
        (Argument("n", COUNT), Argument("alpha", POSITIVE, rank=1)),
        log_density=_dirichlet_multinomial,
        support=lambda n, alpha: (0, S.Infinity),
        discrete=True,
        simulate=lambda generator, size, n, alpha: counts.multinomial(
            generator, size, n, simulate_dirichlet(generator, size, alpha)
        ),
        rank=1,
        structure="counts",
        mean=lambda n, alpha: shares(alpha, n),
    )
)
