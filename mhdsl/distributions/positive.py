"""Distributions on a half-line."""

from __future__ import annotations

import numpy as np
from sympy import Expr, S, atan, exp, log, oo, pi, sin, sqrt, tan

from mhdsl.distributions.base import POSITIVE, Argument, Family, register
from mhdsl.distributions.formulas import DF, RATE, SCALE, SD, SHAPE, exact_log, log_normal_density
from mhdsl.distributions.saddle_point import log_gamma_kernel
from mhdsl.functions import (
    Erf,
    Expm1,
    Log1mExp,
    Log1mExpExp,
    Log1p,
    Log1pSquare,
    LogAddExp,
    LogGamma,
    LogPhi,
    LogSubtractExp,
    LogTiltedPhi,
    Probit,
    Softplus,
)
from mhdsl.functions.cancelling import cancelling
from mhdsl.functions.incomplete import (
    LogBetaI,
    LogGammaP,
    LogGammaQ,
    LogStudentCdf,
    log_student_density,
)
from mhdsl.functions.primitive import Weighted


def _positive_reals(*_: Expr) -> tuple[Expr, Expr]:
    return S.Zero, oo


def _scaled_by_last(*arguments: Expr) -> tuple[Expr, Expr]:
    return log(arguments[-1]), S.One


def _divided_by_last(*arguments: Expr) -> tuple[Expr, Expr]:
    return -log(arguments[-1]), S.One


register(
    Family(
        "HalfNormal",
        (SD,),
        lambda x, sd: log(2 / pi) / 2 - log(sd) - (x / sd) ** 2 / 2,
        _positive_reals,
        log_cdf=lambda x, sd: log(Erf(x / (sd * sqrt(2)))),
        log_ccdf=lambda x, sd: log(2) + LogPhi(-x / sd),
        quantile=lambda p, sd: -sd * Probit((1 - p) / 2),
        simulate=lambda generator, size, sd: sd * np.abs(generator.standard_normal(size)),
        location_scale=_scaled_by_last,
        mean=lambda sd: sd * sqrt(2 / pi),
    )
)

register(
    Family(
        "HalfStudentT",
        (DF, SCALE),
        lambda x, df, scale: log(2) + log_student_density(df, x / scale) - log(scale),
        _positive_reals,
        log_cdf=lambda x, df, scale: LogBetaI(S.Half, df / 2, (x / scale) ** 2, df),
        log_ccdf=lambda x, df, scale: log(2) + LogStudentCdf(df, -x / scale),
        simulate=lambda generator, size, df, scale: scale * np.abs(generator.standard_t(df, size)),
        location_scale=_scaled_by_last,
        moments_below=lambda df, scale: df,
        mean=lambda df, scale: (
            2 * scale * sqrt(df / pi) * exp(LogGamma((df + 1) / 2) - LogGamma(df / 2)) / (df - 1)
        ),
    )
)

register(
    Family(
        "HalfCauchy",
        (SCALE,),
        lambda x, scale: log(2 / pi) - log(scale) - Log1pSquare(x / scale),
        _positive_reals,
        log_cdf=lambda x, scale: log(2 * atan(x / scale) / pi),
        log_ccdf=lambda x, scale: log(2 * atan(scale / x) / pi),
        quantile=lambda p, scale: scale * tan(pi * p / 2),
        simulate=lambda generator, size, scale: scale * np.abs(generator.standard_cauchy(size)),
        location_scale=_scaled_by_last,
        moments_below=lambda scale: S.One,
    )
)

register(
    Family(
        "LogNormal",
        (Argument("mu"), Argument("sigma", POSITIVE)),
        lambda x, mu, sigma: log_normal_density(log(x), mu, sigma) - log(x),
        _positive_reals,
        log_cdf=lambda x, mu, sigma: LogPhi((log(x) - mu) / sigma),
        log_ccdf=lambda x, mu, sigma: LogPhi((mu - log(x)) / sigma),
        quantile=lambda p, mu, sigma: exp(mu + sigma * Probit(p)),
        simulate=lambda generator, size, mu, sigma: generator.lognormal(mu, sigma, size),
        location_scale=lambda mu, sigma: (mu, sigma),
        mean=lambda mu, sigma: exp(mu + sigma**2 / 2),
    )
)

register(
    Family(
        "Exponential",
        (RATE,),
        lambda x, rate: log(rate) - rate * x,
        _positive_reals,
        log_cdf=lambda x, rate: Log1mExp(-rate * x),
        log_ccdf=lambda x, rate: -rate * x,
        quantile=lambda p, rate: -Log1p(-p) / rate,
        simulate=lambda generator, size, rate: generator.standard_exponential(size) / rate,
        location_scale=_divided_by_last,
        mean=lambda rate: 1 / rate,
    )
)


def _log_gamma_density(x: Expr, shape: Expr, rate: Expr) -> Expr:
    return cancelling(
        shape * log(rate) - LogGamma(shape) + Weighted(shape - 1, exact_log(x)) - rate * x,
        lambda: log_gamma_kernel(shape, log(rate) + exact_log(x)) - exact_log(x),
        shape,
    )


def _log_inverse_gamma_density(x: Expr, shape: Expr, scale: Expr) -> Expr:
    return cancelling(
        shape * log(scale) - LogGamma(shape) - (shape + 1) * log(x) - scale / x,
        lambda: log_gamma_kernel(shape, log(scale) - log(x)) - log(x),
        shape,
    )


register(
    Family(
        "Gamma",
        (SHAPE, RATE),
        _log_gamma_density,
        _positive_reals,
        log_cdf=lambda x, shape, rate: LogGammaP(shape, rate * x),
        log_ccdf=lambda x, shape, rate: LogGammaQ(shape, rate * x),
        simulate=lambda generator, size, shape, rate: generator.standard_gamma(shape, size) / rate,
        location_scale=_divided_by_last,
        mean=lambda shape, rate: shape / rate,
    )
)

register(
    Family(
        "ChiSquared",
        (DF,),
        lambda x, df: _log_gamma_density(x, df / 2, S.Half),
        _positive_reals,
        log_cdf=lambda x, df: LogGammaP(df / 2, x / 2),
        log_ccdf=lambda x, df: LogGammaQ(df / 2, x / 2),
        simulate=lambda generator, size, df: generator.chisquare(df, size),
        mean=lambda df: df,
    )
)

register(
    Family(
        "InverseGamma",
        (SHAPE, SCALE),
        _log_inverse_gamma_density,
        _positive_reals,
        log_cdf=lambda x, shape, scale: LogGammaQ(shape, scale / x),
        log_ccdf=lambda x, shape, scale: LogGammaP(shape, scale / x),
        simulate=lambda generator, size, shape, scale: scale / generator.standard_gamma(shape, size),
        location_scale=_scaled_by_last,
        moments_below=lambda shape, scale: shape,
        mean=lambda shape, scale: scale / (shape - 1),
    )
)

register(
    Family(
        "Weibull",
        (SHAPE, SCALE),
        lambda x, shape, scale: (
            log(shape) - shape * log(scale) + Weighted(shape - 1, exact_log(x)) - (x / scale) ** shape
        ),
        _positive_reals,
        log_cdf=lambda x, shape, scale: Log1mExpExp(shape * (log(x) - log(scale))),
        log_ccdf=lambda x, shape, scale: -((x / scale) ** shape),
        quantile=lambda p, shape, scale: scale * (-Log1p(-p)) ** (1 / shape),
        simulate=lambda generator, size, shape, scale: scale * generator.weibull(shape, size),
        location_scale=_scaled_by_last,
        mean=lambda shape, scale: scale * exp(LogGamma(1 + 1 / shape)),
    )
)

register(
    Family(
        "Pareto",
        (Argument("minimum", POSITIVE), SHAPE),
        lambda x, minimum, shape: log(shape) + shape * log(minimum) - (shape + 1) * log(x),
        lambda minimum, shape: (minimum, oo),
        log_cdf=lambda x, minimum, shape: Log1mExp(-shape * Log1p((x - minimum) / minimum)),
        log_ccdf=lambda x, minimum, shape: shape * (log(minimum) - log(x)),
        quantile=lambda p, minimum, shape: minimum * (1 - p) ** (-1 / shape),
        simulate=lambda generator, size, minimum, shape: minimum * (1 + generator.pareto(shape, size)),
        moments_below=lambda minimum, shape: shape,
        mean=lambda minimum, shape: minimum * shape / (shape - 1),
    )
)


def _log_odds(x: Expr, scale: Expr, shape: Expr) -> Expr:
    return shape * (exact_log(x) - log(scale))


register(
    Family(
        "LogLogistic",
        (SCALE, SHAPE),
        lambda x, scale, shape: (
            log(shape)
            - shape * log(scale)
            + Weighted(shape - 1, exact_log(x))
            - 2 * Softplus(_log_odds(x, scale, shape))
        ),
        _positive_reals,
        log_cdf=lambda *given: -Softplus(-_log_odds(*given)),
        log_ccdf=lambda *given: -Softplus(_log_odds(*given)),
        quantile=lambda p, scale, shape: scale * (p / (1 - p)) ** (1 / shape),
        simulate=lambda generator, size, scale, shape: scale * np.exp(generator.logistic(size=size) / shape),
        location_scale=lambda scale, shape: (log(scale), 1 / shape),
        moments_below=lambda scale, shape: shape,
        mean=lambda scale, shape: scale * pi / shape / sin(pi / shape),
    )
)


def _gompertz_cumulative_hazard(x: Expr, shape: Expr, rate: Expr) -> Expr:
    return rate * Expm1(shape * x) / shape


# The hazard is rate · exp(shape x), so the rate is no inverse scale.
register(
    Family(
        "Gompertz",
        (SHAPE, Argument("rate", POSITIVE)),
        lambda x, shape, rate: log(rate) + shape * x - _gompertz_cumulative_hazard(x, shape, rate),
        _positive_reals,
        log_cdf=lambda *given: Log1mExp(-_gompertz_cumulative_hazard(*given)),
        log_ccdf=lambda *given: -_gompertz_cumulative_hazard(*given),
        quantile=lambda p, shape, rate: Log1p(-shape * Log1p(-p) / rate) / shape,
        simulate=lambda generator, size, shape, rate: (
            np.log1p(shape * generator.standard_exponential(size) / rate) / shape
        ),
    )
)


def _first_passage(sign: int, x: Expr, mean: Expr, shape: Expr) -> tuple[Expr, Expr]:
    """The log probabilities that a Brownian motion is past its barrier at x, and that it has been and is not.

    With a sign of -1, the first is that it is short of the barrier.
    """
    z = sqrt(shape / x) * (x / mean - 1)
    return LogPhi(sign * z), LogTiltedPhi(z, 2 * sqrt(shape * x) / mean)


register(
    Family(
        "InverseGaussian",
        (Argument("mean", POSITIVE), SHAPE),
        lambda x, mean, shape: (log(shape) - log(2 * pi) - 3 * log(x) - shape * (x / mean - 1) ** 2 / x) / 2,
        _positive_reals,
        log_cdf=lambda *given: LogAddExp(*_first_passage(1, *given)),
        log_ccdf=lambda *given: LogSubtractExp(*_first_passage(-1, *given)),
        simulate=lambda generator, size, mean, shape: generator.wald(mean, shape, size),
        mean=lambda mean, shape: mean,
    )
)
