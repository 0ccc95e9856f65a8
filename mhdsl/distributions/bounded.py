"""Continuous distributions on an interval or a circle."""

from __future__ import annotations

from sympy import Expr, S, cos, log, pi

from mhdsl.distributions.base import NON_NEGATIVE, Argument, Family, register
from mhdsl.distributions.formulas import BETA_SHAPES, LOCATION, exact_log
from mhdsl.distributions.saddle_point import log_beta_kernel
from mhdsl.functions import LogGamma, LogRising
from mhdsl.functions.cancelling import cancelling
from mhdsl.functions.gamma import log_beta
from mhdsl.functions.incomplete import LogBetaI
from mhdsl.functions.integrals import LogArc, LogBesselI0
from mhdsl.functions.primitive import Weighted


def _log_beta_density(x: Expr, a: Expr, b: Expr) -> Expr:
    logs = exact_log(x), exact_log(1 - x)
    # With only one huge shape, only the normaliser cancels.
    small, large = (b, a) if S(b).is_number else (a, b)
    normaliser = cancelling(log_beta(a, b), lambda: LogGamma(small) - LogRising(large, small), a + b)
    return cancelling(
        Weighted(a - 1, logs[0]) + Weighted(b - 1, logs[1]) - normaliser,
        lambda: log_beta_kernel(a, b, *logs) - sum(logs),
        a,
        b,
    )


register(
    Family(
        "Beta",
        BETA_SHAPES,
        _log_beta_density,
        lambda a, b: (S.Zero, S.One),
        log_cdf=lambda x, a, b: LogBetaI(a, b, x, 1 - x),
        log_ccdf=lambda x, a, b: LogBetaI(b, a, 1 - x, x),
        simulate=lambda generator, size, a, b: generator.beta(a, b, size),
        mean=lambda a, b: a / (a + b),
    )
)

register(
    Family(
        "Uniform",
        (Argument("low"), Argument("high")),
        lambda x, low, high: -log(high - low),
        lambda low, high: (low, high),
        log_cdf=lambda x, low, high: exact_log(x - low) - log(high - low),
        log_ccdf=lambda x, low, high: exact_log(high - x) - log(high - low),
        quantile=lambda p, low, high: low + (high - low) * p,
        simulate=lambda generator, size, low, high: generator.uniform(low, high, size),
        mean=lambda low, high: (low + high) / 2,
    )
)


class Circular(Family):
    """A distribution of angles. A parameter lives on (-π, π); an observation may lie in any turn."""


def _log_von_mises_normaliser(concentration: Expr) -> Expr:
    return log(2 * pi) + LogBesselI0(concentration)


def _log_von_mises_arc(start: Expr, end: Expr, location: Expr, concentration: Expr) -> Expr:
    return LogArc(concentration, start - location, end - location) - _log_von_mises_normaliser(concentration)


register(
    Circular(
        "VonMises",
        (LOCATION, Argument("concentration", NON_NEGATIVE)),
        lambda x, location, concentration: (
            concentration * cos(x - location) - _log_von_mises_normaliser(concentration)
        ),
        lambda *_: (-pi, pi),
        log_cdf=lambda x, *arguments: _log_von_mises_arc(-pi, x, *arguments),
        log_ccdf=lambda x, *arguments: _log_von_mises_arc(x, pi, *arguments),
        simulate=lambda generator, size, *arguments: generator.vonmises(*arguments, size),
        mean=lambda location, concentration: location,
    )
)
