"""BLAS on one thread. Its own threads would fight the chains for cores, and change the last digits."""

from __future__ import annotations

import functools
import sys
from contextlib import AbstractContextManager
from typing import Any

from threadpoolctl import ThreadpoolController


@functools.cache
def _controller(has_scipy: bool) -> Any:
    """Finding the libraries is slow, and SciPy brings a second one."""
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    limit: AbstractContextManager[Any] = _controller("scipy.linalg" in sys.modules).limit(
        limits=1, user_api="blas"
    )
    return limit
