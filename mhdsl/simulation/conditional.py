"""The rest of a multivariate normal or t value, given some of its elements."""

from __future__ import annotations

import numpy as np
import sympy
from numpy.typing import NDArray

from mhdsl.errors import ModelError
from mhdsl.ir.grid import Grid
from mhdsl.ir.operations import Cholesky
from mhdsl.model.distributions import REAL_LINE, Changed, Distribution, Named, Truncated
from mhdsl.simulation.distributions import Floats, Sampler, X


def conditioned(sampler: Sampler, distribution: Distribution, grid: Grid, known: Floats) -> Floats:
    """Values at rows along one axis, given those of their elements that are not NaN."""
    if isinstance(distribution, Changed):
        elements = grid.inside(sympy.Dummy(integer=True), 1, known.shape[-1])
        mapped = sampler.at(distribution.mapped(X), elements.with_values({X: known}))
        values = conditioned(sampler, distribution.inner, grid, mapped)
        return sampler.at(distribution.change.inverse(X), elements.with_values({X: values}))
    if isinstance(distribution, Truncated) and distribution.support == REAL_LINE:
        return conditioned(sampler, distribution.inner, grid, known)
    if not (isinstance(distribution, Named) and distribution.name in ("MvNormal", "MvStudentT")):
        raise ModelError(
            "only part of this value is known, and the rest cannot be drawn given that part",
            hint="that needs MvNormal or MvStudentT, with no bounds",
        )
    values, gaps = known.copy(), np.isnan(known)
    for pattern in np.unique(gaps, axis=0):
        rows = np.flatnonzero((gaps == pattern).all(-1))
        values[np.ix_(rows, pattern)] = _gaps(sampler, distribution, grid.take(rows), known[rows], pattern)
    return values


def _gaps(
    sampler: Sampler, distribution: Named, grid: Grid, known: Floats, is_gap: NDArray[np.bool_]
) -> Floats:
    """With the known elements first, x = location + L z. They fix their own z, and the rest is drawn."""
    *df, location, scale = sampler.arguments(distribution, grid)
    order, count = np.argsort(is_gap, kind="stable"), np.count_nonzero(~is_gap)
    factor, residuals = Cholesky.on_arrays(scale[..., order[:, None], order]), (known - location)[:, order]
    z = sampler.generator.standard_normal(known.shape)
    for k in range(count):
        z[:, k] = (residuals[:, k] - np.vecdot(factor[..., k, :k], z[:, :k])) / factor[..., k, k]
    if df:  # the known elements also tell of the scale that they all share
        distance = np.sum(z[:, :count] ** 2, axis=-1)
        variance = (df[0] + distance) / sampler.generator.chisquare(df[0] + count, len(z))
        z[:, count:] *= np.sqrt(variance)[:, None]
    return np.asarray(location[..., is_gap] + (factor[..., count:, :] @ z[..., None])[..., 0])
