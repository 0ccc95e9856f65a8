"""What a grouping column means: a position where it is matched with its own size, and otherwise its label."""

from __future__ import annotations

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from mhdsl.data.dataset import Dataset, Label
from mhdsl.data.dates import days_of, readings_of
from mhdsl.errors import DataError, ModelError, Span, did_you_mean
from mhdsl.ir.array import Array
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.indexed import Element

MOST_SHOWN = 10


class Labels:
    def __init__(self, dataset: Dataset | None, evaluator: Evaluator) -> None:
        self.dataset, self.evaluator = dataset, evaluator
        self.sizes: list[str] = []  # that some column is `in`
        self.stated: dict[str, tuple[Label, ...]] = {}
        self.counters: dict[Expr, str] = {}  # loop indices and unknown classes that run up to a labelled size
        self._values: dict[str, Symbol] = {}
        self._days: dict[str, list[float] | None] = {}

    def of(self, size: object) -> tuple[Label, ...] | None:
        return (self.dataset.labels if self.dataset else self.stated).get(str(size))

    def are_text(self, size: object) -> bool:
        return any(isinstance(label, str) for label in self.of(size) or ()) and not self.days(size)

    def days(self, size: object) -> list[float] | None:
        """The labels as numbers of days, if they are dates."""
        if str(size) not in self._days:
            self._days[str(size)] = days_of(self.of(size) or ())
        return self._days[str(size)]

    def are_positions(self, size: object) -> bool:
        """Whether nothing could be confused: there are no labels, or they are 1, 2, 3, ..."""
        return all(label == position for position, label in enumerate(self.of(size) or (), 1))

    def size_in(self, length: Expr | None) -> str | None:
        """The J of `J` or of `J - 1`, if columns are `in` it."""
        size = "" if length is None else str(length.as_coeff_Add()[1])
        return size if size in self.sizes else None

    def owner(self, label: str) -> str | None:
        """The one size that has this label. With no data, failing that, one whose labels are not known."""
        owners = [size for size in self.sizes if label in map(str, self.of(size) or ())]
        owners = owners or [size for size in self.sizes if self.of(size) is None]
        return owners[0] if len(owners) == 1 or (owners and self.dataset is None) else None

    def position(self, size: str | None, label: Label, span: Span) -> Expr:
        labels = self.of(size)
        if labels is None and self.dataset is None and size is not None:
            return Symbol(f'"{label}"', integer=True)
        if labels is None:
            hint = "text can be compared with, or index by, a grouping column: `data arm[N] in J`"
            raise ModelError(f'there are no labels here to find "{label}" among', span, hint)
        texts, days = list(map(str, labels)), self.days(size) or []
        if len(found := [date.days for date in readings_of(label) if date.days in days]) == 1:
            return S(days.index(found[0]) + 1)
        if label not in labels and label not in texts:
            shown = ", ".join(texts[:MOST_SHOWN]) + (", ..." if len(labels) > MOST_SHOWN else "")
            close = did_you_mean(label, texts) if isinstance(label, str) else None
            message = f"{span.text} is not one of the labels of `{size}`"
            raise DataError(message, span, close or f"the labels are {shown}")
        return S((labels.index(label) if label in labels else texts.index(str(label))) + 1)

    def require_order(self, size: str | None, span: Span) -> None:
        if self.dataset and size in self.dataset.unordered:
            hint = f'state it in the `data` line: `in {size} = ["low", "mid", "high"]`'
            what = "text that has no stated order" if self.are_text(size) else "labels that are out of order"
            raise DataError(f"`{span.text}` ranks {what}", span, hint)

    def as_numbers(self, values: Array, span: Span) -> Array:
        """In arithmetic a label stands for itself, not for its position."""
        size, labels = values.labelled, self.of(values.labelled)
        if size is None or labels is None or self.are_positions(size):
            return Array(values.shape, values.at) if size else values
        if self.are_text(size):
            hint = f'index by it, as in `a[{span.text}]`, or compare it: `{span.text} == "{labels[-1]}"`'
            raise DataError(f"`{span.text}` holds text labels, which are not numbers", span, hint)
        if size not in self._values:
            self._values[size] = sympy.Dummy(f"label_{size}", real=True)
            self.evaluator.values[self._values[size]] = np.array(self.days(size) or labels, float)
        return values.map(lambda position: Element(self._values[size], position))
