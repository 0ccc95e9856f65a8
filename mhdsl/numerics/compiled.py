"""The options of kernels that loop or branch, and so are compiled by Numba on first use and cached."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    # A function that does not state `fastmath` inherits its first caller's.
    return cast("Function", numba.njit(cache=True, error_model="numpy", fastmath=False)(function))
