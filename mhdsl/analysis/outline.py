"""The quantities of a model, as a fit names and shapes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sympy import Symbol, oo

from mhdsl.analysis.angles import periods
from mhdsl.model.checked import RECORDED, CheckedModel, Variable
from mhdsl.model.distributions import Mixture
from mhdsl.passes.blocks import Block
from mhdsl.passes.coordinates import Coordinates
from mhdsl.passes.joint import Joint
from mhdsl.results.naming import element_name, unused_name
from mhdsl.results.posterior import Axis, Quantity, Role
from mhdsl.sampling.target import Floats

# Small named expressions are compiled with the density, up to these totals, and the others when asked for.
MOST_COMPILED_ELEMENTS, MOST_COMPILED_ARRAYS = 100, 8


class Outline:
    def __init__(self, joint: Joint) -> None:
        """`joint` has been summed out."""
        self.joint, self.model = joint, joint.model
        self.coordinates = Coordinates(joint)
        self.noise = 0  # standard normals that draw what is integrated out
        self.quantities: dict[str, Quantity] = {}
        self.variables: dict[str, Variable] = {}
        self._periods = periods(self.model)
        # What the compiled code gives: an array, and the flat places of its elements if not all are wanted.
        self.shown: dict[str, tuple[Symbol, Any]] = {}
        self.summed = summed = {summed.variable.symbol for summed in joint.summed}
        summed_role: Role = "summed out" if self.coordinates.size else "parameter"
        for variable in sorted(self.model.variables.values(), key=lambda variable: variable.span.start):
            if variable.role == "parameter" and variable.symbol not in summed:
                self._add_parameter(variable)
            elif variable.role in ("parameter", "expression"):
                self._add(variable, summed_role if variable.symbol in summed else "expression")
        for site in self.model.likelihoods:
            if site.variable.name not in self.quantities or site.variable.role == "expression":
                self._add(site.variable, "observed", site.distribution.discrete)
            elif site.variable.role == "parameter":  # a vector that has gaps
                name, whole = site.variable.name + RECORDED, self.quantities[site.variable.name]
                self.quantities[name] = replace(whole, name=name, role="observed")
                self.variables[name] = site.variable
        self._compile_small_expressions()

    def sampled_as(self, joint: Joint, noise: int) -> Outline:
        """The same quantities, from fewer coordinates."""
        outline = copy(self)
        outline.joint, outline.coordinates, outline.noise = joint, Coordinates(joint), noise
        if joint.deferred:
            waiting = {
                name
                for name, (array, _) in self.shown.items()
                if joint.ancestors([array]) & {*joint.deferred}
            }
            outline.shown = {name: shown for name, shown in self.shown.items() if name not in waiting}
            outline.quantities = self.quantities | {
                effect.name: replace(self.quantities[effect.name], role="summed out")
                for effect in joint.deferred
            }
        return outline

    def _add(self, variable: Variable, role: Role, integer: bool | None = None) -> Quantity:
        integer = bool(variable.symbol.is_integer) and role != "expression" if integer is None else integer
        self.variables[variable.name] = variable
        quantity = quantity_of(variable, self.model, role, integer, self._periods)
        is_constant = role == "expression" and self.model.evaluator.is_fixed(variable.symbol)
        self.quantities[variable.name] = replace(quantity, is_incidental=True) if is_constant else quantity
        return self.quantities[variable.name]

    def _add_parameter(self, variable: Variable) -> None:
        dataset, name = self.model.dataset, variable.name
        if dataset is None or name not in dataset.values or not variable.shape:
            self._add(variable, "parameter")
            self.shown[name] = variable.symbol, None
            return
        # Only the gaps in data are sampled, and they may be a few among millions.
        whole = self._add(variable, "expression")
        places = np.flatnonzero(np.isnan(dataset.values[name]))
        labels = tuple(element_name(whole, int(place))[len(name) + 1 : -1] for place in places)
        own = unused_name(f"{name}_imputed", self.model.variables)
        axis, integer = Axis(len(places), None, labels), bool(variable.symbol.is_integer)
        self.quantities[own] = Quantity(own, "parameter", (axis,), integer, whole.period)
        self.variables[own], self.shown[own] = variable, (variable.symbol, places)

    def _compile_small_expressions(self) -> None:
        room, left = MOST_COMPILED_ELEMENTS, MOST_COMPILED_ARRAYS
        latest_first = list(self.quantities.values())[::-1]
        for quantity in sorted(latest_first, key=lambda q: bool(q.axes)):  # every summary shows the scalars
            name, variable = quantity.name, self.variables[quantity.name]
            if left and quantity.role == variable.role == "expression" and 0 < quantity.size <= room:
                inputs = self.joint.ancestors([variable.symbol])
                if not self.joint.evaluator.is_fixed(variable.symbol) and inputs.isdisjoint(self.summed):
                    self.shown[name] = variable.symbol, None
                    room, left = room - quantity.size, left - 1 if quantity.axes else left

    @property
    def has_mixture(self) -> bool:
        parts = (part for site in self.model.sites for part in site.distribution.nested())
        mixtures = (part.dependencies for part in parts if isinstance(part, Mixture))
        return bool(self.summed) or not all(map(self.model.evaluator.is_fixed, mixtures))

    def parameters(self, shown: Mapping[str, Floats], count: int) -> dict[Symbol, Floats]:
        """The whole array of each sampled parameter, from `count` rows of what the compiled code gives."""
        arrays, evaluator = {}, self.model.evaluator
        for name, (array, places) in self.shown.items():
            if self.quantities[name].role == "parameter" and name in shown:
                flat = shown[name]
                if places is not None:
                    flat = evaluator.branch(1).array(array).reshape(1, -1).repeat(count, 0)
                    flat[:, places] = shown[name]
                arrays[array] = flat.reshape(count, *evaluator.shape(array))
        return arrays

    @staticmethod
    def scale_name(blocks: Sequence[Block]) -> str:
        """`log tau` where that says it all, and otherwise the coordinate's name in the derivation."""
        first = blocks[0]
        simple = len(blocks) == 1 and first.transform and first.site.support in ((0, oo), (0, 1))
        if simple and first.transform and first.transform.name in ("log", "logit", "probit", "cloglog"):
            return f"{first.transform.name} {first.site.variable.name}"
        return next(str(b.coordinate.name) for b in blocks if b.coordinate != b.site.variable.symbol)

    def coordinate_names(self) -> tuple[str, ...]:
        names = []
        for block, places in self.coordinates.places.items():
            variable = block.site.variable
            quantity = replace(self.quantities[variable.name], axes=axes_of(variable, self.model))
            names += [element_name(quantity, place) for place in places.tolist()]
        return tuple(names)


def notes_on(joint: Joint) -> tuple[str, ...]:
    """What a run should say of the model and its data."""
    model, names = joint.model, [summed.variable.name for summed in joint.summed]
    summed = (f"`{name}` is summed out; its draws are recovered when asked for." for name in names)
    effects = (model.known_as(effect.name) for part in reversed(joint.integrated) for effect in part.effects)
    integrated = (f"`{name}` is integrated out; its draws are recovered from the others." for name in effects)
    own = model.dataset.notes if model.dataset else ()
    return tuple(dict.fromkeys([*own, *model.notes, *summed, *integrated]))


def quantity_of(
    variable: Variable, model: CheckedModel, role: Role, integer: bool, periods: Mapping[Symbol, float]
) -> Quantity:
    labels = model.dataset.labels.get(variable.labelled or "") if model.dataset else None
    axes = axes_of(variable, model)
    return Quantity(
        variable.name, role, axes, integer, periods.get(variable.symbol), labels, variable.part_of
    )


def axes_of(variable: Variable, model: CheckedModel) -> tuple[Axis, ...]:
    labels = model.dataset.labels if model.dataset else {}
    names = [length.name if length.is_Symbol else None for length in variable.shape]
    lengths = [max(0, model.evaluator.integer(length)) for length in variable.shape]
    return tuple(Axis(n, name, labels.get(name or "")) for n, name in zip(lengths, names, strict=True))
