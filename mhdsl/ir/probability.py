"""Sums of probabilities, rewritten so that they do not cancel in either tail.

A probability near 1 has lost its distance from 1. So a complement is taken from the other tail, and a
difference from whichever tail is the smaller. Each rewrite is an identity on the reals.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import sympy
from sympy import Abs, Add, Expr, Mul, S, exp, log

from mhdsl.functions import Expm1, Log1mExp, Log1p, LogAddExp, Sigmoid, Softplus
from mhdsl.functions.primitive import Less, Primitive, Where
from mhdsl.functions.record import record_of
from mhdsl.ir.indexed import MEMO_SIZE, Choose, Prod, Total
from mhdsl.ir.scaled import choice, scaled

CLOSE = 2.0**-15  # over a shorter step, the midpoint rule is more accurate than a difference
TINY = 1e-100  # its square is lost beside it, and it is far from underflow
MOST_SHARED = 5  # probabilities in a sum that is split into cases


def operands(node: Expr) -> tuple[Expr, ...]:
    """The arguments through which a probability passes by arithmetic alone."""
    if node.is_Add or node.is_Mul:
        return tuple(node.args)
    if isinstance(node, Where | Choose):
        return tuple(node.args[1:])
    return tuple(node.args[:1]) if node.is_Pow or isinstance(node, Total | Prod) else ()


@lru_cache(MEMO_SIZE)
def atoms_of(node: Expr) -> frozenset[Expr]:
    """The distribution functions and exponentials that arithmetic combines here."""
    if isinstance(node, exp) or _is_symmetric(node) or record_of(node).as_cdf:
        return frozenset([node])
    return frozenset().union(*map(atoms_of, operands(node)))


def other_tail(atom: Expr) -> Expr | None:
    """1 - atom, if that is a distribution function too."""
    if _is_symmetric(atom):
        return atom.func(-atom.args[0])
    if isinstance(atom, exp) and (log_complement := record_of(atom.args[0]).log_complement):
        return exp(log_complement(*atom.args[0].args))
    return None


def has_cdf(node: Expr) -> bool:
    """Whether arithmetic combines anything but plain exponentials here."""
    return any(not isinstance(atom, exp) or other_tail(atom) is not None for atom in atoms_of(node))


def antilog(logarithm: Expr) -> Expr:
    """exp(logarithm), with the distribution functions in it brought out."""
    found = _antilog(logarithm)
    return exp(logarithm) if found is None else found


def _antilog(node: Expr) -> Expr | None:
    record = record_of(node)
    if record.log_complement:
        inside = record.antilog and record.antilog(*node.args)
        return inside if inside is not None and _is_symmetric(inside) else exp(node)
    if isinstance(-node, Softplus):
        return Sigmoid(-(-node).args[0])
    if isinstance(node, Log1mExp):
        return 1 - antilog(node.args[0])
    if isinstance(node, Log1p | log) and atoms_of(node.args[0]):
        return node.args[0] + int(isinstance(node, Log1p))
    if node.is_Mul:
        bases = [factor for factor in node.args if _antilog(factor) is not None]
        return antilog(bases[0]) ** (node / bases[0]) if len(bases) == 1 else None
    if isinstance(node, Where | Choose):
        return choice(node, tuple(map(antilog, node.args[1:])))
    if not (node.is_Add or isinstance(node, LogAddExp)) or all(_antilog(a) is None for a in node.args):
        return None
    if isinstance(node, LogAddExp):
        return Add(*map(antilog, node.args))
    rest = Add(*(term for term in node.args if _antilog(term) is None))
    return Mul(exp(rest), *(found for found in map(_antilog, node.args) if found is not None))


class Term(NamedTuple):
    weight: Expr
    probability: Expr

    @classmethod
    def of(cls, term: Expr) -> Term:
        factors = Mul.make_args(term)
        return cls(Mul(*(f for f in factors if not atoms_of(f))), Mul(*filter(atoms_of, factors)))

    @property
    def is_subtracted(self) -> bool:
        """As it is written: `w - 1` is taken for a negative weight, and `1 - w` for a positive one."""
        leading = (f.as_coeff_Add()[0] if f.is_Add else f for f in Mul.make_args(self.weight))
        return sum(bool(number.is_number and number.is_negative) for number in leading) % 2 == 1


def _parted(total: Expr) -> tuple[Expr, list[Term]]:
    """The terms that hold no probability, together, and the others."""
    terms = Add.make_args(total)
    return Add(*(t for t in terms if not atoms_of(t))), [Term.of(t) for t in terms if atoms_of(t)]


@dataclass(frozen=True)
class Rewriter:
    is_zero: Callable[[Expr], bool]  # of a sum of weights
    may_vanish: Callable[[Expr], bool]  # see `scaled`
    gap: Callable[[Expr, Expr], Expr]  # the first less the second

    def logarithm(self, value: Expr) -> Expr:
        return scaled(self.value(value), self.may_vanish).logarithm

    def sign(self, value: Expr) -> Expr:
        """Something with the same sign, that neither cancels nor underflows."""
        if isinstance(value, Where | Choose):
            return choice(value, tuple(map(self.sign, value.args[1:])))
        constant, terms = _parted(self._without_odd_functions(value))
        if len(terms) == 2 and constant == 0 and self.is_zero(terms[0].weight + terms[1].weight):
            (weight, first), (_, second) = terms
            if _is_symmetric(first) and first.func is second.func:
                return weight * self.gap(first.args[0], second.args[0])
        return scaled(self.value(value), self.may_vanish).mantissa

    def value(self, node: Expr) -> Expr:
        if not atoms_of(node):
            return node
        if node.is_Add:
            return self._sum(self._without_odd_functions(node))
        changed = {operand: self.value(operand) for operand in operands(node)}
        node = node.func(*(changed.get(argument, argument) for argument in node.args))
        if node.is_Mul and any(_divides(factor) and has_cdf(factor) for factor in node.args):
            mantissa, scale = scaled(node, self.may_vanish)  # both sides of a ratio may underflow
            return mantissa * exp(scale)
        return node

    def _without_odd_functions(self, total: Expr) -> Expr:
        """With `erf`, `tanh` and `atan` as distribution functions, if the constants that this adds cancel."""
        start, terms = _parted(total)
        constant, changed = start, []
        for weight, atom in terms:
            if (as_cdf := record_of(atom).as_cdf) is None:
                changed.append(weight * atom)
                continue
            height = S(record_of(atom).image[1])
            side = min((1, -1), key=lambda side: _length(constant - side * height * weight))
            constant = sympy.expand_mul(constant - side * height * weight)
            changed.append(2 * side * height * weight * as_cdf(side * atom.args[0]))
        return constant + Add(*changed) if _length(constant) < _length(start) or constant == 0 else total

    def _sum(self, total: Expr) -> Expr:
        constant, terms = _parted(total)
        subtracted = [term for term in terms if term.is_subtracted]
        added = [term for term in terms if not term.is_subtracted]
        if not subtracted and not (added and Term(constant, S.One).is_subtracted):
            return self._as_written(constant, terms)
        if not subtracted:
            return -self._sum(-total)
        if any(_divides(factor) for term in terms for factor in Mul.make_args(term.probability)):
            top, bottom = total.as_numer_denom()
            if atoms_of(bottom):
                return self.value(top / bottom)
        remainder = constant + Add(*(term.weight for term in subtracted))
        if constant != 0 and self.is_zero(remainder):
            return self._by_complements(subtracted) + self._as_written(S.Zero, added)
        if (cases := self._by_cases(total, terms)) is not None:
            return cases
        if (paired := self._by_differences(constant, added, subtracted)) is not None:
            return paired
        is_bounded = all(other_tail(a) is not None for term in subtracted for a in atoms_of(term.probability))
        if constant != 0 and is_bounded and not remainder.is_number:
            return self._by_complements(subtracted) + self._as_written(remainder, added)
        return self._as_written(constant, terms)

    def _as_written(self, constant: Expr, terms: list[Term]) -> Expr:
        return Add(constant, *(weight * self.value(probability) for weight, probability in terms))

    def _by_complements(self, subtracted: list[Term]) -> Expr:
        return Add(*(-weight * self.complement(probability) for weight, probability in subtracted))

    def _by_cases(self, total: Expr, terms: list[Term]) -> Expr | None:
        """A sum that is linear in F is F times its value at 1, plus 1 - F times its value at 0."""
        atoms = atoms_of(total)
        for atom in sorted(atoms if len(atoms) <= MOST_SHARED else (), key=sympy.default_sort_key):
            both = {atom, rest := other_tail(atom)}
            is_shared = sum(not both.isdisjoint(atoms_of(term.probability)) for term in terms) > 1
            if is_shared and rest is not None and _degree(total, {atom, rest}) == 1:
                at_one, at_zero = (total.xreplace({atom: S(end), rest: S(1 - end)}) for end in (1, 0))
                return atom * self.value(at_one) + rest * self.value(at_zero)
        return None

    def _by_differences(self, constant: Expr, added: list[Term], subtracted: list[Term]) -> Expr | None:
        for low in subtracted:
            others = [term for term in (*added, *subtracted) if term is not low]
            for high in others:
                rest = Add(constant, *(Mul(*term) for term in others if term is not high))
                if high in added and self.is_zero(high.weight + low.weight):
                    return high.weight * self._difference(high.probability, low.probability) + self.value(
                        rest
                    )
                opposite = other_tail(high.probability)  # 1 - F - G
                if (
                    opposite is not None
                    and high.weight == low.weight
                    and self.is_zero(constant + high.weight)
                ):
                    return constant * self._difference(opposite, low.probability) + self.value(
                        rest - constant
                    )
            if not others and _is_symmetric(low.probability) and self.is_zero(2 * constant + low.weight):
                return low.weight * self._between(low.probability.func, low.probability.args[0], S.Zero)
        return None

    def _difference(self, high: Expr, low: Expr) -> Expr:
        if _is_symmetric(high) and high.func is low.func:
            return self._between(high.func, high.args[0], low.args[0])
        if all(isinstance(side, exp) and other_tail(side) is None for side in (high, low)):
            gap = self.gap(high.args[0], low.args[0])
            rises = Less(0, gap)
            return Where(rises, -Expm1(-gap), Expm1(gap)) * exp(Where(rises, high.args[0], low.args[0]))
        values = self.value(high), self.value(low)
        is_upper = Less(1, sum(values))
        return Where(is_upper, self.complement(low), values[0]) - Where(
            is_upper, self.complement(high), values[1]
        )

    def _between(self, function: type[Primitive], high: Expr, low: Expr) -> Expr:
        is_upper, gap = Less(-low, high), self.gap(high, low)
        apart = function(Where(is_upper, -low, high)) - function(Where(is_upper, -high, low))
        if low.is_number and high.is_number:
            return apart
        point = sympy.Dummy(real=True)
        density = function(point).diff(point).xreplace({point: low + gap / 2})
        return Where(Less(Abs(gap) * (1 + Abs(high)), CLOSE), gap * density, apart)

    def complement(self, node: Expr) -> Expr:
        """1 - node."""
        if (rest := other_tail(node)) is not None:
            return rest
        if isinstance(node, exp):
            return -Expm1(node.args[0])
        if isinstance(node, Where | Choose):
            return choice(node, tuple(self.value(1 - option) for option in node.args[1:]))
        if node.is_Mul and all(map(atoms_of, node.args)):
            first, others = node.args[0], Mul(*node.args[1:])
            return self.complement(first) + self.value(first) * self.complement(others)
        if node.is_Pow and _is_probability(node.base):
            return self._complement_of_product(node.base, lambda term: node.exp * term)
        if isinstance(node, Prod) and _is_probability(node.args[0]):
            return self._complement_of_product(node.args[0], lambda term: Total(term, *node.args[1:]))
        return self.value(1 - node) if node.is_Add else 1 - self.value(node)

    def _complement_of_product(self, factor: Expr, total: Callable[[Expr], Expr]) -> Expr:
        rest = self.value(1 - factor)
        logarithm = total(Where(Less(rest, S.Half), Log1p(-rest), self.logarithm(factor)))
        return Where(Less(Abs(logarithm), TINY), total(rest), -Expm1(logarithm))


def _divides(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_negative)


def _is_symmetric(node: Expr) -> bool:
    return record_of(node).symmetric_cdf


def _is_probability(node: Expr) -> bool:
    """Whether it is built as one is: from distribution functions, by products, choices and complements."""
    if node.is_Add:
        return not (1 - node).is_Add and _is_probability(1 - node)
    if node.is_Mul:
        term = Term.of(node)
        return not term.is_subtracted and all(map(_is_probability, Mul.make_args(term.probability)))
    if isinstance(node, Where | Choose):
        return all(option in (0, 1) or _is_probability(option) for option in node.args[1:])
    return isinstance(node, exp) or _is_symmetric(node)


def _degree(node: Expr, atoms: set[Expr]) -> float:
    if node in atoms or not node.has(*atoms):
        return float(node in atoms)
    degrees = [_degree(argument, atoms) for argument in node.args]
    return max(degrees) if node.is_Add else sum(degrees) if node.is_Mul else float("inf")


def _length(constant: Expr) -> tuple[int, float]:
    expanded = sympy.expand_mul(constant)
    number = expanded.as_independent(*expanded.free_symbols, as_Add=True)[0]
    return sum(term != 0 for term in Add.make_args(expanded - number)), abs(float(number))
