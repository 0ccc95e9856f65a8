"""Draws of whole numbers of any size, as doubles. NumPy's own are clipped at 2^63."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.random import Generator

from mhdsl.errors import ModelError

Size = tuple[int, ...]
EXACT = 2.0**53  # doubles hold every whole number up to here
LARGEST_URN = 10**9  # NumPy's limit


def poisson(generator: Generator, size: Size, rate: Any) -> Any:
    huge = np.asarray(rate) > EXACT  # the normal limit is then exact to rounding
    if not huge.any():
        return generator.poisson(rate, size)
    counts = generator.poisson(np.where(huge, 0, rate), size)
    return np.where(huge, np.round(generator.normal(rate, np.sqrt(rate), size)), counts)


def binomial(generator: Generator, size: Size, n: Any, p: Any) -> Any:
    huge = np.asarray(n) > EXACT
    counts = generator.binomial(np.where(huge, 0, n).astype(np.int64), p, size)
    if not huge.any():
        return counts
    # The rarer outcome is Poisson if it is very rare, and otherwise so frequent that it is normal.
    rare = np.minimum(p, 1 - p)
    normal = np.round(generator.normal(n * rare, np.sqrt(n * rare * (1 - rare)), size))
    fewer = np.where(rare < 1e-6, poisson(generator, size, n * rare), normal)
    return np.where(huge, np.where(p < 0.5, fewer, n - fewer), counts)


def multinomial(generator: Generator, size: Size, n: Any, p: Any) -> Any:
    """Each count is binomial, given those before it."""
    remaining = np.flip(np.cumsum(np.flip(p, -1), axis=-1), -1)
    shares = np.broadcast_to(np.nan_to_num(p / remaining), size)
    counts = np.empty(size)
    for k in range(size[-1]):
        counts[..., k] = binomial(generator, size[:-1], n, shares[..., k])
        n = n - counts[..., k]
    return counts


def hypergeometric(generator: Generator, size: Size, n: Any, successes: Any, failures: Any) -> Any:
    if np.any(np.maximum(successes, failures) >= LARGEST_URN):
        raise ModelError(f"Hypergeometric is simulated only below {LARGEST_URN:,} successes and failures")
    good, bad, drawn = (np.asarray(count).astype(np.int64) for count in (successes, failures, n))
    return generator.hypergeometric(good, bad, drawn, size)


def geometric(generator: Generator, size: Size, p: Any) -> Any:
    """The failures before a success."""
    return np.floor(generator.standard_exponential(size) / -np.log1p(-p))


def uniform(generator: Generator, size: Size, low: Any, high: Any) -> Any:
    width = np.asarray(high - low + 1)
    exact = generator.integers(np.minimum(width, EXACT).astype(np.int64), size=size)
    return low + np.where(width > EXACT, np.floor(exact * (width / EXACT)), exact)
