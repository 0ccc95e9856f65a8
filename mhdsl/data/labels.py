"""Grouping columns to positions 1..J, through one set of labels for each size."""

from __future__ import annotations

import datetime
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np

from mhdsl.data.columns import Column, Floats, Integers, quote, some
from mhdsl.data.dataset import Label
from mhdsl.data.dates import Calendar, days_of
from mhdsl.data.numerals import parse_all, parse_number, possible_marks
from mhdsl.errors import DataError, counted, did_you_mean

# Among text labels, "None" and "null" are more often levels than gaps.
MISSING_LABELS = frozenset({"NA", "N/A", "#N/A", "<NA>", "NaN", "nan"})


@dataclass(frozen=True)
class LabelColumn:
    name: str
    column: Column
    codes: Integers  # into the two lists
    labels: list[Label | None]  # None is missing
    spellings: list[str]  # as written, to compare with labels that are text

    def place(self, code: int) -> str:
        return self.column.place(self.name, int(np.argmax(self.codes == code)))


@dataclass(frozen=True)
class LabelSet:
    labels: tuple[Label, ...]
    has_order: bool  # one that someone chose, or that of numbers or dates
    positions: dict[Column, Floats] = field(default_factory=dict)


def read_labels(name: str, column: Column, calendar: Calendar | None) -> LabelColumn:
    """Without a calendar, dates keep their spelling."""
    cells = column.cells
    if cells.distinct is None:
        unique, codes = np.unique(cells.array, return_inverse=True)
        labels = [as_label(value) for value in unique.tolist()]
        return LabelColumn(name, column, codes.reshape(cells.array.shape), labels, _spell(labels))
    values = cells.distinct
    if calendar and (dates := calendar.dates(name, column, values)):
        labels = [date.label if date else None for date in dates]
        return LabelColumn(name, column, cells.array, labels, _spell(labels))
    if not column.origin.typed:
        values = [value.strip() if isinstance(value, str) else value for value in values]
    labels = [as_label(value) for value in values]
    spellings = _spell(labels)
    if not column.origin.typed:
        labels = _as_numbers(name, column, spellings) or [None if x in MISSING_LABELS else x for x in labels]
    return LabelColumn(name, column, cells.array, labels, spellings)


def as_label(value: object) -> Label | None:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", str(value)) or None
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    number = parse_number(value)
    if number is None:
        return str(value)
    if math.isnan(number):
        return None
    return int(number) if number % 1 == 0 else number


def _spell(labels: Sequence[Label | None]) -> list[str]:
    return ["" if label is None else str(label) for label in labels]


def _as_numbers(name: str, column: Column, spellings: list[str]) -> list[Label | None] | None:
    """The labels as numbers, unless that would lose a leading zero or make two labels one."""
    if not all(map(possible_marks, spellings)):
        return None
    if any(re.match(r"[+-]?0[0-9]|[0-9]+[eE][0-9]|(?i:none|null)", text) for text in spellings):
        return None
    assert column.cells.distinct is not None
    try:
        labels = [as_label(number) for number in parse_all(name, column, column.cells.distinct, [])]
    except DataError:
        return None
    # TRUE and True are one label, and so are 1 and 1.0; 1.1 and 1.10 are two.
    written = {
        re.sub(r"[.,]0+$", "", x.lower())
        for x, label in zip(spellings, labels, strict=True)
        if label is not None
    }
    return labels if len(written) == len(set(labels) - {None}) else None


def unite(
    size: str, columns: Sequence[LabelColumn], earlier: LabelSet, closed: bool, notes: list[str]
) -> LabelSet:
    """The labels of `size`: the `earlier` ones first, then any others unless the set is `closed`."""
    known = earlier.labels
    known_texts = set(_spell(known))
    as_text = any(
        isinstance(label, str) for labels in (known, *(c.labels for c in columns)) for label in labels
    )
    keys = [
        [_key(x, text, known_texts, as_text) for x, text in zip(c.labels, c.spellings, strict=True)]
        for c in columns
    ]
    unseen = {key for column in keys for key in column if key is not None and str(key) not in known_texts}
    categories = [] if known else _category_order(size, columns, keys)
    others = _sorted(unseen - set(categories))
    labels = (*known, *categories, *others)
    allowed = known if closed else labels
    position = {text: place for place, text in enumerate(_spell(allowed), 1)}
    positions = {}
    for column, column_keys in zip(columns, keys, strict=True):
        places = [math.nan if key is None else position.get(str(key), 0) for key in column_keys]
        found = positions[column.column] = np.asarray(np.array(places, dtype=float)[column.codes])
        if (found == 0).any():
            raise _not_stated(size, column, int(column.codes[found == 0][0]), known)
        notes += _read_as_missing(column, column_keys)
    if not closed:
        if known and others:
            count = counted(len(others), "label")
            notes.append(f"`{size}` has {count} that the fit did not see: {some(others)}")
        notes += _look_alikes(size, labels)
        if not known:
            notes += _gaps(size, labels)
    is_chosen = (earlier.has_order or bool(categories)) and not others
    return LabelSet(tuple(allowed), is_chosen or _are_rising(allowed), positions)


def _key(label: Label | None, spelling: str, known_texts: set[str], as_text: bool) -> Label | None:
    if spelling in known_texts:
        return spelling
    if label is None or str(label) in known_texts or not as_text:
        return label
    return spelling


def _magnitudes(labels: Sequence[Label]) -> Sequence[Any] | None:
    """What numbers, text that is all digits, and dates sort by. Other text has no order."""
    texts = [label for label in labels if isinstance(label, str)]
    if len(texts) < len(labels):
        return None if texts else labels
    return list(map(Decimal, texts)) if all(map(str.isdecimal, texts)) else days_of(texts)


def _are_rising(labels: Sequence[Label]) -> bool:
    magnitudes = _magnitudes(labels)
    return magnitudes is not None and all(low < high for low, high in itertools.pairwise(magnitudes))


def _sorted(labels: set[Label]) -> list[Label]:
    listed = sorted(labels)
    return [label for _, label in sorted(zip(_magnitudes(listed) or listed, listed, strict=True))]


def _category_order(size: str, columns: Sequence[LabelColumn], keys: list[list[Label | None]]) -> list[Label]:
    """The order that categorical columns agree on, if someone chose it."""
    chosen: list[tuple[str, list[Label]]] = []
    for column, column_keys in zip(columns, keys, strict=True):
        order = list(dict.fromkeys(key for key in column_keys if key is not None))
        cells = column.column.cells
        if cells.categorical and (cells.ordered or not _is_default(order)):
            chosen.append((column.name, order))
    if not chosen:
        return []
    longest_name, longest = max(chosen, key=lambda item: len(item[1]))
    for name, order in chosen:
        members = set(order)
        if order != [label for label in longest if label in members]:
            raise DataError(
                f"`{longest_name}` and `{name}` share the labels of `{size}`, but their categories "
                f"disagree: {some(longest)} against {some(order)}",
                hint=f"give both the same categories, or state the order: `in {size} = [...]`",
            )
    return longest


def _is_default(order: list[Label]) -> bool:
    """pandas sorts categories by code point and R whatever their case, even those that spell dates."""
    caseless = sorted(order, key=lambda label: label.casefold() if isinstance(label, str) else label)
    return order in (sorted(order), caseless) or days_of(order) is not None


def _not_stated(size: str, column: LabelColumn, code: int, stated: Sequence[Label]) -> DataError:
    return DataError(
        f"{column.place(code)} is {quote(column.labels[code])}, which is not among the labels "
        f"of `{size}`: {some(stated)}",
        hint=did_you_mean(column.spellings[code], _spell(stated)) or "correct it, or add it to the labels",
    )


def _read_as_missing(column: LabelColumn, keys: list[Label | None]) -> Iterator[str]:
    if any(isinstance(label, str) for label in column.labels):
        cure = "if it is a label, state the labels with `= [...]`"
        for key, spelling in zip(keys, column.spellings, strict=True):
            if key is None and spelling:
                yield f"{quote(spelling)} in `{column.name}` is read as missing; {cure}"


def _look_alikes(size: str, labels: Sequence[Label]) -> Iterator[str]:
    first_spelling: dict[str, Label] = {}
    alike = []
    for label in labels:
        if isinstance(label, str):
            twin = first_spelling.setdefault(" ".join(label.casefold().split()).lstrip("0"), label)
            if twin != label:
                alike.append(f"{quote(twin)} and {quote(label)}")
    if alike:
        yield f"`{size}` has labels that look alike and are kept apart: {'; '.join(alike[:4])}"


def _gaps(size: str, labels: Sequence[Label]) -> Iterator[str]:
    integers = sorted(label for label in labels if isinstance(label, int))
    if not integers or len(integers) < len(labels):
        return
    # Labels that begin a little above 1 have probably lost their first values.
    steps = itertools.pairwise([0, *integers] if 1 < integers[0] <= len(integers) else integers)
    gaps = [str(a + 1) if b == a + 2 else f"{a + 1} to {b - 1}" for a, b in steps if b > a + 1]
    if len(gaps) > 4:
        gaps[4:] = ["…"]
    if gaps:
        yield (
            f"the labels of `{size}` have gaps: no {', '.join(gaps)}. "
            f"`{size}` is {len(labels)}, the number that occur; to keep the others, supply `{size}`"
        )
