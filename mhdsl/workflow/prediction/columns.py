"""The data that predictions are shown beside, as the user would know it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.analysis.outline import quantity_of
from mhdsl.data.dates import as_dates
from mhdsl.data.unread import Unread
from mhdsl.model.checked import CheckedModel, Variable
from mhdsl.results.tidy import Column
from mhdsl.syntax import tree
from mhdsl.syntax.walk import nodes_in


def columns_of(
    model: CheckedModel, statements: Sequence[tree.Statement], unread: Iterable[Unread]
) -> Iterator[Column]:
    """Labels for positions, and dates for days. A group's own data also goes with each row of that group."""
    dataset = model.dataset
    assert dataset is not None
    variables = [model.variables[name] for name, values in dataset.values.items() if values.ndim]
    quantities = {v: quantity_of(v, model, "observed", False, {}) for v in variables}
    others = tuple(s for s in statements if not isinstance(s, tree.Jump | tree.Data))
    predictors = {node.name for node in nodes_in(others) if isinstance(node, tree.Name)}

    def shown(variable: Variable, values: NDArray[np.float64]) -> NDArray[Any]:
        return as_dates(values) if variable.name in dataset.dates else quantities[variable].labelled(values)

    for variable, quantity in quantities.items():
        values = dataset.values[variable.name]
        if np.isnan(values).all():
            continue
        yield Column(variable.name, quantity.axes, shown(variable, values), None, variable.name in predictors)
        keys = [key for key in variables if [key.labelled] == list(map(str, variable.shape))]
        if len(keys) == 1:
            groups = np.nan_to_num(dataset.values[keys[0].name], nan=len(values) + 1).astype(np.intp)
            joined = np.append(values, np.nan)[groups - 1]
            yield Column(
                variable.name,
                quantities[keys[0]].axes,
                shown(variable, joined),
                None,
                variable.name in predictors,
            )
    for header, beside, values, written in unread:
        yield Column(header, quantities[model.variables[beside]].axes[:1], values, written)
