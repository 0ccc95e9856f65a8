"""The names of a quantity's elements, and lists of names in prose."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from mhdsl.errors import Error, did_you_mean
from mhdsl.results.posterior import Axis, Quantity


class UnknownName(Error, KeyError):
    """A name that a result does not hold."""

    @classmethod
    def among(cls, name: object, known: Iterable[str], holder: str) -> UnknownName:
        names = list(known)
        hint = did_you_mean(str(name), names) or f"it has {listed(names, most=12) or 'nothing'}"
        return cls(f"{holder} has no `{name}`", hint=hint)


def axis_labels(axis: Axis) -> Sequence[str | int | float]:
    return range(1, axis.length + 1) if axis.labels is None else axis.labels


def element_names(quantity: Quantity) -> list[str]:
    """`a[Hennepin]`, `b[2,3]` or `sigma`, in row-major order."""
    return [
        _subscripted(quantity.name, labels) for labels in itertools.product(*map(axis_labels, quantity.axes))
    ]


def element_name(quantity: Quantity, flat_index: int) -> str:
    index = np.unravel_index(flat_index, [axis.length for axis in quantity.axes])
    labels = [axis_labels(axis)[int(i)] for axis, i in zip(quantity.axes, index, strict=True)]
    return _subscripted(quantity.name, labels)


def _subscripted(name: str, labels: Sequence[object]) -> str:
    return f"{name}[{','.join(map(str, labels))}]" if labels else name


def printable(text: str) -> str:
    """Text from data, without the control characters that would break a line or drive a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def listed(names: Sequence[str], most: int = 4) -> str:
    """`a`, `b` and `c`; or `a`, `b` and 7 more."""
    words = [f"`{printable(name)}`" for name in names[:most]]
    if len(names) > most:
        words[-1] = f"{len(names) - most + 1:,} more"
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
