"""A compiled target seen through a morph. One C function serves every model and every morph."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import sys
import zlib
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import platformdirs
from numba import types

from mhdsl.errors import Error
from mhdsl.sampling import evaluate
from mhdsl.sampling.morph import Morph, MorphedTarget
from mhdsl.sampling.native.inlining import compiled
from mhdsl.sampling.native.machine import (
    DENSITY_SIGNATURE,
    POINTER,
    Doubles,
    Struct,
    c_function,
    call_model,
    pointer,
    shifted,
    struct,
)
from mhdsl.sampling.native.vectors import combine, copy, dot, set_scaled
from mhdsl.target import GRADIENT, VALUES, Floats, Target

# Further modes of the morphed density.
PLACE = 3  # leave β in `gradient`, and return the log Jacobian
INVERT = 4  # return the s for which f(s) is the first coordinate
RADIAL_WORK = 9  # five arguments of a radial function, and its four results


@struct
class Wrapping(Struct):
    """The morphed target's data."""

    density: int  # of the original target
    data: Doubles
    scratch_size: int
    size: int
    dimension: int
    polynomial: int  # the address of a radial function, or 0
    exponential: int
    b: float
    r: float
    p: float
    center: Doubles
    dense: int
    rows: Doubles  # of the scale, or its diagonal if it is not dense
    columns: Doubles
    log_volume: float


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


def _radial_module() -> ModuleType:
    """The generated radial functions. They are kept in a file, so that later runs need no SymPy."""
    derivation = Path(__file__).parents[1] / "symbolic" / "radial.py"
    name = f"mhdsl_radial_{zlib.crc32(derivation.read_bytes()):08x}"
    path = platformdirs.user_cache_path("mhdsl") / f"{name}.py"
    try:
        source = path.read_text(encoding="utf-8")
    except (OSError, UnicodeError):
        source = ""
    body, _, checksum = source.rpartition("# ")
    if not body or checksum != f"{zlib.crc32(body.encode())}\n":
        from mhdsl.symbolic.radial import numeric_source

        body = numeric_source()
        _save(path, f"{body}# {zlib.crc32(body.encode())}\n")
    module = sys.modules[name] = ModuleType(name)
    exec(compile(body, str(path), "exec"), vars(module))
    return module


def _save(path: Path, text: str) -> None:
    partial = path.with_suffix(f".{os.getpid()}.partial")
    with contextlib.suppress(OSError):  # then the next run derives it again
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)


@functools.cache
def _machine_code() -> tuple[Any, Any, Any]:
    """The morphed density, and the polynomial and exponential radial functions."""
    module = _radial_module()
    wrapped = types.float64(POINTER, POINTER, Wrapping.record, POINTER, POINTER, types.int64)
    polynomial, exponential = (
        c_function(f, DENSITY_SIGNATURE) for f in (module.polynomial, module.exponential)
    )
    return c_function(_density, wrapped), polynomial, exponential


class _Maps:
    """The morphed density's code and data, and the maps between γ and β."""

    def __init__(self, target: Target, morph: Morph, scale: Floats) -> None:
        density, polynomial, exponential = _machine_code()
        self._original, self._center = target, morph.center_in(target.dimension)
        self._scale, self._transposed = np.array(scale, order="C"), np.array(scale.T, order="C")
        wrapping = Wrapping(
            density=target.density.address,
            data=pointer(target.data),
            scratch_size=target.scratch_size,
            size=target.size,
            dimension=target.dimension,
            polynomial=polynomial.address if morph.is_polynomial else 0,
            exponential=exponential.address if morph.is_exponential else 0,
            b=morph.b or 0,
            r=morph.r or 0,
            p=morph.p or 0,
            center=pointer(self._center),
            dense=scale.ndim == 2,
            rows=pointer(self._scale),
            columns=pointer(self._transposed),
            log_volume=np.linalg.slogdet(scale)[1] if scale.ndim == 2 else np.log(scale).sum(),
        )
        data = np.frombuffer(bytes(wrapping)).copy()
        scratch_size = target.scratch_size + 2 * target.size + RADIAL_WORK
        self.wrapped = replace(target, density=density, data=data, scratch_size=scratch_size)

    def to_original(self, gammas: Floats) -> tuple[Floats, Floats]:
        wrapped = self.wrapped
        log_jacobians, betas = evaluate.at_rows(wrapped, wrapped.settings, gammas, PLACE, wrapped.size)
        return betas, log_jacobians

    @np.errstate(all="ignore")  # prior draws may be wild
    def from_original(self, betas: Floats) -> Floats:
        wrapped, scale, gammas = self.wrapped, self._scale, np.array(betas, np.float64)
        offsets = gammas[:, : wrapped.dimension] - self._center
        images = np.linalg.solve(scale, offsets.T).T if scale.ndim == 2 else offsets / scale
        lengths = gammas[:, 0] = np.hypot.reduce(np.abs(images), axis=1)
        radii, _ = evaluate.at_rows(wrapped, wrapped.settings, gammas, INVERT, 0)
        gammas[:, : wrapped.dimension] = images * (radii / np.where(lengths > 0, lengths, 1.0))[:, None]
        return gammas


def morphed(target: Target, morph: Morph, scale: Floats | None = None) -> MorphedTarget:
    """The density of γ, where the target's position is β = morph.center + scale @ h(γ).

    The scale is a matrix, a vector for a diagonal one, or None for 1. The result's `maps` go both ways.
    """
    if not target.dimension:
        raise Error("a morph acts on continuous parameters, and the model has none")
    if target.proposals:
        raise Error("a morph mixes all the coordinates, so it cannot be combined with `propose`")
    maps = _Maps(target, morph, np.ones(target.dimension) if scale is None else scale)
    explain = target.explain
    changes: dict[str, Any] = {
        "starts": maps.from_original(target.starts),
        "mode_starts": None if target.mode_starts is None else maps.from_original(target.mode_starts),
        "cost": target.cost + 60,
        "log_concave": False,
        "recentring": None,
        "explain": explain and (lambda gamma: explain(maps.to_original(gamma[None])[0][0])),
    }
    return MorphedTarget(**vars(maps.wrapped) | changes, morph=morph, scale=scale, maps=maps)
