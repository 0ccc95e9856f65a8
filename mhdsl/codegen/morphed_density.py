"""The compiled side of `codegen.morph`, imported only to be built."""

from __future__ import annotations

import math
from typing import Any

from mhdsl.codegen.morph_data import INVERT, PLACE, Wrapping
from mhdsl.machine.instructions import Doubles, shifted
from mhdsl.machine.loading import Code
from mhdsl.numerics.vectors import combine, copy, dot, set_scaled
from mhdsl.sampling.native.layout import call_model
from mhdsl.sampling.native.lowering import object_code
from mhdsl.sampling.target import GRADIENT, VALUES
from mhdsl.transforms.radial import numeric_source

_GENERATED: dict[str, Any] = {}
exec(compile(numeric_source(), "<radial maps>", "exec"), _GENERATED)
_polynomial, _exponential = _GENERATED["polynomial"], _GENERATED["exponential"]


def _radial(wrapping: Wrapping, radius: float) -> tuple[float, float, float]:
    """For the composed map: f / s, f', and by the chain rule the derivative of the log Jacobian."""
    k, b, r, p = float(wrapping.dimension), wrapping.b, wrapping.r, wrapping.p
    ratio, slope, change = _polynomial(radius, k, b, r, p) if p else (1.0, 1.0, 0.0)
    if b:
        outer_ratio, outer_slope, outer_change = _exponential(ratio * radius, k, b, r, p)
        return ratio * outer_ratio, slope * outer_slope, change + slope * outer_change
    return ratio, slope, change


def _inverse(wrapping: Wrapping, image: float) -> float:
    """By bisection, down to neighbouring doubles. Overflow counts as too far."""
    low, high = 0.0, 1.0
    while high * _radial(wrapping, high)[0] < image:
        low, high = high, 2 * high
    while image > 0.0:
        middle = (low + high) / 2
        if middle in (low, high):
            break
        if middle * _radial(wrapping, middle)[0] <= image:
            low = middle
        else:
            high = middle
    return low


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
        return _inverse(wrapping, gamma[0])
    radius = math.sqrt(dot(gamma, gamma, dimension))
    ratio, slope, change = _radial(wrapping, radius)
    log_jacobian = wrapping.log_volume + math.log(slope)
    if dimension > 1:
        log_jacobian += (dimension - 1) * math.log(ratio)
    if size > dimension:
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


def build() -> Code:
    return object_code("morphed", _density)
