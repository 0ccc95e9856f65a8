"""Values whose sign rounding may have changed.

A recurrence that divides by its state and subtracts, as a Kalman filter does with its variance, can lose
every digit. Its error is unrelated to the size of the result, so no tolerance tells a negative variance that
rounding made from one that the model made. Both are therefore left as NaN. That does no harm where the model
made it: the density falls to 0 as a variance does, and the verdict minds only failures beside the mass.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from sympy import Expr, Mul, Symbol, oo

from mhdsl.functions.logic import wall
from mhdsl.functions.primitive import Where
from mhdsl.ir.graphs import components
from mhdsl.ir.indexed import parts_of, rewrite, symbols_of
from mhdsl.ir.operations import LowerSolve, Solve
from mhdsl.passes.joint import Joint


def doubtful_arrays(joint: Joint) -> set[Symbol]:
    """The state of each such recurrence that the user wrote, and the plain functions of that state."""
    evaluator, found = joint.evaluator, set[Symbol]()
    named = {step.array for step in joint.model.definitions} & evaluator.varying
    named -= {block.site.variable.symbol for block in joint.blocks}
    for group in components(named, evaluator.inputs):
        inputs = {symbol for array in group for symbol in evaluator.inputs(array)}
        if state := inputs & named.intersection(group):
            bodies = (step.body for array in state for step in evaluator.steps[array])
            parts = [part for body in bodies for part in parts_of(body) if state & symbols_of(part)]
            if any(_divides(part, state) for part in parts) and any(map(_subtracts, parts)):
                found |= state
        elif inputs & found:
            found.update(group)
    return found


def _divides(node: Expr, state: Set[Symbol]) -> bool:
    if isinstance(node, Solve | LowerSolve):
        return bool(state & symbols_of(node.operands[0]))
    return bool(node.is_Pow and node.exp.is_negative)


def _subtracts(node: Expr) -> bool:
    return bool(node.is_Add) and any(term.could_extract_minus_sign() for term in node.args)


def without_guards(joint: Joint, doubtful: Set[Symbol]) -> Joint:
    """`logpdf` is -inf at an invalid argument. If that is doubtful, the formula's own NaN is let through."""

    def rule(node: Expr) -> Expr:
        if not (isinstance(node, Where) and node.args[2] == -oo):
            return node
        conditions = Mul.make_args(node.args[0])
        certain = [condition for condition in conditions if doubtful.isdisjoint(symbols_of(condition))]
        others = [condition for condition in conditions if condition not in certain]
        return Where(Mul(*certain), node.args[1] + wall(Mul(*others)), -oo)

    if not doubtful:
        return joint
    steps = tuple(step.with_body(rewrite(step.body, rule)) for step in joint.steps)
    terms = tuple(replace(term, body=rewrite(term.body, rule)) for term in joint.terms)
    return replace(joint, steps=steps, terms=terms)
