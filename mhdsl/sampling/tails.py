"""Numerical evidence about the tails: how fast the density falls along rays from a typical point."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mhdsl.sampling import evaluate
from mhdsl.sampling.ensemble import Ensemble
from mhdsl.sampling.fitting import fit_frame
from mhdsl.sampling.frames import DenseFrame, Frame, diagonal_of
from mhdsl.sampling.morph import Morph
from mhdsl.sampling.target import Floats

NEAR, FAR = 1e4, 1e8  # standard deviations
MOST_AXES, RANDOM_RAYS = 16, 4
NARROWEST_RIDGE = 1e11  # its length over its width; beyond this only rounding stops the chains
ROUNDING = 1e-14  # steps this small, beside their coordinate, mean a spike of no width
HEAVY = 6.0  # degrees of freedom: a t with fewer counts as heavy
IMPROPER = (
    "The density does not fall off in one direction along this, so the posterior is improper: the data do "
    "not identify it. Give it a proper prior."
)


@dataclass(frozen=True)
class Tails:
    some_heavy: bool = False
    all_heavy: bool = False  # and alike in every direction, so that an isotropic morph suits them
    improper: int | None = None  # a coordinate along which the density has no finite integral
    df: float = HEAVY / 2  # of the t that they resemble, if they are all heavy


def probe_tails(ensemble: Ensemble) -> Tails:
    target, frame, free = ensemble.target, ensemble.frame, ensemble.free_count
    spreads = np.sqrt(frame.variances)
    axes = np.argsort(-spreads)[:MOST_AXES]
    along = np.zeros((len(axes), free))
    along[np.arange(len(axes)), axes] = spreads[axes]
    oblique = frame.offsets(ensemble.generator.standard_normal((RANDOM_RAYS, free)))
    rays = np.zeros((2 * len(axes) + RANDOM_RAYS + 1, target.size))  # the last stays at the point itself
    rays[:-1, ensemble.free] = np.concatenate((along, -along, oblique))
    base = ensemble.positions[0]
    near = evaluate.densities(target, ensemble.settings, base + NEAR * rays)
    height, near = near[-1], near[:-1]
    if not (near > height - (free + 2 * HEAVY) * math.log(NEAR)).any():
        return Tails()
    far = evaluate.densities(target, ensemble.settings, base + FAR * rays[:-1])
    powers = (near - far) / math.log(FAR / NEAR)  # the density falls as distance^-power
    on_axes = powers[:-RANDOM_RAYS]
    # A line with no finite integral, and with mass enough to matter.
    endless = (on_axes < 1.001) & (far[:-RANDOM_RAYS] + math.log(FAR) > height - 5)
    if endless.any():
        return Tails(True, improper=int(ensemble.order[axes[endless.argmax() % len(axes)]]))
    is_isotropic = bool(np.ptp(powers) < 0.5)
    if is_isotropic and powers.max() < free + 0.001:
        return Tails(True, improper=int(ensemble.order[axes[0]]))
    if is_isotropic and powers.max() < free + HEAVY:
        return Tails(True, True, df=float(powers.max()) - free)
    return Tails(bool((on_axes < 1 + HEAVY).any()))


def runaway(ensemble: Ensemble, outset: Floats) -> int | None:
    """For chains that have not mixed: a coordinate that leads them up a spike, a ridge or a cone."""
    positions, frame, free = ensemble.positions, ensemble.frame, ensemble.order[: ensemble.free_count]
    if (np.sqrt(frame.variances) * ensemble.dials[:, :1] < ROUNDING * np.abs(positions[:, free])).any():
        return int(free[np.abs(positions - outset)[:, free].sum(0).argmax()])
    if isinstance(frame, DenseFrame):
        narrowness = np.sqrt(frame.variances) * np.linalg.norm(frame.inverse, axis=0)
        if narrowness.max() > NARROWEST_RIDGE:
            return int(free[narrowness.argmax()])
    bases, rays = np.tile(positions, (2, 1)), np.zeros((2 * len(positions), positions.shape[1]))
    rays[:, free] = np.concatenate((positions, positions - outset))[:, free]
    here, near, far = (
        evaluate.densities(ensemble.target, ensemble.settings, bases + length * rays)
        for length in (0, NEAR, FAR)
    )
    endless = (np.fmin(near, far) > here - 1) & np.isfinite(near + far) & rays.any(1)
    return int(np.abs(rays[endless.argmax()]).argmax()) if endless.any() else None


def fitted_morph(wanted: Morph, frame: Frame, positions: Floats, df: float) -> Morph:
    """The wanted maps with their centre, radius and scale set by warm-up draws that may have no variance."""
    free = positions.shape[1]
    center = np.median(positions, axis=0)
    for _ in range(3):
        # Pulling outliers in to the median radius leaves an elliptical shape unchanged.
        radii = np.linalg.norm(frame.whiten(positions) - frame.whiten(center), axis=1)
        typical = float(np.median(radii)) or 1.0
        pulled_in = center + (positions - center) / np.maximum(radii / typical, 1.0)[:, None]
        fitted_in, frame = frame, fit_frame(frame, pulled_in, None, "auto")
    scale = typical * (
        fitted_in.matrix if isinstance(fitted_in, DenseFrame) else diagonal_of(fitted_in).scale
    )
    # The median draw goes to this radius, which gives γ roughly the shape of a normal.
    if wanted.is_exponential:
        # Fitted to the ESS per step on t targets. A walk, which has both maps, likes a flatter top.
        bulk = (1.2 if wanted.is_polynomial else 0.78) * math.sqrt(free) / max(df, 0.5) ** 0.4
        scale /= math.exp(bulk) - math.e / 3 if bulk > 1 else math.e * (bulk**3 / 6 + bulk / 2)
    else:
        bulk = math.sqrt(free - 0.55)
        scale /= bulk
    radius = round(bulk + 2, 1) if wanted.is_polynomial else None
    return Morph(1.0 if wanted.is_exponential else None, radius, wanted.p, center, scale)
