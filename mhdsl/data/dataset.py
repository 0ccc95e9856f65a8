"""Data that has been checked against a model's `data` lines."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Label = str | int | float


def element_name(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(str(i + 1) for i in index)}]" if index else name


@dataclass(frozen=True)
class Dataset:
    # NaN marks a missing value. A grouping column holds the positions 1..J of its labels.
    values: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    # For each size that counts labels. A group size that the data gives as a number has none.
    labels: dict[str, tuple[Label, ...]] = field(default_factory=dict)
    # Sizes whose labels are text in no stated order.
    unordered: frozenset[str] = frozenset()
    # Every name that was supplied, declared or not.
    supplied: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    # Where an element (indices from 0) came from, for messages: "y[3] (survey.csv, line 6)".
    locate: Callable[[str, tuple[int, ...]], str] = element_name
