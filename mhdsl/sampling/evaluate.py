"""Calling a compiled target from Python."""

from __future__ import annotations

import ctypes
import functools
import time
from contextlib import closing, nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mhdsl.machine.threads import one_blas_thread
from mhdsl.sampling.native.driver import EVALUATE_ROWS, Batch
from mhdsl.sampling.native.layout import pointer
from mhdsl.sampling.native.memory import PADDING
from mhdsl.sampling.native.state import Model
from mhdsl.sampling.target import DENSITY, GRADIENT, VALUES, Floats, Target
from mhdsl.sampling.workers import WORTH_A_THREAD, Workers

SPELL = 0.05  # seconds
FEW_ROWS = 512  # of a cheap density: they need no pause, even if its cost is much underrated
PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 5, ctypes.c_int64)
_function = functools.lru_cache(maxsize=64)(PROTOTYPE)


def describe(target: Target, settings: Any, scratch: Any) -> Model:
    """The target as compiled code sees it, given the addresses of its settings and of a scratch array."""
    sizes = target.scratch_size, target.size, target.dimension
    pointers = target.density.address, pointer(target.data), settings, scratch
    return Model(*pointers, *sizes, target.has_hard_constraints)


def _checked(target: Target, positions: ArrayLike, axes: int) -> Floats:
    array = np.ascontiguousarray(positions, np.float64)
    if array.ndim != axes or array.shape[-1] != target.size:
        raise ValueError(f"a position has {target.size} coordinates, but the array's shape is {array.shape}")
    return array


def _at_one(target: Target, settings: Floats, position: ArrayLike, mode: int) -> tuple[float, Floats]:
    """A direct call, which needs none of the sampler's compiled code."""
    gradient = np.zeros(target.size)
    settings = np.ascontiguousarray(settings, np.float64)
    arrays = _checked(target, position, 1), gradient, target.data, settings, np.zeros(target.scratch_size)
    value = _function(target.density.address)(*map(pointer, arrays), mode)
    target.raise_pending()
    return value, gradient


def at_rows(
    target: Target, settings: Floats, positions: ArrayLike, mode: int, width: int
) -> tuple[Floats, Floats]:
    """What each call returns, and the start of its gradient (or for VALUES, of its scratch)."""
    positions, settings = _checked(target, positions, 2), np.ascontiguousarray(settings, np.float64)
    returned, results = np.zeros(len(positions)), np.empty((len(positions), width))
    seconds = 1e-9 * target.cost  # for a row
    is_long = seconds * len(positions) > WORTH_A_THREAD
    threads = min(target.threads, len(positions)) if is_long else 1
    memory, batches = np.zeros((threads, target.size + max(target.scratch_size, width) + PADDING)), []
    for k in range(threads):
        gradient = pointer(memory) + k * memory.strides[0]
        scratch = gradient + memory.itemsize * target.size
        source = scratch if mode == VALUES else gradient
        rows = len(positions) * k // threads, len(positions) * (k + 1) // threads
        inputs = describe(target, pointer(settings), scratch), mode, *rows, pointer(positions)
        batches.append(Batch(*inputs, pointer(returned), gradient, source, width, pointer(results)))
    if is_long or len(positions) > FEW_ROWS:
        with one_blas_thread() if is_long else nullcontext():
            _in_spells(target, batches, seconds)
    else:
        EVALUATE_ROWS(batches[0])
        target.raise_pending()
    return returned, results


def _in_spells(target: Target, batches: list[Batch], seconds: float) -> None:
    """Each batch on a thread, with pauses in which Python can hear Ctrl-C. A row takes about this long."""
    EVALUATE_ROWS.address  # noqa: B018  (compiling must not be timed)
    rows, ends = 1, [batch.rows for batch in batches]
    with closing(Workers(len(batches))) as workers:
        while any(batch.row < end for batch, end in zip(batches, ends, strict=True)):
            for batch, end in zip(batches, ends, strict=True):
                batch.rows = min(batch.row + rows, end)
            began, rows = time.perf_counter(), batches[-1].rows - batches[-1].row  # the last is the longest
            workers.each(EVALUATE_ROWS, batches, seconds * rows * (len(batches) - 1))
            target.raise_pending()
            seconds = (time.perf_counter() - began + 1e-7) / rows
            rows = 1 + int(SPELL / seconds)


def seconds_per_step(target: Target) -> float:
    """By the clock, so it may decide when to return to Python but nothing about the draws."""
    position = target.starts[0] if len(target.starts) else np.zeros(target.size)
    began = time.perf_counter()
    _at_one(target, target.settings, position, DENSITY)
    seconds = time.perf_counter() - began
    return seconds if seconds > 1e-3 else 1e-9 * target.step_cost  # a shorter time is mostly Python's


def density(target: Target, settings: Floats, position: ArrayLike) -> float:
    return _at_one(target, settings, position, DENSITY)[0]


def density_and_gradient(target: Target, settings: Floats, position: ArrayLike) -> tuple[float, Floats]:
    return _at_one(target, settings, position, GRADIENT)


def densities(target: Target, settings: Floats, positions: ArrayLike) -> Floats:
    """The log density of each row."""
    return at_rows(target, settings, positions, DENSITY, 0)[0]


def gradients(target: Target, settings: Floats, positions: ArrayLike) -> tuple[Floats, Floats]:
    """The log density of each row, and its gradient."""
    return at_rows(target, settings, positions, GRADIENT, target.size)


def values(target: Target, settings: Floats, positions: ArrayLike, count: int) -> Floats:
    """For each row, the first `count` values that the target leaves in its scratch array."""
    return at_rows(target, settings, positions, VALUES, count)[1]
