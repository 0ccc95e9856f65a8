"""The groups that `by=` names, and the group of each observation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mhdsl.analysis.outline import quantity_of
from mhdsl.errors import DataError, counted
from mhdsl.questions.expressions import with_expressions
from mhdsl.results.naming import axis_labels, listed
from mhdsl.results.posterior import Axis, Quantity
from mhdsl.sampling.target import Indices
from mhdsl.workflow.bound import BoundModel

BY_WHAT = "give a column of the data, a size such as `J`, or in Python a list with a label for each row"


class Grouping(NamedTuple):
    axis: Axis  # of the rows that it divides
    numbers: Indices  # of each row's group, from 0; -1 for a row that has none
    labels: Sequence[str]

    def of_elements(self, responses: Sequence[Quantity]) -> dict[str, Indices]:
        """In the shape of each response that has these rows. Any other response is never left out."""
        axes = [(q, place, axis) for q in responses for place, axis in enumerate(q.axes)]
        alike = [(q, place, axis) for q, place, axis in axes if axis.length == self.axis.length]
        named = [(q, place, axis) for q, place, axis in alike if axis.name == self.axis.name]
        found: dict[str, Indices] = {}
        for quantity, place, _ in named or alike:
            along = self.numbers.reshape(-1, *[1] * (len(quantity.axes) - place - 1))
            found.setdefault(quantity.name, np.broadcast_to(along, quantity.shape))
        if not found:
            names, rows = listed([quantity.name for quantity in responses]), counted(self.axis.length, "row")
            hint = "index it by the rows' own groups, as in `school[class]`"
            raise DataError(f"`by` has {rows}, which do not match {names}", hint=hint)
        return found


def grouping(model: BoundModel, by: str | Sequence[Any]) -> Grouping:
    dataset = model.require_data()
    if not isinstance(by, str):
        return _of_labels(by)
    if by in dataset.sizes:
        axis = Axis(dataset.sizes[by], by, dataset.labels.get(by))
        return Grouping(axis, np.arange(axis.length), list(map(str, axis_labels(axis))))
    if by in dataset.values:
        variable, checked, values = model.checked.variables[by], model.checked, dataset.values[by]
    else:
        longer, name = with_expressions(model, by)
        variable, checked = longer.checked.variables[name], longer.checked
        if not checked.evaluator.is_fixed(variable.symbol):
            raise DataError(f"`{by}` depends on parameters, so it cannot divide the rows", hint=BY_WHAT)
        values = checked.evaluator.array(variable.symbol)
    column = quantity_of(variable, checked, "observed", False, {})
    if len(column.axes) != 1:
        raise DataError(f"`{by}` is not a column, so it cannot divide the rows", hint=BY_WHAT)
    distinct = np.unique(values[~np.isnan(values)])
    labels = [f"{x:.15g}" if isinstance(x, float) else str(x) for x in column.labelled(distinct).tolist()]
    return Grouping(column.axes[0], np.where(np.isnan(values), -1, np.searchsorted(distinct, values)), labels)


def _of_labels(labels: Sequence[Any]) -> Grouping:
    column = np.asarray(labels, object)
    if column.ndim != 1:
        raise DataError("`by` does not name any groups", hint=BY_WHAT)
    texts = ["" if label is None or label != label else str(label) for label in column]  # NaN is missing too
    numbers = {text: number for number, text in enumerate(dict.fromkeys(filter(None, texts)))}
    return Grouping(
        Axis(len(texts)), np.array([numbers.get(text, -1) for text in texts], np.intp), list(numbers)
    )
