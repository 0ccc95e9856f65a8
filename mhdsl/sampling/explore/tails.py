"""Numerical evidence about the tails: how the density falls along rays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import evaluate, tuning
from mhdsl.sampling.plan import Block
from mhdsl.sampling.target import DENSITY, GRADIENT, Floats, Target

RANDOM_RAYS = 4


class Rays(NamedTuple):
    """Each array has a row for each distance, and in it an entry for each ray."""

    points: Floats
    log_densities: Floats
    gradients: Floats  # if they were asked for


def follow(
    target: Target,
    starts: Floats,
    directions: Floats,
    distances: Sequence[float],
    with_gradients: bool = False,
) -> Rays:
    points = starts + np.multiply.outer(distances, directions)
    mode, width = (GRADIENT, target.size) if with_gradients else (DENSITY, 0)
    rows, shape = points.reshape(-1, target.size), points.shape[:-1]
    log_densities, gradients = evaluate.at_rows(target, target.settings, rows, mode, width)
    return Rays(points, log_densities.reshape(shape), gradients.reshape(*shape, width))


def never_falls(
    target: Target, starts: Floats, directions: Floats, reach: float, fall: float
) -> NDArray[np.bool_]:
    """Whether, on each ray, the log density stays within `fall` of its start until it ends or overflows."""
    starts = np.broadcast_to(starts, directions.shape)
    lowest = follow(target, starts, directions, [0.0]).log_densities[0] - fall
    is_level, rays, distance = np.ones(len(starts), bool), np.arange(len(starts)), 1.0
    while distance <= reach and len(rays):
        (there,) = follow(target, starts[rays], directions[rays], [distance]).log_densities
        is_finite = np.isfinite(there)
        is_level[rays] = np.where(is_finite, there >= lowest[rays], distance > math.sqrt(tuning.NEAR))
        rays, distance = rays[is_finite & is_level[rays]], 8 * distance
    return is_level


class Tails(NamedTuple):
    some_heavy: bool = False
    # Of the t that they resemble, if they are heavy and alike in every direction, so that a morph suits them.
    degrees: float | None = None
    improper: int | None = None  # a coordinate along which the density has no finite integral


def probe_tails(target: Target, block: Block, position: Floats, generator: np.random.Generator) -> Tails:
    """Along the block's widest axes, both ways, and in a few random directions."""
    count, sds = len(block.coordinates), np.sqrt(block.metric.variances)
    axes = np.argsort(-sds)[: tuning.MOST_AXES]
    along = np.zeros((len(axes), count))
    along[np.arange(len(axes)), axes] = sds[axes]
    oblique = block.metric.offsets(generator.standard_normal((RANDOM_RAYS, count)))
    directions = block.offsets(np.concatenate((along, -along, oblique, np.zeros((1, count)))), target.size)
    (near,) = follow(target, position, directions, [tuning.NEAR]).log_densities
    here, near = near[-1], near[:-1]  # the last ray goes nowhere
    if not (near > here - (count + 2 * tuning.T_DEGREES) * math.log(tuning.NEAR)).any():
        return Tails()
    (far,) = follow(target, position, directions[:-1], [tuning.FAR]).log_densities
    powers = (near - far) / math.log(tuning.FAR / tuning.NEAR)  # the density falls as distance^-power
    on_axes, degrees = powers[:-RANDOM_RAYS], float(powers.max()) - count
    # A line with no finite integral, and with mass enough to matter.
    endless = (on_axes < 1.001) & (far[:-RANDOM_RAYS] + math.log(tuning.FAR) > here - tuning.RIVAL_DROP)
    is_isotropic = np.ptp(powers) < 0.5
    if endless.any() or (is_isotropic and degrees < 0.001):
        return Tails(True, improper=int(block.coordinates[axes[endless.argmax() % len(axes)]]))
    if is_isotropic and degrees < tuning.T_DEGREES:
        return Tails(True, degrees)
    return Tails(bool((on_axes < 1 + tuning.T_DEGREES).any()))
