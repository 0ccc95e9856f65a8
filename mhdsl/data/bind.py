"""A model's `data` lines and the user's data, to a checked `Dataset`."""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from mhdsl.data.columns import Column, Floats, Origin, index_at, quote, some
from mhdsl.data.dataset import Dataset, element_name
from mhdsl.data.dates import Calendar
from mhdsl.data.groups import Grouping, declared_groups, size_key
from mhdsl.data.join import join
from mhdsl.data.lookup import Catalogue, Offer, wanted_by
from mhdsl.data.matrices import ColumnLabels, has_named_columns, pair_by_index
from mhdsl.data.numerals import numbers_of
from mhdsl.data.places import Places, Stack
from mhdsl.data.sizes import Sizes, names_in
from mhdsl.data.sources import open_all
from mhdsl.errors import DataError, ModelError, counted
from mhdsl.syntax import tree


def bind(
    declarations: Sequence[tree.Data],
    data: object,
    fitted: Dataset | None = None,
    optional: Collection[str] = (),
) -> Dataset:
    """Read `data` (a path, mapping, frame, `n=10`, or a list of these) as the declarations describe.

    For new rows, `fitted` lends its labels and whatever is not given anew. Names in `optional` are
    all missing if they are not given.
    """
    return _Binding(declarations, data, fitted or Dataset()).run(optional)


def _by_own_names(declarations: Sequence[tree.Data], fitted: Dataset) -> dict[str, tree.Data]:
    """New rows may give `mass from "Body mass"` as `mass`, unless the model reads a column of that name."""
    taken = wanted_by(declarations).headers
    return {
        item.name.name: replace(item, columns=None)
        for item in declarations
        if item.name.name in fitted.values and item.name.name.casefold() not in taken
    }


class _Binding:
    def __init__(self, declarations: Sequence[tree.Data], data: object, fitted: Dataset) -> None:
        by_own_name = _by_own_names(declarations, fitted)
        supplies = open_all(data, wanted_by([*declarations, *by_own_name.values()]))
        if by_own_name:
            offers = Catalogue(supplies, declarations, set()).offers
            declarations = [
                own if (own := by_own_name.get(item.name.name)) and not offers(item) and offers(own) else item
                for item in declarations
            ]
        self.declarations: dict[str, tree.Data] = {}
        for declaration in declarations:
            if self.declarations.setdefault(declaration.name.name, declaration) is not declaration:
                raise ModelError(
                    f"`{declaration.name.name}` is declared twice", declaration.span, "remove one"
                )
        self.groups = declared_groups(declarations)
        written = [size for declaration in declarations for size in declaration.shape]
        written += [group.size for group in self.groups.values()]
        self.size_names = dict.fromkeys(name for size in written for name in names_in(size))
        self.catalogue = Catalogue(supplies, declarations, self.size_names.keys())
        self.offers = {
            name: self.catalogue.offers(declaration) for name, declaration in self.declarations.items()
        }
        self.fitted, self.sizes, self.places = fitted, Sizes(), Places()
        self.values: dict[str, Floats] = {}
        self.notes: list[str] = []
        self.calendar = Calendar(fitted.day_first, self.notes)
        self.grouping = Grouping(self.sizes, fitted, self.calendar, self.notes)
        self.column_labels = ColumnLabels(self.grouping.labels, fitted.labels)

    def run(self, optional: Collection[str]) -> Dataset:
        absent = [name for name, offers in self.offers.items() if not offers]
        for name in absent:
            if name not in optional and name not in self.fitted.values and not self._is_size(name):
                raise self.catalogue.absent(self.declarations[name])
        self._read_given_sizes()
        offered = [
            (self.declarations[name], offer) for name, offers in self.offers.items() for offer in offers
        ]
        self.grouping.resolve(self.groups, offered)
        for name, declaration in self.declarations.items():
            if self.offers[name] and name not in self.values:
                self._read(declaration)
        self.sizes.solve(self.fitted.sizes)
        for name, values in self.values.items():
            if values.ndim < len(self.declarations[name].shape):
                self.values[name] = values.reshape(self.sizes.measure_empty(self.declarations[name]))
        self.sizes.assume(self.fitted.sizes)
        for name in absent:
            self.values[name] = self._stand_in(self.declarations[name], name in optional)
        dataset = self._dataset()
        pair_by_index(offered, dataset.values, dataset.labels)
        return dataset

    def _is_size(self, name: str) -> bool:
        return name in self.size_names and not self.declarations[name].shape

    def _read_given_sizes(self) -> None:
        for name in self.size_names:
            if self.offers.get(name) and self._is_size(name) and self.declarations[name].group is None:
                self._read(self.declarations[name])
                self.sizes.give(name, float(self.values[name]), self.offers[name][0].supply.origin)
                continue
            # A table's column is not a size unless it is declared, whatever its name. R writes 3 as [3].
            for supply in self.catalogue.supplies:
                for column in self.catalogue.exact(supply, name):
                    if not supply.origin.is_table and column.parts is None and column.cells.array.size == 1:
                        self.sizes.give(name, numbers_of(name, column, self.notes).item(), supply.origin)

    def _read(self, declaration: tree.Data) -> None:
        name, offers = declaration.name.name, self.offers[declaration.name.name]
        arrays = [self._array(declaration, offer) for offer in offers]
        self._refuse_file_order(declaration, offers[0])
        origin = offers[0].supply.origin
        if declaration.by:
            self.values[name] = self._join(declaration, offers, arrays)
        else:
            for offer, array in zip(offers[1:], arrays[1:], strict=True):
                self._check_same(declaration, (origin, offer.supply.origin), (arrays[0], array))
            self.values[name], self.places.stacks[name] = arrays[0], Stack([origin])
        # `[]` does not show which size is 0.
        if self.values[name].shape != (0,) or len(declaration.shape) == 1:
            self.sizes.measure(declaration, self.values[name].shape, origin)

    def _column(self, declaration: tree.Data, name: str, column: Column) -> Floats:
        if declaration.group is None:
            days = self.calendar.days(name, column)
            return numbers_of(name, column, self.notes) if days is None else days
        return self.grouping.positions[size_key(declaration.group), column]

    def _array(self, declaration: tree.Data, offer: Offer) -> Floats:
        """One offer's values, with as many indices as are declared."""
        name, rank = declaration.name.name, len(declaration.shape)
        if offer.is_matrix:
            array = self._matrix(declaration, offer)
        else:
            array = self._column(declaration, name, offer.columns[0])
        if rank == 0 and array.ndim == 1 and (array.size == 1 or offer.supply.origin.is_table):
            distinct = np.unique(array[~np.isnan(array)])  # a constant, repeated down its column
            if len(distinct) <= 1:
                return np.array(distinct[0] if len(distinct) else np.nan)
        is_empty = array.size == 0 and 0 < array.ndim < rank  # JSON cannot show the shape of an empty matrix
        if array.ndim != rank and not is_empty:
            raise self._wrong_rank(declaration, array.shape, offer)
        return array

    def _wrong_rank(self, declaration: tree.Data, shape: tuple[int, ...], offer: Offer) -> DataError:
        name = declaration.name.name
        declared = counted(len(declaration.shape), "size") if declaration.shape else "no size"
        found, hint = "is a single value", f"write `data {name}`"
        if shape:
            extent = " × ".join(map(str, shape))
            found = f"has {counted(shape[0], 'value')}" if len(shape) == 1 else f"has the shape {extent}"
            hint = f"write `data {name}[{', '.join('NKLM'[: len(shape)])}]`"
        if len(declaration.shape) == 2 and offer.supply.origin.is_table:
            hint += ', or list the columns of the matrix: `from ["a", "b"]`'
        message = f"`{name}` is declared with {declared}, but in {offer.supply.origin} it {found}"
        return DataError(message, declaration.span, hint)

    def _matrix(self, declaration: tree.Data, offer: Offer) -> Floats:
        name, columns = declaration.name.name, self.column_labels.arrange(declaration, offer)
        arrays = [self._column(declaration, column.header, column) for column in columns]
        if len({array.shape for array in arrays}) != 1 or arrays[0].ndim > 1:
            lengths = (f"{quote(c.header)} has {a.size}" for c, a in zip(columns, arrays, strict=True))
            message = f"`{name}` needs columns of one length: {', '.join(lengths) or 'it has none'}"
            raise DataError(message, declaration.span)
        return np.stack(arrays, axis=-1)

    def _refuse_file_order(self, declaration: tree.Data, offer: Offer) -> None:
        name = declaration.name.name
        for axis, size in enumerate(declaration.shape):
            key = size_key(size)
            is_named = axis == len(declaration.shape) - 1 and has_named_columns(offer)
            if key in self.grouping.labels and not is_named and not (axis == 0 and declaration.by):
                column = self.groups[key].first_column
                fix = (
                    f"write `{name}[{key}] by {column}`" if axis == 0 else "name its columns after the labels"
                )
                raise DataError(
                    f"`{name}` runs over `{key}`, which counts the labels of `{column}`, "
                    "and needs `by` to say which value belongs to which label",
                    declaration.span,
                    f"{fix}; or, if `{column}` holds positions 1..{key}, supply `{key}`",
                )

    def _shown(self, declaration: tree.Data, value: float) -> str:
        if np.isnan(value):
            return "missing"
        if declaration.group is None:
            return quote(value)
        return quote(self.grouping.names_of(declaration.group)[int(value) - 1])

    def _check_same(
        self, declaration: tree.Data, origins: Sequence[Origin], arrays: Sequence[Floats]
    ) -> None:
        name, (first, second) = declaration.name.name, arrays
        if first.shape != second.shape:
            detail = f"it has {counted(first.size, 'value')} in one and {second.size:,} in the other"
        elif np.array_equal(first, second, equal_nan=True):
            return
        else:
            differs = (first != second) & ~(np.isnan(first) & np.isnan(second))
            index = index_at(np.argmax(differs), first.shape)
            one, other = (self._shown(declaration, array[index]) for array in arrays)
            detail = f"{element_name(name, index)} is {one} in one and {other} in the other"
        message = f"`{name}` has different values in {origins[0]} and {origins[1]}: {detail}"
        hint = "remove or rename one of them"
        if all(origin.address for origin in origins):
            hint = f"name the one to read, as in `{origins[0].address}`"
        raise DataError(message, declaration.span, hint)

    def _join(self, declaration: tree.Data, offers: list[Offer], arrays: list[Floats]) -> Floats:
        assert declaration.by is not None
        name, key, size = declaration.name.name, declaration.by.name, declaration.shape[0]
        keys = [self.grouping.positions[size_key(size), offer.key] for offer in offers if offer.key]
        for offer, array, groups in zip(offers, arrays, keys, strict=True):
            if groups.shape != array.shape[:1] or array.shape[1:] != arrays[0].shape[1:]:
                raise DataError(
                    f"`{name}` has {counted(len(array), 'row')} in {offer.supply.origin}, "
                    f"but `{key}` beside it has {groups.size:,}",
                    declaration.span,
                    f"give `{name}` in a table with a `{key}` column, or as a mapping from label to value",
                )
            is_second_table = all(offer.supply is not other.supply for other in self.offers.get(key, []))
            if is_second_table and offer.key and np.isnan(groups).any():
                place = offer.key.place(key, int(np.argmax(np.isnan(groups))))
                raise DataError(
                    f"{place} is missing, so its `{name}` belongs to no group", declaration.by.span
                )
        starts = [0, *itertools.accumulate(map(len, arrays[:-1]))]
        stack = Stack([offer.supply.origin for offer in offers], starts)
        labels = self.grouping.names_of(size)
        joined, rows = join(
            declaration,
            np.concatenate(arrays),
            np.concatenate(keys),
            labels,
            lambda value, row: self._shown(declaration, value) + stack.cite(row),
        )
        self.places.stacks[name], self.places.joins[name] = stack, (labels, rows)
        earlier = self.fitted.values.get(name, joined[:0])[: len(joined)]
        if earlier.shape[1:] == joined.shape[1:]:
            kept = np.flatnonzero(rows[: len(earlier)] < 0)
            joined[kept] = earlier[kept]
        if lacking := [labels[group] for group in np.flatnonzero(rows < 0).tolist() if group >= len(earlier)]:
            raise DataError(
                f"{offers[0].supply.origin} has no `{name}` for {key} {some(lacking)}",
                declaration.span,
                "check the spelling of the labels, or add a row for each; an unknown value may be left empty",
            )
        return joined

    def _stand_in(self, declaration: tree.Data, is_optional: bool) -> Floats:
        """The value of a name that the data does not give."""
        name, shape = declaration.name.name, self.sizes.shape(declaration)
        if self._is_size(name) and name in self.sizes.values:
            return np.array(float(self.sizes.values[name]))
        if is_optional and shape is not None:
            return np.full(shape, np.nan)
        if name not in self.fitted.values:
            raise self.catalogue.absent(declaration)
        earlier = self.fitted.values[name]
        if earlier.shape != shape:
            error = self.catalogue.absent(declaration)
            reason = (
                "the fit has no value for the new groups" if declaration.by else "the fit's has another shape"
            )
            raise DataError(f"{error.message}; {reason}", error.span, error.hint)
        if shape and not declaration.by:
            self.notes.append(f"`{name}` is not in the new data, and keeps its values from the fit")
        return earlier

    def _dataset(self) -> Dataset:
        supplies = self.catalogue.supplies
        used = {offer.supply for offers in self.offers.values() for offer in offers}
        notes = []
        for supply in supplies:
            gives_size = any(self.catalogue.exact(supply, name) for name in self.size_names)
            if supply in used:
                notes += supply.notes
            elif supply.origin.name and not gives_size:
                notes.append(f"the model uses nothing from {os.path.basename(supply.origin.name)}")
        sizes = self.sizes.values
        kept = {size: labels for size, labels in self.fitted.labels.items() if len(labels) == sizes[size]}
        return Dataset(
            values={name: self.values[name] for name in self.declarations},
            sizes=sizes,
            labels=kept | self.column_labels.found() | self.grouping.labels,
            unordered=frozenset(self.grouping.unordered),
            day_first=self.calendar.day_first,
            dates=frozenset(self.calendar.dated) | self.fitted.dates,
            supplied=frozenset(column.header for supply in supplies for column in supply.columns),
            notes=tuple(dict.fromkeys(notes + self.notes)),
            locate=self.places,
        )
