"""Fit the settings of recentred coordinates to warm-up draws. `passes.recentre` explains them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling.evaluate import at_rows
from mhdsl.sampling.target import PROBE, Floats, Target, shift_and_spread


@dataclass(frozen=True)
class Refit:
    """Each array has one entry for each recentred coordinate."""

    coordinates: NDArray[np.intp]
    precisions: NDArray[np.intp]  # places in the settings
    centres: NDArray[np.intp]
    # Where in scratch the mode PROBE leaves: the rest of the model's pull, x, location, scale, slope, offset.
    probes: int
    target: Target | None = None
    kept: tuple[int, ...] = ()  # coordinates whose settings are final

    def keeping(self, coordinates: NDArray[np.intp]) -> Refit:
        return replace(self, kept=tuple({*self.kept, *coordinates.tolist()}))

    def bound_to(self, target: Target) -> Refit:
        return replace(self, target=target)

    def _probe(self, settings: Floats, positions: Floats) -> Floats:
        assert self.target is not None
        count, start = len(self.coordinates), self.target.size + self.probes
        probed = at_rows(self.target, settings, positions, PROBE, start + 6 * count)[1][:, start:]
        return np.moveaxis(probed.reshape(-1, 6, count), 1, 0)

    def from_printed(self, positions: Floats) -> Floats:
        """From the coordinates that `derive` prints to the target's first, fully non-centred, ones."""
        assert self.target is not None
        _, x, location, scale, _, _ = self._probe(np.zeros_like(self.target.settings), positions)
        moved = positions.copy()
        moved[:, self.coordinates] = (x - location) / scale
        return moved

    def refit(self, settings: Floats, positions: Floats, gradients: Floats) -> Floats:
        pull, x, _, _, slope, offset = self._probe(settings, positions)
        pull, x = pull / slope, slope * x + offset
        # A Normal likelihood pulls with -precision (x - centre). Regressing the pull on x would give the
        # marginal precision, and x on the pull nearly the conditional one; this is their geometric mean.
        centre, mean_pull = x.mean(0), pull.mean(0)
        precision = np.nan_to_num(pull.std(0) / x.std(0), posinf=0)
        # Where the prior keeps x narrow, that mean is too high: the conditional precision is at most the
        # marginal one plus the variance of the pull.
        marginal = np.fmax(-((x - centre) * pull).mean(0) / x.var(0), 0.0)
        precision = np.fmin(precision, marginal + pull.var(0))
        centre = np.where(precision > 0, centre + mean_pull / precision, 0.0)
        settings, is_open = settings.copy(), ~np.isin(self.coordinates, self.kept)
        settings[self.precisions[is_open]] = precision[is_open]
        settings[self.centres[is_open]] = centre[is_open]
        return settings

    def moved(self, old: Floats, new: Floats, positions: Floats) -> Floats:
        _, _, location, scale, slope, offset = self._probe(old, positions)
        location, scale = slope * location + offset, slope * scale
        old_shift, old_spread = shift_and_spread(location, scale, old[self.precisions], old[self.centres])
        shift, spread = shift_and_spread(location, scale, new[self.precisions], new[self.centres])
        moved = positions.copy()
        moved[:, self.coordinates] = (old_shift - shift + old_spread * moved[:, self.coordinates]) / spread
        return moved
