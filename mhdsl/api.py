"""Load a model, and ask it things. Each method imports what it needs, so that start-up stays short."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mhdsl.data.dataset import Dataset
from mhdsl.density import Density, Morphed
from mhdsl.errors import DataError, Error, Source, did_you_mean
from mhdsl.sampling.target import Floats, Target
from mhdsl.syntax import parser, tree

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from mhdsl.codegen.compiled import CompiledModel
    from mhdsl.derivation.page import Derivation
    from mhdsl.machine.store import Entry
    from mhdsl.model.checked import CheckedModel
    from mhdsl.passes.joint import Joint
    from mhdsl.pipeline import Pipeline
    from mhdsl.prepared import Prepared
    from mhdsl.results.fit import Fit
    from mhdsl.results.posterior import Quantity
    from mhdsl.results.predictions import Predictions
    from mhdsl.sampling.morph import Morph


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
        model.pipeline  # noqa: B018  (mistakes are reported now)
    return model


class Model(Density):
    def __init__(self, source: Source, statements: Sequence[tree.Statement], dataset: Dataset | None) -> None:
        self.source, self.statements, self.dataset = source, statements, dataset

    @classmethod
    def of(cls, source: Source, data: object) -> Model:
        statements = parser.parse(source)
        declarations = [statement for statement in statements if isinstance(statement, tree.Data)]
        if data is None:
            return cls(source, statements, None if declarations else Dataset())
        if isinstance(data, Dataset):
            return cls(source, statements, data)
        from mhdsl.data.bind import bind

        return cls(source, statements, bind(declarations, data))

    def with_data(self, data: object) -> Model:
        """The same model, on other data."""
        return _built(self.source, data)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.of, (self.source, self.dataset)

    def __repr__(self) -> str:
        return self.source.text.strip()

    @cached_property
    def pipeline(self) -> Pipeline:
        from mhdsl.pipeline import Pipeline

        return Pipeline(self.source, self.statements, self.dataset)

    @property
    def checked(self) -> CheckedModel:
        return self.pipeline.checked

    @property
    def joint(self) -> Joint:
        return self.pipeline.joint

    def _cache_entry(self, purpose: str = "") -> Entry | None:
        from mhdsl.prepared import cache_entry

        return None if self.dataset is None else cache_entry(self.source, self.dataset, purpose)

    @cached_property
    def cached(self) -> Prepared | None:
        entry = self._cache_entry()
        return entry.read() if entry else None

    def _require_data(self) -> None:
        if self.dataset is None:
            declared = [statement.name for statement in self.statements if isinstance(statement, tree.Data)]
            names = ", ".join(f"`{name.name}`" for name in declared)
            hint = "pass `--data FILE` on the command line, or `data=` in Python"
            raise DataError(f"no data was given, and the model needs {names}", declared[0].span, hint)

    @cached_property
    def prepared(self) -> Prepared:
        from mhdsl.prepared import prepare

        self._require_data()
        if self.cached is not None:
            return self.cached
        prepared = prepare(self.pipeline)
        if entry := self._cache_entry():
            entry.write(prepared)
        return prepared

    @property
    def program(self) -> CompiledModel:
        """What the compiler made. Its `source` is the generated Python."""
        return self.prepared.product

    @cached_property
    def target(self) -> Target:
        return self.program.target(self._explain)

    @cached_property
    def dimension(self) -> int:
        self._require_data()
        product = self.cached.product if self.cached else None
        return product.dimension + product.integers if product else self.pipeline.outline.coordinates.size

    @property
    def quantities(self) -> Mapping[str, Quantity]:
        self._require_data()
        return self.cached.quantities if self.cached else self.pipeline.outline.quantities

    def check(self) -> str:
        """Raise any mistake that can be found without sampling, or else describe the model."""
        from mhdsl.overview import overview

        self.pipeline.require_samplable()
        return overview(self.pipeline)

    def derive(self, morph: Morph | None = None) -> Derivation:
        """The transforms, Jacobians, log density and gradient, worked out."""
        from mhdsl.derivation.page import Derivation

        has_rows = self.dataset is not None and any(
            values.size > 1 for values in self.dataset.values.values()
        )
        collapses = (lambda: self.pipeline.assembly.density.notes) if has_rows else None
        return Derivation(self.checked, morph, collapses=collapses)

    def constrain(self, position: ArrayLike) -> dict[str, Any]:
        """The parameters at a position."""
        return self.pipeline.constrain(self._position(position))

    def unconstrain(self, values: Mapping[str, Any]) -> Floats:
        """The position at which the parameters have these values."""
        self._require_data()
        return self.pipeline.unconstrain(values)

    def acceptance(self, current: Mapping[str, Any], proposed: Mapping[str, Any]) -> Any:
        """The exact probability of accepting one move."""
        from mhdsl.derivation.acceptance import acceptance

        return acceptance(self.checked, current, proposed)

    def tails(self) -> Any:
        """How light the tails are, and the morph that they call for."""
        from mhdsl.analysis.tails.analysis import tails

        return tails(self.joint, self.log_density_and_gradient, lambda: self.dimension)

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
        initial: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> Fit:
        """Draw from the posterior: with no `draws`, until the checks pass. See `Options` for the rest."""
        from mhdsl.posterior import ModelPosterior
        from mhdsl.results.fit import Fit
        from mhdsl.results.progress import progress_bar
        from mhdsl.results.verdict import shortfall
        from mhdsl.sampling.run import Options
        from mhdsl.sampling.runner import sample
        from mhdsl.starting import starting_target

        known = {field.name for field in fields(Options)} - {"morpher", "morph_advice"}
        for option in sorted(options.keys() - known):
            raise Error(f"`sample` has no option `{option}`", hint=did_you_mean(option, known))
        if self.cached is None or not self.cached.is_samplable:
            self.pipeline.require_samplable()
        posterior = ModelPosterior(self)
        target, positions = starting_target(self, initial, morph, options.get("scale"))
        chosen = Options(
            kernel, chains, draws, warmup, seed, initial=positions, morph=morph,
            morph_advice=self._morph_advice, morpher=_morpher, **options,
        )  # fmt: skip
        with progress_bar(progress) as report:
            return Fit(posterior, sample(target, chosen, partial(shortfall, posterior), report))

    def _morph_advice(self) -> Morph | None:
        """Cached, since the analysis needs SymPy."""

        def advise() -> list[Morph | None]:  # a list, as the cache takes None for a miss
            return [self.tails().morph]

        entry = self._cache_entry("morph")
        return (entry.remembered(advise) if entry else advise())[0]

    def _explain(self, position: Floats) -> Error:
        from mhdsl.analysis.explain import explain

        pipeline, shown = self.pipeline, self.program.shown(self.target, self.target.settings, position[None])
        known = pipeline.with_coordinates(pipeline.outline.parameters(shown, 1), 1)
        joint = self.joint if self.joint.summed else pipeline.plain
        with np.errstate(all="ignore"):
            return explain(
                joint, joint.evaluator.branch(1, known), "no start with a finite density was found"
            )

    def predict(
        self, fit: Fit | None = None, data: object = None, draws: int = 1000, seed: int | None = None
    ) -> Predictions:
        """Draws from the prior predictive, or with a fit the posterior predictive; `data` gives new rows."""
        from mhdsl.workflow.predict import predict

        return predict(self, fit, data, draws, seed)

    def calibrate(self, **options: Any) -> Any:
        """Simulation-based calibration. It takes `runs`, `seed` and `executor`."""
        from mhdsl.workflow.calibration import calibrate

        return calibrate(self, **options)

    def sample_many(
        self, datasets: Sequence[object], executor: Executor | None = None, **options: Any
    ) -> list[Fit]:
        """One fit for each data set."""
        from mhdsl.workflow.many import sample_many

        return sample_many(self, datasets, executor, **options)

    def mode(self, scale: str = "original", seed: int | None = None) -> Any:
        """The highest point of the density, on the "original" scale or in the "coordinates"."""
        from mhdsl.workflow.mode import mode

        return mode(self, scale, seed)

    def export(self) -> str:
        """The density and its gradient as a Python module that runs without mhdsl."""
        from mhdsl.workflow.export import export

        return export(self)


def _morpher(target: Target, morph: Morph) -> Any:
    from mhdsl.codegen.morph import morphed

    return morphed(target, morph)
