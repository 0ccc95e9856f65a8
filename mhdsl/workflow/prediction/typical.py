"""Prediction for a typical group: the effects of some groupings are at the centre of their prior."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from mhdsl.data.dataset import Dataset
from mhdsl.errors import DataError, Error, did_you_mean
from mhdsl.model.checked import CheckedModel, Variable
from mhdsl.results.naming import listed, unused_name
from mhdsl.workflow.prediction.layout import Layout


def group_sizes(model: CheckedModel, typical: str | Sequence[str]) -> set[str]:
    """The sizes that count the groups. Each is named by a grouping column, or by itself."""
    sizes = {name: variable.labelled for name, variable in model.variables.items() if variable.labelled}
    sizes = {name: size for name, size in sizes.items() if model.variables[name].role != "expression"}
    known = sizes | {size: size for size in sizes.values()}
    names = typical if isinstance(typical, list | tuple) else [typical]
    for name in names:
        if not isinstance(name, str) or name not in known:
            hint = f"the model has {listed(list(sizes))}" if sizes else "declare one as `county[N] in J`"
            message = f"`typical` names a grouping column, and `{name}` is not one"
            raise Error(message, hint=did_you_mean(str(name), sizes) or hint)
    return {known[str(name)] for name in names}


def effects_along(layout: Layout, sizes: Collection[str]) -> list[Variable]:
    """The parameters that have an element for each group."""
    priors = dict.fromkeys(site.variable for site in layout.model.priors if site.variable.role != "data")
    along = {variable: layout.sizes(*variable.shape).intersection(sizes) for variable in priors}
    for size in sorted(set(sizes).difference(*along.values())):
        raise Error(f"no parameter has an element for each of `{size}`, so no group of it is typical")
    return [variable for variable in priors if along[variable]]


def grouping_columns(model: CheckedModel, sizes: Collection[str]) -> list[str]:
    return [name for name, v in model.variables.items() if v.labelled in sizes and v.role != "expression"]


def with_typical_groups(model: CheckedModel, dataset: Dataset, sizes: Collection[str]) -> Dataset:
    """A grouping column that is empty gets a new group, whose own data is the average of the others'."""
    for size in sorted(sizes):
        empty = [name for name in grouping_columns(model, [size]) if np.isnan(dataset.values[name]).all()]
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
        labels = {
            s: (*own, unused_name("typical", set(map(str, own)))) if s == size else own
            for s, own in dataset.labels.items()
        }
        dataset = replace(
            dataset, values=values, sizes=dataset.sizes | {size: count}, labels=labels, notes=tuple(notes)
        )
    return dataset
