"""Substitute transforms and named expressions into the terms, so that log(exp(u)) can cancel."""

from __future__ import annotations

from dataclasses import replace

import sympy
from sympy import Add, Expr, Mul, S, Symbol

from mhdsl.functions.primitive import Less
from mhdsl.ir.evaluator import is_prefix
from mhdsl.ir.graphs import components
from mhdsl.ir.indexed import Element, Total, array_and_indices, depth_of, rewrite, size_of, symbols_of
from mhdsl.ir.operations import Cholesky
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Step
from mhdsl.passes.joint import Joint, Term

LARGEST_INLINED = 400  # nodes; this keeps a chain of definitions from growing without bound
DEEPEST_INLINED = 30  # and later stages within Python's recursion limit
LARGEST_SUMMED = 10_000  # an unknown can be summed out only if the arrays that read it are inlined


def _is_worth_inlining(step: Step, summable: set[Symbol]) -> bool:
    """A running total cancels with nothing, and each reader would have to compute it again."""
    body = step.body
    if not summable.isdisjoint(symbols_of(body)):
        largest = LARGEST_SUMMED
    elif any(_is_running_total(term.as_coeff_Mul()[1], step) for term in Add.make_args(body)):
        return False
    else:
        largest = LARGEST_INLINED
    return size_of(body) <= largest and depth_of(body) <= DEEPEST_INLINED


def _is_running_total(node: Expr, step: Step) -> bool:
    return isinstance(node, Total) and is_prefix(node, step.rows.indices)


class Inliner:
    def __init__(self, joint: Joint) -> None:
        self._bodies: dict[Symbol, Step] = {}
        self._own = {block.site: block for block in joint.blocks}
        covering = [block for block in joint.blocks if block.cholesky]
        self._factors = {
            block.site.variable.symbol: block.cholesky
            for block in covering
            if len(joint.evaluator.steps[block.site.variable.symbol]) == 1
            and block.indices[-2:] == tuple(loop.symbol for loop in block.site.event)
        }
        self._sizes = joint.evaluator.shapes
        steps = {a: found for a, found in joint.evaluator.steps.items() if a in joint.evaluator.varying}
        given = {block.coordinate for block in joint.blocks}
        summable = {b.coordinate for b in joint.blocks if b.integer and b.site.support[1].is_finite}
        self.steps: dict[Step, Step] = {}

        def inputs(array: Symbol) -> list[Symbol]:
            return [symbol for step in steps[array] for symbol in symbols_of(step.body) if symbol in steps]

        for group in components(steps, inputs):
            self.steps |= {step: step.with_body(self(step.body)) for array in group for step in steps[array]}
            array, step = group[0], self.steps[steps[group[0]][0]]
            alone = len(group) == len(steps[array]) == 1 and array not in symbols_of(step.body)
            kept = array in joint.stored or array in given or array in self._factors
            if alone and step.whole and not kept and _is_worth_inlining(step, summable):
                self._bodies[array] = step

    def __call__(self, expression: Expr) -> Expr:
        return stabilise(rewrite(expression, self._rule))

    def term(self, term: Term) -> Expr:
        block = self._own.get(term.site) if term.site else None
        if block is None or block.transform is None or not block.steps:
            return self(term.body)
        # Even where several statements share an array, each knows the transform of its own elements.
        return self(term.body.xreplace({block.site.element: block.steps[0].body}))

    def _rule(self, node: Expr) -> Expr:
        if isinstance(node, Cholesky):
            return self._known_factor(node)
        if isinstance(node, Less) and node.args[0] == 0:
            right = node.args[1]
            return Less(0, right.base) if right.is_Pow and right.exp == S.Half else node
        array, indices = array_and_indices(node)
        step = self._bodies.get(array)
        if step is None or len(indices) != len(step.indices):
            return node
        return step.body.xreplace(dict(zip(step.indices, indices, strict=True)))

    def _known_factor(self, node: Cholesky) -> Expr:
        """With R = L Lᵀ, the factor of d_i R_ij d_j is d_i L_ij, if d is positive."""
        (matrix,), (row, column) = node.operands, node.indices
        i, j = matrix.bound
        for factor in Mul.make_args(matrix.args[0]):
            array, indices = array_and_indices(factor)
            if array in self._factors and indices[-2:] == (i, j) and matrix.shape == self._sizes[array][-2:]:
                parts = Mul.make_args(matrix.args[0] / factor)
                left = Mul(*(part for part in parts if symbols_of(part) & {i, j} == {i}))
                right = Mul(*(part for part in parts if symbols_of(part) & {i, j} == {j}))
                common = matrix.args[0] / factor / left / right
                is_shared = symbols_of(sympy.Tuple(common, *indices[:-2])).isdisjoint((i, j))
                if is_shared and left.xreplace({i: j}) == right and left.is_positive and common.is_positive:
                    scale = sympy.sqrt(common) * left.xreplace({i: row})
                    return scale * Element(self._factors[array], *indices[:-2], row, column)
        return node


def inline(joint: Joint) -> Joint:
    """The same density, with its terms written in the coordinates wherever that is possible."""
    inliner = Inliner(joint)
    terms = (replace(term, body=inliner.term(term)) for term in joint.terms)
    steps = tuple(inliner.steps[step] for step in joint.steps)
    return replace(joint, steps=steps, terms=tuple(term for term in terms if term.body != 0))
