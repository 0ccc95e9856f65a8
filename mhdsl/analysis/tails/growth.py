"""Arithmetic on the behaviour of values as t → ∞, for many rows at once.

A *series* (a, b, c, d) says that a value is a t² + b t + c log t + d + o(1). An infinite coefficient says
that what is left outgrows that scale, and NaN that nothing more is known. A *growth* holds the series of the
value, the series of the logarithm of its size, its eventual sign, and whether it is constant.
Coefficients lie along the last axis.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mhdsl.sampling.target import Floats

Growth = Floats
SERIES, LOG, SIGN, CONSTANT = slice(0, 4), slice(4, 8), 8, 9
ROUNDING = 1e-12  # a sum this much smaller than its terms has cancelled
UNKNOWN: Growth = np.array([np.nan] * 9 + [0.0])
_SLOTS = np.arange(4)
_FLIP: Floats = np.array([-1.0] * 4 + [1.0] * 4 + [-1.0, 1.0])


def series_of(*coefficients: Any) -> Floats:
    return np.stack(np.broadcast_arrays(*coefficients), axis=-1, dtype=float)


def choose(condition: Any, chosen: Floats, otherwise: Floats) -> Floats:
    return np.where(np.asarray(condition)[..., None], chosen, otherwise)


def leading(series: Floats) -> tuple[Any, Floats]:
    """The first slot that is not 0, or else the last, and its coefficient."""
    slot = ((series != 0) | (_SLOTS == 3)).argmax(axis=-1)
    return slot, np.take_along_axis(series, slot[..., None], axis=-1)[..., 0]


def limit(series: Floats) -> Floats:
    slot, coefficient = leading(series)
    return np.where(slot < 3, coefficient * np.inf, coefficient)


def _sum(first: Floats, second: Floats) -> Floats:
    total = first + second
    return np.where(np.abs(total) < ROUNDING * np.minimum(np.abs(first), np.abs(second)), 0.0, total)


def _or(known: Floats, otherwise: Floats) -> Floats:
    return np.where(np.isnan(known), otherwise, known)


def _exponential(log: Floats, sign: Any) -> Floats:
    """The series of sign · exp(log)."""
    slot, rate = leading(log)
    power = np.round(np.where(slot < 2, rate * np.inf, log[..., 2]), 12)[..., None]
    size, scales = np.exp(log[..., 3:]), np.array([2.0, 1.0, 0.0, 0.0])
    on_scale = np.where(_SLOTS == 2, np.where(size < np.inf, 0.0, np.nan), size)
    sizes = np.where(power > scales, np.inf, np.where(power == scales, on_scale, 0.0))
    is_lost = np.isnan(power) | (power >= np.array([np.inf, 2, 1, 0])) & (power > 0) & (_SLOTS > 0)
    is_lost |= (power == 0) & ~(size < np.inf) & (_SLOTS == 3)
    return np.where(is_lost, np.nan, np.where(sizes == 0, 0.0, sizes * np.asarray(sign)[..., None]))


def _make(series: Floats, log: Floats = UNKNOWN[LOG], sign: Any = np.nan, is_constant: Any = False) -> Growth:
    """Each description fills the gaps in the other."""
    series = _or(series, _exponential(log, sign))
    slot, first = leading(series)
    size = np.where(slot == 2, np.inf, np.log(np.abs(first)))
    is_settled = np.isfinite(first) & (first != 0)
    log = choose(is_settled, series_of(0, 0, np.maximum(2 - slot, 0), size), log)
    sign = np.where(np.abs(first) > 0, np.sign(first), sign)
    growth = np.empty((*np.broadcast_shapes(sign.shape, np.shape(is_constant)), 10))
    growth[..., SERIES], growth[..., LOG], growth[..., SIGN], growth[..., CONSTANT] = (
        series,
        log,
        sign,
        is_constant,
    )
    return choose((first == 0) & is_constant, ZERO, growth)


ZERO: Growth = np.array([0, 0, 0, 0, -np.inf, np.nan, np.nan, np.nan, 0, 1])


def tending_to(value: Any, is_constant: Any = False) -> Growth:
    """An infinite constant outgrows everything."""
    outsize = series_of(np.where(is_constant, value, np.nan), np.nan, np.nan, np.nan)
    return _make(choose(np.isfinite(value), series_of(0, 0, 0, value), outsize), is_constant=is_constant)


def constant(value: Any) -> Growth:
    return tending_to(value, ~np.isnan(value))


def line(start: Any, slope: Any) -> Growth:
    return choose((slope == 0) | np.isinf(start), constant(start), _make(series_of(0, slope, 0, start)))


def is_constant(growth: Growth) -> Any:
    return growth[..., CONSTANT] == 1


def varying(growth: Growth) -> Growth:
    """The same leading behaviour, in something that is not exactly constant."""
    return np.where(np.arange(10) == CONSTANT, 0.0, growth)


def negative(growth: Growth) -> Growth:
    return growth * _FLIP


def add(a: Growth, b: Growth) -> Growth:
    gap = limit(_sum(a[..., LOG], -b[..., LOG]))
    larger, smaller = choose(gap > 0, a, b), choose(gap > 0, b, a)
    factor = _sum(larger[..., SIGN], np.where(np.isinf(gap), 0.0, smaller[..., SIGN] * np.exp(-np.abs(gap))))
    factor = np.where(factor == 0, np.nan, factor)
    log = choose(
        np.isnan(factor), UNKNOWN[LOG], larger[..., LOG] + series_of(0, 0, 0, np.log(np.abs(factor)))
    )
    sign = np.where(a[..., SIGN] == b[..., SIGN], a[..., SIGN], np.sign(factor))
    total = _make(_sum(a[..., SERIES], b[..., SERIES]), log, sign, is_constant(a) & is_constant(b))
    return choose(a[..., SIGN] == 0, b, choose(b[..., SIGN] == 0, a, total))


def multiply(a: Growth, b: Growth) -> Growth:
    """A factor that is exactly 0 annuls anything."""
    (a2, a1, a_log, a0), (b2, b1, b_log, b0) = (np.moveaxis(g[..., SERIES], -1, 0) for g in (a, b))
    are_lines = (a2 == 0) & (b2 == 0) & (a_log == 0) & (b_log == 0)
    rest = np.where((a1 == 0) & (b1 == 0), 0.0, np.nan)
    series = series_of(a1 * b1, _sum(a1 * b0, a0 * b1), rest, rest + a0 * b0)
    series = choose(are_lines & np.isfinite(a0 + b0), series, UNKNOWN[SERIES])
    for factor, other in ((a, b), (b, a)):
        series = choose(is_constant(factor), factor[..., 3:4] * other[..., SERIES], series)
    sign = a[..., SIGN] * b[..., SIGN]
    product = _make(series, _sum(a[..., LOG], b[..., LOG]), sign, is_constant(a) & is_constant(b))
    return choose((a[..., SIGN] == 0) | (b[..., SIGN] == 0), ZERO, product)


def power(base: Growth, exponent: Any) -> Growth:
    exponent = np.asarray(exponent)
    sign = np.power(base[..., SIGN], exponent)
    result = _make(UNKNOWN[SERIES], base[..., LOG] * exponent[..., None], sign, is_constant(base))
    result = choose(np.isfinite(sign), choose(sign == 0, ZERO, result), UNKNOWN)
    return choose(exponent == 0, constant(1.0), result)


def exp(a: Growth) -> Growth:
    result = _make(UNKNOWN[SERIES], a[..., SERIES], 1.0, is_constant(a))
    return choose(is_constant(a) & (a[..., 0] == -np.inf), ZERO, result)


def log(a: Growth) -> Growth:
    return choose(a[..., SIGN] >= 0, _make(a[..., LOG], is_constant=is_constant(a)), UNKNOWN)


def by_sign(a: Growth, if_positive: Growth, if_zero: Growth, if_negative: Growth) -> Growth:
    sign = a[..., SIGN]
    return choose(sign > 0, if_positive, choose(sign == 0, if_zero, choose(sign < 0, if_negative, UNKNOWN)))


def larger(a: Growth, b: Growth) -> Growth:
    return by_sign(add(a, negative(b)), a, a, b)


def log_add_exp(a: Growth, b: Growth) -> Growth:
    gap = limit(add(a, negative(b))[..., SERIES])
    top = choose(gap > 0, a, b)
    series = top[..., SERIES] + series_of(0, 0, 0, np.log1p(np.exp(-np.abs(gap))))
    # If neither is known to be larger, the result still has what they share.
    series = choose(np.isnan(gap), np.where(a[..., SERIES] == b[..., SERIES], series, np.nan), series)
    is_led = np.isinf(limit(series)) & ~np.isnan(gap)
    return _make(series, choose(is_led, top[..., LOG], UNKNOWN[LOG]), np.nan, is_constant(a) & is_constant(b))


def fold(combine: Callable[[Growth, Growth], Growth], terms: Growth) -> Growth:
    """Along the first axis, which must not be empty."""
    while len(terms) > 1:
        half = len(terms) // 2
        terms = np.concatenate((combine(terms[:half], terms[half : 2 * half]), terms[2 * half :]))
    result: Growth = terms[0]
    return result


def total(terms: Growth) -> Growth:
    """The sum along the first axis. Adding the series settles most sums at once."""
    series = terms[..., SERIES]
    summed = series.sum(axis=0)
    summed[np.abs(summed) < ROUNDING * np.abs(series).sum(axis=0)] = 0.0
    if len(terms) and (np.isnan(summed[..., 0]).any() or len(terms) <= 4):
        return fold(add, terms)
    return _make(summed, is_constant=is_constant(terms).all(axis=0))
