"""Whether the density's arithmetic fails where the posterior has mass.

Every kernel rejects a point whose density is NaN, so the draws come from a posterior with that region cut
out, and they look healthy. This steps outwards from them, and looks at the density beside any such region.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from mhdsl.sampling.evaluate import densities, density
from mhdsl.sampling.target import Floats, Target
from mhdsl.sampling.tuning import MOST_NUMBERS

PROBES = 256
LONGEST_STEP = 2.0  # differences between two draws; this spreads the probes three times as wide as the draws
MOST_FOLLOWED = 6  # failures that are followed to their edge
MOST_NARROWINGS, BISECTIONS = 64, 16
NEGLIGIBLE_DROP = 2.0  # in the log density, from the draw that is nearest to an edge


def failure_near_mass(target: Target, settings: Floats, positions: Floats, seed: int) -> Floats | None:
    """A position at which the arithmetic fails, next to one whose density is not negligible."""
    draws = positions.reshape(math.prod(positions.shape[:2]), target.size)
    if not draws.size:
        return None
    search = _Search(target, settings, draws)
    with np.errstate(all="ignore"):
        for _, (draw, failing) in zip(range(MOST_FOLLOWED), search.failing_probes(seed), strict=False):
            failing = search.narrowed(draw, failing)
            # The first edge may be far off. The draw that is nearest to it tells how much lies beside it.
            for _ in range(2):
                draw, failing = search.from_nearest(draw, failing)
                if (edge := search.edge(draw, failing)) is None:
                    break
                beside, failing = edge
                if beside > search.log_density(draw) - NEGLIGIBLE_DROP:
                    return failing
    return None


class _Search:
    def __init__(self, target: Target, settings: Floats, draws: Floats) -> None:
        self.target, self.settings, self.draws = target, settings, draws

    def log_density(self, position: Floats) -> float:
        return density(self.target, self.settings, position)

    def fails(self, position: Floats) -> bool:
        return math.isnan(self.log_density(position))

    def _rounded(self, positions: Floats) -> Floats:
        integers = positions[..., self.target.dimension :]
        np.round(integers, out=integers)
        return positions

    def failing_probes(self, seed: int) -> Iterator[tuple[Floats, Floats]]:
        """Draws, each with a failing position that is some way from it. The shortest steps come first."""
        chosen = np.random.default_rng([seed, 2]).integers(len(self.draws), size=(PROBES, 3))
        lengths = np.linspace(0, LONGEST_STEP, PROBES + 1)[1:, None]
        at_a_time = 1 + MOST_NUMBERS // (3 * self.target.size)
        for start in range(0, PROBES, at_a_time):
            batch = slice(start, start + at_a_time)
            origins, first, second = self.draws[chosen[batch].T]
            probes = self._rounded(origins + lengths[batch] * (first - second))
            failed = np.isnan(densities(self.target, self.settings, probes)) & np.isfinite(probes).all(1)
            yield from zip(origins[failed], probes[failed], strict=True)

    def narrowed(self, draw: Floats, failing: Floats) -> Floats:
        """Put back the coordinates that the failure does not need, since moving them only costs density."""
        blocks = [np.flatnonzero(draw != failing)]
        for _ in range(MOST_NARROWINGS):
            if not blocks:
                break
            block, trial = blocks.pop(0), failing.copy()
            trial[block] = draw[block]
            if self.fails(trial):
                failing = trial
            elif len(block) > 1:
                blocks += np.array_split(block, 2)
        return failing

    def from_nearest(self, draw: Floats, failing: Floats) -> tuple[Floats, Floats]:
        """The same move, from the draw that has the least way to go, if that fails too."""
        moved = np.flatnonzero(draw != failing)
        columns = self.draws[:, moved]
        distances = np.nansum(((columns - failing[moved]) / columns.std(0)) ** 2, axis=1)
        nearest = self.draws[distances.argmin()]
        trial = nearest.copy()
        trial[moved] = failing[moved]
        return (nearest, trial) if self.fails(trial) else (draw, failing)

    def edge(self, inside: Floats, failing: Floats) -> tuple[float, Floats] | None:
        """The log density just before the failures, and the first of them. None if it reaches zero first."""
        beside = self.log_density(inside)
        for _ in range(BISECTIONS):
            middle = self._rounded((inside + failing) / 2)
            found = self.log_density(middle)
            if found == -math.inf:
                return None
            if math.isnan(found):
                failing = middle
            else:
                inside, beside = middle, found
        return beside, failing
