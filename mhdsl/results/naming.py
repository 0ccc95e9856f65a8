"""The names of a quantity's elements, and lists of names in prose."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from mhdsl.errors import Error, did_you_mean
from mhdsl.results.posterior import Axis, Quantity


class UnknownName(Error, KeyError):
    """A name that a result does not hold."""

    @classmethod
    def among(cls, name: object, known: Iterable[str], holder: str) -> UnknownName:
        names = list(known)
        hint = did_you_mean(str(name), names) or f"it has {listed(names, most=12) or 'nothing'}"
        if (array := str(name).partition("[")[0]) in names:
            hint = f"name the whole array, `{array}`"
        return cls(f"{holder} has no `{name}`", hint=hint)


def drawn_quantity(name: str, quantities: Mapping[str, Quantity]) -> Quantity:
    """The quantity of this name, which must be one that has draws."""
    if name not in quantities:
        drawn = (other for other, quantity in quantities.items() if quantity.role != "observed")
        raise UnknownName.among(name, drawn, "the fit")
    if quantities[name].role == "observed":
        raise UnknownName(f"`{name}` is data, so it has no draws", hint="`predict` replicates it")
    return quantities[name]


def axis_labels(axis: Axis) -> Sequence[str | int | float]:
    return range(1, axis.length + 1) if axis.labels is None else axis.labels


def element_names(quantity: Quantity) -> list[str]:
    """`a[Hennepin]`, `b[2,3]` or `sigma`, in row-major order."""
    subscripts = itertools.product(*map(axis_labels, quantity.axes))
    return [_subscripted(quantity, labels) for labels in subscripts]


def element_name(quantity: Quantity, flat_index: int) -> str:
    index = np.unravel_index(flat_index, quantity.shape)
    labels = [axis_labels(axis)[int(i)] for axis, i in zip(quantity.axes, index, strict=True)]
    return _subscripted(quantity, labels)


def _subscripted(quantity: Quantity, labels: Sequence[object]) -> str:
    return f"{subscriptable(quantity)}[{','.join(map(str, labels))}]" if labels else quantity.name


def subscriptable(quantity: Quantity) -> str:
    """Its name, in brackets if that is an expression."""
    is_formula = quantity.role == "expression" and not quantity.name.isidentifier()
    return f"({quantity.name})" if is_formula else quantity.name


def unused_name(name: str, taken: Container[str]) -> str:
    """`name`, with underscores added until it is free."""
    return unused_name(name + "_", taken) if name in taken else name


def printable(text: str) -> str:
    """Text from data, without the control characters that would break a line or drive a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def listed(names: Sequence[str], most: int = 4) -> str:
    """`a`, `b` and `c`; or `a`, `b` and 7 more."""
    words = [f"`{printable(name)}`" for name in names[:most]]
    if len(names) > most:
        words[-1] = f"{len(names) - most + 1:,} more"
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
