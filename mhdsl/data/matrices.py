"""Labels that arrays carry: a matrix's headers label its last size, and a series is paired by its index."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set

from mhdsl.data.columns import Column, Floats, some
from mhdsl.data.dataset import Label
from mhdsl.data.dates import readings_of
from mhdsl.data.lookup import Offer, first_size
from mhdsl.errors import DataError
from mhdsl.syntax import tree

Labels = Mapping[str, tuple[Label, ...]]


def has_named_columns(offer: Offer) -> bool:
    """A frame made from a bare array numbers its columns from 0, which names nothing."""
    headers = [column.header for column in offer.columns]
    is_numbered = headers == [str(position) for position in range(len(headers))]
    return offer.is_matrix and not is_numbered and len(set(headers)) == len(headers)


def _as_listed(header: str, labels: Set[Label]) -> str:
    """A header that is a date goes by the spelling that the date has among the labels."""
    matches = [date.label for date in readings_of(header) if date.label in labels] if labels else []
    return matches[0] if len(matches) == 1 and header not in labels else header


class ColumnLabels:
    def __init__(self, of_groups: Labels, fitted: Labels) -> None:
        self.of_groups, self.fitted = of_groups, fitted
        self._headers: dict[str, tuple[Label, ...] | None] = {}  # None where two matrices disagree

    def found(self) -> dict[str, tuple[Label, ...]]:
        return {size: headers for size, headers in self._headers.items() if headers}

    def arrange(self, declaration: tree.Data, offer: Offer) -> Sequence[Column]:
        """The columns, in the order of any labels that their size already has."""
        size = declaration.shape[-1] if declaration.shape else None
        if not isinstance(size, tree.Name) or not has_named_columns(offer):
            return offer.columns
        is_frame = not isinstance(declaration.columns, tree.List)  # a list states its own order
        required = self.of_groups.get(size.name) or (is_frame and self.fitted.get(size.name))
        listed = set(required or ())
        by_header = {_as_listed(column.header, listed): column for column in offer.columns}
        known = required or self._headers.setdefault(size.name, tuple(by_header))
        order = [str(label) for label in known or ()]
        if set(order) == set(by_header) and len(order) == len(offer.columns) and (required or is_frame):
            return [by_header[header] for header in order]
        if required:
            raise DataError(
                f"the columns of `{declaration.name.name}` are {some(list(by_header))}, "
                f"but the labels of `{size.name}` are {some(order)}",
                declaration.span,
                "give it one column for each label, named after it",
            )
        if order != list(by_header):
            self._headers[size.name] = None
        return offer.columns


def pair_by_index(
    offered: Sequence[tuple[tree.Data, Offer]], values: dict[str, Floats], labels: Labels
) -> None:
    """Put series of one size in one order, where their indexes hold the same labels in different orders."""
    by_size: dict[str, list[tuple[tree.Data, Column | None]]] = {}
    for declaration, offer in offered:
        if (size := first_size(declaration)) and not declaration.by:
            by_size.setdefault(size, []).append((declaration, offer.index))
    for size, arrays in by_size.items():
        indexes = {item.name.name: index.cells.tolist() for item, index in arrays if index}
        first = next(iter(indexes), "")
        order = list(labels.get(size, ())) or indexes.get(first, [])
        for name, own in indexes.items():
            if own == order or not len(own) == len(set(own)) == len(order) or set(own) != set(order):
                continue
            if size not in labels and (len(indexes) < len(arrays) or not isinstance(own[0], str)):
                raise DataError(
                    f"`{first}` and `{name}` have the same index in different orders",
                    hint=f"to pair by it, give `{name}.loc[{first}.index]`; by position, `list({name})`",
                )
            position = {label: place for place, label in enumerate(own)}
            values[name] = values[name][[position[label] for label in order]]
