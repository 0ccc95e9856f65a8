"""Families on the real line, with a location and a scale."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from sympy import Expr, S, exp, log, pi, sqrt, tan

from mhdsl.distributions.base import POSITIVE, Argument, Family, Formula, register
from mhdsl.distributions.formulas import DF, LOCATION, RATE, SCALE, SD, log_normal_density
from mhdsl.functions import (
    Log1mExpExp,
    Log1p,
    Log1pSquare,
    LogAddExp,
    LogPhi,
    LogSubtractExp,
    LogTiltedPhi,
    Magnitude,
    Probit,
    Softplus,
)
from mhdsl.functions.incomplete import LogStudentCdf, log_student_density
from mhdsl.functions.integrals import LogSkewNormalCdf, log_skew_normal_density
from mhdsl.functions.primitive import Less, Where


def _standardised(formula: Formula) -> Formula:
    """Turn a formula of z into one of (x, location, scale)."""
    return lambda x, location, scale: formula((x - location) / scale)


def _register_family(
    name: str,
    log_density: Formula,
    log_cdf: Formula,
    quantile: Formula,
    simulate: Callable[..., Any],
    log_ccdf: Formula | None = None,
    arguments: tuple[Argument, Argument] = (LOCATION, SCALE),
    moments_below: Expr = S.Infinity,
    mean: Expr = S.Zero,
) -> None:
    """Register a family by its standard member. With no `log_ccdf`, it is symmetric."""
    register(
        Family(
            name,
            arguments,
            log_density,
            log_cdf=_standardised(log_cdf),
            log_ccdf=_standardised(log_ccdf or (lambda z: log_cdf(-z))),
            quantile=lambda p, location, scale: location + scale * quantile(p),
            simulate=lambda generator, size, location, scale: location + scale * simulate(generator, size),
            location_scale=lambda location, scale: (location, scale),
            moments_below=lambda *_: moments_below,
            mean=lambda location, scale: location + scale * mean,
        )
    )


def _scaled_density(standard: Formula) -> Formula:
    return lambda x, location, scale: standard((x - location) / scale) - log(scale)


_register_family(
    "Normal",
    log_normal_density,
    log_cdf=LogPhi,
    quantile=Probit,
    simulate=lambda generator, size: generator.standard_normal(size),
    arguments=(Argument("mean"), SD),
)

_register_family(
    "Cauchy",
    _scaled_density(lambda z: -log(pi) - Log1pSquare(z)),
    log_cdf=lambda z: LogStudentCdf(1, z),
    quantile=lambda p: tan(pi * (p - S.Half)),
    simulate=lambda generator, size: generator.standard_cauchy(size),
    moments_below=S.One,
)

_register_family(
    "Laplace",
    lambda x, location, scale: -log(2) - log(scale) - Magnitude(x - location) / scale,
    log_cdf=lambda z: Where(Less(z, 0), z - log(2), Log1p(-exp(-z) / 2)),
    quantile=lambda p: Where(Less(p, S.Half), log(2 * p), -log(2 * (1 - p))),
    simulate=lambda generator, size: generator.laplace(size=size),
)

_register_family(
    "Logistic",
    _scaled_density(lambda z: -Softplus(z) - Softplus(-z)),
    log_cdf=lambda z: -Softplus(-z),
    quantile=lambda p: log(p) - log(1 - p),
    simulate=lambda generator, size: generator.logistic(size=size),
)

_register_family(
    "Gumbel",
    _scaled_density(lambda z: -z - exp(-z)),
    log_cdf=lambda z: -exp(-z),
    log_ccdf=lambda z: Log1mExpExp(-z),
    quantile=lambda p: -log(-log(p)),
    simulate=lambda generator, size: generator.gumbel(size=size),
    mean=S.EulerGamma,
)

register(
    Family(
        "StudentT",
        (DF, LOCATION, SCALE),
        lambda x, df, location, scale: log_student_density(df, (x - location) / scale) - log(scale),
        log_cdf=lambda x, df, location, scale: LogStudentCdf(df, (x - location) / scale),
        log_ccdf=lambda x, df, location, scale: LogStudentCdf(df, (location - x) / scale),
        simulate=lambda generator, size, df, location, scale: (
            location + scale * generator.standard_t(df, size)
        ),
        location_scale=lambda df, location, scale: (location, scale),
        moments_below=lambda df, location, scale: df,
        mean=lambda df, location, scale: location,
    )
)


def _simulate_skew_normal(generator: Any, size: Any, location: Any, scale: Any, shape: Any) -> Any:
    folded, free = np.abs(generator.standard_normal(size)), generator.standard_normal(size)
    return location + scale * (shape * folded + free) / np.hypot(1, shape)


register(
    Family(
        "SkewNormal",
        (LOCATION, SCALE, Argument("shape")),
        lambda x, location, scale, shape: log_skew_normal_density((x - location) / scale, shape) - log(scale),
        log_cdf=lambda x, location, scale, shape: LogSkewNormalCdf((x - location) / scale, shape),
        log_ccdf=lambda x, location, scale, shape: LogSkewNormalCdf((location - x) / scale, -shape),
        simulate=_simulate_skew_normal,
        location_scale=lambda location, scale, shape: (location, scale),
        mean=lambda location, scale, shape: location + scale * shape * sqrt(2 / pi / (1 + shape**2)),
    )
)


def _log_delayed(x: Expr, mu: Expr, sigma: Expr, rate: Expr) -> Expr:
    """The log probability that the normal part is below x, and the sum is not."""
    return LogTiltedPhi((x - mu) / sigma, rate * sigma)


# The sum of a normal and an exponential variable.
register(
    Family(
        "ExGaussian",
        (Argument("mu"), Argument("sigma", POSITIVE), RATE),
        lambda x, mu, sigma, rate: log(rate) + _log_delayed(x, mu, sigma, rate),
        log_cdf=lambda x, mu, sigma, rate: LogSubtractExp(
            LogPhi((x - mu) / sigma), _log_delayed(x, mu, sigma, rate)
        ),
        log_ccdf=lambda x, mu, sigma, rate: LogAddExp(
            LogPhi((mu - x) / sigma), _log_delayed(x, mu, sigma, rate)
        ),
        simulate=lambda generator, size, mu, sigma, rate: (
            generator.normal(mu, sigma, size) + generator.standard_exponential(size) / rate
        ),
        mean=lambda mu, sigma, rate: mu + 1 / rate,
    )
)
