"""A log density as a sum of weights, which the data fix, times atoms, which move."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sympy import Add, Expr, Mul, S

from mhdsl.analysis.structure import Structure, branches, inside
from mhdsl.functions.primitive import Equal, Weighted, Where
from mhdsl.ir.indexed import Total, array_and_indices, symbols_of
from mhdsl.ir.steps import Rows


class Summand(NamedTuple):
    rows: Rows
    weight: Expr
    atom: Expr


def is_wall(node: Expr) -> bool:
    return isinstance(node, Where) and node.args[1:] == (0, S.NegativeInfinity)


def summands(structure: Structure) -> list[Summand]:
    """Up to a constant. Like atoms are gathered, so that a density and its Jacobian can offset each other."""
    weights: dict[tuple[Rows, Expr], list[Expr]] = defaultdict(list)
    for term in structure.joint.terms:
        for rows, weight, atom in split(structure, term.body, term.rows):
            if rows.loops and symbols_of(atom).isdisjoint(rows.indices) and not is_wall(atom):
                rows, weight = Rows(), _total(weight, rows)
            weights[rows, atom].append(weight)
    gathered = (Summand(rows, Add(*parts), atom) for (rows, atom), parts in weights.items())
    return [summand for summand in gathered if np.any(structure.values(summand.weight, summand.rows))]


def _total(weight: Expr, rows: Rows) -> Expr:
    total = Where(rows.condition, weight, 0)
    for loop in reversed(rows.loops):
        total = Total(total, *loop)
    return total


def split(structure: Structure, node: Expr, rows: Rows, weight: Expr = S.One) -> Iterator[Summand]:
    if structure.is_fixed(node):
        return
    if node.is_Add and structure.degree(node) > 1:
        for part in node.args:
            yield from split(structure, part, rows, weight)
    elif node.is_Mul and (fixed := [f for f in node.args if structure.is_fixed(f)]):
        rest = Mul(*(factor for factor in node.args if factor not in fixed))
        yield from split(structure, rest, rows, weight * Mul(*fixed))
    elif isinstance(node, Weighted) and structure.is_fixed(node.args[0]):
        factor, value = node.args
        yield from split(structure, value, rows.where(1 - Equal(factor, 0)), weight * factor)
    elif structure.degree(node) <= 1:
        yield Summand(rows, weight, node)
    elif (body := _definition(structure, node)) is not None:
        yield from split(structure, body, rows, weight)
    elif isinstance(node, Total):
        yield from split(structure, node.args[0], inside(node, rows), weight)
    elif structure.is_choice(node):
        for option, taken in branches(node, rows):
            yield from split(structure, option, taken, weight)
    elif not (is_wall(node) and structure.holds(node.args[0], rows)):
        yield Summand(rows, weight, node)


def _definition(structure: Structure, node: Expr) -> Expr | None:
    """What an element stands for, if one formula gives its whole array."""
    array, indices = array_and_indices(node)
    steps = structure.evaluator.steps.get(array, ())
    if len(steps) != 1 or not steps[0].whole or array in structure.joint.ancestors([steps[0].body]):
        return None
    return steps[0].body.xreplace(dict(zip(steps[0].indices, indices, strict=True)))
