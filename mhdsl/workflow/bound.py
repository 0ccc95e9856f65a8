"""A model with its data. It is checked and compiled when first needed, or else found in the cache."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mhdsl.data.dataset import Dataset
from mhdsl.errors import DataError, Error, Source
from mhdsl.sampling.target import Floats, Target
from mhdsl.syntax import parser, tree
from mhdsl.workflow import plugins
from mhdsl.workflow.density import Density

if TYPE_CHECKING:  # a cached model never imports SymPy
    from mhdsl.analysis.tails.verdict import Tails
    from mhdsl.codegen.compiled import CompiledModel
    from mhdsl.ir.evaluator import Evaluator
    from mhdsl.machine.store import Entry
    from mhdsl.model.checked import CheckedModel
    from mhdsl.passes.joint import Joint
    from mhdsl.pipeline import Pipeline
    from mhdsl.results.posterior import Quantity
    from mhdsl.sampling.morph import Morph

Finding = TypeVar("Finding")
MOST_CACHED_VALUES = 200_000  # with more data, only the machine code is cached


class BoundModel(Density):
    def __init__(self, source: Source, statements: Sequence[tree.Statement], dataset: Dataset | None) -> None:
        self.source, self.statements, self.dataset = source, statements, dataset

    @classmethod
    def of(cls, source: Source, data: object) -> Self:
        statements = parser.parse(source)
        plugins.load_for(source.text)
        declarations = [statement for statement in statements if isinstance(statement, tree.Data)]
        if data is None:
            return cls(source, statements, None if declarations else Dataset())
        if isinstance(data, Dataset):
            return cls(source, statements, data)
        from mhdsl.data.bind import bind

        return cls(source, statements, bind(declarations, data))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).of, (self.source, self.dataset)

    def __repr__(self) -> str:
        return self.source.text.strip()

    def require_data(self) -> Dataset:
        if self.dataset is None:
            declared = [statement.name for statement in self.statements if isinstance(statement, tree.Data)]
            names = ", ".join(f"`{name.name}`" for name in declared)
            hint = "pass `--data FILE` on the command line, or `data=` in Python"
            raise DataError(f"no data was given, and the model needs {names}", declared[0].span, hint)
        return self.dataset

    def require_samplable(self) -> None:
        self._is_samplable  # noqa: B018

    @cached_property
    def _is_samplable(self) -> bool:
        """Or else it raises."""
        if self.cached is None or not self.cached.is_samplable:
            from mhdsl.analysis.samplable import require_samplable

            require_samplable(self.joint)
        return True

    @cached_property
    def checked(self) -> CheckedModel:
        from mhdsl.model.build import check_model

        return plugins.loaded_on_failure(lambda: check_model(self.source, self.statements, self.dataset))

    @cached_property
    def pipeline(self) -> Pipeline:
        from mhdsl.pipeline import Pipeline

        return Pipeline(self.checked)

    @property
    def joint(self) -> Joint:
        return self.pipeline.joint

    def _cache_entry(self, purpose: str) -> Entry | None:
        dataset = self.dataset
        if dataset is None or plugins.in_use():
            return None
        if sum(values.size for values in dataset.values.values()) > MOST_CACHED_VALUES:
            return None
        from mhdsl.machine.loading import host_stamp
        from mhdsl.machine.store import Entry, model_folder, sources_stamp

        facts = ascii((purpose, self.source.text))
        return Entry(model_folder(), facts, sources_stamp("."), host_stamp(), *dataset.contents())

    def _remembered(self, purpose: str, work_out: Callable[[], Finding]) -> Finding:
        """Cached, since the work needs SymPy. It is kept in a list, as the cache takes None for a miss."""
        entry = self._cache_entry(purpose)
        return entry.remembered(lambda: [work_out()])[0] if entry else work_out()

    @cached_property
    def cached(self) -> CompiledModel | None:
        """What `sampled` was in an earlier run."""
        entry = self._cache_entry("sampled")
        found: list[CompiledModel] | None = entry.read() if entry else None
        return found[0] if found else None

    def begin_compiling(self) -> None:
        self.require_data()
        self.require_samplable()
        if self.cached is None:
            self.pipeline.sampled.begin_compiling()

    @cached_property
    def sampled(self) -> CompiledModel:
        """The program without the effects that are integrated out."""
        self.require_data()
        return self.cached or self._remembered("sampled", lambda: self.pipeline.sampled.compiled)

    @property
    def _integrates(self) -> bool:
        """Whether `sampled` differs from `program`."""
        return self.cached.noise > 0 if self.cached else self.pipeline.sampled is not self.pipeline

    @cached_property
    def program(self) -> CompiledModel:
        """What the compiler made of the printed density. Its `source` is the generated Python."""
        self.require_data()
        if self._integrates:
            return self._remembered("printed", lambda: self.pipeline.compiled)
        return self.sampled

    @cached_property
    def target(self) -> Target:
        return self.program.target(self.explain)

    @cached_property
    def sampled_target(self) -> Target:
        self.require_data()
        if self._integrates:
            return self.sampled.target(lambda _: self.explain(self.target.starts[0]))
        return self.target

    @cached_property
    def dimension(self) -> int:
        self.require_data()
        if self.cached and not self._integrates:
            return self.cached.dimension + self.cached.integers
        return self.pipeline.outline.coordinates.size

    @property
    def quantities(self) -> Mapping[str, Quantity]:
        self.require_data()
        return self.cached.quantities if self.cached else self.pipeline.outline.quantities

    def constrain(self, position: ArrayLike) -> dict[str, Floats]:
        """The parameters at a position."""
        position = self._position(position)
        return self.pipeline.outline.coordinates.constrain(position)

    def unconstrain(self, values: Mapping[str, ArrayLike]) -> Floats:
        """The position at which the parameters have these values."""
        self.require_data()
        return self.pipeline.outline.coordinates.unconstrain(values)

    def tails(self) -> Tails:
        """How light the tails are, and the morph that they call for."""
        from mhdsl.analysis.tails.analysis import tails

        return tails(self.pipeline.textbook, lambda: self.target)

    def morph_advice(self) -> Morph | None:
        return self._remembered("morph", lambda: self.tails().morph)

    @cached_property
    def impropriety(self) -> str | None:
        """The proof that there is no posterior, if one is found."""

        def prove() -> str | None:
            from mhdsl.analysis.tails.analysis import impropriety

            return impropriety(self.pipeline.textbook)

        return self._remembered("impropriety", prove)

    def explain(self, position: Floats) -> Error:
        """Why the density is not finite at one of the target's starts."""
        from mhdsl.analysis.explain import explain_start

        with np.errstate(all="ignore"):
            shown = self.program.shown(self.target, self.target.settings, position[None])
            return explain_start(*self._evaluated(shown))

    def explain_failure(self, shown: Mapping[str, Floats]) -> str:
        """Where the arithmetic fails at one row of compiled quantities, and the cure."""
        from mhdsl.analysis.explain import explain_failure

        with np.errstate(all="ignore"):
            return explain_failure(*self._evaluated(shown))

    def _evaluated(self, shown: Mapping[str, Floats]) -> tuple[Joint, Evaluator]:
        outline = self.pipeline.outline
        known = outline.coordinates.beside(outline.parameters(shown, 1), 1)
        joint = self.joint if self.joint.summed else self.pipeline.reparameterised
        return joint, joint.evaluator.branch(1, known)
