"""The standard normal distribution function and its relatives."""

from __future__ import annotations

import math

from mhdsl.machine.instructions import polynomial, select
from mhdsl.numerics.elementary import exp, log, log1p

_DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)

# fmt: off
# A Chebyshev fit of (x + 5) exp(x²/2) Φ(-x) over x >= 0, in powers of (x - 5) / (x + 5).
_TAIL_SERIES = (
    0.769193049750063, -0.6653825028900577, 0.4953056159699768, -0.3135331566712138, 0.16502036617034282,
    -0.06911863870881432, 0.020795066800941616, -0.00299337673822322, -0.0007978694094808063,
    0.00054489883090093, -5.9375673286488655e-05, -4.976177118979218e-05, 1.6681099115863468e-05,
    3.977912640593242e-06, -2.769337871043854e-06, -3.310698071526862e-07, 4.340262594829775e-07,
    3.581840051543223e-08, -6.782555313291156e-08, -5.015649939857857e-09, 9.446827519677366e-09,
    5.037302126379857e-10, -8.166192624428987e-10,
)
# fmt: on


def _scaled_tail(x: float) -> float:
    """exp(x²/2) Φ(-|x|)."""
    reciprocal = 1.0 / (abs(x) + 5.0)
    return reciprocal * polynomial(1.0 - 10.0 * reciprocal, _TAIL_SERIES)


def _bell(x: float) -> float:
    return exp(-0.5 * (x * x))


def phi(x: float) -> float:
    tail = _bell(x) * _scaled_tail(x)
    return select(x < 0.0, tail, 1.0 - tail)


def log_phi(x: float) -> float:
    scaled = _scaled_tail(x)
    # One logarithm serves both sides. Far below 0, what 1 + (scaled - 1) loses is small beside x²/2.
    increment = select(x < 0.0, select(x < -1e15, 0.0, scaled - 1.0), -(_bell(x) * scaled))
    return log1p(increment) - select(x < 0.0, 0.5 * x * x, 0.0)


def inverse_mills(x: float) -> float:
    bell, scaled = _bell(x), _scaled_tail(x)
    return _DENSITY_AT_ZERO * select(x < 0.0, 1.0, bell) / select(x < 0.0, scaled, 1.0 - bell * scaled)


def log_tilted_phi(x: float, tilt: float) -> float:
    gap = x - tilt
    scaled = _scaled_tail(gap)
    exponent = select(gap < 0.0, -0.5 * x * x, tilt * (0.5 * tilt - x))
    return exponent + log(select(gap < 0.0, scaled, 1.0 - _bell(gap) * scaled))


def erf(x: float) -> float:
    return math.erf(x)


def probit(p: float) -> float:
    if not 0 < p < 1:
        return -math.inf if p == 0 else math.inf if p == 1 else math.nan
    tail = min(p, 1 - p)
    target = math.log(tail)
    # Newton's method rises to the root from any start below it, because log Φ is concave.
    x = -math.sqrt(-2 * target)
    for _ in range(6):
        x -= (log_phi(x) - target) / inverse_mills(x)
    if tail > 0.25:  # a step on erf keeps the relative accuracy near 0
        x -= (0.5 * math.erf(x / math.sqrt(2)) + (0.5 - tail)) * math.exp(0.5 * x * x) / _DENSITY_AT_ZERO
    return 0.0 if p == 0.5 else x if p < 0.5 else -x


def cauchy_cdf(x: float) -> float:
    return math.atan2(1.0, -x) / math.pi
