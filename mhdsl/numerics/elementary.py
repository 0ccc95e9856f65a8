"""Elementary functions that vectorise, within about 2 ulp. The polynomials are Chebyshev fits."""

from __future__ import annotations

import math

import numpy as np

from mhdsl.machine.instructions import from_bits, polynomial, select, to_bits

LOG_2 = math.log(2)
# The high part ends in 21 zero bits, so that its product with any exponent is exact.
_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to a whole number, and leaves it in the low bits.
_ROUNDER = 1.5 * 2.0**52
_EXPONENT_BIAS = 1023
_ONE_BITS, _ROOT_HALF_BITS, _TWO_TO_52_BITS = map(to_bits, (1.0, math.sqrt(0.5), 2.0**52))
_SIGN_MASK, _EXPONENT_MASK, _MANTISSA_MASK = map(np.uint64, (1 << 63, 0x7FF << 52, (1 << 52) - 1))
_SMALLEST_NORMAL = 2.0**-1022
# Below this, exp(x) is lost beside 1.
_NEGLIGIBLE_LOG = -37.0
# Below this, exp(x) is 0. Multiplying by 0 gives that several times sooner than underflow would.
_LOG_OF_LEAST = -745.2
# They sum to π. All but the last have 26 bits, so that their products with a count of half turns are exact.
_PI_1, _PI_2, _PI_3, _PI_4 = (
    3.1415926218032837,
    3.1786509424591713e-08,
    1.2246467864107189e-16,
    1.27366343270219e-24,
)

# fmt: off
# (exp(r) - 1 - r) / r², for |r| <= log(2) / 2.
_EXP_SERIES = (
    0.5000000000000001, 0.16666666666666669, 0.04166666666662413, 0.008333333333330062, 0.0013888888917213717,
    0.00019841269863053618, 2.4801521295954376e-05, 2.7557268459997064e-06, 2.7620088445409746e-07,
    2.510038549551032e-08,
)
# (2 atanh(s) / s - 2) / s² in powers of s², for |s| <= 3 - 2√2 and for |s| <= 1/3.
_NARROW_LOG_SERIES = (
    0.666666666666667, 0.39999999999899505, 0.28571428625975487, 0.2222221113479508, 0.18182889125261723,
    0.15331721600556042, 0.14616449685043406,
)
_WIDE_LOG_SERIES = (
    0.6666666666666666, 0.40000000000014585, 0.2857142856710876, 0.22222222717427864, 0.18181789436132859,
    0.15385570064958623, 0.13314144209654935, 0.12001072809590713, 0.08800738486144674, 0.1616404561194353,
)
# (sin(r) / r - 1) / r² in powers of r², for |r| <= π/2.
_SINE_SERIES = (
    -0.16666666666666666, 0.008333333333333316, -0.00019841269841254885, 2.7557319219139183e-06,
    -2.505210761393476e-08, 1.6058977114074673e-10, -7.643963965925357e-13, 2.731365867494017e-15,
)
# fmt: on


def _at_least(x: float, bound: float) -> float:
    """The larger of the two; NaN if x is."""
    return select(x < bound, bound, x)


def _at_most(x: float, bound: float) -> float:
    return select(x > bound, bound, x)


def _reduce_exp(x: float, offset: int) -> tuple[np.uint64, float]:
    """Write x = k log 2 + r. Gives a word that ends in k + offset, and exp(r) - 1."""
    rounded = x * (1 / LOG_2) + (_ROUNDER + offset)
    k = rounded - (_ROUNDER + offset)
    r = (x - k * _LOG_2_HIGH) - k * _LOG_2_LOW
    return to_bits(rounded), r + r * r * polynomial(r, _EXP_SERIES)


def exp(x: float) -> float:
    word, excess = _reduce_exp(_at_most(_at_least(x, -746.0), 710.0), 2 * _EXPONENT_BIAS)
    # 2^k is applied in two halves, so that overflow and gradual underflow come out of the last product.
    half = word >> 1
    first, second = from_bits(half << 52), from_bits((word - half) << 52)
    return (first + first * excess) * select(x < _LOG_OF_LEAST, 0.0, second)


def expm1(x: float) -> float:
    word, excess = _reduce_exp(_at_most(_at_least(x, -40.0), 710.0), _EXPONENT_BIAS - 1)
    half_scale = from_bits(word << 52)  # 2^(k - 1), which is finite where 2^k is not
    return select(abs(x) < 2.0**-54, x, 2.0 * (half_scale * excess + (half_scale - 0.5)))


def exp_remainder(x: float) -> float:
    """exp(x) - 1 - x."""
    return select(abs(x) < LOG_2 / 2, x * x * polynomial(x, _EXP_SERIES), expm1(x) - _at_most(x, 710.0))


def tanh(x: float) -> float:
    excess = expm1(2.0 * _at_most(x, 20.0))
    return excess / (excess + 2.0)


def _log1p_series(f: float, series: tuple[float, ...]) -> float:
    """log(1 + f) = 2 atanh(s) with s = f / (2 + f), arranged so that the leading term f is exact."""
    s = f / (2.0 + f)
    square = s * s + 1e-32  # too small to matter, and it keeps the powers from underflow, which is slow
    return f - s * (f - square * polynomial(square, series))


def _reduce_log(x: float) -> tuple[np.uint64, float]:
    """Write x = 2^k m with √½ <= m < √2. Gives a word with the exponent of 2^k, and k."""
    word = to_bits(x) + (_ONE_BITS - _ROOT_HALF_BITS)
    return word, from_bits((word >> 52) + _TWO_TO_52_BITS) - (2.0**52 + _EXPONENT_BIAS)


def _assemble_log(x: float, k: float, f: float) -> float:
    """log x, given x = 2^k (1 + f) wherever x is positive and finite."""
    regular = k * _LOG_2_HIGH + (k * _LOG_2_LOW + _log1p_series(f, _NARROW_LOG_SERIES))
    return select(x > 0.0, select(x < math.inf, regular, x), select(x == 0.0, -math.inf, math.nan))


def log(x: float) -> float:
    subnormal = x < _SMALLEST_NORMAL
    word, k = _reduce_log(select(subnormal, x * 2.0**54, x))
    mantissa = from_bits((word & _MANTISSA_MASK) + _ROOT_HALF_BITS)
    return _assemble_log(x, select(subnormal, k - 54.0, k), mantissa - 1.0)


def log1p(x: float) -> float:
    total = 1.0 + x
    word, k = _reduce_log(total)
    # f comes from x, as the total has lost x's low bits. The scale 2^(2 - k) is normal for every k.
    scale = from_bits(_SIGN_MASK - (word & _EXPONENT_MASK))
    return _assemble_log(total, k, x * scale * 0.25 + (0.25 * scale - 1.0))


def log1p_ratio(x: float) -> float:
    return select(x == 0.0, 1.0, log1p(_at_most(x, 1e308)) / x)


def log1p_ratio_slope(x: float) -> float:
    return select(abs(x) < 1e-100, -0.5, -exp_remainder(-log1p(x)) / x / x)


def _decay(x: float) -> float:
    """exp(-|x|). LLVM computes it once for softplus(±x) and sigmoid(±x)."""
    word, excess = _reduce_exp(_at_least(-abs(x), _LOG_OF_LEAST), _EXPONENT_BIAS + 54)
    scale = from_bits(word << 52)  # 2^(k + 54), which is normal where 2^k is not
    return (scale + scale * excess) * select(-abs(x) < _LOG_OF_LEAST, 0.0, 2.0**-54)


def softplus(x: float) -> float:
    return _at_least(x, 0.0) + _log1p_series(_decay(x), _WIDE_LOG_SERIES)


def sigmoid(x: float) -> float:
    decay = _decay(x)
    return select(x < 0.0, decay, 1.0) * (1.0 / (1.0 + decay))


def difference(a: float, b: float) -> float:
    return select(a == b, 0.0, a - b)


def log_add_exp(a: float, b: float) -> float:
    return _at_least(a, b) + _log1p_series(_decay(difference(a, b)), _WIDE_LOG_SERIES)


def log1m_exp(x: float) -> float:
    complement = -expm1(x)
    # Close to 1 the complement has rounded exp(x) away; what it lost is put back to first order.
    lost = ((1.0 - complement) - exp(x)) / complement
    return log(complement) + select(x < -LOG_2, lost, 0.0)


def log_subtract_exp(a: float, b: float) -> float:
    return a + log1m_exp(_at_most(difference(b, a), 0.0))


def log1m_exp_exp(x: float) -> float:
    return select(x < _NEGLIGIBLE_LOG, x, log1m_exp(-exp(x)))


def log_softplus(x: float) -> float:
    return select(x < _NEGLIGIBLE_LOG, x, log(softplus(x)))


def inverse_softplus(x: float) -> float:
    return x + log(-expm1(-x))


def log_cosh(x: float) -> float:
    """cosh x = 1 + (eˣ - 1)² / 2eˣ, which keeps the digits near 0. Beyond 20 the slope is 1."""
    excess = expm1(_at_most(abs(x), 20.0))
    return log1p(0.5 * excess * excess / (1.0 + excess)) + _at_least(abs(x) - 20.0, 0.0)


def log1p_square(x: float) -> float:
    huge = abs(x) > 1e100
    return select(huge, 2.0, 1.0) * log1p(select(huge, abs(x), x * x))


def over_one_plus_square(x: float) -> float:
    huge = abs(x) > 1e100
    return select(huge, 1.0, x) / select(huge, x, 1.0 + x * x)


def _sine(x: float, offset: float) -> float:
    """sin(x + offset π), from x + offset π = k π + r. Beyond 2^50 an angle has no digits left, and is 0."""
    x = select(abs(x) < 2.0**50, x, 0.0 * x)
    rounded = (x * (1 / math.pi) + offset) + _ROUNDER
    turns = (rounded - _ROUNDER) - offset
    r = (((x - turns * _PI_1) - turns * _PI_2) - turns * _PI_3) - turns * _PI_4
    value = _at_least(_at_most(r + r * (r * r) * polynomial(r * r, _SINE_SERIES), 1.0), -1.0)
    return from_bits(to_bits(value) ^ (to_bits(rounded) << 63))  # negated if k is odd


def sin(x: float) -> float:
    return _sine(x, 0.0)


def cos(x: float) -> float:
    return _sine(x, 0.5)


def cot(x: float) -> float:
    return math.cos(x) / np.float64(math.sin(x))


def magnitude(x: float) -> float:
    return abs(x)
