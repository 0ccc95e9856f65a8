"""Distribution functions found by adding up positive terms, which keeps their far tails accurate."""

from __future__ import annotations

import math

import numpy as np

from mhdsl.numerics.elementary import LOG_2, log1m_exp, log_add_exp, sigmoid
from mhdsl.numerics.gamma import digamma_step, log_rising
from mhdsl.numerics.normal import log_phi

# fmt: off
# The upper half of the 32-point Gauss-Legendre rule. Computing it would load LAPACK at every start.
_HALF_NODES = np.array([
    0.048307665687738324, 0.1444719615827965, 0.23928736225213706, 0.33186860228212767, 0.42135127613063533,
    0.5068999089322294, 0.5877157572407623, 0.6630442669302152, 0.7321821187402897, 0.7944837959679424,
    0.84936761373257, 0.8963211557660521, 0.9349060759377397, 0.9647622555875064, 0.9856115115452684,
    0.9972638618494816,
])
_HALF_WEIGHTS = np.array([
    0.09654008851472766, 0.09563872007927471, 0.09384439908080451, 0.09117387869576378, 0.08765209300440378,
    0.08331192422694671, 0.07819389578707023, 0.07234579410884834, 0.06582222277636168,
    0.058684093478535565, 0.05099805926237609, 0.042835898022226836, 0.034273862913021765,
    0.025392065309262024, 0.016274394730905743, 0.007018610009470506,
])
# fmt: on
_NODES, _WEIGHTS = np.r_[-_HALF_NODES[::-1], _HALF_NODES], np.r_[_HALF_WEIGHTS[::-1], _HALF_WEIGHTS]
# An integrand is cut off where its log has fallen by this much.
_LOG_DROP = 38.0
# The trapezoid rule errs by exp(-2π·d / step) on a function analytic in a strip of half-width d, here π/4.
_TRAPEZOID_STEP = 0.125


def _log_skew_normal_wedge(z: float, shape: float) -> float:
    """The log CDF at -|z| for shape >= 0: (1/π) ∫ exp(-z² (1 + t²) / 2) / (1 + t²) dt over t > shape."""
    square = z * z
    width = 1 / (1 / (1 + shape) + abs(z) + square * shape)
    total = 0.0
    for index in range(-30, 400):
        # With t = shape + width·exp(u - exp(-u)), the integrand vanishes doubly exponentially as u falls.
        u = index * _TRAPEZOID_STEP
        squeeze = math.exp(-u)
        excess = width * math.exp(u - squeeze)
        term = excess * (1 + squeeze) * math.exp(-square * excess * (shape + excess / 2))
        term /= 1 + (shape + excess) ** 2
        total += term
        if term < 1e-17 * total:
            break
    return math.log(total * _TRAPEZOID_STEP / math.pi) - square * (1 + shape * shape) / 2


def log_skew_normal_cdf(z: float, shape: float) -> float:
    if abs(z) > 1e150:
        return 0.0 if z > 0 else -math.inf
    wedge = _log_skew_normal_wedge(z, abs(shape))
    result = wedge
    if z > 0:
        result = log1m_exp(wedge) if shape < 0 else log_add_exp(wedge, math.log(math.erf(z / math.sqrt(2))))
    elif shape < 0:
        both_tails = LOG_2 + log_phi(z)
        result = both_tails + log1m_exp(min(wedge - both_tails, -LOG_2))
    return result


def _falling_arc(concentration: float, near: float, far: float) -> tuple[float, float]:
    """The log integral of exp(concentration·cos t) and the mean of cos t, over near < t < far in [0, π]."""
    # Haversines keep a small drop in the cosine accurate.
    reach = math.sin(near / 2) ** 2 + _LOG_DROP / (2 * concentration)
    if reach < 1:
        far = min(far, 2 * math.asin(math.sqrt(reach)))
    quarter = (far - near) / 4
    total = total_drop = 0.0
    for centre in (quarter, 3 * quarter):
        for index in range(_NODES.size):
            offset = centre + quarter * _NODES[index]
            drop = 2 * math.sin(near + offset / 2) * math.sin(offset / 2)
            term = _WEIGHTS[index] * math.exp(-concentration * drop)
            total += term
            total_drop += term * drop
    return concentration * math.cos(near) + math.log(total * quarter), math.cos(near) - total_drop / total


def _arc(concentration: float, start: float, end: float) -> tuple[float, float]:
    """The same over any arc of at most a turn and a half, split where the cosine turns."""
    if not (concentration >= 0 and 0 <= end - start <= 3 * math.pi):
        return math.nan, math.nan
    log_total, mean = -math.inf, math.cos(start)
    first = np.floor(start / math.pi)
    for index in range(4):
        turn = first + index
        low, high = max(start - turn * math.pi, 0.0), min(end - turn * math.pi, math.pi)
        if turn % 2:
            low, high = math.pi - high, math.pi - low
        if low < high:
            log_piece, piece_mean = _falling_arc(concentration, low, high)
            mean += sigmoid(log_piece - log_total) * (piece_mean - mean)
            log_total = log_add_exp(log_total, log_piece)
    return log_total, mean


def log_arc(concentration: float, start: float, end: float) -> float:
    return _arc(concentration, start, end)[0]


def arc_mean_cosine(concentration: float, start: float, end: float) -> float:
    return _arc(concentration, start, end)[1]


def log_bessel_i0(x: float) -> float:
    return _falling_arc(abs(x), 0.0, math.pi)[0] - math.log(math.pi)


def bessel_ratio(x: float) -> float:
    return math.copysign(_falling_arc(abs(x), 0.0, math.pi)[1], x)


def _beta_binomial_head(k: float, n: float, a: float, b: float) -> tuple[float, float, float]:
    """log P(X <= k), and its slopes in a and b: the means of the scores of the masses up to k."""
    if not (a > 0 and b > 0 and k < math.inf and 0 <= n < math.inf):
        return math.nan, math.nan, math.nan
    if k < 0 or k >= n:
        return (-math.inf if k < 0 else 0.0), 0.0, 0.0
    log_total = log_mass = log_rising(b, n) - log_rising(a + b, n)
    slope_a = score_a = -digamma_step(a + b, n)
    slope_b = score_b = score_a + digamma_step(b, n)
    for j in range(int(k)):
        log_mass += math.log((n - j) / (j + 1) * (a + j) / (b + (n - j - 1)))
        score_a += 1 / (a + j)
        score_b -= 1 / (b + (n - j - 1))
        share = sigmoid(log_mass - log_total)
        slope_a += share * (score_a - slope_a)
        slope_b += share * (score_b - slope_b)
        log_total = log_add_exp(log_total, log_mass)
    return log_total, slope_a, slope_b


def log_beta_binomial_cdf(k: float, n: float, a: float, b: float) -> float:
    return _beta_binomial_head(k, n, a, b)[0]


def log_beta_binomial_cdf_slope_a(k: float, n: float, a: float, b: float) -> float:
    return _beta_binomial_head(k, n, a, b)[1]


def log_beta_binomial_cdf_slope_b(k: float, n: float, a: float, b: float) -> float:
    return _beta_binomial_head(k, n, a, b)[2]


def log_hypergeometric_cdf(k: float, n: float, successes: float, failures: float) -> float:
    if not (0 <= n <= successes + failures < math.inf):
        return math.nan
    if k < max(0.0, n - failures) or k >= min(n, successes):
        return 0.0 if k >= min(n, successes) else -math.inf
    # Each mass is taken relative to that at k, going down, until they are lost in the sum.
    log_total = log_mass = 0.0
    j = k
    while j > max(0.0, n - failures) and log_mass > log_total - _LOG_DROP:
        log_mass += math.log(j * (failures - n + j) / ((successes - j + 1) * (n - j + 1)))
        log_total = log_add_exp(log_total, log_mass)
        j -= 1
    ways = _log_choose(successes, k) + _log_choose(failures, n - k) - _log_choose(successes + failures, n)
    return min(ways + log_total, 0.0)


def _log_choose(n: float, k: float) -> float:
    return log_rising(n - k + 1, k) - log_rising(1.0, k)
