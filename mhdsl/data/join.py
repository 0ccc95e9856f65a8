"""`by`: one value for each group, from rows that name their group."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from mhdsl.data.columns import Floats, Integers, quote
from mhdsl.errors import DataError
from mhdsl.syntax import tree


def join(
    declaration: tree.Data,
    values: Floats,
    groups: Floats,
    labels: Sequence[object],
    describe: Callable[[float, int], str],
) -> tuple[Floats, Integers]:
    """Each group's value and its first row, or -1. `describe` shows a value and the row it is from.

    A value may be repeated for its group, or left empty after it has been given once.
    """
    rows = np.flatnonzero(~np.isnan(groups))
    group = groups[rows].astype(np.intp) - 1
    first_rows = np.full(len(labels), -1, dtype=np.intp)
    present, first = np.unique(group, return_index=True)
    first_rows[present] = rows[first]

    joined = np.full((len(labels), *values.shape[1:]), np.nan)
    given = values[rows]
    np.fmax.at(joined, group, given)
    conflicts = np.argwhere((joined[group] != given) & ~np.isnan(given))
    if len(conflicts):
        row, *rest = conflicts[0]
        cells = given[:, *rest]
        other = np.argmax((group == group[row]) & (cells == joined[group[row], *rest]))
        earlier, later = (describe(cells[i], rows[i]) for i in sorted((row, other)))
        assert declaration.by is not None
        raise DataError(
            f"`{declaration.name.name}` has two values for {declaration.by.name} "
            f"{quote(labels[group[row]])}: {earlier} and {later}",
            declaration.span,
            "correct one or, if it varies within a group, declare it for each row and without `by`",
        )
    return joined, first_rows
