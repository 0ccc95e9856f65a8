"""Sizes: read off the data, solved from simple arithmetic, and held to agree."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction

from mhdsl.data.columns import Origin, quote
from mhdsl.errors import DataError, ModelError, counted
from mhdsl.syntax import tree

MAX_SIZE = 2**31 - 1
ARITHMETIC: dict[str, Callable[[Fraction, Fraction], Fraction]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}


def names_in(size: tree.Node) -> Iterator[str]:
    match size:
        case tree.Name():
            yield size.name
        case tree.Chain() if all(sign in ARITHMETIC for sign, _ in size.rest):
            for part in (size.first, *(operand for _, operand in size.rest)):
                yield from names_in(part)
        case tree.Number() if size.value.denominator == 1 and size.value <= MAX_SIZE:
            pass
        case _:
            message = "a size is a name, a whole number, or `+ - * /` on those"
            raise ModelError(message, size.span, "write `data y[N], x[N + 1]`")


def _evaluate(size: tree.Node, values: Mapping[str, int]) -> Fraction:
    if isinstance(size, tree.Name):
        return Fraction(values[size.name])
    if isinstance(size, tree.Number):
        return size.value
    assert isinstance(size, tree.Chain)
    result = _evaluate(size.first, values)
    for sign, operand in size.rest:
        value = _evaluate(operand, values)
        if sign == "/" and value == 0:
            raise DataError("this size divides by zero", size.span, "supply every size that it uses")
        result = ARITHMETIC[sign](result, value)
    return result


class Sizes:
    def __init__(self) -> None:
        self.values: dict[str, int] = {}
        self._reasons: dict[str, str] = {}
        self._formulas: list[tuple[tree.Node, int, str]] = []

    def give(self, name: str, value: float, origin: Origin) -> None:
        source = origin.cite()
        if not (0 <= value <= MAX_SIZE and value % 1 == 0):
            raise DataError(
                f"`{name}` is {quote(value)}{source}, but a size is a whole number from 0 to {MAX_SIZE:,}"
            )
        self.set(name, int(value), f"`{name}` is given as {int(value)}{source}")

    def set(self, name: str, value: int, reason: str, at: tree.Node | None = None) -> None:
        if self.values.setdefault(name, value) != value:
            raise DataError(
                f"the size `{name}` does not agree: {self._reasons[name]}, but {reason}",
                at.span if at else None,
                "correct the data or, if they are meant to differ, give each size its own name",
            )
        self._reasons.setdefault(name, reason)

    def measure(self, declaration: tree.Data, shape: tuple[int, ...], origin: Origin) -> None:
        nouns = {1: ["value"], 2: ["row", "column"]}.get(len(shape))
        for axis, (size, length) in enumerate(zip(declaration.shape, shape, strict=False)):
            extent = counted(length, nouns[axis]) if nouns else f"length {length} along index {axis + 1}"
            reason = f"`{declaration.name.name}`{origin.cite()} has {extent}"
            if isinstance(size, tree.Name):
                self.set(size.name, length, reason, size)
            else:
                self._formulas.append((size, length, reason))

    def measure_empty(self, declaration: tree.Data) -> tuple[int, ...]:
        """The shape of an array that is given as `[]`. A size that nothing else gives is 0."""
        reason = f"`{declaration.name.name}` is empty"
        for name in [name for size in declaration.shape for name in self._unknown(size)]:
            self.set(name, 0, reason)
        shape = self.shape(declaration) or ()
        if all(shape):
            raise DataError(f"{reason}, but is declared as {' × '.join(map(str, shape))}", declaration.span)
        return shape

    def solve(self, fallback: Mapping[str, int]) -> None:
        """Check each formula such as `N + 1`, first solving it for a size that only it determines."""
        while self._formulas:
            self._formulas.sort(key=lambda formula: len(self._unknown(formula[0])))
            size, length, reason = self._formulas.pop(0)
            if len(self._unknown(size)) > 1:
                self.assume({name: fallback[name] for name in self._unknown(size) if name in fallback})
            if unknown := self._unknown(size):
                self._solve_for(unknown, size, length, reason)
            expected = _evaluate(size, self.values)
            if expected != length:
                because = "".join(f", as {self._reasons[name]}" for name in dict.fromkeys(names_in(size)))
                raise DataError(f"{reason}, but is declared with {expected}{because}", size.span)

    def assume(self, fitted: Mapping[str, int]) -> None:
        for name, value in fitted.items():
            if name not in self.values:
                self.set(name, value, f"`{name}` was {value} in the fit")

    def shape(self, declaration: tree.Data) -> tuple[int, ...] | None:
        if any(map(self._unknown, declaration.shape)):
            return None
        return tuple(max(0, int(_evaluate(size, self.values))) for size in declaration.shape)

    def _unknown(self, size: tree.Node) -> list[str]:
        return [name for name in dict.fromkeys(names_in(size)) if name not in self.values]

    def _solve_for(self, unknown: list[str], size: tree.Node, length: int, reason: str) -> None:
        name = unknown[0]
        if len(unknown) == 1:
            # Take the formula to be a straight line, and see whether the answer fits.
            one, two = (_evaluate(size, {**self.values, name: trial}) for trial in (1, 2))
            value = int(1 + (length - one) / (two - one)) if one != two else -1
            if value >= 0 and _evaluate(size, {**self.values, name: value}) == length:
                self.set(name, value, reason)
                return
        raise DataError(
            f"{reason}, which does not determine `{name}`", size.span, f"supply it, as in --data {name}=10"
        )
