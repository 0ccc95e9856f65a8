"""R-hat, effective sample sizes and Monte Carlo errors, for many scalars at once.

The definitions are those of Vehtari et al. (2021), with ArviZ's treatment of edge cases.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling.target import Floats

FEWEST_DRAWS = 4  # in a chain, for each half to have a variance
BLOCK_VALUES = 1 << 16  # scalars are taken in blocks that fit in the processor's cache
DIRECT_LAGS = (6, 14, 40)  # sums of products, in stages, are cheaper than an FFT up to here
MOST_THREADS = 8
BATCHES, SHORTEST_BATCH = 32, 100
BEYOND_CHANCE = 1.45  # the ratio of errors that 32 batches pass about once in 3,000 times
MOST_UNDEFINED = 0.01  # the share of draws that may be NaN, for there to be quantiles
ROUNDING = 16 * np.finfo(float).eps


class Estimates(NamedTuple):
    """One entry for each scalar. The diagnostics are NaN for a constant or for too few draws."""

    mean: Floats
    sd: Floats
    q5: Floats
    q50: Floats
    q95: Floats
    mcse: Floats
    ess_bulk: Floats
    ess_tail: Floats
    r_hat: Floats
    # Of the squared deviations, with no ranks: a few distant draws can decide an sd, and not move a rank.
    ess_sd: Floats
    r_hat_sd: Floats


COLUMNS = Estimates._fields[:-2]  # of a summary


def estimate(draws: NDArray[Any], diagnose: bool = True, period: float | None = None) -> Estimates:
    """Summarise (chains, draws, *shape), with the scalars in row-major order. An angle has a period."""
    if period and draws.size:
        return _estimate_angles(as_columns(draws), diagnose, period)
    columns = as_columns(draws)
    chains, length, scalars = columns.shape
    table = np.full((len(Estimates._fields), scalars), np.nan)
    step = max(1, BLOCK_VALUES // max(chains * length, 1))

    def fill(start: int) -> None:
        block = np.ascontiguousarray(columns[..., start : start + step].transpose(2, 0, 1), float)
        with np.errstate(all="ignore"):
            rows = _estimate_block(block, diagnose and length >= FEWEST_DRAWS)
        table[: len(rows), start : start + step] = rows

    # Once glibc has freed an array this large, it reuses the blocks' memory without faulting it in afresh.
    np.empty(32 * BLOCK_VALUES)
    _for_each(fill, range(0, scalars if columns.size else 0, step))
    return Estimates(*table)


@np.errstate(all="ignore")
def slowest_scalars(draws: NDArray[Any], count: int) -> NDArray[np.intp]:
    """A quick guess: those whose spread differs most among batches of draws."""
    columns = as_columns(draws)
    each = max(columns.shape[1] * len(columns) // BATCHES, 1)
    centre, starts = columns.mean((0, 1)), range(0, max(columns.shape[1] - each, 0) + 1, each)
    batches = (chain[start : start + each] - centre for chain in columns for start in starts)
    spreads = np.array([np.abs(batch).mean(0) for batch in batches])
    return np.argsort(-spreads.std(0) / spreads.mean(0))[:count]


def _estimate_angles(columns: Floats, diagnose: bool, period: float) -> Estimates:
    """The circular mean and sd (Mardia and Jupp, 2000), and the rest from the turn around that mean."""
    radian, mean = period / math.tau, circular_mean(columns, period)
    deviations = (columns - mean) / radian
    resultant = np.minimum(np.cos(deviations).mean((0, 1)), 1)
    with np.errstate(all="ignore"):
        return estimate(unwrapped(columns, mean, period), diagnose)._replace(
            mean=mean,
            sd=radian * np.sqrt(2 * np.log(1 / resultant)),
            mcse=radian * estimate(np.sin(deviations), diagnose).mcse / resultant,  # by the delta method
        )


def quantiles(draws: NDArray[Any], levels: Sequence[float], period: float | None = None) -> Floats:
    """Of (chains, draws, *shape): a row for each level, and a column for each scalar."""
    columns = np.asarray(as_columns(draws), float)
    if not columns.size:
        return np.full((len(levels), columns.shape[2]), np.nan)
    if period:
        columns = unwrapped(columns, circular_mean(columns, period), period)
    ascending = np.sort(columns.reshape(-1, columns.shape[2]).T)
    with np.errstate(invalid="ignore"):
        return np.array([_quantile(ascending, level) for level in levels])


def circular_mean(angles: Floats, period: float, axis: int | tuple[int, ...] = (0, 1)) -> Floats:
    """The mean direction, in the turn that the angles lie in."""
    radian = period / math.tau
    direction = radian * np.angle(np.exp(1j * angles / radian).mean(axis))
    return unwrapped(direction, (angles.min(axis) + angles.max(axis)) / 2, period)


def unwrapped(angles: Floats, centre: Floats | float, period: float) -> Floats:
    """The same angles, within half a turn of the centre."""
    return angles - period * np.round((angles - centre) / period)


def as_columns(draws: NDArray[Any]) -> NDArray[Any]:
    """(chains, draws, *shape) as (chains, draws, scalars)."""
    return draws.reshape(*draws.shape[:2], math.prod(draws.shape[2:]))


def autocorrelation(draws: NDArray[Any], lags: int) -> Floats:
    """Each chain's autocorrelation at lags 0 to `lags`: (chains, lags + 1, *shape)."""
    series = np.moveaxis(np.asarray(draws, float), 1, -1)
    if not series.size:
        return np.asarray(draws, float)
    with np.errstate(all="ignore"):
        products = _all_lagged_products(series - series.mean(-1, keepdims=True))[..., : lags + 1]
        return np.moveaxis(products / products[..., :1], -1, 1)


def _for_each(work: Callable[[int], None], starts: range) -> None:
    """On threads if there is enough to do: NumPy's sorts and sums release the interpreter's lock."""
    threads = min(len(starts) // 2, os.cpu_count() or 1, MOST_THREADS)
    if threads <= 1:
        for start in starts:
            work(start)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, starts))


def _estimate_block(block: Floats, diagnose: bool) -> Floats:
    """The fields of `Estimates`, one a row, for (scalars, chains, draws)."""
    pooled = block.reshape(len(block), -1)
    is_ranked = diagnose and block.shape[2] % 2 == 0  # splitting the chains then leaves no draw out
    ascending, order = _sorted(pooled) if is_ranked else (np.sort(pooled), None)
    low, median, high = (_quantile(ascending, level) for level in (0.05, 0.5, 0.95))
    mean = pooled.mean(1)
    deviations = block - mean[:, None, None]
    sd = np.sqrt(np.vecdot(deviations, deviations).sum(1) / (pooled.shape[1] - 1))
    constant = (ascending[:, -1] - ascending[:, 0] <= ROUNDING * np.abs(median)) & np.isfinite(median)
    sd[constant] = 0
    if not diagnose:
        return np.array([mean, sd, low, median, high])
    halves = _split(block)
    ranked = _sorted(halves.reshape(len(block), -1)) if order is None else (ascending, order)
    # Whose ESS is wanted: the deviations, the scores, the indicators of both tails, and the squares.
    series = np.empty((5, *halves.shape))
    scores, squares = series[1], series[4]
    series[0] = _split(deviations)
    scores[:], folded_scores = (each.reshape(halves.shape) for each in _scores(*ranked))
    np.less_equal(halves, np.array([low, high])[..., None, None], out=series[2:4])
    np.square(series[0] / sd[:, None, None], out=squares)
    squares -= 1
    r_hat, r_hat_sd = np.fmax(_r_hat(scores), _r_hat(folded_scores)), _r_hat(squares)
    of_mean, bulk, lower, upper, of_sd = _effective_size(series.reshape(-1, *halves.shape[1:])).reshape(5, -1)
    mcse = _with_slow_part(sd / np.sqrt(of_mean), series[0])
    diagnostics = np.array([mcse, bulk, np.minimum(lower, upper), r_hat, of_sd, r_hat_sd])
    diagnostics[:, constant | np.isnan(ascending[:, -1])] = np.nan
    return np.vstack([mean, sd, low, median, high, diagnostics])


def _with_slow_part(mcse: Floats, halves: Floats) -> Floats:
    """The error from the means of long batches, where chance cannot explain how much larger it is.

    A sum of autocorrelations stops where they fall into the noise, so it misses a small, slow part of a
    quantity that otherwise mixes quickly. In a long run that part is most of the error.
    """
    scalars, count, length = halves.shape
    each = -(-BATCHES // count)
    size = length // each
    if size < SHORTEST_BATCH:
        return mcse
    means = halves[..., : each * size].reshape(scalars, count * each, size).mean(2)
    by_batches = means.std(1, ddof=1) / math.sqrt(count * each)
    return np.where(by_batches > BEYOND_CHANCE * mcse, by_batches, mcse)


def _split(block: Floats) -> Floats:
    """Each chain as two, without the middle draw of an odd number."""
    scalars, chains, length = block.shape
    even = np.delete(block, length // 2, axis=2) if length % 2 else block
    return even.reshape(scalars, 2 * chains, length // 2)


def _quantile(ascending: Floats, level: float) -> Floats:
    """NaN sorts last but might belong anywhere, so it may take only a share that hardly moves the level."""
    place = (ascending.shape[1] - 1) * level
    below, above = ascending[:, math.floor(place)], ascending[:, math.ceil(place)]
    found = np.where(below == above, below, below + (above - below) * (place % 1))
    return np.where(np.isnan(ascending[:, -1 - int(MOST_UNDEFINED * ascending.shape[1])]), np.nan, found)


@lru_cache(maxsize=1)
def _score_table(count: int) -> Floats:
    """Φ⁻¹((rank - 3/8) / (count + 1/4)) at ranks 1, 1.5, 2, ..., count."""
    levels = (np.arange(count - 1) / 2 + 5 / 8) / (count + 1 / 4)
    lower = np.fromiter(map(NormalDist().inv_cdf, levels.tolist()), float)
    return np.concatenate([lower, [0.0], -lower[::-1]])


def _normal_scores(ascending: Floats, order: NDArray[np.intp]) -> Floats:
    """The scores of sorted rows, put back at the flat places `order`. Ties share their mean rank."""
    count = ascending.shape[1]
    table = _score_table(count)
    scores, places = np.empty(ascending.size), order.ravel()
    scores[order] = table[::2]
    repeats_previous = np.zeros(ascending.shape, bool)
    np.equal(ascending[:, 1:], ascending[:, :-1], out=repeats_previous[:, 1:])
    repeats = np.flatnonzero(repeats_previous)
    if repeats.size:
        opens_tie = np.flatnonzero(np.diff(repeats, prepend=-1) != 1)
        first, extra = repeats[opens_tie] - 1, np.diff(opens_tie, append=repeats.size)
        shared = table[2 * (first % count) + extra]
        scores[places[first]] = shared
        scores[places[repeats]] = np.repeat(shared, extra)
    return scores


def _sorted(rows: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """Each row in ascending order, and the flat places that its values came from.

    Sorting is several times quicker than `argsort`, so each value carries its place in its last bits.
    """
    scalars, count = rows.shape
    mask, row_starts = (1 << count.bit_length()) - 1, count * np.arange(scalars)[:, None]
    keys = rows.view(np.int64) & ~mask
    keys |= np.arange(count)
    keys.view(float).sort()
    order = keys & mask
    order += row_starts
    ascending = rows.take(order, mode="clip")
    if not (np.isfinite(rows.sum()) and (ascending[:, 1:] >= ascending[:, :-1]).all()):  # those bits mattered
        order = np.argsort(rows) + row_starts
        ascending = rows.take(order)
    return ascending, order


def _scores(ascending: Floats, order: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """From `_sorted`: the normal scores of each row's values, and of their distances from its median."""
    scalars, count = ascending.shape
    median = (ascending[:, count // 2 - 1] + ascending[:, count // 2]) / 2
    distances = np.abs(ascending - median[:, None])
    by_distance = np.argsort(distances, kind="stable")  # merges the two sorted runs
    by_distance += count * np.arange(scalars)[:, None]
    folded = _normal_scores(distances.take(by_distance), order.take(by_distance))
    return _normal_scores(ascending, order), folded


def _r_hat(scores: Floats) -> Floats:
    length = scores.shape[2]
    means = scores.mean(2)
    squares = np.maximum(np.vecdot(scores, scores) - length * means**2, 0)  # scores are of order 1
    within = squares.mean(1) / (length - 1)
    r_hat: Floats = np.sqrt(means.var(1, ddof=1) / within + (length - 1) / length)
    return r_hat


def _effective_size(series: Floats) -> Floats:
    """For (scalars, chains, draws), which it overwrites. Lags are added only where they are needed."""
    scalars, chains, length = series.shape
    total = chains * length
    means = series.mean(2)
    centred = np.subtract(series, means[..., None], out=series)
    between = means.var(1, ddof=1)
    times = np.ones(scalars)
    pending = np.arange(scalars)
    products = np.empty((scalars, 0))
    for lags in (*DIRECT_LAGS, length):
        if lags < length:
            more = [
                np.vecdot(centred[..., k:], centred[..., : length - k])
                for k in range(products.shape[1], lags)
            ]
            products = np.hstack([products, np.sum(more, axis=2).T])
        else:
            products = _all_lagged_products(centred).sum(1)
        covariance = products / total
        within, overall = (
            covariance[:, :1] * length / (length - 1),
            covariance[:, :1] + between[pending, None],
        )
        time, settled = _autocorrelation_time(1 - (within - covariance) / overall, length)
        times[pending] = np.where(overall[:, 0] == 0, 1, np.maximum(time, 1 / math.log10(total)))
        if settled.all():
            break
        pending, centred, products = pending[~settled], centred[~settled], products[~settled]
    return np.asarray(total / times)


def _autocorrelation_time(correlation: Floats, length: int) -> tuple[Floats, NDArray[np.bool_]]:
    """Geyer's initial monotone sequence estimate, and whether these lags were enough to end it."""
    correlation[:, 0] = 1
    count = correlation.shape[1] // 2
    even = correlation[:, : 2 * count : 2]
    pairs = even + correlation[:, 1 : 2 * count : 2]
    ends = ~(pairs > 0) | (2 * np.arange(count) + 4 >= length)
    end = ends.argmax(1)
    rows = np.arange(len(end))
    monotone = np.minimum.accumulate(pairs, axis=1).sum(1, where=np.arange(count) < end[:, None])
    last = np.where(pairs[rows, end] >= 0, even[rows, end], np.maximum(even[rows, end], 0))
    return 2 * monotone - 1 + last, ends[rows, end]


def _all_lagged_products(centred: Floats) -> Floats:
    """Σ x[t] x[t + lag] along the last axis, for every lag."""
    length = centred.shape[-1]
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(centred, padded)
    return np.fft.irfft(spectrum.real**2 + spectrum.imag**2, padded)[..., :length]
