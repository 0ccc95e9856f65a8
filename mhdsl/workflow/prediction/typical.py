"""Prediction for a typical group: the effects of some groupings are at the centre of their prior."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mhdsl.data.dataset import Dataset
from mhdsl.errors import DataError, Error, did_you_mean
from mhdsl.model.checked import CheckedModel, Variable
from mhdsl.results.naming import listed, unused_name
from mhdsl.workflow.generative import ancestors
from mhdsl.workflow.prediction.layout import Layout


def typical_columns(model: CheckedModel, typical: str | Sequence[str]) -> dict[str, str]:
    """The grouping columns that are named, each with the size that counts its groups."""
    grouping = {name: v for name, v in model.variables.items() if v.labelled and v.role != "expression"}
    names = typical if isinstance(typical, list | tuple) else [typical]
    for name in names:
        if not isinstance(name, str) or name not in grouping:
            hint = f"the model has {listed([*grouping])}" if grouping else "declare one as `g[N] in J`"
            message = f"`typical` names a grouping column, and `{name}` is not one"
            raise Error(message, hint=did_you_mean(str(name), grouping) or hint)
    chosen = [grouping[str(name)] for name in names]
    read = ancestors(model, (site.distribution.dependencies for site in model.sites)) if chosen else set()
    for one, other in itertools.product(chosen, grouping.values()):
        is_alike = (one.labelled, one.shape) == (other.labelled, other.shape)
        if is_alike and other not in chosen and other.symbol in read:
            message = f"`{one.name}` shares its groups with `{other.name}`, which would become typical too"
            raise Error(message, hint=f"name both, or give `{one.name}` a new label")
    return {variable.name: str(variable.labelled) for variable in chosen}


def effects_along(layout: Layout, model: CheckedModel, sizes: Collection[str]) -> list[Variable]:
    """The parameters that have an element for each group, and the coefficients of a function for each."""
    priors = dict.fromkeys(site.variable for site in model.priors if site.variable.role != "data")
    shapes = {variable: layout.model.variables[model.known_as(variable.name)].shape for variable in priors}
    along = {variable: layout.sizes(*shapes[variable]).intersection(sizes) for variable in priors}
    for size in sorted(set(sizes).difference(*along.values())):
        raise Error(f"no parameter has an element for each of `{size}`, so no group of it is typical")
    return [variable for variable in priors if along[variable]]


def with_typical_groups(model: CheckedModel, dataset: Dataset, columns: Mapping[str, str]) -> Dataset:
    """A grouping column that is empty gets a new group, whose own data is the average of the others'."""
    for size in dict.fromkeys(columns.values()):
        empty = [name for name in columns if columns[name] == size and np.isnan(dataset.values[name]).all()]
        if not empty:
            continue
        if size not in dataset.sizes:
            raise DataError(
                f"the data has no `{empty[0]}`", hint="give that column; any of its values will do"
            )
        count, notes = dataset.sizes[size] + 1, list(dataset.notes)
        values = dataset.values | {name: np.full_like(dataset.values[name], count) for name in empty}
        for name in values:
            variable = model.variables[name]
            axes = [axis for axis, length in enumerate(variable.shape) if str(length) == size]
            if name == size:
                values[name] = np.array(float(count))
            elif axes and (variable.labelled or len(axes) > 1 or count == 1):
                hint = f"give the column `{empty[0]}`, with `{name}` beside it"
                raise DataError(f"a typical group has no `{name}`", variable.span, hint)
            elif axes:
                average = np.nanmean(values[name], axes[0], keepdims=True)
                values[name] = np.concatenate([values[name], average], axes[0])
                notes.append(f"The typical `{empty[0]}` has the average `{name}` of the others.")
        labels = dict(dataset.labels)
        if size in labels:
            labels[size] += (unused_name("typical", set(map(str, labels[size]))),)
        dataset = replace(
            dataset, values=values, sizes=dataset.sizes | {size: count}, labels=labels, notes=tuple(notes)
        )
    return dataset
