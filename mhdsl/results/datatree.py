"""A fit in ArviZ's schema, with a record of everything else that `load_fit` needs."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.errors import Error
from mhdsl.results import extras
from mhdsl.results.inference import Inference
from mhdsl.results.naming import unused_name
from mhdsl.results.netcdf import ROOT, Group, Variables
from mhdsl.results.posterior import Axis, Quantity
from mhdsl.results.schema import FORMAT, RUN_FIELDS, SAMPLE_DIMENSIONS, checksum, stored_names, stored_values

if TYPE_CHECKING:
    import xarray

LIBRARIES = ("mhdsl", "numpy", "scipy", "sympy", "numba")
MOST_DOUBLE_PRECISION_VALUES = 10_000_000  # a larger log likelihood is kept in single precision


class _Groups:
    """Variables by group. A dimension's name means the same labels in every group."""

    def __init__(self, fit: Inference) -> None:
        self._fit = fit
        dataset = fit.posterior.inputs().dataset
        arrays = dict.fromkeys(name for name in dataset.values if name not in dataset.sizes)
        self.names = stored_names({**fit.posterior.quantities, **arrays})
        self._dimensions: dict[str, Axis | None] = dict.fromkeys([*SAMPLE_DIMENSIONS, *self.names.values()])
        self.groups: dict[str, Variables] = {}

    def add(self, group: str, name: str, values: NDArray[Any], axes: Sequence[Axis] = ()) -> None:
        """`values` has these axes, perhaps after those of chains and draws."""
        stored = self.names.get(name, name) if group != "sample_stats" else name
        coordinates: dict[str, Any] = {}
        if values.ndim > len(axes):
            draws = extras.spread_draws(self._fit.draws, values.shape[1])
            coordinates = {"chain": np.arange(len(values)), "draw": draws}
        for place, axis in enumerate(axes):
            dimension = self._dimension(axis.name or f"{stored}_dim_{place}", axis, coordinates)
            coordinates[dimension] = _labels(axis)
        variables = self.groups.setdefault(group, {})
        variables |= {dimension: ((dimension,), labels) for dimension, labels in coordinates.items()}
        variables[stored] = tuple(coordinates), values

    def _dimension(self, wanted: str, axis: Axis, in_use: Iterable[str]) -> str:
        taken = {name for name, other in self._dimensions.items() if other != axis}
        name = unused_name(wanted, taken.union(in_use))
        self._dimensions[name] = axis
        return name


def to_datatree(fit: Inference, keep: Sequence[str] | None) -> xarray.DataTree:
    import xarray

    groups = contents(fit, keep).items()
    return xarray.DataTree.from_dict(
        {title: xarray.Dataset(variables, attrs=attributes) for title, (variables, attributes) in groups}
    )


def contents(fit: Inference, keep: Sequence[str] | None) -> dict[str, Group]:
    """Each group of the file, by its title."""
    groups, kept = _Groups(fit), fit.kept(keep)
    scales = {}
    for quantity in kept:
        groups.add("posterior", quantity.name, fit[quantity.name], quantity.axes)
        if coordinate := extras.unconstrained(fit, quantity.name):
            scales[quantity.name], values = coordinate
            own_axes = [Axis(length) for length in values.shape[2:]]
            axes = quantity.axes if values.shape[2:] == quantity.shape else own_axes
            groups.add("unconstrained_posterior", quantity.name, values, axes)
    for name, values in fit.run.statistics.items():
        groups.add("sample_stats", name, values)
    omissions = _add_observations(groups, fit)
    record = _record(fit, kept) | {
        "inputs": _add_inputs(groups, fit),
        "stored_names": groups.names,
        "scales": scales,
        "omitted_log_likelihoods": omissions,
    }
    return _with_attributes(fit, record, groups.groups)


def _with_attributes(
    fit: Inference, record: dict[str, Any], groups: dict[str, Variables]
) -> dict[str, Group]:
    from importlib import metadata

    versions = {library: metadata.version(library) for library in LIBRARIES}
    provenance = {"inference_library": "mhdsl", "inference_library_version": versions["mhdsl"]}
    root: dict[str, str | int] = {
        **provenance,
        "mhdsl_format": FORMAT,
        "model": fit.posterior.text,
        "seed": fit.seed if fit.seed.bit_length() < 64 else str(fit.seed),
        "versions": json.dumps(versions),
        "mhdsl_record": json.dumps(record, default=lambda x: x.item()),
    }
    arrays = {title: {name: values for name, (_, values) in group.items()} for title, group in groups.items()}
    root["mhdsl_checksum"] = checksum(root, arrays)
    return {ROOT: Group({}, root)} | {title: Group(group, provenance) for title, group in groups.items()}


def _add_observations(groups: _Groups, fit: Inference) -> dict[str, tuple[str, str | None]]:
    """Returns, for each log likelihood that was left out, the reason and its hint."""
    omissions = {}
    replicates = extras.replicates(fit)
    for quantity in extras.observed_quantities(fit):
        name, observed = quantity.name, np.asarray(fit.posterior.observed(quantity.name))
        groups.add("observed_data", name, stored_values(quantity, observed), quantity.axes)
        if name in replicates:
            groups.add("posterior_predictive", name, stored_values(quantity, replicates[name]), quantity.axes)
        if (intervals := fit.posterior.censoring(name)) is not None:
            groups.add("censoring", name, intervals, (*quantity.axes, Axis(2, "end", ("low", "high"))))
        try:
            terms = extras.log_likelihood(fit, name)
        except Error as error:
            omissions[name] = (error.message, error.hint)
            continue
        axes = _likelihood_axes(quantity, observed, terms.shape[2])
        terms = terms.reshape(*terms.shape[:2], *(axis.length for axis in axes))
        precision = np.float32 if terms.size > MOST_DOUBLE_PRECISION_VALUES else np.float64
        groups.add("log_likelihood", name, terms.astype(precision, copy=False), axes)
    return omissions


def _add_inputs(groups: _Groups, fit: Inference) -> dict[str, Any]:
    """The data that is not among the observations. Returns what makes it a `Dataset` again."""
    inputs, observed = fit.posterior.inputs(), {quantity.name for quantity in extras.observed_quantities(fit)}
    dataset = inputs.dataset
    for name, values in dataset.values.items():
        if name not in observed and name not in dataset.sizes:
            groups.add("constant_data", name, values, inputs.axes[name])
    return {
        "axes": {name: [asdict(axis) for axis in axes] for name, axes in inputs.axes.items()},
        **dataset.record(),
    }


def _likelihood_axes(quantity: Quantity, observed: NDArray[Any], terms: int) -> Sequence[Axis]:
    """The data's own axes if there is a term for each element or row; else one axis of those observed."""
    if terms == quantity.size:
        return quantity.axes
    present = np.flatnonzero(~np.isnan(observed))
    if len(quantity.axes) == 1 and terms == len(present):
        labels = tuple(_labels(quantity.axes[0])[present].tolist())
        return [Axis(terms, f"{quantity.name}_observed", labels)]
    if len(quantity.axes) > 1 and terms == quantity.shape[0] and len(present) == quantity.size:
        return quantity.axes[:1]
    return [Axis(terms, f"{quantity.name}_observed")]


def _labels(axis: Axis) -> NDArray[Any]:
    labels = np.arange(1, axis.length + 1) if axis.labels is None else np.array(axis.labels)
    return labels.astype(str) if labels.dtype == object else labels  # ids beyond 64 bits


def _record(fit: Inference, kept: Sequence[Quantity]) -> dict[str, Any]:
    posterior, page = fit.posterior, fit.derivation
    run = {field: getattr(fit.run, field) for field in RUN_FIELDS}
    quantities = [*kept, *extras.observed_quantities(fit)]
    return {
        "quantities": [asdict(quantity) for quantity in quantities],
        "unsaved": sorted({*fit, *fit.unsaved} - {quantity.name for quantity in kept}),
        "model_notes": posterior.notes,
        "missing_moments": dict(posterior.missing_moments()),
        "has_mixture": posterior.has_mixture(),
        "verdict": fit.verdict._asdict(),
        "derivation": {"text": str(page), "source": page.latex(), "blocks": page.latex_blocks()},
        "run": {"chains": fit.chains, "draws": fit.draws, **run},
    }
