"""A run's draws and estimates, each computed when first needed."""

from __future__ import annotations

import weakref
from typing import Any

from numpy.typing import NDArray

from mhdsl.results.diagnostics import Estimates, estimate
from mhdsl.results.posterior import Posterior, Quantity
from mhdsl.sampling.run import Run

# The last length check of a run and its fit see the same draws, so the estimates are passed on.
# For each living posterior, by its id: the fingerprint of its latest run, and that run's estimates.
_latest: dict[int, tuple[object, dict[str, Estimates]]] = {}


class Examination:
    def __init__(self, posterior: Posterior, run: Run) -> None:
        self.posterior, self.run = posterior, run
        self._draws: dict[str, NDArray[Any]] = {}
        self._estimates: dict[str, Estimates] | None = None

    @property
    def parameters(self) -> list[Quantity]:
        """With those that have mass at a point, and the variables in which those are written."""
        quantities = self.posterior.quantities.values()
        wholes = {quantity.part_of for quantity in quantities}
        return [
            q for q in quantities if q.role == "parameter" or (q.part_of and q.integer) or q.name in wholes
        ]

    def draws(self, name: str) -> NDArray[Any]:
        if name not in self._draws:
            self._draws[name] = self.posterior.draws(name, self.run)
        return self._draws[name]

    def estimates(self, name: str) -> Estimates:
        if self._estimates is None:
            self._estimates = _shared_estimates(self.posterior, self.run)
        if name not in self._estimates:
            self._estimates[name] = estimate(self.draws(name), period=self.posterior.quantities[name].period)
        return self._estimates[name]


def _shared_estimates(posterior: Posterior, run: Run) -> dict[str, Estimates]:
    positions = run.positions
    sample = positions[:, :: -max(1, positions.shape[1] // 8)]
    fingerprint = (run.seed, positions.shape, run.settings.tobytes(), sample.tobytes())
    key = id(posterior)
    if key not in _latest:
        weakref.finalize(posterior, _latest.pop, key, None)
    latest = _latest.get(key)
    if latest is None or latest[0] != fingerprint:
        latest = _latest[key] = (fingerprint, {})
    return latest[1]
