"""A model as a fit sees it: named draws from positions."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.results.posterior import Inputs, Page, Quantity
from mhdsl.sampling.run import Run
from mhdsl.sampling.target import Floats, Target
from mhdsl.workflow.bound import BoundModel

if TYPE_CHECKING:
    from sympy import Symbol

    from mhdsl.pipeline import Pipeline


Parameters = Mapping["Symbol", Floats]
NOISE_STREAM = 13  # beside the seed, so that no other random numbers of a run are the same


class ModelPosterior:
    """Parameters come from the compiled code. Everything else runs the model's symbolic stages."""

    def __init__(self, model: BoundModel, is_printed: bool) -> None:
        """In the printed coordinates, no effects are integrated out."""
        self.model, self.is_printed = model, is_printed
        self.compiled = model.program if is_printed else model.sampled
        self._completed: tuple[Run, Run] | None = None
        self._latest: tuple[Run, dict[str, Floats]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelPosterior, (self.model, self.is_printed)

    @property
    def target(self) -> Target:
        return self.model.target if self.is_printed else self.model.sampled_target

    @property
    def pipeline(self) -> Pipeline:
        """Of the density that is sampled."""
        return self.model.pipeline if self.is_printed else self.model.pipeline.sampled

    def completed(self, run: Run) -> Run:
        """With the noise after each position that draws what was integrated out."""
        if not self.compiled.noise:
            return run
        if self._completed is None or self._completed[0] is not run:
            shape = (*run.positions.shape[:2], self.compiled.noise)
            noise = np.random.default_rng([run.seed, NOISE_STREAM]).standard_normal(shape)
            self._completed = run, replace(run, positions=np.concatenate([run.positions, noise], axis=2))
        return self._completed[1]

    @property
    def text(self) -> str:
        return self.model.source.text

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
        if self._latest is None or self._latest[0] is not run:
            rows = run.positions.reshape(math.prod(run.positions.shape[:2]), run.positions.shape[2])
            self._latest = run, self.compiled.shown(self.target, run.settings, rows)
        return self._latest[1]

    def _in_blocks(
        self, run: Run, compute: Callable[[Parameters, int], Mapping[str, Floats]]
    ) -> dict[str, Floats]:
        """Arrays with a first axis of draws, computed a block at a time, as (chains, draws, ...)."""
        from mhdsl.simulation.blocks import in_blocks

        outline, samples = self.model.pipeline.outline, run.positions.shape[:2]
        found = in_blocks(
            lambda count, shown: compute(outline.parameters(shown, count), count),
            self.model.checked,
            self._shown(run),
            math.prod(samples),
        )
        return {name: values.reshape(*samples, *values.shape[1:]) for name, values in found.items()}

    def draws(self, name: str, run: Run) -> NDArray[Any]:
        quantity = self.quantities[name]
        if name in self.compiled.module.values:
            values = self._shown(run)[name].reshape(*run.positions.shape[:2], *quantity.shape)
        else:
            values = self._computed(name, run)
        return values.astype(np.int64) if quantity.integer and np.all(np.abs(values) < 2**53) else values

    def _computed(self, name: str, run: Run) -> NDArray[Any]:
        pipeline = self.model.pipeline
        symbol, evaluator = pipeline.outline.variables[name].symbol, pipeline.checked.evaluator
        if evaluator.is_fixed(symbol):
            shape = (*run.positions.shape[:2], *evaluator.shape(symbol))
            return np.broadcast_to(evaluator.array(symbol), shape)
        is_recovered = not pipeline.outline.summed.isdisjoint(pipeline.joint.ancestors([symbol]))
        generator = np.random.default_rng([run.seed, 1])  # the same for every name, so that they agree

        def compute(parameters: Parameters, count: int) -> dict[str, Floats]:
            if is_recovered:
                from mhdsl.simulation.recovery import recovered

                known = pipeline.outline.coordinates.beside(parameters, count)
                parameters = {**parameters, **recovered(pipeline.joint, known, generator)}
            return {name: evaluator.branch(count, parameters).array(symbol)}

        return self._in_blocks(run, compute)[name]

    def observed(self, name: str) -> NDArray[Any]:
        pipeline = self.model.pipeline
        return pipeline.checked.evaluator.array(pipeline.outline.variables[name].symbol)

    def censoring(self, name: str) -> Floats | None:
        from mhdsl.simulation.replicates import censoring_intervals

        return censoring_intervals(self.model.checked, name)

    def inputs(self) -> Inputs:
        from mhdsl.analysis.outline import axes_of

        checked = self.model.checked
        assert checked.dataset is not None
        axes = {name: axes_of(checked.variables[name], checked) for name in checked.dataset.values}
        return Inputs(checked.dataset, axes)

    def log_likelihood(self, name: str, run: Run) -> NDArray[Any]:
        from mhdsl.simulation.pointwise import log_likelihood

        pipeline = self.model.pipeline

        def compute(parameters: Parameters, count: int) -> dict[str, Floats]:
            known = pipeline.outline.coordinates.beside(parameters, count)
            return {name: log_likelihood(pipeline.checked, pipeline.joint, name, known)}

        return self._in_blocks(run, compute)[name]

    def predict(self, run: Run, seed: int | None) -> Mapping[str, NDArray[Any]]:
        from mhdsl.simulation.replicates import replicates

        pipeline, generator = self.model.pipeline, np.random.default_rng(seed)

        def compute(parameters: Parameters, count: int) -> Mapping[str, Floats]:
            known = pipeline.outline.coordinates.beside(parameters, count)
            return replicates(pipeline.checked, pipeline.joint, known, generator)

        return self._in_blocks(run, compute)

    def unconstrained(self, name: str, run: Run) -> tuple[str, NDArray[Any]]:
        outline, values = self.model.pipeline.outline, self.draws(name, run)
        variable, coordinates = outline.variables[name], outline.coordinates
        blocks = [block for block in outline.joint.blocks if block.site.variable.symbol == variable.symbol]
        if all(block.coordinate == variable.symbol for block in blocks):
            return name, values
        columns = np.concatenate([np.arange(coordinates.size)[coordinates.slices[block]] for block in blocks])
        order = columns[np.argsort(np.concatenate([coordinates.places[block] for block in blocks]))]

        def compute(parameters: Parameters, count: int) -> dict[str, Floats]:
            return {name: coordinates.positions(parameters, count)[:, order]}

        found = self._in_blocks(run, compute)[name]
        return outline.scale_name(blocks), found.reshape(values.shape) if found.size == values.size else found

    def derivation(self, run: Run) -> Page:
        from mhdsl.derivation.page import Derivation
        from mhdsl.passes.recentre import with_settings

        pipeline, module = self.pipeline, self.compiled.module
        refit, recentring = module.refit, None
        if refit is not None and run.settings.any():
            precisions, centres = run.settings[refit.precisions], run.settings[refit.centres]
            recentring = with_settings(pipeline.recentred, precisions, centres)
        integrated = pipeline.integrated.integrated
        return Derivation(pipeline, lambda: module.collapses, recentring, run.morph, run.notes, integrated)
