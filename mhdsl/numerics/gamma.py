"""The log-gamma function and its derivatives, for arguments of at least 0.

A small x is shifted by Γ(x + 8) = x (x + 1) ... (x + 7) Γ(x) to where Stirling's series is exact in doubles.
Near the zeros of these functions the error is therefore absolute, a few times 1e-15.
"""

from __future__ import annotations

import math

from mhdsl.numerics.compiled import compiled
from mhdsl.numerics.elementary import log, log1p
from mhdsl.numerics.inline import Value, equal, polynomial, select, vectorisable

_SHIFT = 8.0
_LARGEST_FACTORIAL = 170
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
_LOG_GAMMA_SERIES = tuple(number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1))
_DIGAMMA_SERIES = tuple(number / (2 * k) for k, number in enumerate(_BERNOULLI, 1))


def _shift(x: Value) -> Value:
    return select(x < _SHIFT, _SHIFT, 0.0)


def _skipped_product(x: Value) -> Value:
    """x (x + 1) ... (x + 7) where x is shifted, with the factors paired from the two ends."""
    w = x * (x + 7.0)
    return select(x < _SHIFT, w * (w + 6.0) * ((w + 10.0) * (w + 12.0)), 1.0)


def _skipped_reciprocals(x: Value) -> Value:
    """1/x + ... + 1/(x + 7) where x is shifted: the slope of the log of that product."""
    slope = (2.0 * x + 7.0) * polynomial(x * (x + 7.0), (720.0, 504.0, 84.0, 4.0))
    return select(x < _SHIFT, slope, 0.0) / _skipped_product(x)


def _shifted_span(x: Value, n: Value) -> tuple[Value, Value]:
    """x after its shift, and the distance from there to x + n after its own."""
    return x + _shift(x), n + (_shift(x + n) - _shift(x))


def _log_gamma_remainder(z: Value) -> Value:
    """log Γ(z) - (z - ½) log z + z - ½ log 2π."""
    reciprocal = 1.0 / z
    return reciprocal * polynomial(reciprocal * reciprocal, _LOG_GAMMA_SERIES)


def _digamma_remainder(z: Value) -> Value:
    """log z - ψ(z)."""
    reciprocal = 1.0 / z
    square = reciprocal * reciprocal
    return 0.5 * reciprocal + square * polynomial(square, _DIGAMMA_SERIES)


@vectorisable
def log_gamma(x: Value) -> Value:
    z = x + _shift(x)
    stirling = (z - 0.5) * (log(z) - 1.0) + (_log_gamma_remainder(z) + (math.log(2 * math.pi) - 1) / 2)
    return select(x < 0.0, math.nan, stirling - log(_skipped_product(x)))


@vectorisable
def digamma(x: Value) -> Value:
    z = x + _shift(x)
    return select(x < 0.0, math.nan, log(z) - _digamma_remainder(z) - _skipped_reciprocals(x))


@vectorisable
def log_rising(x: Value, n: Value) -> Value:
    """log Γ(x + n) - log Γ(x) for n >= 0, with the large terms cancelled by hand."""
    z, span = _shifted_span(x, n)
    leading = (z - 0.5) * log1p(span / z) + span * (log(z + span) - 1.0)
    remainder = _log_gamma_remainder(z + span) - _log_gamma_remainder(z)
    skipped = log(_skipped_product(x) / _skipped_product(x + n))
    return select(x < 0.0, math.nan, select(equal(n, 0.0), 0.0, leading + remainder + skipped))


@vectorisable
def digamma_step(x: Value, n: Value) -> Value:
    """ψ(x + n) - ψ(x) for n >= 0."""
    z, span = _shifted_span(x, n)
    remainder = _digamma_remainder(z) - _digamma_remainder(z + span)
    skipped = _skipped_reciprocals(x) - _skipped_reciprocals(x + n)
    return select(x < 0.0, math.nan, select(equal(n, 0.0), 0.0, log1p(span / z) + remainder + skipped))


@compiled
def polygamma(order: float, x: float) -> float:
    """(-1)^(order + 1) order! Σ (x + k)^-(order + 1), with the Euler-Maclaurin formula for the far terms."""
    if not (x >= 0 and 1 <= order <= _LARGEST_FACTORIAL):
        return math.nan
    order, total = float(order), 0.0  # Numba's whole powers raise on overflow
    while x < 2 * _SHIFT + order:
        total += x ** -(order + 1)
        x += 1
    total += x**-order * (1 / order + 0.5 / x)
    factor = 0.5 * (order + 1) * x ** -(order + 2)
    for index, number in enumerate(_BERNOULLI):
        total += number * factor
        power = 2 * index + 2
        factor *= (order + power) * (order + power + 1) / ((power + 1) * (power + 2) * x * x)
    return math.copysign(math.gamma(order + 1) * total, 1.0 if order % 2 else -1.0)
