"""How the free coordinates follow the held ones, so that a step in a count can move along their ridge."""

from __future__ import annotations

import numpy as np

from mhdsl.sampling.ensemble import Ensemble
from mhdsl.sampling.target import Floats

MOST_LEADERS = 16
SMALLEST_SHARE = 0.3  # of a coordinate's variance, that the held ones must explain


def follow_held(ensemble: Ensemble, rows: Floats) -> Floats:
    """Regress the free coordinates on the swept ones, set the slopes, and return what is left unexplained.

    Integers enter by their logarithms, as in `kernels.walks`.
    """
    swept, positions = ensemble.swept, rows[:, ensemble.free]
    known = ensemble.known_slopes
    if known is not None:
        positions = positions - (rows[:, swept] - rows[:, swept].mean(0)) @ known
    if not 0 < len(swept) <= min(MOST_LEADERS, len(rows) // 16):
        return positions
    held = rows[:, swept]
    leads = np.where(swept < ensemble.target.dimension, held, np.sign(held) * np.log1p(np.abs(held)))
    leads, offsets = leads - leads[0], positions - positions.mean(0)
    leads -= leads.mean(0)
    if not np.isfinite(leads.sum() + offsets.sum()):
        return positions
    slopes = np.linalg.lstsq(leads, offsets, rcond=None)[0]
    slopes *= ((leads @ slopes) ** 2).sum(0) > SMALLEST_SHARE * (offsets**2).sum(0)
    ensemble.follow(slopes if known is None else known + slopes)
    remainder: Floats = positions - leads @ slopes
    return remainder
