"""The log-gamma function and its derivatives, for arguments of at least 0.

A small x is shifted by Γ(x + 8) = x (x + 1) ... (x + 7) Γ(x) to where Stirling's series is exact in doubles.
Near the zeros of these functions the error is therefore absolute, a few times 1e-15.
"""

from __future__ import annotations

import math

from mhdsl.machine.instructions import polynomial, select
from mhdsl.numerics.elementary import log, log1p

_SHIFT = 8.0
_LARGEST_FACTORIAL = 170
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
_LOG_GAMMA_SERIES = tuple(number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1))
_DIGAMMA_SERIES = tuple(number / (2 * k) for k, number in enumerate(_BERNOULLI, 1))

# fmt: off
# A Chebyshev fit of x times the error of Stirling's formula over x >= 1, in powers of (3 - x) / (1 + x).
_STIRLING_SERIES = (
    0.08303377705499622, -0.0007762599042823606, -0.0007200595193843088, -0.0003282542828122575,
    -0.00010823033458994842, -2.921135460736167e-05, -7.470292239021621e-06, -2.03920708845183e-06,
    -5.690468568365645e-07, -1.5461601113749933e-07, -4.4016888184632186e-08, -1.2794046669270421e-08,
    -3.3288141758467297e-09, -9.79756320771943e-10, -4.518921298776573e-10, -1.303980690416109e-10,
)
# fmt: on
_STIRLING_SLOPE_SERIES = tuple(k * number for k, number in enumerate(_STIRLING_SERIES))[1:]


def _shift(x: float) -> float:
    return select(x < _SHIFT, _SHIFT, 0.0)


def _skipped_product(x: float) -> float:
    """x (x + 1) ... (x + 7) where x is shifted, with the factors paired from the two ends."""
    w = x * (x + 7.0)
    return select(x < _SHIFT, w * (w + 6.0) * ((w + 10.0) * (w + 12.0)), 1.0)


def _skipped_reciprocals(x: float) -> float:
    """1/x + ... + 1/(x + 7) where x is shifted: the slope of the log of that product."""
    slope = (2.0 * x + 7.0) * polynomial(x * (x + 7.0), (720.0, 504.0, 84.0, 4.0))
    return select(x < _SHIFT, slope, 0.0) / _skipped_product(x)


def _shifted_span(x: float, n: float) -> tuple[float, float]:
    """x after its shift, and the distance from there to x + n after its own."""
    return x + _shift(x), n + (_shift(x + n) - _shift(x))


def _log_gamma_remainder(z: float) -> float:
    """log Γ(z) - (z - ½) log z + z - ½ log 2π."""
    reciprocal = 1.0 / z
    return reciprocal * polynomial(reciprocal * reciprocal, _LOG_GAMMA_SERIES)


def _digamma_remainder(z: float) -> float:
    """log z - ψ(z)."""
    reciprocal = 1.0 / z
    square = reciprocal * reciprocal
    return 0.5 * reciprocal + square * polynomial(square, _DIGAMMA_SERIES)


def log_gamma(x: float) -> float:
    z = x + _shift(x)
    stirling = (z - 0.5) * (log(z) - 1.0) + (_log_gamma_remainder(z) + (math.log(2 * math.pi) - 1) / 2)
    return select(x < 0.0, math.nan, stirling - log(_skipped_product(x)))


def digamma(x: float) -> float:
    z = x + _shift(x)
    return select(x < 0.0, math.nan, log(z) - _digamma_remainder(z) - _skipped_reciprocals(x))


def log_rising(x: float, n: float) -> float:
    """log Γ(x + n) - log Γ(x) for n >= 0, with the large terms cancelled by hand."""
    z, span = _shifted_span(x, n)
    leading = (z - 0.5) * log1p(span / z) + span * (log(z + span) - 1.0)
    remainder = _log_gamma_remainder(z + span) - _log_gamma_remainder(z)
    skipped = log(_skipped_product(x) / _skipped_product(x + n))
    return select(x < 0.0, math.nan, select(n == 0.0, 0.0, leading + remainder + skipped))


def digamma_step(x: float, n: float) -> float:
    """ψ(x + n) - ψ(x) for n >= 0."""
    z, span = _shifted_span(x, n)
    remainder = _digamma_remainder(z) - _digamma_remainder(z + span)
    skipped = _skipped_reciprocals(x) - _skipped_reciprocals(x + n)
    return select(x < 0.0, math.nan, select(n == 0.0, 0.0, log1p(span / z) + remainder + skipped))


def stirling_error(x: float) -> float:
    """log Γ(x) - (x - ½) log x + x - ½ log 2π, for x >= 1."""
    return polynomial(4.0 / (1.0 + x) - 1.0, _STIRLING_SERIES) * (1.0 / x)


def stirling_error_slope(x: float) -> float:
    share = 4.0 / (1.0 + x)
    along_series = 0.25 * share * share * polynomial(share - 1.0, _STIRLING_SLOPE_SERIES)
    return -(along_series + stirling_error(x)) * (1.0 / x)


def polygamma(order: float, x: float) -> float:
    """(-1)^(order + 1) order! Σ (x + k)^-(order + 1), with the Euler-Maclaurin formula for the far terms."""
    if not (x >= 0 and 1 <= order <= _LARGEST_FACTORIAL):
        return math.nan
    total = 0.0
    while x < 2 * _SHIFT + order:
        total += x ** -(order + 1)
        x += 1
    total += x**-order * (1 / order + 0.5 / x)
    factor = 0.5 * (order + 1) * x ** -(order + 2)
    for index, number in enumerate(_BERNOULLI):
        total += number * factor
        power = 2 * index + 2
        factor *= (order + power) * (order + power + 1) / ((power + 1) * (power + 2) * x * x)
    factorial = 1.0
    for k in range(2, int(order) + 1):
        factorial *= k
    return math.copysign(factorial * total, 1.0 if order % 2 else -1.0)
