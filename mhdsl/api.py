"""Load a model, and ask it things. Each method imports what it needs, so that start-up stays short."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from mhdsl.errors import Error, Source
from mhdsl.syntax import parser
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.density import Morphed

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from mhdsl.derivation.acceptance import Acceptance
    from mhdsl.derivation.page import Derivation
    from mhdsl.derivation.points import Values
    from mhdsl.questions.fit import Fit
    from mhdsl.results.pictures.plates import Graph
    from mhdsl.results.predictions import Predictions
    from mhdsl.sampling.morph import Morph
    from mhdsl.workflow.mode import Mode
    from mhdsl.workflow.ranks import Calibration


def load(path: str | os.PathLike[str], data: object = None) -> Model:
    """Read a model file. `data` is a path, a mapping, a data frame or a list of these."""
    return _built(parser.read_source(path), data)


def parse(text: str, data: object = None) -> Model:
    """Read a model from its text."""
    if not isinstance(text, str):
        raise Error(f"`parse` takes a model's text, not {type(text).__name__}", hint="`load` takes a path")
    return _built(Source(text), data)


def _built(source: Source, data: object) -> Model:
    model = Model.of(source, data)
    if model.cached is None:
        model.checked  # noqa: B018  (mistakes are reported now)
    return model


class Model(BoundModel):
    def with_data(self, data: object) -> Model:
        """The same model, on other data."""
        return _built(self.source, data)

    def check(self) -> str:
        """Raise any mistake that can be found without sampling, or else describe the model."""
        from mhdsl.workflow.overview import overview

        self.require_samplable()
        return overview(self.pipeline)

    def derive(self, morph: Morph | None = None) -> Derivation:
        """The transforms, Jacobians, log density and gradient, worked out."""
        from mhdsl.derivation.page import Derivation

        has_rows = self.dataset is not None and any(
            values.size > 1 for values in self.dataset.values.values()
        )
        collapses = (lambda: self.pipeline.structured.collapses) if has_rows else None
        integrated = () if morph else self.pipeline.sampled.integrated.integrated
        return Derivation(self.pipeline, collapses, morph=morph, integrated=integrated)

    def graph(self) -> Graph:
        """Which name reads which, with plates. A notebook draws it, and `save` writes it as SVG."""
        from mhdsl.results.pictures.graph import vertices
        from mhdsl.results.pictures.plates import Graph

        sizes = {name: list(map(str, variable.shape)) for name, variable in self.checked.variables.items()}
        return Graph(vertices(self.statements, sizes))

    def after_stage(self, stage: str) -> str:
        """The model as a stage of the compiler leaves it. `mhdsl.pipeline` lists the stages."""
        from mhdsl.workflow.stages import after_stage

        return after_stage(self, stage)

    def acceptance(self, current: Values, proposed: Values) -> Acceptance:
        """The exact probability of accepting one move."""
        from mhdsl.derivation.acceptance import Acceptance

        return Acceptance(self.pipeline.reparameterised, current, proposed)

    def morphed(self, morph: Morph) -> Morphed:
        return Morphed(self, morph)

    def sample(
        self,
        kernel: str = "auto",
        chains: int = 4,
        draws: int | None = None,
        warmup: int | None = None,
        seed: int | None = None,
        morph: Morph | str | None = "auto",
        progress: bool = True,
        initial: Mapping[str, ArrayLike] | Sequence[Mapping[str, ArrayLike]] | None = None,
        **options: Any,
    ) -> Fit:
        """Draw from the posterior: with no `draws`, until the checks pass. See `Options` for the rest."""
        self.begin_compiling()  # while the sampler is imported
        from mhdsl.questions.fit import Fit
        from mhdsl.workflow.sample import sample

        options |= {"kernel": kernel, "chains": chains, "draws": draws, "warmup": warmup, "seed": seed}
        return Fit.of(sample(self, progress, initial, morph=morph, **options))

    def predict(
        self,
        fit: Fit | None = None,
        data: object = None,
        draws: int = 1000,
        seed: int | None = None,
        *,
        expected: bool = False,
        typical: str | Sequence[str] | None = None,
        interval: float = 0.9,
    ) -> Predictions:
        """Draws from the prior predictive, or with a fit the posterior predictive. See `Fit.predict`."""
        from mhdsl.workflow.predict import predict

        return predict(self, fit, data, draws, seed, expected, typical, interval)

    def calibrate(self, **options: Any) -> Calibration:
        """Simulation-based calibration. It takes `runs`, `seed` and `executor`."""
        from mhdsl.workflow.calibration import calibrate

        return calibrate(self, **options)

    def sample_many(
        self, datasets: Sequence[object], executor: Executor | None = None, **options: Any
    ) -> list[Fit]:
        """One fit for each data set."""
        from mhdsl.questions.fit import Fit
        from mhdsl.workflow.many import sample_many

        return [Fit.of(sampled) for sampled in sample_many(self, datasets, executor, **options)]

    def mode(self, scale: str = "original", seed: int | None = None) -> Mode:
        """The highest point of the density, on the "original" scale or in the "coordinates"."""
        from mhdsl.workflow.mode import mode

        return mode(self, scale, seed)

    def export(self) -> str:
        """The density and its gradient as a Python module that runs without mhdsl."""
        from mhdsl.workflow.export import export

        return export(self)
