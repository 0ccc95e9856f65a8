"""BLAS on one thread. Its own threads would fight the chains for cores, and change the last digits."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

# The limit belongs to the process, and fits on several threads end in any order. So the last to
# end lifts every limit, newest first.
_lock = threading.Lock()
_limits = ExitStack()
_users = 0


@functools.cache
def _controller(has_scipy: bool) -> ThreadpoolController:
    """Finding the libraries is slow, and SciPy brings a second one."""
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    global _users
    with _lock:
        _limits.enter_context(_controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limits.close()
