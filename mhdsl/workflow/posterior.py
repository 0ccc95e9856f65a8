"""A model as a fit sees it: named draws from positions."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from mhdsl.results.inference import LARGEST_KEPT_EXPRESSION
from mhdsl.results.posterior import Page, Quantity
from mhdsl.sampling.run import Run
from mhdsl.sampling.target import Floats, Target
from mhdsl.sampling.workers import available_threads
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.derived import Derived, typed

if TYPE_CHECKING:
    from mhdsl.pipeline import Pipeline


class ModelPosterior(Derived):
    """Parameters come from the compiled code. Everything else runs the model's symbolic stages."""

    def __init__(self, model: BoundModel, is_printed: bool, threads: int | None = 1) -> None:
        """In the printed coordinates, no effects are integrated out."""
        self.model, self.is_printed, self.threads = model, is_printed, threads
        self.compiled = model.program if is_printed else model.sampled
        self._latest: tuple[Run, dict[str, Floats]] | None = None
        self._together: tuple[Run, dict[str, Floats]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelPosterior, (self.model, self.is_printed, self.threads)

    @property
    def target(self) -> Target:
        target = self.model.target if self.is_printed else self.model.sampled_target
        return replace(target, threads=self.threads or available_threads())

    @property
    def pipeline(self) -> Pipeline:
        """Of the density that is sampled."""
        return self.model.pipeline if self.is_printed else self.model.pipeline.sampled

    @property
    def quantities(self) -> Mapping[str, Quantity]:
        return self.compiled.quantities

    @property
    def notes(self) -> tuple[str, ...]:
        return self.compiled.notes

    def missing_moments(self) -> Mapping[str, int]:
        return self.compiled.missing_moments

    def impropriety(self) -> str | None:
        return self.model.impropriety

    def has_mixture(self) -> bool:
        return self.compiled.has_mixture

    def coordinate_names(self) -> tuple[str, ...]:
        return self.pipeline.outline.coordinate_names()

    def _shown(self, run: Run) -> dict[str, Floats]:
        if self._latest is None or self._latest[0].positions is not run.positions:
            self._latest = None  # so that two sets of draws are not held at once
            rows = run.positions.reshape(math.prod(run.positions.shape[:2]), run.positions.shape[2])
            self._latest = run, self.compiled.recovered(self.target, run.settings, rows, run.seed)
        return self._latest[1]

    def draws(self, name: str, run: Run) -> NDArray[Any]:
        quantity = self.quantities[name]
        if name in self.compiled.module.values:
            values = self._shown(run)[name].reshape(*run.positions.shape[:2], *quantity.shape)
        elif quantity.size > LARGEST_KEPT_EXPRESSION:
            values = self.afterwards(run).values(name)[name]
        else:
            values = self._small(run)[name]
        return typed(quantity, values)

    def _small(self, run: Run) -> dict[str, Floats]:
        """The small quantities that the density's code does not give. One program serves them all."""
        if self._together is None or self._together[0] is not run:
            others = (q for name, q in self.quantities.items() if name not in self.compiled.module.values)
            names = [q.name for q in others if q.role != "observed" and q.size <= LARGEST_KEPT_EXPRESSION]
            self._together = run, self.afterwards(run).values(*names)
        return self._together[1]

    def derivation(self, run: Run) -> Page:
        from mhdsl.derivation.page import Derivation
        from mhdsl.passes.recentre import with_settings

        pipeline, module = self.pipeline, self.compiled.module
        refit, recentring = module.refit, None
        if refit is not None and run.settings[:-1].any():
            precisions, centres = run.settings[refit.precisions], run.settings[refit.centres]
            recentring = with_settings(pipeline.recentred, precisions, centres)
        integrated = pipeline.integrated.integrated
        return Derivation(pipeline, lambda: module.collapses, recentring, run.morph, run.notes, integrated)
