"""Draws a block at a time, so that memory does not grow with their number."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from mhdsl.errors import Error
from mhdsl.machine.threads import one_blas_thread
from mhdsl.results.progress import progress_bar
from mhdsl.sampling.run import Progress
from mhdsl.sampling.workers import available_threads

Key = TypeVar("Key")
BLOCK = 1 << 19  # numbers that are held for one block of draws
FEWEST_BLOCKS = 16  # so that a draw that is slow but small still shares the cores, and shows progress
MOST_VALUES = 500_000_000  # over all draws: 4 GB
MOST_IN_DOUBLE_PRECISION = 10_000_000


class Manner(NamedTuple):
    """How the blocks are run. No result depends on it."""

    progress: bool | Progress = True
    threads: int | None = None


_manner: ContextVar[Manner] = ContextVar("manner", default=Manner())  # noqa: B039  (it cannot be changed)
_within_block: ContextVar[Callable[[float], None] | None] = ContextVar("within_block", default=None)


@contextmanager
def running(progress: bool | Progress = True, threads: int | None = None) -> Iterator[None]:
    token = _manner.set(Manner(progress, threads))
    try:
        yield
    finally:
        _manner.reset(token)


def report_share(share: float) -> None:
    """How much of its block is done, from work that is slow however few draws a block has."""
    if report := _within_block.get():
        report(share)


def require_room(count: int, size: int) -> None:
    """Refuse to hold `count` draws of `size` numbers each, if they are too many."""
    if count * size > MOST_VALUES:
        raise Error(
            f"{count:,} draws of {size:,} numbers each are too many to hold; the limit is {MOST_VALUES:,}",
            hint=f"ask for fewer quantities or rows, or for at most {MOST_VALUES // size:,} draws",
        )


def stride_for(count: int, width: int, fewest_blocks: int = FEWEST_BLOCKS) -> int:
    """How many draws make a block, if about `width` numbers are held for each."""
    return max(1, min(BLOCK // max(width, 1), math.ceil(count / fewest_blocks)))


def block_generator(seed: Sequence[int], draws: slice) -> np.random.Generator:
    """Each block has its own, so that the threads do not matter."""
    return np.random.default_rng([*seed, draws.start])


@one_blas_thread()  # the blocks have the cores
def over_draws(
    function: Callable[[slice], Mapping[Key, NDArray[Any]]],
    count: int,
    stride: int,
    stage: str,
    may_round: bool = False,
) -> dict[Key, NDArray[Any]]:
    """Join the results for each block of draws. If it `may_round`, large ones can be in single precision."""
    first, *others = (slice(start, min(start + stride, count)) for start in range(0, max(count, 1), stride))
    joined: dict[Key, NDArray[Any]] = {}

    @np.errstate(all="ignore")
    def run(draws: slice) -> int:
        for key, values in function(draws).items():
            if key not in joined:
                shape = (count, *values.shape[1:])
                is_large = may_round and math.prod(shape) > MOST_IN_DOUBLE_PRECISION
                joined[key] = np.empty(
                    shape, np.float32 if is_large and _bears_rounding(values) else values.dtype
                )
            joined[key][draws] = values
        return int(draws.stop)

    manner = _manner.get()
    with progress_bar(manner.progress) as report:
        context = copy_context()
        context.run(_within_block.set, lambda share: report(stage, int(share * first.stop), count))
        report(stage, context.run(run, first), count)  # alone, since it makes whatever the others share
        pool = ThreadPoolExecutor(manner.threads or available_threads(), "mhdsl")
        try:
            for done in pool.map(run, others):
                report(stage, done, count)
        finally:
            pool.shutdown(cancel_futures=True)
    return joined


def _bears_rounding(draws: NDArray[Any]) -> bool:
    """Whether the error of single precision is nothing beside their spread."""
    error = np.abs(draws.astype(np.float32) - draws)
    return not np.any(error > np.maximum(1e-3 * draws.std(0), 1e-6 * draws.std()))
