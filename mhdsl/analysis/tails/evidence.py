"""Numerical evidence, for densities that no proof covers: the gradient at distant points on chosen rays."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mhdsl.analysis.tails.verdict import HEAVIEST_FIRST, MORPHS, Kind, Tails
from mhdsl.sampling.explore.tails import follow
from mhdsl.sampling.target import Floats, Target

# Pairs of distances. The nearer ones are for rays on which an exponential overflows further out.
REACHES = ((1e6, 1e9), (100.0, 300.0), (10.0, 30.0))
MOST_AXES, RANDOM_RAYS = 24, 16
# Of every coordinate at the start: a funnel shows only off its axis, and a prior may hide it further off.
OFFSETS = (0.0, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, 8.0)
LEVEL = 0.1  # a slope that changes as a smaller power of the distance counts as steady
LEAST_COSINE = 0.01


class Probe(NamedTuple):
    place: str
    distance: float
    slope: float  # of log π along the ray
    trend: float  # the power of the distance that the slope goes as
    cosine: float = math.nan  # n·∇π / |∇π|, if the point is far enough out to tell
    rises: bool = False  # n·∇log π is positive, and does not fade

    @property
    def kind(self) -> Kind:
        if self.rises:
            return "unknown"
        if self.slope >= 0 or self.trend < -LEVEL:
            return "sub-exponential"
        return "exponential" if self.trend <= LEVEL else "super-exponential"

    def fall(self) -> str:
        if self.slope >= 0:
            return "far out it was level or rising, so the posterior may be improper"
        if self.trend < LEVEL - 1:
            return f"like distance^{self.slope * self.distance:.3g}"
        if abs(self.trend) <= LEVEL:
            return f"exponentially, at a rate of {-self.slope:.3g}"
        return (
            f"like exp(-c distance^{self.trend + 1:.2g})" if self.trend < 5 else "faster than exponentially"
        )


@np.errstate(all="ignore")
def by_evidence(target: Target, names: list[str], obstacle: str) -> Tails:
    dimension = target.size
    probes = [probe for ray in _rays(dimension, names) if (probe := _probe(target, *ray))]
    if not probes:
        return Tails(
            "unknown", (obstacle, "The density is 0, or cannot be computed, far out."), numerical=True
        )
    slowest = max(probes, key=lambda probe: (probe.slope >= 0, -round(probe.trend, 1), probe.slope))
    steps = [
        obstacle,
        f"What follows is numerical evidence, from the gradient far out on {len(probes)} straight rays. "
        "They can miss a narrow or curved ridge.",
        f"The density falls most slowly {slowest.place}: {slowest.fall()}.",
    ]
    heaviest = min(probes, key=lambda probe: HEAVIEST_FIRST.index(probe.kind))
    if heaviest.kind == "unknown":
        steps.append(
            f"Far out, {heaviest.place}, n·∇log π can be positive. So none of the three classes fits."
        )
        return Tails("unknown", tuple(steps), numerical=True)
    if heaviest.kind == "super-exponential" and dimension > 1:
        steps.append("The lightest class needs that of every path, which rays cannot show.")
        return Tails("unknown", tuple(steps), numerical=True)
    is_curved = not any(probe.cosine > -LEAST_COSINE for probe in probes)
    steps.append(f"The curvature condition {'held on every ray' if is_curved else 'failed on some rays'}.")
    is_alike = dimension == 1 or (is_curved and all(probe.kind == heaviest.kind for probe in probes))
    suits_morph = is_alike and slowest.slope * slowest.distance < -dimension
    return Tails(
        heaviest.kind, tuple(steps), MORPHS.get(heaviest.kind) if suits_morph else None, numerical=True
    )


def _rays(dimension: int, names: list[str]) -> Iterator[tuple[str, Floats, Floats]]:
    """A description, a start and a unit direction."""
    generator = np.random.default_rng(0)
    for offset in OFFSETS:
        for axis in np.unique(np.linspace(0, dimension - 1, MOST_AXES).round().astype(int)):
            for side, sign in (("+∞", 1.0), ("-∞", -1.0)):
                start = offset + 0.5 * generator.standard_normal(dimension)
                yield f"as {names[axis]} → {side}", start, sign * (np.arange(dimension) == axis)
        for start, direction in generator.standard_normal((RANDOM_RAYS * (dimension > 1), 2, dimension)):
            yield "in a random direction", offset + start, direction / np.linalg.norm(direction)


def _probe(target: Target, place: str, start: Floats, direction: Floats) -> Probe | None:
    """None if the density cannot be computed far out, or has not settled into a trend there."""
    for near, far in REACHES:
        distances = near, math.sqrt(near * far), far
        points, log_densities, gradients = follow(target, start, direction, distances, with_gradients=True)
        if not math.isfinite(log_densities[-1] + gradients[-1].sum()):
            continue
        along, outward = gradients @ direction, (gradients * points).sum(1) / np.linalg.norm(points, axis=1)
        (earlier, trend), (_, fading) = 2 * np.diff(np.log(np.abs([along, outward]))) / math.log(far / near)
        if along[-1] < 0 and trend < -LEVEL and not abs(trend - earlier) < LEVEL:
            return None
        if (near, far) == REACHES[0]:
            cosine = outward[-1] / np.hypot.reduce(np.abs(gradients[-1]))
            return Probe(place, far, along[-1], trend, cosine, outward[-1] > 0 and fading > -LEVEL)
        return Probe(place, far, along[-1], trend) if along[-1] < 0 else None
    return None
