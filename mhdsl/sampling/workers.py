"""Threads for the chains, used only when the work outlasts the cost of waking them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np

from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Struct

WORTH_A_THREAD = 6e-4  # seconds
# Python sees Ctrl-C only between compiled calls, so for longer work the main thread only waits.
LONGEST_BLIND_SPELL = 0.02
POLL = 0.1


def available_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """Chains share nothing, so no result depends on the threads or on the clock."""

    def __init__(self, threads: int | None, seconds_per_step: float = 1e-6) -> None:
        # Guesses at times, which decide only how the work is divided.
        self.seconds_per_step, self.seconds_per_transition = seconds_per_step, 10 * seconds_per_step
        self.threads = threads or available_threads()
        self.stop = np.zeros(1, np.int64)  # compiled code gives up when this is set
        self.stop_address = self.stop.ctypes.data
        self._pool: ThreadPoolExecutor | None = None

    def each(self, function: Entry, tasks: Sequence[Struct], seconds: float) -> None:
        """Call the function on every task, which is expected to take this long in all."""
        function.address  # noqa: B018  (compiled on this thread, which hears Ctrl-C)
        waiting = iter(tasks)
        takes_part = seconds < LONGEST_BLIND_SPELL
        helpers = min(self.threads, len(tasks)) - takes_part if seconds > WORTH_A_THREAD else 0
        futures: list[Future[None]] = []
        try:
            for _ in range(helpers):
                self._pool = self._pool or ThreadPoolExecutor(self.threads, "mhdsl")
                futures.append(self._pool.submit(_drain, function, waiting))
            if takes_part:
                _drain(function, waiting)
                futures = [future for future in futures if not future.cancel()]
            while futures and wait(futures, POLL).not_done:
                pass
        except BaseException:
            self.stop[0] = 1
            self.close(wait=True)  # the threads write to arrays that the caller may now free
            raise

    def close(self, wait: bool = False) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait)
            self._pool = None


def _drain(function: Entry, waiting: Iterator[Struct]) -> None:
    for task in waiting:
        function(task)
