"""What is known of a system once its statements are read."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from sympy import Expr, Symbol, Tuple

from mhdsl.errors import Span
from mhdsl.ir.equations import Time
from mhdsl.ir.indexed import Element, Node, symbols_of
from mhdsl.ir.steps import Rows

# Events at one instant happen in the order of their ranks. Those of a table are ranked by their rows.
TABLE_RANK = 2**32
LAST_RANK = 2**48


class InitialValue(Node):
    """`InitialValue(Element(x, j))`, as in `S(0) = N - I(0)`."""


class Part(NamedTuple):
    """A rate, an initial value or a jump. In a rate, a state is an element of its own symbol."""

    state: Symbol
    indices: tuple[Expr, ...]
    rows: Rows
    time: Expr
    rank: Expr
    value: Expr
    span: Span

    @property
    def left(self) -> Expr:
        return Element(self.state, *self.indices)


@dataclass
class Parts:
    time: Time
    shapes: dict[Symbol, tuple[Expr, ...]]  # of the states
    rates: list[Part] = field(default_factory=list)
    initials: list[Part] = field(default_factory=list)
    jumps: list[Part] = field(default_factory=list)

    @property
    def groups(self) -> tuple[list[Part], ...]:
        return self.rates, self.initials, self.jumps

    @property
    def symbols(self) -> frozenset[Symbol]:
        """All that the statements read, but for the time."""
        read = (value for group in self.groups for part in group for value in (part.time, part.value))
        return symbols_of(Tuple(*read)) - {self.time}
