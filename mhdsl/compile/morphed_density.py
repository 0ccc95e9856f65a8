"""The compiled side of `compile.morph`, imported only to be built."""

from __future__ import annotations

import math
from typing import Any

from mhdsl.compile.morph import INVERT, PLACE, Wrapping
from mhdsl.machine.building import DENSITY_SIGNATURE
from mhdsl.machine.inlining import compiled
from mhdsl.machine.loading import Code
from mhdsl.sampling.native.layout import Doubles
from mhdsl.sampling.native.lowering import call_model, object_code, shifted
from mhdsl.sampling.native.vectors import combine, copy, dot, set_scaled
from mhdsl.symbolic.radial import numeric_source
from mhdsl.target import GRADIENT, VALUES


@compiled
def _radial(wrapping: Wrapping, radius: float, work: Doubles) -> tuple[float, float, float, float]:
    """For the composed map: f / s, f', the log Jacobian, and its derivative by the chain rule."""
    ratio, slope, log_jacobian, change = 1.0, 1.0, wrapping.log_volume, 0.0
    results = shifted(work, 5)
    work[1], work[2], work[3], work[4] = wrapping.dimension, wrapping.b, wrapping.r, wrapping.p
    for address in (wrapping.polynomial, wrapping.exponential):
        if address:
            work[0] = ratio * radius
            call_model(address, work, results, work, work, work, 0)
            change += slope * results[3]
            ratio, slope, log_jacobian = ratio * results[0], slope * results[1], log_jacobian + results[2]
    return ratio, slope, log_jacobian, change


@compiled
def _inverse(wrapping: Wrapping, image: float, work: Doubles) -> float:
    """By bisection, down to neighbouring doubles. Overflow counts as too far."""
    low, high = 0.0, 1.0
    while high * _radial(wrapping, high, work)[0] < image:
        low, high = high, 2 * high
    while image > 0.0:
        middle = (low + high) / 2
        if middle in (low, high):
            break
        if middle * _radial(wrapping, middle, work)[0] <= image:
            low = middle
        else:
            high = middle
    return low


@compiled
def _scale(wrapping: Wrapping, out: Doubles, matrix: Doubles, values: Doubles) -> None:
    if wrapping.dense:
        combine(out, matrix, values, wrapping.dimension)
    else:
        for i in range(wrapping.dimension):
            out[i] = matrix[i] * values[i]


def _density(
    gamma: Doubles, gradient: Doubles, wrapping: Wrapping, settings: Doubles, scratch: Doubles, mode: int
) -> float:
    size, dimension = wrapping.size, wrapping.dimension
    beta = shifted(scratch, wrapping.scratch_size)
    work = shifted(beta, size)
    if mode == INVERT:
        return _inverse(wrapping, gamma[0], work)
    radius = math.sqrt(dot(gamma, gamma, dimension))
    ratio, slope, log_jacobian, change = _radial(wrapping, radius, shifted(work, size))
    copy(beta, gamma, size)
    _scale(wrapping, beta, wrapping.columns, gamma)
    extent = 0.0
    for i in range(dimension):
        beta[i] = wrapping.center[i] + ratio * beta[i]
        extent += abs(beta[i])
    if mode == PLACE:
        copy(gradient, beta, size)
        return log_jacobian
    if mode != VALUES and not extent + log_jacobian < math.inf:
        return -math.inf  # overflow
    density = call_model(wrapping.density, beta, gradient, wrapping.data, settings, scratch, mode)
    if mode == GRADIENT:
        # Along γ the map stretches by f', and across it by f / s.
        _scale(wrapping, work, wrapping.rows, gradient)
        set_scaled(gradient, ratio, work, dimension)
        if radius > 0.0:
            outward = (slope - ratio) * dot(gamma, work, dimension) / radius + change
            for i in range(dimension):
                gradient[i] += outward * gamma[i] / radius
    return density + log_jacobian


def build(name: str) -> Code:
    if name == "morphed":
        return object_code(name, _density)
    radial_functions: dict[str, Any] = {}
    exec(compile(numeric_source(), "<radial maps>", "exec"), radial_functions)
    return object_code(name, radial_functions[name], DENSITY_SIGNATURE)
