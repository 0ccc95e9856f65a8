"""The groups that a model declares with `in` and `by`, and the position of every row in them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from mhdsl.data.columns import Column, Floats, quote, some
from mhdsl.data.dataset import Dataset, Label
from mhdsl.data.dates import Calendar, readings_of
from mhdsl.data.labels import LabelSet, as_label, read_labels, unite
from mhdsl.data.lookup import Offer
from mhdsl.data.numerals import numbers_of
from mhdsl.data.sizes import Sizes, names_in
from mhdsl.errors import DataError, ModelError, counted
from mhdsl.syntax import tree


@dataclass
class Group:
    size: tree.Node  # a Name or a Number
    first_column: str
    stated: tuple[Label, ...] | None = None
    columns: dict[Column, str] = field(default_factory=dict)  # each with the name it has in the model


def size_key(size: tree.Node) -> str:
    return size.name if isinstance(size, tree.Name) else size.span.text


def declared_groups(declarations: Sequence[tree.Data]) -> dict[str, Group]:
    groups: dict[str, Group] = {}
    by_name = {declaration.name.name: declaration for declaration in declarations}
    for name, declaration in by_name.items():
        if declaration.group is not None:
            list(names_in(declaration.group))  # refuses a number that cannot be a size
            group = groups.setdefault(size_key(declaration.group), Group(declaration.group, name))
            _state_labels(group, declaration)
    for name, declaration in by_name.items():
        if (by := declaration.by) is None:
            continue
        if not declaration.shape or isinstance(declaration.shape[0], tree.Chain):
            hint = f"write `data {name}[J] by {by.name}`"
            raise ModelError("`by` needs the number of groups as the first size", declaration.span, hint)
        size, key = declaration.shape[0], by_name.get(by.name)
        if key is not None and (key.group is None or size_key(key.group) != size_key(size)):
            message = f"`{name}` is joined by `{by.name}`, which is not declared `in {size_key(size)}`"
            raise ModelError(message, by.span, f"write `data {by.name}[N] in {size_key(size)}`")
        groups.setdefault(size_key(size), Group(size, by.name))
    return groups


def _state_labels(group: Group, declaration: tree.Data) -> None:
    if declaration.labels is None:
        return
    labels: dict[str, Label] = {}
    for node in declaration.labels:
        assert isinstance(node, tree.Text | tree.Number)
        is_integer = isinstance(node, tree.Number) and node.value.denominator == 1
        label = as_label(int(node.value) if is_integer else node.value)
        if label is None or str(label) in labels:
            raise ModelError(
                f"this label is {'empty' if label is None else 'repeated'}", node.span, "remove it"
            )
        labels[str(label)] = label
    if not labels:
        raise ModelError("the list of labels is empty", declaration.span, "list them, or remove `= []`")
    if group.stated not in (None, tuple(labels.values())):
        message = f"the labels of `{size_key(group.size)}` are already stated differently"
        raise ModelError(message, declaration.span, "state them once, or use another size")
    group.stated = tuple(labels.values())


class Grouping:
    """Labels for the sizes that have them, and positions for every grouping column."""

    def __init__(self, sizes: Sizes, fitted: Dataset, calendar: Calendar, notes: list[str]) -> None:
        self.sizes, self.fitted, self.calendar, self.notes = sizes, fitted, calendar, notes
        self.labels: dict[str, tuple[Label, ...]] = {}
        self.unordered: set[str] = set()
        self.positions: dict[tuple[str, Column], Floats] = {}

    def resolve(self, groups: Mapping[str, Group], offered: Sequence[tuple[tree.Data, Offer]]) -> None:
        for declaration, offer in offered:
            if declaration.group is not None:
                named = dict.fromkeys(offer.columns, declaration.name.name)
                groups[size_key(declaration.group)].columns.update(named)
            if declaration.by and offer.key:
                groups[size_key(declaration.shape[0])].columns.setdefault(offer.key, declaration.by.name)
        for size, group in groups.items():
            count = self._given_count(size, group)
            if group.stated or count is None or size in self.fitted.labels:
                self._resolve_labels(size, group)
            else:
                for column, name in group.columns.items():
                    self.positions[size, column] = self._read_positions(name, column, size, count)

    def names_of(self, size: tree.Node) -> Sequence[object]:
        """What messages call each group."""
        key = size_key(size)
        count = self.sizes.values[key] if isinstance(size, tree.Name) else int(key)
        return self.labels.get(key) or range(1, count + 1)

    def _given_count(self, size: str, group: Group) -> int | None:
        if isinstance(group.size, tree.Number):
            return int(group.size.value)
        if size in self.fitted.sizes and size not in self.fitted.labels:
            self.sizes.assume({size: self.fitted.sizes[size]})
        return self.sizes.values.get(size)

    def _resolve_labels(self, size: str, group: Group) -> None:
        known = group.stated or self.fitted.labels.get(size, ())
        if not known and not group.columns:
            return
        # Labels that are listed in another spelling than that of dates are matched as they are written.
        are_dates = all(label in [date.label for date in readings_of(label)] for label in known)
        calendar = self.calendar if are_dates else None
        columns = [read_labels(name, column, calendar) for column, name in group.columns.items()]
        earlier = LabelSet(known, has_order=bool(known) and size not in self.fitted.unordered)
        found = unite(size, columns, earlier, closed=group.stated is not None, notes=self.notes)
        self.positions.update({(size, column): array for column, array in found.positions.items()})
        count = len(found.labels)
        if isinstance(group.size, tree.Number) and count != group.size.value:
            raise ModelError(
                f"{counted(count, 'label')} cannot make {size} groups", group.size.span, "write `in K`"
            )
        if isinstance(group.size, tree.Name):
            self.sizes.set(size, count, f"`{group.first_column}` has {counted(count, 'label')}", group.size)
            self.labels[size] = found.labels
            if not found.has_order:
                self.unordered.add(size)
        if not known and any(column.cells.categorical for column in group.columns):
            used = np.zeros(count + 1, dtype=bool)
            for array in found.positions.values():
                used[np.nan_to_num(array).astype(np.intp)] = True
            if unused := [label for label, occurs in zip(found.labels, used[1:], strict=True) if not occurs]:
                self.notes.append(f"`{size}` keeps categories that no row has: {some(unused)}")

    def _read_positions(self, name: str, column: Column, size: str, count: int) -> Floats:
        rule = f"`{name}` must hold integers in 1..{count}"
        hint = "to use its values as labels, write `in J`"
        if not size.isdecimal():
            rule += f", as the data gives `{size}`"
            hint = f"to use its values as labels, leave `{size}` out of the data"
        try:
            numbers = numbers_of(name, column, self.notes)
        except DataError as error:
            raise DataError(f"{error.message}: {rule}", hint=hint) from None
        wrong = np.flatnonzero((numbers < 1) | (numbers > count) | (np.floor(numbers) < numbers))
        if len(wrong):
            value = numbers.flat[wrong[0]]
            hint = f"indices start at 1; {hint}" if value == 0 else hint
            raise DataError(f"{column.place(name, int(wrong[0]))} is {quote(value)}, but {rule}", hint=hint)
        return numbers
