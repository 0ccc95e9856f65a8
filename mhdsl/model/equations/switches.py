"""The times at which a rate changes its formula, and whether it is linear between them.

A comparison or a `floor` of something linear in the time is a switch. It reads the moment in place of the
time, which makes the rate smooth up to both ends of a stretch, and it tells when that stretch ends.
"""

from __future__ import annotations

from collections.abc import Callable, Set
from functools import reduce

import sympy
from sympy import Expr, S, Symbol, oo

from mhdsl.functions.logic import Floor, Larger, Smaller
from mhdsl.functions.primitive import Comparison, Less, Where
from mhdsl.ir.indexed import Choose, Element, Smallest, Total, array_and_indices, symbols_of
from mhdsl.ir.steps import Rows, loops_of

Switches = tuple[Expr, ...]  # each is a time after the moment, or infinite


def earliest(switches: Switches) -> Expr:
    return reduce(Smaller, dict.fromkeys(switches), oo)


class Freezer:
    def __init__(
        self, time: Symbol, moment: Symbol, states: Set[Symbol], is_fixed: Callable[[Expr], bool]
    ) -> None:
        self.time, self.moment, self.states, self.is_fixed = time, moment, states, is_fixed

    def frozen(self, node: Expr) -> tuple[Expr, Switches]:
        """The expression with the moment in its switches, and when each of those comes next."""
        if node == self.time or self.time not in symbols_of(node):
            return node, ()
        if self.states.isdisjoint(symbols_of(node)):
            node = _as_choice(node)
        parts, inner = zip(*map(self.frozen, node.args), strict=True)
        switches = sum(inner, ())
        if isinstance(node, Where) and self.is_fixed(node.args[0]):
            switches = (Where(node.args[0], earliest(inner[1]), earliest(inner[2])),)
        elif loops := loops_of(node):
            switches = (Rows(tuple(loops)).reduce(earliest(switches), Smallest),)
        node = node.func(*parts)
        if isinstance(node, Comparison | Floor) and self.time in symbols_of(node):
            line = node.args[0] if isinstance(node, Floor) else node.args[0] - node.args[1]
            slope = line.diff(self.time)
            if self.states.isdisjoint(symbols_of(line)) and self.time not in symbols_of(slope) and slope != 0:
                node = node.xreplace({self.time: self.moment})
                level = node + Less(0, slope) if isinstance(node, Floor) else S.Zero
                crossing = (level - line.xreplace({self.time: S.Zero})) / slope
                switches += (Where(Less(self.moment, crossing), crossing, oo),)
        return node, switches


def _as_choice(node: Expr) -> Expr:
    """A kink is a switch too."""
    if isinstance(node, Larger | Smaller):
        options = node.args if isinstance(node, Smaller) else node.args[::-1]
        return Where(Less(*node.args), *options)
    if isinstance(node, sympy.Abs):
        return Where(Less(node.args[0], 0), -node.args[0], node.args[0])
    if isinstance(node, sympy.sign):
        return Less(0, node.args[0]) - Less(node.args[0], 0)
    return node


def is_linear(node: Expr, states: Set[Symbol]) -> bool:
    """A constant, plus multiples of the states."""
    if states.isdisjoint(symbols_of(node)):
        return True
    if node.is_Symbol or isinstance(node, Element):
        return all(states.isdisjoint(symbols_of(index)) for index in array_and_indices(node)[1])
    moving = [part for part in node.args if not states.isdisjoint(symbols_of(part))]
    is_choice = isinstance(node, Where | Choose) and node.args[0] not in moving
    is_sum = node.is_Add or isinstance(node, Total) or (node.is_Mul and len(moving) == 1)
    return (is_choice or is_sum) and all(is_linear(part, states) for part in moving)
