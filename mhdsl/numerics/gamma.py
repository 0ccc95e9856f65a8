"""The log-gamma function and its derivatives, for arguments of at least 0.

A small x is raised by Γ(x + 8) = x (x + 1) ... (x + 7) Γ(x) to where Stirling's series is exact in doubles.
Near the zeros of these functions the error is therefore absolute, a few times 1e-15.
"""

from __future__ import annotations

import math

from mhdsl.numerics.compiled import compiled
from mhdsl.numerics.elementary import log, log1p
from mhdsl.numerics.inline import Value, equal, polynomial, select, vectorisable

_SHIFT = 8.0
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
_LOG_GAMMA_SERIES = tuple(number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1))
_DIGAMMA_SERIES = tuple(number / (2 * k) for k, number in enumerate(_BERNOULLI, 1))


def _raised(x: Value, small: Value) -> Value:
    return select(small, x + _SHIFT, x)


def _skipped_product(x: Value, small: Value) -> Value:
    """x (x + 1) ... (x + 7) where x was raised, with the factors paired from the two ends."""
    w = x * (x + 7.0)
    return select(small, w * (w + 6.0) * ((w + 10.0) * (w + 12.0)), 1.0)


def _skipped_reciprocals(x: Value, small: Value) -> Value:
    """1/x + ... + 1/(x + 7) where x was raised: the slope of the log of that product."""
    slope = (2.0 * x + 7.0) * polynomial(x * (x + 7.0), (720.0, 504.0, 84.0, 4.0))
    return select(small, slope, 0.0) / _skipped_product(x, small)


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
    small = x < _SHIFT
    z = _raised(x, small)
    stirling = (z - 0.5) * (log(z) - 1.0) + (_log_gamma_remainder(z) + (math.log(2 * math.pi) - 1) / 2)
    return select(x < 0.0, math.nan, stirling - log(_skipped_product(x, small)))


@vectorisable
def digamma(x: Value) -> Value:
    small = x < _SHIFT
    z = _raised(x, small)
    return select(x < 0.0, math.nan, log(z) - _digamma_remainder(z) - _skipped_reciprocals(abs(x), small))


@vectorisable
def log_rising(x: Value, n: Value) -> Value:
    """log Γ(x + n) - log Γ(x) for n >= 0, with the large terms cancelled by hand."""
    small = x < _SHIFT
    z = _raised(x, small)
    leading = (z - 0.5) * log1p(n / z) + n * (log(z + n) - 1.0)
    remainder = _log_gamma_remainder(z + n) - _log_gamma_remainder(z)
    skipped = log(_skipped_product(x, small) / _skipped_product(x + n, small))
    return select(x < 0.0, math.nan, select(equal(n, 0.0), 0.0, leading + remainder + skipped))


@vectorisable
def digamma_step(x: Value, n: Value) -> Value:
    """ψ(x + n) - ψ(x) for n >= 0."""
    small = x < _SHIFT
    z = _raised(x, small)
    remainder = _digamma_remainder(z) - _digamma_remainder(z + n)
    skipped = _skipped_reciprocals(x, small) - _skipped_reciprocals(x + n, small)
    return select(x < 0.0, math.nan, select(equal(n, 0.0), 0.0, log1p(n / z) + remainder + skipped))


@compiled
def polygamma(order: float, x: float) -> float:
    """(-1)^(order + 1) order! Σ (x + k)^-(order + 1), with the Euler-Maclaurin formula for the far terms."""
    if not x >= 0:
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
    return (1 if order % 2 else -1) * math.gamma(order + 1) * total
