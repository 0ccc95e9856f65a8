"""Fitting again without some observations, whose probability given the rest is a ratio of two evidences."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import sympy
from numpy.typing import NDArray

from mhdsl.errors import Error
from mhdsl.functions.primitive import Less
from mhdsl.ir.indexed import Element
from mhdsl.model.build import elaborate, resolved
from mhdsl.model.checked import CheckedModel
from mhdsl.model.implied import with_implied_bounds
from mhdsl.questions.evidence import log_integral
from mhdsl.results.inference import Inference
from mhdsl.simulation.ancestral import at_first
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.sample import sample
from mhdsl.workflow.vectors import Vectors

LeftOut = Mapping[str, NDArray[np.bool_]]  # in the shape of each response; a vector goes by its first element


class Refitter:
    def __init__(self, model: BoundModel, fit: Inference) -> None:
        self.model, self.seed, self._whole = model, fit.seed, log_integral(model, fit).log

    def log_probability(self, left_out: LeftOut) -> float:
        model = _Without(self.model, left_out)
        fit = sample(model, seed=self.seed)
        if not fit.ok:
            raise Error(f"that run failed its diagnostics. {fit.problems[0]}")
        return self._whole - log_integral(model, fit).log


class _Without(BoundModel):
    """The data stays, so that `mean(y)` or `y[t - 1]` keeps its meaning, but those rows have no terms.

    Part of a vector has no term to take away, so it becomes a gap.
    """

    def __init__(self, whole: BoundModel, left_out: LeftOut) -> None:
        dataset, variables = whole.require_data(), whole.pipeline.outline.variables
        self._left_out: dict[str, NDArray[np.bool_]] = {}
        for response, mask in left_out.items():
            name = variables[response].name
            if (vectors := Vectors.of(whole.checked, name)) is None:
                self._left_out[name] = mask
                continue
            if name not in dataset.values:
                raise Error(f"`{name}` is computed with `=`, so a part of it cannot be left out")
            values = dataset.values[name].copy()
            is_gap = mask.flat[vectors.places if vectors.is_one else vectors.places[:, 0]]
            values.flat[vectors.places[is_gap]] = np.nan
            dataset = replace(dataset, values=dataset.values | {name: values})
        super().__init__(whole.source, whole.statements, dataset)

    def _cache_entry(self, purpose: str) -> None:
        """Its text and data are those of the whole model."""

    @cached_property
    def checked(self) -> CheckedModel:
        model = resolved(elaborate(self.source, self.statements, self.dataset, False, {}))
        for place, site in enumerate(model.sites):
            if site.observed and site.variable.name in self._left_out:
                kept = sympy.Dummy("kept", real=True)
                model.evaluator.values[kept] = np.asarray(~self._left_out[site.variable.name], float)
                is_kept = Less(0, at_first(site, Element(kept, *site.indices)))
                model.sites[place] = replace(site, rows=site.rows.where(is_kept))
        return with_implied_bounds(model)
