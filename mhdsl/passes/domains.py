"""Tell a density of zero from arithmetic that failed.

Both can leave NaN in the total. A negative sd, the log of a negative number and the factor of an indefinite
matrix are outside a domain, and the model says zero. Any other NaN is a failure. Compiled code counts the
values that are outside a domain only after it has met a NaN, so this costs nothing at other points.

A value that `passes.doubtful` finds is never counted as outside, since rounding may have put it there.

Two failures would leave no NaN, and are made to give +inf. One is the log of a long sum or product that is
about to underflow, or has overflowed. The other is in a state of a summed-out unknown. A state whose terms
are NaN is impossible, as a rate of exactly 0 can make it, unless something has overflowed or failed there.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, reduce

import sympy
from sympy import Add, Expr, Mul, S, Symbol, oo

from mhdsl.functions import LogAddExp
from mhdsl.functions.logic import Floor, Larger, Present
from mhdsl.functions.primitive import Equal, Less, LessEqual, Weighted, Where
from mhdsl.functions.record import Record, record_of
from mhdsl.functions.root import Root
from mhdsl.functions.standard import Log
from mhdsl.ir.indexed import Choose, Largest, LogSumExp, Reduction, Total, symbols_of
from mhdsl.ir.operations import Cholesky, Operation
from mhdsl.ir.steps import Loop, Step, loops_of
from mhdsl.passes.doubtful import doubtful_arrays, without_guards
from mhdsl.passes.joint import Joint, Term

Test = Callable[[Expr], Expr]  # gives an expression that is positive where something holds, and otherwise 0


def check_domains(joint: Joint) -> Joint:
    """The same density, with steps that count in `outside` the reasons for it to be zero."""
    doubtful = doubtful_arrays(joint)
    joint = without_guards(joint, doubtful)
    tables = {table for summed in joint.summed for table in (summed.single, summed.pair) if table is not None}
    messages = {summed.message.array for summed in joint.summed if summed.message is not None}
    needed = joint.ancestors(term.body for term in joint.terms) - tables - messages
    outside, failed = (sympy.Dummy(name, integer=True) for name in ("outside", "failed"))

    def certainly(test: Test) -> Test:
        return lambda node: test(node) if doubtful.isdisjoint(symbols_of(node)) else S.Zero

    undefined, failing = _wherever_used(certainly(_undefined), joint), _wherever_used(_failing, joint)

    def impossible(term: Expr) -> Expr:
        return Add(undefined(term), *map(certainly(_false), _conditions(term)))

    def counting(count: Symbol, test: Test, parts: Iterable[Step | Term]) -> list[Step]:
        found = ((part, test(part.body)) for part in parts)
        return [Step(count, (), part.rows, body, part.span, True) for part, body in found if body != 0]

    read = joint.ancestors(tables) - messages
    failures = counting(failed, failing, (step for step in joint.steps if step.array in read))
    dropped = {-oo: Where(failed, oo, -oo)} if failures else {}
    terms = [replace(t, body=t.body.xreplace(dropped)) if t.kind == "marginal" else t for t in joint.terms]
    steps = [s.with_body(s.body.xreplace(dropped)) if s.array in messages else s for s in joint.steps]
    counts = [
        *counting(outside, undefined, (step for step in joint.steps if step.array in needed)),
        *counting(outside, impossible, joint.terms),
        *failures,
    ]
    counted = {step.array for step in counts}
    return replace(
        joint,
        steps=(*steps, *counts),
        terms=(*terms, *out_of_range(joint)),
        shapes=joint.shapes | dict.fromkeys(counted, ()),
        outside=outside if outside in counted else None,
    )


def out_of_range(joint: Joint) -> Iterator[Term]:
    named = {step.array for step in joint.model.definitions}

    def at_the_limit(node: Expr) -> Expr:
        if not isinstance(node, sympy.log):
            return S.Zero
        (x,) = node.args
        if isinstance(x, Cholesky):  # its diagonal holds square roots
            return S.Zero
        if not x.has(Reduction) and named.isdisjoint(symbols_of(x) & joint.evaluator.varying):
            return S.Zero
        is_subnormal = Less(0, x, evaluate=False) * Less(x, sys.float_info.min)
        return is_subnormal + Less(sys.float_info.max, x)

    # Beside another alternative, one that underflows does no harm.
    failing = _wherever_used(at_the_limit, joint, opaque=(LogAddExp, LogSumExp, Larger, Largest))
    found = (replace(term, body=Where(failing(term.body), oo, S.Zero)) for term in joint.terms)
    return (term for term in found if term.body != 0)


def _undefined(node: Expr) -> Expr:
    if isinstance(node, Operation):
        return node.outside()
    if node.is_Pow and not node.exp.is_integer:
        return _outside(Log, node.base) * Less(Floor(node.exp), node.exp)
    return _outside(record_of(node), *node.args)


def _outside(record: type[Record], *arguments: Expr) -> Expr:
    """A comparison with NaN is 0."""
    return Add(*(Less(*pair) for pair in record.outside(*arguments)))


def _failing(node: Expr) -> Expr:
    if isinstance(node, Operation):
        return Equal(Present(node) + node.outside(), 0)
    if isinstance(node, sympy.exp | sympy.sinh | sympy.cosh):
        size = node.args[0] if isinstance(node, sympy.exp) else abs(node.args[0])
        return Less(math.log(sys.float_info.max), size, evaluate=False)
    return S.Zero


def _wherever_used(test: Test, joint: Joint, opaque: tuple[type, ...] = ()) -> Test:
    """Extend a test of one node to all the parts of an expression, in the branches that are used."""

    @cache
    def anywhere(node: Expr) -> Expr:
        if not node.args or isinstance(node, opaque) or joint.evaluator.is_fixed(node):
            return S.Zero
        if isinstance(node, Root):
            return anywhere(node.args[0])
        inner = [anywhere(argument) for argument in node.args]
        if isinstance(node, Where | Choose):
            return inner[0] + (node.func(node.args[0], *inner[1:]) if any(inner[1:]) else S.Zero)
        if isinstance(node, Weighted):
            return inner[0] + Where(node.args[0], inner[1], S.Zero)
        if loops := loops_of(node):
            return reduce(_along, loops, inner[0])
        return Add(*dict.fromkeys([*inner, test(node)]))

    return anywhere


def _conditions(term: Expr) -> Iterator[Expr]:
    """Those without which a log density is -inf."""
    for part in Add.make_args(term):
        if isinstance(part, Where) and part.args[2] == -oo:
            yield from Mul.make_args(part.args[0])


def _along(reasons: Expr, loop: Loop) -> Expr:
    parts = Add.make_args(reasons)
    return Add(*(Total(part, *loop) if loop.symbol in symbols_of(part) else part for part in parts))


def _false(condition: Expr) -> Expr:
    """Positive if the condition fails, but not if that is only because it compares with NaN."""
    if condition.is_Mul:
        return Add(*map(_false, condition.args))
    if isinstance(condition, Where):
        return Where(condition.args[0], *map(_false, condition.args[1:]))
    if isinstance(condition, Less):
        return LessEqual(*condition.args[::-1])
    if isinstance(condition, LessEqual):
        return Less(*condition.args[::-1])
    if isinstance(condition, Equal):
        return Less(*condition.args) + Less(*condition.args[::-1])
    return Equal(condition, 0)
