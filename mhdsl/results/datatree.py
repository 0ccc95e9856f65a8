"""A fit in ArviZ's schema, with a record of everything else that `load_fit` needs."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.errors import Error
from mhdsl.results import extras
from mhdsl.results.inference import Inference
from mhdsl.results.naming import unused_name
from mhdsl.results.netcdf import ROOT, Group, Variables, encode
from mhdsl.results.posterior import Axis, Quantity
from mhdsl.results.schema import FORMAT, RUN_FIELDS, SAMPLE_DIMENSIONS, checksum, stored_names, stored_values
from mhdsl.results.writing import write_bytes

if TYPE_CHECKING:
    import xarray

LIBRARIES = ("mhdsl", "numpy", "scipy", "sympy", "numba")


class _Groups:
    """Variables by group. A dimension's name means the same labels in every group."""

    def __init__(self, fit: Inference, kept: Sequence[Quantity]) -> None:
        dataset = fit.posterior.inputs().dataset
        arrays = dict.fromkeys(name for name in dataset.values if name not in dataset.sizes)
        self.names = stored_names(
            dict.fromkeys([*fit.posterior.quantities, *arrays, *(q.name for q in kept)])
        )
        self._dimensions: dict[str, Axis | None] = dict.fromkeys([*SAMPLE_DIMENSIONS, *self.names.values()])
        self.groups: dict[str, Variables] = {}

    def add(self, group: str, name: str, values: NDArray[Any], axes: Sequence[Axis] = ()) -> None:
        """`values` has these axes, perhaps after those of chains and draws."""
        stored = self.names.get(name, name) if group != "sample_stats" else name
        coordinates: dict[str, Any] = {}
        if values.ndim > len(axes):
            coordinates = {"chain": np.arange(len(values)), "draw": np.arange(values.shape[1])}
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


def write_netcdf(fit: Inference, path: Path, keep: Sequence[str] | None) -> None:
    """The draws reach the disk before the rest is computed: beside an older file, so that it stays whole."""
    fit.kept(keep)  # a mistake there must write nothing
    first = path.with_name(f"{path.name}.draws") if path.exists() else path
    with suppress(Error, OSError):  # the whole file would fail too, and say why
        if first != path:
            first.touch(0o600)  # the older one may be private
        write_bytes(first, encode(_bare_contents(fit)))
    whole = encode(contents(fit, keep))
    try:
        write_bytes(path, whole)
    except Error:
        _remove_spare(first, path)
        raise
    _remove_spare(first, path)


def _remove_spare(first: Path, path: Path) -> None:
    """If the rest cannot be computed it stays, since nothing else then holds the draws."""
    if first != path:
        with suppress(OSError):
            first.unlink()


def contents(fit: Inference, keep: Sequence[str] | None) -> dict[str, Group]:
    """Each group of the file, by its title."""
    kept = fit.kept(keep)
    groups, record = _draws_and_data(fit, kept)
    for quantity in kept:
        if coordinate := extras.unconstrained(fit, quantity.name):
            record["scales"][quantity.name], values = coordinate
            own_axes = [Axis(length) for length in values.shape[2:]]
            axes = quantity.axes if values.shape[2:] == quantity.shape else own_axes
            groups.add("unconstrained_posterior", quantity.name, values, axes)
    with suppress(Error):  # a density that was written in Python has no priors
        for name, values in fit.posterior.log_priors(fit.run).items():
            groups.add("log_prior", name, values)
    record["are_vectors"] = _add_observations(groups, fit)
    record["bounding"] = {n: fit.posterior.bounding(n, fit.run).tolist() for n in record["are_vectors"]}
    page = fit.derivation
    record["derivation"] = {"text": str(page), "source": page.latex(), "blocks": page.latex_blocks()}
    return _with_attributes(fit, record, groups.groups)


def _bare_contents(fit: Inference) -> dict[str, Group]:
    """The parameters, the data and the verdict, from which a reopened fit can work out the rest."""
    groups, record = _draws_and_data(fit, fit.kept([]))
    for quantity in extras.observed_quantities(fit):
        observed = stored_values(quantity, fit.posterior.observed(quantity.name))
        groups.add("observed_data", quantity.name, observed, quantity.axes)
    return _with_attributes(fit, record, groups.groups)


def _draws_and_data(fit: Inference, kept: Sequence[Quantity]) -> tuple[_Groups, dict[str, Any]]:
    groups = _Groups(fit, kept)
    for quantity in kept:
        groups.add("posterior", quantity.name, fit[quantity.name], quantity.axes)
    for name, values in fit.run.statistics.items():
        groups.add("sample_stats", name, values)
    for quantity in extras.observed_quantities(fit):
        if (intervals := fit.posterior.censoring(quantity.name)) is not None:
            groups.add(
                "censoring", quantity.name, intervals, (*quantity.axes, Axis(2, "end", ("low", "high")))
            )
    record = _record(fit, kept) | {"inputs": _add_inputs(groups, fit), "stored_names": groups.names}
    return groups, record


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


def _add_observations(groups: _Groups, fit: Inference) -> dict[str, bool]:
    """ArviZ needs the data, its replicates and its likelihood on the same axes, so gaps go elsewhere.

    Returns whether the observations are vectors, for each response whose likelihood is stored.
    """
    responses, count = extras.observed_quantities(fit), fit.chains * fit.draws
    has_room = count * sum(quantity.size for quantity in responses) <= extras.MOST_VALUES
    replicates, are_vectors = extras.replicates(fit) if has_room else {}, {}
    for quantity in responses:
        name, observations = quantity.name, fit.posterior.observations(quantity.name)
        axes, observed = extras.axes_of_observations(quantity, observations), fit.posterior.observed(name)
        is_observation = np.zeros(quantity.shape, bool)
        is_observation.flat[observations.places] = True
        if not is_observation.all():
            groups.add("is_observation", name, is_observation, quantity.axes)
        copies = stored_values(quantity, replicates[name]) if name in replicates else None
        values, own_axes = stored_values(quantity, observed), quantity.axes
        if not (observations.are_vectors or is_observation.all()):
            groups.add("constant_data", name, observed, quantity.axes)
            values, own_axes = values[is_observation], tuple(axes)
            if copies is not None:
                gaps = extras.axes_of_some(
                    quantity.axes, np.flatnonzero(~is_observation), f"{name}_unobserved"
                )
                groups.add("predictions", name, _on(gaps, copies[:, :, ~is_observation]), gaps)
                copies = copies[:, :, is_observation]
        groups.add("observed_data", name, values, own_axes)
        if copies is not None:
            groups.add("posterior_predictive", name, copies, own_axes)
        with suppress(Error):  # some have no likelihood of their own, which `loo` explains
            if has_room and count * observations.cost <= extras.MOST_VALUES:
                terms = fit.posterior.log_likelihood(name, fit.run)
                groups.add("log_likelihood", name, _on(axes, terms), axes)
                are_vectors[name] = observations.are_vectors
    return are_vectors


def _on(axes: Sequence[Axis], draws: NDArray[Any]) -> NDArray[Any]:
    return draws.reshape(*draws.shape[:2], *(axis.length for axis in axes))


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


def _labels(axis: Axis) -> NDArray[Any]:
    labels = np.arange(1, axis.length + 1) if axis.labels is None else np.array(axis.labels)
    return labels.astype(str) if labels.dtype == object else labels  # ids beyond 64 bits


def _record(fit: Inference, kept: Sequence[Quantity]) -> dict[str, Any]:
    posterior, sizes = fit.posterior, fit.sizes
    run = {field: getattr(fit.run, field) for field in RUN_FIELDS}
    quantities = [*kept, *extras.observed_quantities(fit)]
    return {
        "quantities": [asdict(quantity) for quantity in quantities],
        "unsaved": {name: sizes[name] for name in sorted(sizes.keys() - {q.name for q in quantities})},
        "model_notes": posterior.notes,
        "missing_moments": dict(posterior.missing_moments()),
        "has_mixture": posterior.has_mixture(),
        "verdict": fit.verdict._asdict(),
        "scales": {},
        "run": {"chains": fit.chains, "draws": fit.draws, **run},
    }
