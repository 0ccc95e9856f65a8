"""A step over a few elements, written out, where that is plainer than its general formula."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from sympy import Add, Expr, Mul, S

from mhdsl.derivation.tidy import tidy
from mhdsl.functions.primitive import Where
from mhdsl.ir.indexed import Prod, Total, rewrite
from mhdsl.ir.steps import Loop, Rows, Step

MOST_ELEMENTS = 4


def by_element(step: Step, outer: int) -> Iterator[Step]:
    """Its first loops, over independent vectors or matrices, are kept."""
    kept, own = step.rows.loops[:outer], step.rows.loops[outer:]
    count = Mul(*(loop.high - loop.low + 1 for loop in own))
    if not (count.is_Integer and count <= MOST_ELEMENTS and step.body.has(Where, Total, Prod)):
        yield step
        return
    for at in itertools.product(*map(_values, own)):
        known = {loop.symbol: value for loop, value in zip(own, at, strict=True)}
        indices = tuple(index.xreplace(known) for index in step.indices)
        body = tidy(rewrite(step.body.xreplace(known), _written_out))
        yield Step(step.array, indices, Rows(kept, step.rows.condition), body, step.span)


def _values(loop: Loop) -> list[Expr]:
    return list(map(S, range(loop.low, loop.high + 1)))


def _written_out(node: Expr) -> Expr:
    if not (isinstance(node, Total | Prod) and node.args[2].is_Integer and node.args[3].is_Integer):
        return node
    body, loop = node.args[0], Loop(*node.args[1:])
    terms = (body.xreplace({loop.symbol: value}) for value in _values(loop))
    return Add(*terms) if isinstance(node, Total) else Mul(*terms)
