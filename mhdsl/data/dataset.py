"""Data that has been checked against a model's `data` lines."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Label = str | int | float  # a date is text that `dates.days_of` reads


def element_name(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(str(i + 1) for i in index)}]" if index else name


@dataclass(frozen=True)
class Dataset:
    # NaN marks a missing value. A grouping column holds the positions 1..J of its labels.
    values: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    # For each size that counts labels. A group size that the data gives as a number has none.
    labels: dict[str, tuple[Label, ...]] = field(default_factory=dict)
    # Sizes whose labels' positions mean nothing, such as text in no stated order.
    unordered: frozenset[str] = frozenset()
    # For each name with dates such as 1/2/2026, whether the day came first. New rows follow it.
    day_first: dict[str, bool] = field(default_factory=dict)
    dates: frozenset[str] = frozenset()  # the names whose values were dates, and are now days
    # Every name that was supplied, declared or not.
    supplied: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    # Names whose gaps a fit left as gaps. They stay so, whatever is later asked of that fit.
    unimputed: frozenset[str] = frozenset()
    # Where an element (indices from 0) came from, for messages: "y[3] (survey.csv, line 6)".
    locate: Callable[[str, tuple[int, ...]], str] = element_name

    def record(self) -> dict[str, Any]:
        """What a saved fit keeps beside the values, as JSON."""
        return {
            "sizes": self.sizes,
            "labels": self.labels,
            "unordered": sorted(self.unordered),
            "day_first": self.day_first,
            "dates": sorted(self.dates),
        }

    @classmethod
    def from_record(cls, values: dict[str, NDArray[np.float64]], record: Mapping[str, Any]) -> Dataset:
        labels = {size: tuple(labels) for size, labels in record["labels"].items()}
        unordered, day_first = frozenset(record["unordered"]), record.get("day_first", {})
        return cls(values, record["sizes"], labels, unordered, day_first, frozenset(record.get("dates", ())))

    def contents(self) -> Iterator[bytes]:
        """Everything that a compiled model depends on, for the key of its cache entry."""
        shapes = {name: values.shape for name, values in self.values.items()}
        names = sorted(self.supplied), sorted(self.unimputed)
        yield ascii((shapes, self.record(), names, self.notes)).encode()
        for values in self.values.values():
            yield values.tobytes()
