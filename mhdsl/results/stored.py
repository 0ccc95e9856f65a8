"""A posterior that answers from a saved fit, with no model behind it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.data.dataset import Dataset, Label
from mhdsl.errors import Error
from mhdsl.results.diagnostics import as_columns
from mhdsl.results.netcdf import Arrays
from mhdsl.results.posterior import Axis, Inputs, Quantity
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
    def __init__(self, text: str, record: Mapping[str, Any], groups: Arrays) -> None:
        self.text = text
        self.notes = tuple(record["model_notes"])
        self.quantities = {entry["name"]: _quantity(**entry) for entry in record["quantities"]}
        self._record, self._groups = record, groups
        names = record["stored_names"]

        def group(title: str) -> dict[str, NDArray[Any]]:
            arrays = groups.get(title, {})
            return {name: arrays[names[name]] for name in self.quantities if names[name] in arrays}

        def responses(title: str) -> dict[str, NDArray[Any]]:
            stored = group(title)
            return {name: label_positions(self.quantities[name], stored[name]) for name in stored}

        self._values = group("posterior") | responses("observed_data")
        self._censoring = group("censoring")
        self._unconstrained = group("unconstrained_posterior")
        self._log_likelihoods = group("log_likelihood")
        self._replicates = responses("posterior_predictive")
        samples = (record["run"]["chains"], record["run"]["draws"])
        for name, quantity in self.quantities.items():
            expected = quantity.shape if quantity.role == "observed" else (*samples, *quantity.shape)
            if name not in self._values or self._values[name].shape != expected:
                raise ValueError(f"`{name}` is missing or has changed shape")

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

    def log_likelihood(self, name: str, run: Run) -> NDArray[Any]:
        if name not in self._log_likelihoods:
            removed = (f"the file has no log likelihood for `{name}`", None)
            reason, hint = self._record["omitted_log_likelihoods"].get(name, removed)
            raise Error(reason, hint=hint)
        return as_columns(self._log_likelihoods[name])

    def predict(self, run: Run, seed: int | None) -> Mapping[str, NDArray[Any]]:
        return self._replicates

    def coordinate_names(self) -> tuple[str, ...]:
        return ()

    def unconstrained(self, name: str, run: Run) -> tuple[str, NDArray[Any]]:
        if name in self._unconstrained:
            return self._record["scales"][name], self._unconstrained[name]
        return name, self._values[name]

    def missing_moments(self) -> Mapping[str, int]:
        return dict(self._record["missing_moments"])

    def impropriety(self) -> str | None:
        return None  # the saved verdict has it

    def has_mixture(self) -> bool:
        return bool(self._record["has_mixture"])

    def derivation(self, run: Run) -> StoredPage:
        return StoredPage(**self._record["derivation"])


def _quantity(
    axes: Sequence[Mapping[str, Any]], labels: Sequence[Label] | None = None, **rest: Any
) -> Quantity:
    return Quantity(axes=_axes(axes), labels=None if labels is None else tuple(labels), **rest)


def _axes(axes: Sequence[Mapping[str, Any]]) -> tuple[Axis, ...]:
    return tuple(
        Axis(axis["length"], axis["name"], None if axis["labels"] is None else tuple(axis["labels"]))
        for axis in axes
    )
