"""The symbolic stages of one model, each run when first needed. A cached model may never need them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from sympy import Symbol

from mhdsl.analysis.outline import Outline
from mhdsl.data.dataset import Dataset
from mhdsl.errors import DataError, Error, Source, did_you_mean
from mhdsl.ir.grid import DRAW
from mhdsl.model.build import check_model
from mhdsl.model.distributions import Mixture
from mhdsl.model.propriety import require_samplable
from mhdsl.passes.inline import inlined
from mhdsl.passes.joint import Joint, joint_of
from mhdsl.passes.marginalise import summed_out
from mhdsl.sampling.target import Floats
from mhdsl.syntax import tree

if TYPE_CHECKING:
    from mhdsl.codegen.assemble import Assembly
    from mhdsl.ir.evaluator import Evaluator

NUMBERS_AT_A_TIME = 1 << 21  # of the largest array, over a block of draws


class Pipeline:
    def __init__(self, source: Source, statements: Sequence[tree.Statement], dataset: Dataset | None) -> None:
        self.checked = check_model(source, statements, dataset)

    @cached_property
    def plain(self) -> Joint:
        """In the user's own variables."""
        return joint_of(self.checked)

    @cached_property
    def joint(self) -> Joint:
        """In the coordinates that `derive` prints."""
        return summed_out(inlined(self.plain))

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.joint)

    @cached_property
    def assembly(self) -> Assembly:
        from mhdsl.codegen.assemble import Assembly
        from mhdsl.machine.threads import one_blas_thread

        with one_blas_thread():
            return Assembly(self.plain, self.outline)

    def require_samplable(self) -> None:
        require_samplable(self.checked)
        if self.checked.dataset is not None and not (self.outline.coordinates.size or self.joint.summed):
            raise DataError("with this data the parameters have no elements, so there is nothing to sample")
        if self.checked.proposals:
            from mhdsl.derivation.reach import require_reach

            require_reach(self.checked)

    @property
    def notes(self) -> tuple[str, ...]:
        dataset = self.checked.dataset
        names = [summed.sites[0].variable.name for summed in self.joint.summed]
        summed = (f"`{name}` is summed out; its draws are recovered when asked for." for name in names)
        return tuple(dict.fromkeys([*(dataset.notes if dataset else ()), *self.checked.notes, *summed]))

    @property
    def has_mixture(self) -> bool:
        distributions = (
            distribution for site in self.checked.sites for distribution in site.distribution.nested()
        )
        return bool(self.joint.summed) or any(
            isinstance(distribution, Mixture)
            and not self.checked.evaluator.is_fixed(distribution.dependencies)
            for distribution in distributions
        )

    def blocks_of_draws(self, count: int) -> Iterator[slice]:
        evaluator = self.joint.evaluator
        largest = max((int(np.prod(evaluator.shape(array))) for array in evaluator.shapes), default=1)
        step = max(1, NUMBERS_AT_A_TIME // max(largest, 1))
        return (slice(start, min(start + step, count)) for start in range(0, max(count, 1), step))

    def with_coordinates(self, parameters: Mapping[Symbol, Floats], count: int) -> dict[Symbol, Floats]:
        coordinates = self.outline.coordinates
        numbers = {DRAW: np.arange(float(count))}  # they tell the count, even when nothing is sampled
        return coordinates.arrays(coordinates.positions(parameters, count)) | dict(parameters) | numbers

    def at_position(self, position: Floats) -> Evaluator:
        """Knows every variable at one position."""
        return self.joint.evaluator.branch(1, self.outline.coordinates.arrays(position[None]))

    def constrain(self, position: Floats) -> dict[str, Any]:
        evaluator = self.at_position(position)
        variables = {block.site.variable.name: block.site.variable.symbol for block in self.joint.blocks}
        return {name: evaluator.array(symbol)[0] for name, symbol in variables.items()}

    def unconstrain(self, values: Mapping[str, Any], others: Mapping[str, Any] | None = None) -> Floats:
        """`others` stands in for the parameters that have no value."""
        variables = {block.site.variable.name: block.site.variable for block in self.joint.blocks}
        for name in values.keys() - variables.keys():
            hint = did_you_mean(name, variables) or f"the sampled parameters are {', '.join(variables)}"
            raise Error(f"`{name}` is not a sampled parameter", hint=hint)
        given = {}
        for name, variable in variables.items():
            if name not in values and others is None:
                raise Error(f"no value is given for `{name}`")
            value = values[name] if name in values or others is None else others[name]
            given[variable.symbol] = _as_array(name, value, self.checked.evaluator.shape(variable.symbol))[
                None
            ]
        coordinates = self.outline.coordinates
        position: Floats = coordinates.positions(given, 1)[0]
        back = self.at_position(position)
        for block, columns in coordinates.slices.items():
            name, symbol = block.site.variable.name, block.site.variable.symbol
            grid = back.grid(block.site.element_rows).for_draws(1)
            wanted = coordinates.knowing(given, 1).at(block.site.element, grid)
            grid = back.grid(block.site.element_rows).for_draws(1)
            low, high = (back.at(end, grid) for end in block.site.support)
            valid = np.isfinite(position[columns]).all() and np.all((low <= wanted) & (wanted <= high))
            valid &= not (block.integer and (position[columns] % 1).any())
            if name in values and not (
                valid and np.allclose(back.at(block.site.element, grid), wanted, 1e-6, 1e-8)
            ):
                shown = np.array2string(given[symbol][0], threshold=8, separator=", ")
                raise Error(f"`{name}` = {shown} is not inside its support", block.site.span)
        return position


def _as_array(name: str, value: Any, shape: tuple[int, ...]) -> Floats:
    try:
        return np.array(np.broadcast_to(np.asarray(value, float), shape))
    except (TypeError, ValueError):
        wanted = f"numbers of shape {shape}" if shape else "a number"
        raise Error(f"the value of `{name}` must be {wanted}") from None
