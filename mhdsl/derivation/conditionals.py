"""The lines that give a parameter's distribution given all the others."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress

import sympy
from sympy import Expr, S, Symbol

from mhdsl.derivation.conjugate import Conditional
from mhdsl.derivation.layout import Phrase, Section, listed, say
from mhdsl.derivation.phrases import equation
from mhdsl.derivation.worked import Worked
from mhdsl.functions.primitive import Equal
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, parts_of, size_of, symbols_of
from mhdsl.ir.steps import Rows

# Nodes in the arguments: past the first they get lines of their own, and past the second none.
SHORT_ARGUMENTS, LONGEST_ARGUMENTS = 30, 250


def add_conditional(section: Section, worked: Worked, conditional: Conditional) -> None:
    subject, family, arguments, truncated, _ = conditional
    at = subject.args[1:] if isinstance(subject, Element) else ()
    named, below = _arguments(worked, conditional, at)
    is_long = sum(size_of(value) for line in below for value in line.expressions()) > LONGEST_ARGUMENTS
    if is_long or (family == "MvNormal" and len(at) > 1):
        named, below = say(""), []
    if family == "Dirichlet" and len(at) > 1:
        subject = Element(subject.args[0], *at[:-1], Symbol(":"))
    elif family in ("MvNormal", "Dirichlet"):
        subject = subject.args[0]
    bounded = ", truncated to the support" if truncated else ""
    section.tell("conditional", say("{} | rest ~ {}{}{}", subject, family, named, bounded), *below)
    evaluator, values = worked.joint.model.evaluator, sympy.Tuple(*arguments.values())
    if symbols_of(values) and evaluator.is_fixed(values):
        with suppress(NotSupplied):
            numbers = {name: sympy.Float(float(evaluator.at(a, Grid())), 6) for name, a in arguments.items()}
            section.add("", "with this data, {}{}", family, _called(numbers))


def _arguments(worked: Worked, conditional: Conditional, at: tuple[Expr, ...]) -> tuple[Phrase, list[Phrase]]:
    """What follows the family's name, and the lines that define any of it."""
    subject, family, arguments, _, natural = conditional
    if family == "Dirichlet":
        alpha = worked.unused("alpha")
        return say("({})", alpha), [say("{} = {}", Element(alpha, at[-1]), arguments["alpha"])]
    if arguments and sum(map(size_of, arguments.values())) <= SHORT_ARGUMENTS:
        return _called(arguments), []
    if natural is None:
        return say("({})", listed(arguments)), [say("{} = {}", *pair) for pair in arguments.items()]
    (columns, precision, shift), (q, h) = natural, map(worked.unused, "Qh")
    if not columns:
        below = [say("{} = {}", q, precision), say("{} = {}", h, shift)]
        return _called({"mean": h / q, "precision": q}), below
    size = worked.shapes[subject.args[0]][0]
    below = [*_entries(Element(q, *at, *columns), precision, size), *_entries(Element(h, *at), shift, size)]
    return _called({"mean": say("{}⁻¹ {}", q, h), "precision": q}), below


def _called(arguments: dict[str, Expr]) -> Phrase:
    return say("({})", listed(say("{}={}", *pair) for pair in arguments.items()))


def _entries(left: Expr, right: Expr, size: Expr) -> Iterator[Phrase]:
    """The general element, or each element of a short vector or symmetric matrix if they are unalike."""
    indices = left.args[1:]
    singled = any(isinstance(p, Equal) and any(side.is_Integer for side in p.args) for p in parts_of(right))
    if singled and size in (2, 3):
        for at in itertools.combinations_with_replacement(map(S, range(1, size + 1)), len(indices)):
            known = dict(zip(indices, at, strict=True))
            yield equation(left.xreplace(known), right.xreplace(known), Rows())
    else:
        yield equation(left, right, Rows())
