"""Continuous distributions on an interval or a circle."""

from __future__ import annotations

from sympy import Expr, S, cos, log, pi

from mhdsl.distributions.base import NON_NEGATIVE, Argument, Family, register
from mhdsl.distributions.formulas import BETA_SHAPES, LOCATION, exact_log
from mhdsl.functions.incomplete import LogBetaI, log_beta
from mhdsl.functions.integrals import LogArc, LogBesselI0
from mhdsl.functions.primitive import Weighted

register(
    Family(
        "Beta",
        BETA_SHAPES,
        lambda x, a, b: Weighted(a - 1, exact_log(x)) + Weighted(b - 1, exact_log(1 - x)) - log_beta(a, b),
        lambda a, b: (S.Zero, S.One),
        log_cdf=lambda x, a, b: LogBetaI(a, b, x, 1 - x),
        log_ccdf=lambda x, a, b: LogBetaI(b, a, 1 - x, x),
        simulate=lambda generator, size, a, b: generator.beta(a, b, size),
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
    )
)
