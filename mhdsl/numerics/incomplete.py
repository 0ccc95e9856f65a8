"""Logarithms of the regularised incomplete gamma and beta functions, and their slopes in the shapes.

A slope comes from running the series or continued fraction at shape + i·STEP: the result's imaginary part
is STEP times its derivative, with no cancellation. The fractions are evaluated by Lentz's method.
"""

from __future__ import annotations

import math

from mhdsl.machine.instructions import polynomial, select
from mhdsl.numerics.elementary import LOG_2, exp, log1m_exp, softplus
from mhdsl.numerics.gamma import digamma, digamma_step, log_rising

_STEP = 1e-60
_TOLERANCE = 4e-16
# About 8·sqrt(shape) terms are needed near the mean. Past this many, the answer is NaN.
_MOST_TERMS = 100_000


def _inverse(z: complex) -> complex:
    """1 / z for a tiny imaginary part. Numba's complex division would raise at 0."""
    inverse = 1.0 / (z.real if z.real != 0 else 1e-100)
    return complex(inverse, -z.imag * inverse * inverse)


def _negligible(change: complex, total: complex) -> bool:
    slope_scale = abs(total.imag) + _STEP * abs(total.real)
    return abs(change.real) <= _TOLERANCE * abs(total.real) and abs(change.imag) <= _TOLERANCE * slope_scale


def _log_and_slope(z: complex) -> tuple[float, float]:
    return math.log(z.real), z.imag / z.real / _STEP


def _complement(log_probability: float, slope: float) -> tuple[float, float]:
    log_complement = log1m_exp(min(log_probability, 0.0))
    return log_complement, -slope * math.exp(log_probability - log_complement)


def _gamma_series(shape: complex, x: float) -> complex:
    """Σ x^k / ((shape + 1) ... (shape + k))."""
    term = total = complex(1.0)
    for k in range(1, _MOST_TERMS):
        term *= x * _inverse(shape + k)
        total += term
        if _negligible(term, total):
            return total
    return complex(math.nan)


def _gamma_fraction(shape: complex, x: float) -> complex:
    """Legendre's continued fraction for x^shape exp(-x) / Γ(shape, x)."""
    value = forward = x + 1 - shape
    backward = complex(0.0)
    for k in range(1, _MOST_TERMS):
        numerator, denominator = k * (shape - k), x + 2 * k + 1 - shape
        backward = _inverse(denominator + numerator * backward)
        forward = denominator + numerator * _inverse(forward)
        value *= forward * backward
        if _negligible((forward * backward - 1) * value, value):
            return value
    return complex(math.nan)


def _gamma_tail(shape: float, x: float, upper: bool) -> tuple[float, float]:
    if not (x >= 0 and 0 < shape < math.inf):
        return math.nan, math.nan
    if x == 0 or x == math.inf:
        return (0.0 if upper == (x == 0) else -math.inf), 0.0
    by_fraction = x > shape + 1
    front = shape * math.log(x) - x
    if by_fraction:
        value, slope = _log_and_slope(_gamma_fraction(complex(shape, _STEP), x))
        value, slope = front - math.lgamma(shape) - value, math.log(x) - digamma(shape) - slope
    else:
        value, slope = _log_and_slope(_gamma_series(complex(shape, _STEP), x))
        value, slope = front - math.lgamma(shape + 1) + value, math.log(x) - digamma(shape + 1) + slope
    return (value, slope) if upper == by_fraction else _complement(value, slope)


def log_gamma_p(shape: float, x: float) -> float:
    return _gamma_tail(shape, x, False)[0]


def log_gamma_q(shape: float, x: float) -> float:
    return _gamma_tail(shape, x, True)[0]


def log_gamma_p_slope(shape: float, x: float) -> float:
    return _gamma_tail(shape, x, False)[1]


def log_gamma_q_slope(shape: float, x: float) -> float:
    return _gamma_tail(shape, x, True)[1]


def _beta_fraction(a: complex, b: complex, x: float) -> complex:
    """The continued fraction 1 + d₁/(1 + d₂/(1 + ...)) for x^a (1 - x)^b / (a B(a, b) I_x(a, b))."""
    value = forward = complex(1.0)
    backward = complex(0.0)
    for m in range(_MOST_TERMS):
        odd = -x * (a + m) * _inverse(a + 2 * m) * (a + b + m) * _inverse(a + 2 * m + 1)
        even = x * (m + 1) * (b - m - 1) * _inverse(a + 2 * m + 1) * _inverse(a + 2 * m + 2)
        growth = complex(1.0)
        for numerator in (odd, even):
            backward = _inverse(1 + numerator * backward)
            forward = 1 + numerator * _inverse(forward)
            growth *= forward * backward
        value *= growth
        if _negligible(0.25 * (growth - 1) * value, value):
            return value
    return complex(math.nan)


def _beta_by_fraction(
    a: float, b: float, log_odds: float, along_a: float, along_b: float
) -> tuple[float, float]:
    log_x, log_rest = -softplus(-log_odds), -softplus(log_odds)
    fraction = _beta_fraction(complex(a, along_a * _STEP), complex(b, along_b * _STEP), math.exp(log_x))
    value, slope = _log_and_slope(fraction)
    log_beta = math.lgamma(min(a, b)) - log_rising(max(a, b), min(a, b))
    slope_a, slope_b = log_x - 1 / a + digamma_step(a, b), log_rest + digamma_step(b, a)
    front = a * log_x + b * log_rest - math.log(a) - log_beta
    return front - value, along_a * slope_a + along_b * slope_b - slope


def _beta_by_gamma(
    a: float, b: float, log_odds: float, along_a: float, along_b: float
) -> tuple[float, float]:
    """I_x(a, b) ≈ Q(b, -(a + (b - 1)/2) log x), for x close to 1."""
    minus_log_x = softplus(-log_odds)
    y = (a + (b - 1) / 2) * minus_log_x
    value, slope_b = _gamma_tail(b, y, True)
    slope_y = -math.exp((b - 1) * math.log(y) - y - math.lgamma(b) - value)
    return value, along_b * slope_b + (along_a + along_b / 2) * minus_log_x * slope_y


def _beta_tail(a: float, b: float, log_odds: float, along_a: float, along_b: float) -> tuple[float, float]:
    """log I_x(a, b), and its slope in the direction (along_a, along_b)."""
    if not (0 < a < math.inf and 0 < b < math.inf) or math.isnan(log_odds):
        return math.nan, math.nan
    if math.isinf(log_odds):
        return min(log_odds, 0.0), 0.0
    # The fraction converges quickly only below the mean.
    mirrored = log_odds > math.log((a + 1) / (b + 1))
    if mirrored:
        a, b, log_odds, along_a, along_b = b, a, -log_odds, along_b, along_a
    # Rounding x costs the fraction 1e-16 / (1 - x), and the gamma limit errs by b (1 - x)² / 24.
    if max(b, 1.0) * math.exp(-3 * log_odds) < 24e-16:
        value, slope = _beta_by_gamma(a, b, log_odds, along_a, along_b)
    else:
        value, slope = _beta_by_fraction(a, b, log_odds, along_a, along_b)
    return _complement(value, slope) if mirrored else (value, slope)


def log_beta_i(a: float, b: float, u: float, v: float) -> float:
    return _beta_tail(a, b, math.log(u) - math.log(v), 0.0, 0.0)[0]


def log_beta_i_slope_a(a: float, b: float, u: float, v: float) -> float:
    return _beta_tail(a, b, math.log(u) - math.log(v), 1.0, 0.0)[1]


def log_beta_i_slope_b(a: float, b: float, u: float, v: float) -> float:
    return _beta_tail(a, b, math.log(u) - math.log(v), 0.0, 1.0)[1]


def _student_tail(df: float, z: float) -> tuple[float, float]:
    """P(T < -|z|) = I_x(df/2, ½) / 2, where x has odds df / z²."""
    a, log_odds = 0.5 * df, math.log(df) - 2 * math.log(abs(z))
    value, slope = _beta_tail(a, 0.5, log_odds, 0.5, 0.0)
    if math.isfinite(log_odds):
        log_front = -a * softplus(-log_odds) - 0.5 * (softplus(log_odds) + math.log(math.pi))
        slope += math.exp(log_front + log_rising(a, 0.5) - value) / df
    return (value - LOG_2, slope) if z <= 0 else _complement(value - LOG_2, slope)


def log_student_cdf(df: float, z: float) -> float:
    return _student_tail(df, z)[0]


def log_student_cdf_slope(df: float, z: float) -> float:
    return _student_tail(df, z)[1]


_TAIL_OF_EXP = tuple(1 / math.factorial(k) for k in range(5, 25))
_HEAD_OF_EXP = tuple(1 / math.factorial(k) for k in range(5))


def fifth_arrival(x: float) -> float:
    """P(5, x), with no loop. Below 2 it is a series, since 1 - Q would cancel."""
    x = select(x > 100.0, 100.0, x)
    series = x * x * x * x * x * polynomial(x, _TAIL_OF_EXP)
    return select(x < 2.0, exp(-x) * series, 1.0 - exp(-x) * polynomial(x, _HEAD_OF_EXP))
