"""Phrases that several parts of a page share: equations over rows, and supports."""

from __future__ import annotations

import sympy
from sympy import Expr, oo

from mhdsl.derivation.layout import Phrase, listed, say
from mhdsl.derivation.nodes import Holds
from mhdsl.derivation.notation import GREEK
from mhdsl.derivation.tidy import tidy
from mhdsl.ir.indexed import parts_of
from mhdsl.ir.steps import Loop, Rows, Step


def over_rows(rows: Rows) -> Phrase:
    """`for i in 1:N if ...`, or nothing."""

    def end(value: Expr) -> Phrase:
        return say("({})" if value.is_Add else "{}", value)

    ranges = listed(say("{} in {}:{}", loop.symbol, end(loop.low), end(loop.high)) for loop in rows.loops)
    parts = [say(" for {}", ranges)] if rows.loops else []
    parts += [say(" if {}", Holds(tidy(rows.condition)))] if rows.condition != 1 else []
    return say("  {}", listed(parts, "")) if parts else say("")


def qualified(statement: Expr, rows: Rows) -> Phrase:
    """With the rows that it holds for. A loop of one pass is written in."""
    for loop in rows.loops:
        if loop.low == loop.high:
            known = {loop.symbol: loop.low}
            others = (Loop(*(end.xreplace(known) for end in other)) for other in rows.loops if other != loop)
            return qualified(statement.xreplace(known), Rows(tuple(others), rows.condition.xreplace(known)))
    sides = statement.args if isinstance(statement, sympy.Tuple) else [statement]
    return say("{}{}", listed(map(tidy, sides), " = "), over_rows(rows))


def equation(left: Expr, right: Expr, rows: Rows) -> Phrase:
    return qualified(sympy.Tuple(left, right), rows)


def definition(step: Step) -> Phrase:
    return equation(step.left, step.body, step.rows)


def derivative(top: Expr, bottom: Expr) -> Phrase:
    """|dθ/dx|, with a space where the d would run into a word."""
    arrays = (next(part for part in parts_of(read) if part.is_Symbol) for read in (top, bottom))
    stems = (array.name.partition("_")[0].rstrip("0123456789") for array in arrays)
    first, second = ("d" if len(stem) == 1 or stem in GREEK else "d " for stem in stems)
    return say(f"|{first}{{}}/{second}{{}}|", top, bottom)


def interval(low: Expr, high: Expr, discrete: bool = False) -> Phrase:
    low, high = tidy(low), tidy(high)
    if not discrete:
        return say("on ({}, {})", low, high)
    if high - low in (0, 1, 2):
        return say("on {}", listed(low + k for k in range(high - low + 1)))
    if high == oo:
        return say("on the integers") if low == -oo else say("on {}, {}, …", low, low + 1)
    return say("on …, {}, {}", high - 1, high) if low == -oo else say("on {}, …, {}", low, high)
