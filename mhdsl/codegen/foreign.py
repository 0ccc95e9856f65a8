"""The compiled side of `mhdsl.external`, imported only to be built."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numba as _numba
import sympy

from mhdsl.errors import Error
from mhdsl.machine.building import DENSITY_SIGNATURE
from mhdsl.machine.instructions import Doubles, shifted
from mhdsl.machine.loading import Code
from mhdsl.sampling.native.layout import call_model
from mhdsl.sampling.native.lowering import object_code
from mhdsl.sampling.target import GRADIENT, VALUES, Compiled

numba: Any = _numba  # its annotations describe Python, and this code is compiled


def transformed_density(name: str, maps: Iterable[tuple[Any, ...]], symbols: tuple[Any, ...]) -> Code:
    """Wraps a density of θ. Its data: the count, that density's address, and each element's bounds."""

    real, above, below, between = (sympy.lambdify(symbols, results, "math") for results in maps)

    def density(
        x: Doubles, gradient: Doubles, data: Doubles, settings: Doubles, theta: Doubles, mode: int
    ) -> float:
        count, total = int(data[0]), 0.0
        slopes, changes = shifted(theta, count), shifted(theta, 2 * count)
        for i in range(count):
            low, high = data[2 + 2 * i], data[3 + 2 * i]
            if low > -math.inf:
                results = between(x[i], low, high) if high < math.inf else above(x[i], low, high)
            else:
                results = below(x[i], low, high) if high < math.inf else real(x[i], low, high)
            theta[i], slopes[i], log_jacobian, changes[i] = results
            total += log_jacobian if low < theta[i] < high else -math.inf  # rounding can reach a bound
        if mode == VALUES or total == -math.inf:
            return total
        total += call_model(int(data[1]), theta, gradient, data, settings, theta, mode)
        if mode == GRADIENT:
            for i in range(count):
                gradient[i] = gradient[i] * slopes[i] + changes[i]
        return total

    return object_code(name, density)


def from_numba(log_density: Any, gradient: Any, count: int, is_scalar: bool) -> Compiled:
    argument = numba.njit((lambda theta: theta[0]) if is_scalar else (lambda theta: theta.copy()))
    slope = gradient or numba.njit(lambda _: 0.0)

    def density(theta: Any, out: Any, _data: Any, _settings: Any, _scratch: Any, mode: int) -> float:
        try:  # a C function would swallow the exception and return 0
            if mode == GRADIENT:
                numba.carray(out, count)[:] = slope(argument(numba.carray(theta, count)))
            return float(log_density(argument(numba.carray(theta, count))))
        except Exception:
            return math.nan

    try:
        result: Compiled = numba.cfunc(DENSITY_SIGNATURE, error_model="numpy")(density)
    except numba.NumbaError as error:
        raise Error(f"Numba cannot call the log density or its gradient:\n{error}") from error
    return result
