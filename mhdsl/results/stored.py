"""A posterior that answers from a saved fit, and goes back to the model only for what that lacks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.data.dataset import Dataset, Label
from mhdsl.results.diagnostics import as_columns
from mhdsl.results.netcdf import Arrays
from mhdsl.results.posterior import EVERY, Axis, Chosen, Inputs, Observations, Page, Posterior, Quantity
from mhdsl.results.schema import label_positions
from mhdsl.sampling.run import Run


@dataclass(frozen=True)
class StoredPage:
    text: str
    source: str
    blocks: Sequence[tuple[str, Sequence[str]]]

    def __repr__(self) -> str:
        return self.text

    def latex(self) -> str:
        return self.source

    def latex_blocks(self) -> Sequence[tuple[str, Sequence[str]]]:
        return [(heading, lines) for heading, lines in self.blocks]

    def _repr_html_(self) -> str:
        from mhdsl.results.mathml import typeset

        return typeset(self)


class StoredPosterior:
    def __init__(
        self,
        text: str,
        record: Mapping[str, Any],
        groups: Arrays,
        recompute: Callable[[Posterior], Posterior],
    ) -> None:
        """`recompute` gives a posterior that works everything out from this one's parameters."""
        self.text, self._recompute = text, recompute
        self.notes = tuple(record["model_notes"])
        self.quantities = {entry["name"]: _quantity(**entry) for entry in record["quantities"]}
        self._record, self._groups = record, groups
        self._is_bare = "derivation" not in record  # saving was cut short after the draws
        names = record["stored_names"]

        def group(title: str) -> dict[str, NDArray[Any]]:
            arrays = groups.get(title, {})
            return {name: arrays[names[name]] for name in self.quantities if names[name] in arrays}

        def responses(title: str) -> dict[str, NDArray[Any]]:
            stored = group(title)
            return {name: label_positions(self.quantities[name], stored[name]) for name in stored}

        # A response with gaps is whole only among the constants, where imputed data has its name too.
        self._values = responses("observed_data") | group("constant_data") | group("posterior")
        self._censoring = group("censoring")
        self._unconstrained = group("unconstrained_posterior")
        self._is_observation = group("is_observation")
        self._log_likelihoods, self._log_priors = group("log_likelihood"), group("log_prior")
        self._replicates, self._at_gaps = responses("posterior_predictive"), responses("predictions")
        self._samples = samples = (record["run"]["chains"], record["run"]["draws"])
        for name, quantity in self.quantities.items():
            expected = quantity.shape if quantity.role == "observed" else (*samples, *quantity.shape)
            if name not in self._values or self._values[name].shape != expected:
                raise ValueError(f"`{name}` is missing or has changed shape")

    @cached_property
    def recomputed(self) -> Posterior:
        return self._recompute(self)

    def draws(self, name: str, run: Run) -> NDArray[Any]:
        return self._values[name]

    def observed(self, name: str) -> NDArray[Any]:
        return self._values[name]

    def censoring(self, name: str) -> NDArray[Any] | None:
        return self._censoring.get(name)

    def inputs(self) -> Inputs:
        entry, names = self._record["inputs"], self._record["stored_names"]
        arrays = {names[name]: values for name, values in self._values.items()}
        arrays |= self._groups.get("constant_data", {})
        sizes = entry["sizes"]
        values = {name: sizes[name] if name in sizes else arrays[names[name]] for name in entry["axes"]}
        floats = {name: np.asarray(array, float) for name, array in values.items()}
        axes = {name: _axes(listed) for name, listed in entry["axes"].items()}
        return Inputs(Dataset.from_record(floats, entry), axes)

    def observations(self, name: str) -> Observations:
        size = self.quantities[name].size
        if name in self._record.get("are_vectors", ()):
            places = np.flatnonzero(self._is_observation.get(name, np.ones(size)))
            return Observations(places, self._record["are_vectors"][name], size)
        present = np.flatnonzero(~np.isnan(self._values[name]))  # format 1 has no more than their number
        if name in self._log_likelihoods and as_columns(self._log_likelihoods[name]).shape[2] == len(present):
            return Observations(present, False, size)
        return self.recomputed.observations(name)

    def log_likelihood(self, name: str, run: Run, chosen: Chosen = EVERY) -> NDArray[Any]:
        if name in self._log_likelihoods:
            terms = as_columns(self._log_likelihoods[name])
            if terms.shape[2] == len(self.observations(name).places):  # format 1 has one for a whole vector
                return terms[:, chosen]
        return self.recomputed.log_likelihood(name, run, chosen)

    def bounding(self, name: str, run: Run) -> NDArray[np.intp]:
        if name in self._record.get("bounding", ()):
            return np.array(self._record["bounding"][name], np.intp)
        return self.recomputed.bounding(name, run)

    def log_priors(self, run: Run) -> Mapping[str, NDArray[Any]]:
        return self._log_priors or self.recomputed.log_priors(run)

    def predict(self, run: Run, seed: int | None, chosen: Chosen = EVERY) -> Mapping[str, NDArray[Any]]:
        stored = self._replicates
        if not stored or any(values.shape[:2] != self._samples for values in stored.values()):
            return self.recomputed.predict(run, seed, chosen)  # format 1 may have them for a few draws only
        found = {name: values[:, chosen] for name, values in stored.items()}
        for name, at_gaps in self._at_gaps.items():
            is_observation = self._is_observation[name]
            whole = np.empty((*found[name].shape[:2], *is_observation.shape))
            whole[:, :, is_observation] = as_columns(found[name])
            whole[:, :, ~is_observation] = as_columns(at_gaps[:, chosen])
            found[name] = whole
        return found

    def coordinate_names(self) -> tuple[str, ...]:
        return ()

    def unconstrained(self, name: str, run: Run) -> tuple[str, NDArray[Any]]:
        if name in self._unconstrained:
            return self._record["scales"][name], self._unconstrained[name]
        return self.recomputed.unconstrained(name, run) if self._is_bare else (name, self._values[name])

    def missing_moments(self) -> Mapping[str, int]:
        return dict(self._record["missing_moments"])

    def impropriety(self) -> str | None:
        return None  # the saved verdict has it

    def has_mixture(self) -> bool:
        return bool(self._record["has_mixture"])

    def derivation(self, run: Run) -> Page:
        return self.recomputed.derivation(run) if self._is_bare else StoredPage(**self._record["derivation"])


def _quantity(
    axes: Sequence[Mapping[str, Any]],
    labels: Sequence[Label] | None = None,
    definitions: Sequence[Sequence[str]] = (),
    **rest: Any,
) -> Quantity:
    pairs = tuple((name, text) for name, text in definitions)
    return Quantity(
        axes=_axes(axes), labels=None if labels is None else tuple(labels), definitions=pairs, **rest
    )


def _axes(axes: Sequence[Mapping[str, Any]]) -> tuple[Axis, ...]:
    return tuple(
        Axis(axis["length"], axis["name"], None if axis["labels"] is None else tuple(axis["labels"]))
        for axis in axes
    )
