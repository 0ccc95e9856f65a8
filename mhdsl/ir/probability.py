"""Sums of probabilities, rewritten so that they do not cancel in either tail.

A probability near 1 has lost its distance from 1. So a complement is taken from the other tail, and a
difference from whichever tail is the smaller. Each rewrite is an identity on the reals.

An atom is a distribution function or an exponential. In the formulas, F and G are atoms, P and Q are products
or sums of atoms, and a weight w holds none.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import sympy
from sympy import Abs, Add, Expr, Mul, S, exp, log

from mhdsl.functions import Expm1, Log1mExp, Log1p, LogAddExp, Sigmoid, Softplus
from mhdsl.functions.logic import Extreme
from mhdsl.functions.primitive import Less, Primitive, Where
from mhdsl.functions.record import record_of
from mhdsl.ir.indexed import MEMO_SIZE, Choose, Prod, Total
from mhdsl.ir.scaled import choice, scaled

CLOSE = 2.0**-15  # over a shorter step, the midpoint rule is more accurate than a difference
TINY = 1e-100  # its square is lost beside it, and it is far from underflow
MOST_SHARED = 5  # atoms in a sum that is split into cases


def operands(node: Expr) -> tuple[Expr, ...]:
    """The arguments through which a probability passes by arithmetic or by choice."""
    if isinstance(node, Add | Mul | Abs | Extreme):
        return tuple(node.args)
    if isinstance(node, Where | Choose):
        return tuple(node.args[1:])
    return tuple(node.args[:1]) if node.is_Pow or isinstance(node, Total | Prod) else ()


def map_operands(node: Expr, function: Callable[[Expr], Expr]) -> Expr:
    changed = {operand: function(operand) for operand in operands(node)}
    arguments = tuple(changed.get(argument, argument) for argument in node.args)
    return node if arguments == node.args else node.func(*arguments)


@lru_cache(MEMO_SIZE)
def atoms_of(node: Expr) -> frozenset[Expr]:
    """The atoms that arithmetic combines here."""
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
    return not all(map(_is_plain_exponential, atoms_of(node)))


def antilog(logarithm: Expr) -> Expr:
    """exp(logarithm), with the distribution functions in it brought out."""
    found = _antilog(logarithm)
    return exp(logarithm) if found is None else found


def _antilog(node: Expr) -> Expr | None:
    """None if there is nothing to bring out."""
    record = record_of(node)
    if record.log_complement:
        inside = record.antilog and record.antilog(*node.args)
        return inside if inside is not None and _is_symmetric(inside) else exp(node)
    if isinstance(-node, Softplus):
        return Sigmoid(-(-node).args[0])
    if isinstance(node, Log1mExp):
        return 1 - antilog(node.args[0])
    if isinstance(node, Log1p | log) and atoms_of(node.args[0]):
        return under_log(node)
    if isinstance(node, Where | Choose):
        return choice(node, map(antilog, node.args[1:]))
    if not isinstance(node, Add | Mul | LogAddExp):
        return None
    logs = [argument for argument in node.args if _antilog(argument) is not None]
    if node.is_Mul and len(logs) == 1:
        return antilog(logs[0]) ** (node / logs[0])
    if node.is_Add and logs:
        return Mul(exp(node - Add(*logs)), *map(antilog, logs))
    return Add(*map(antilog, node.args)) if isinstance(node, LogAddExp) and logs else None


def under_log(logarithm: log | Log1p) -> Expr:
    return 1 + logarithm.args[0] if isinstance(logarithm, Log1p) else logarithm.args[0]


class Summand(NamedTuple):
    """w P."""

    weight: Expr
    probability: Expr

    @classmethod
    def of(cls, term: Expr) -> Summand:
        factors = Mul.make_args(term)
        return cls(Mul(*(f for f in factors if not atoms_of(f))), Mul(*filter(atoms_of, factors)))


class Sum(NamedTuple):
    """The constant is all the terms that hold no atom."""

    total: Expr
    constant: Expr
    added: list[Summand]
    subtracted: list[Summand]  # their weights carry the sign

    @classmethod
    def of(cls, total: Expr) -> Sum:
        constant, summands = _split(total)
        added = [summand for summand in summands if not _looks_negative(summand.weight)]
        return cls(total, constant, added, [summand for summand in summands if summand not in added])

    @property
    def summands(self) -> list[Summand]:
        return self.added + self.subtracted

    @property
    def remainder(self) -> Expr:
        """What is left of the constant when every subtracted probability is 1."""
        return self.constant + Add(*(summand.weight for summand in self.subtracted))


def _split(total: Expr) -> tuple[Expr, list[Summand]]:
    terms = Add.make_args(total)
    return Add(*(t for t in terms if not atoms_of(t))), [Summand.of(t) for t in terms if atoms_of(t)]


@dataclass(frozen=True)
class Rewriter:
    """The three functions are what it needs to know of the model."""

    is_zero: Callable[[Expr], bool]  # of a sum of weights
    may_vanish: Callable[[Expr], bool]  # see `scaled`
    gap: Callable[[Expr, Expr], Expr]  # the first less the second, without cancellation if that can be

    def value(self, node: Expr) -> Expr:
        if not atoms_of(node):
            return node
        if node.is_Add:
            return self._sum(Sum.of(_without_odd_functions(node)))
        node = map_operands(node, self.value)
        if node.is_Mul and any(_divides(factor) and has_cdf(factor) for factor in node.args):
            mantissa, scale = scaled(node, self.may_vanish)  # both sides of a ratio may underflow
            return mantissa * exp(scale)
        return node

    def logarithm(self, node: Expr) -> Expr:
        return scaled(self.value(node), self.may_vanish).logarithm

    def sign(self, node: Expr) -> Expr:
        """Something with the same sign, that neither cancels nor underflows."""
        if isinstance(node, Where | Choose):
            return choice(node, map(self.sign, node.args[1:]))
        constant, summands = _split(_without_odd_functions(node))
        if len(summands) == 2 and constant == 0:  # F(a) - F(b) has the sign of a - b
            (weight, first), (other_weight, second) = summands
            if _are_alike(first, second) and self.is_zero(weight + other_weight):
                return weight * self.gap(first.args[0], second.args[0])
        return scaled(self.value(node), self.may_vanish).mantissa

    def _sum(self, parts: Sum) -> Expr:
        if parts.subtracted:
            for rule in (
                self._as_one_ratio,
                self._as_complements,
                self._as_cases,
                self._as_difference,
                self._as_differences_from_one,
                self._as_complements_and_remainder,
            ):
                if (found := rule(parts)) is not None:
                    return found
        elif parts.added and _looks_negative(parts.constant):
            return -self._sum(Sum.of(-parts.total))
        return parts.constant + self._termwise(parts.summands)

    def _termwise(self, summands: list[Summand]) -> Expr:
        return Add(*(weight * self.value(probability) for weight, probability in summands))

    def _with_complements(self, parts: Sum) -> Expr:
        """The sum less its remainder: each -w P becomes w (1 - P)."""
        complements = (-weight * self._complement(probability) for weight, probability in parts.subtracted)
        return Add(*complements) + self._termwise(parts.added)

    def _as_one_ratio(self, parts: Sum) -> Expr | None:
        """1 - P/Q = (Q - P)/Q."""
        factors = (factor for summand in parts.summands for factor in Mul.make_args(summand.probability))
        if not any(map(_divides, factors)):
            return None
        top, bottom = parts.total.as_numer_denom()
        return self.value(top / bottom) if atoms_of(bottom) else None

    def _as_complements(self, parts: Sum) -> Expr | None:
        """Σ w - Σ w P = Σ w (1 - P)."""
        cancels = parts.constant != 0 and self.is_zero(parts.remainder)
        return self._with_complements(parts) if cancels else None

    def _as_cases(self, parts: Sum) -> Expr | None:
        """A sum that is linear in F is F times its value at 1, plus 1 - F times its value at 0."""
        atoms = atoms_of(parts.total)
        if len(atoms) > MOST_SHARED:
            return None
        for atom in sorted(atoms, key=sympy.default_sort_key):
            rest = other_tail(atom)
            sharing = [summand for summand in parts.summands if {atom, rest} & atoms_of(summand.probability)]
            if rest is not None and len(sharing) > 1 and _degree(parts.total, {atom, rest}) == 1:
                at_one = parts.total.xreplace({atom: S.One, rest: S.Zero})
                at_zero = parts.total.xreplace({atom: S.Zero, rest: S.One})
                return atom * self.value(at_one) + rest * self.value(at_zero)
        return None

    def _as_difference(self, parts: Sum) -> Expr | None:
        """Find two terms that make a difference of probabilities."""
        constant = parts.constant
        for low in parts.subtracted:
            others = [summand for summand in parts.summands if summand is not low]
            for high in others:
                rest = Add(constant, *(Mul(*summand) for summand in others if summand is not high))
                if high in parts.added and self.is_zero(high.weight + low.weight):  # w P - w Q
                    difference = self._difference(high.probability, low.probability)
                    return high.weight * difference + self.value(rest)
                tail = other_tail(high.probability)  # w - w F - w P = w ((1 - F) - P)
                if tail is not None and high.weight == low.weight and self.is_zero(constant + high.weight):
                    difference = self._difference(tail, low.probability)
                    return constant * difference + self.value(rest - constant)
            if not others and _is_symmetric(low.probability) and self.is_zero(2 * constant + low.weight):
                # w/2 - w F(x) = w (F(0) - F(x))
                return low.weight * self._between(low.probability.func, low.probability.args[0], S.Zero)
        return None

    def _as_differences_from_one(self, parts: Sum) -> Expr | None:
        """Σ w P - (Σ w) Q = Σ w (P - Q)."""
        lone, others = sorted((parts.added, parts.subtracted), key=len)
        if len(lone) != 1 or not self.is_zero(Add(*(summand.weight for summand in parts.summands))):
            return None
        differences = (weight * self._difference(own, lone[0].probability) for weight, own in others)
        return parts.constant + Add(*differences)

    def _as_complements_and_remainder(self, parts: Sum) -> Expr | None:
        """c - w P = (c - w) + w (1 - P), where c - w is not a number, so that it may be small."""
        atoms = (atom for summand in parts.subtracted for atom in atoms_of(summand.probability))
        if parts.constant == 0 or parts.remainder.is_number or any(other_tail(a) is None for a in atoms):
            return None
        return parts.remainder + self._with_complements(parts)

    def _difference(self, high: Expr, low: Expr) -> Expr:
        """P - Q, or (1 - Q) - (1 - P) where those are the smaller."""
        if _are_alike(high, low):
            return self._between(high.func, high.args[0], low.args[0])
        if _is_plain_exponential(high) and _is_plain_exponential(low):  # the larger is a common factor
            gap = self.gap(high.args[0], low.args[0])
            rises = Less(0, gap)
            return Where(rises, -Expm1(-gap), Expm1(gap)) * exp(Where(rises, high.args[0], low.args[0]))
        is_upper = Less(1, self.value(high) + self.value(low))
        first = Where(is_upper, self._complement(low), self.value(high))
        return first - Where(is_upper, self._complement(high), self.value(low))

    def _between(self, cdf: type[Primitive], high: Expr, low: Expr) -> Expr:
        """F(high) - F(low) for a symmetric F, in the lower tail; or from the density, if they are close."""
        is_upper, gap = Less(-low, high), self.gap(high, low)
        apart = cdf(Where(is_upper, -low, high)) - cdf(Where(is_upper, -high, low))
        if low.is_number and high.is_number:
            return apart
        point = sympy.Dummy(real=True)
        density = cdf(point).diff(point).xreplace({point: low + gap / 2})
        return Where(Less(Abs(gap) * (1 + Abs(high)), CLOSE), gap * density, apart)

    def _complement(self, node: Expr) -> Expr:
        """1 - node."""
        if (rest := other_tail(node)) is not None:
            return rest
        if isinstance(node, exp):
            return -Expm1(node.args[0])
        if isinstance(node, Where | Choose):
            return choice(node, (self.value(1 - option) for option in node.args[1:]))
        if node.is_Mul and all(map(atoms_of, node.args)):  # 1 - P Q = (1 - P) + P (1 - Q)
            first, others = node.args[0], Mul(*node.args[1:])
            return self._complement(first) + self.value(first) * self._complement(others)
        if node.is_Pow and _is_probability(node.base):
            return self._complement_of_product(node.base, lambda term: node.exp * term)
        if isinstance(node, Prod) and _is_probability(node.args[0]):
            return self._complement_of_product(node.args[0], lambda term: Total(term, *node.args[1:]))
        return self.value(1 - node) if node.is_Add else 1 - self.value(node)

    def _complement_of_product(self, factor: Expr, total: Callable[[Expr], Expr]) -> Expr:
        """1 - Π P = -expm1(Σ log P), which is Σ (1 - P) where that is tiny."""
        rest = self.value(1 - factor)
        logarithm = total(Where(Less(rest, S.Half), Log1p(-rest), self.logarithm(factor)))
        return Where(Less(Abs(logarithm), TINY), total(rest), -Expm1(logarithm))


def _without_odd_functions(total: Expr) -> Expr:
    """With `erf`, `tanh` and `atan` as distribution functions, if the constants that this adds cancel.

    One that rises to h is 2h F(x) - h, and also h - 2h F(-x). Whichever simplifies the constant is taken.
    """
    original, summands = _split(total)
    constant, terms = original, []
    for weight, atom in summands:
        record = record_of(atom)
        if record.as_cdf is None:
            terms.append(weight * atom)
            continue
        height = S(record.image[1])
        side = 1 if _bulk(constant - height * weight) <= _bulk(constant + height * weight) else -1
        constant = sympy.expand_mul(constant - side * height * weight)
        terms.append(2 * side * height * weight * record.as_cdf(side * atom.args[0]))
    return constant + Add(*terms) if constant == 0 or _bulk(constant) < _bulk(original) else total


def _bulk(constant: Expr) -> tuple[int, float]:
    """How many of its terms are not numbers, and then the size of the rest."""
    expanded = sympy.expand_mul(constant)
    number = expanded.as_independent(*expanded.free_symbols, as_Add=True)[0]
    return sum(term != 0 for term in Add.make_args(expanded - number)), abs(float(number))


def _looks_negative(weight: Expr) -> bool:
    """As it is written: `w - 1` is taken for a negative weight, and `1 - w` for a positive one."""
    leading = (f.as_coeff_Add()[0] if f.is_Add else f for f in Mul.make_args(weight))
    return sum(bool(number.is_number and number.is_negative) for number in leading) % 2 == 1


def _divides(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_negative)


def _is_symmetric(node: Expr) -> bool:
    return record_of(node).symmetric_cdf


def _are_alike(first: Expr, second: Expr) -> bool:
    """Whether they are one symmetric distribution function, at two points."""
    return _is_symmetric(first) and first.func is second.func


def _is_plain_exponential(node: Expr) -> bool:
    return isinstance(node, exp) and other_tail(node) is None


def _is_probability(node: Expr) -> bool:
    """Whether it is built as one is: from distribution functions, by products, choices and complements."""
    if node.is_Add:
        return not (1 - node).is_Add and _is_probability(1 - node)
    if node.is_Mul:
        weight, probability = Summand.of(node)
        return not _looks_negative(weight) and all(map(_is_probability, Mul.make_args(probability)))
    if isinstance(node, Where | Choose):
        return all(option in (0, 1) or _is_probability(option) for option in node.args[1:])
    return isinstance(node, exp) or _is_symmetric(node)


def _degree(node: Expr, atoms: set[Expr]) -> float:
    """As a polynomial in the atoms, or infinity if it is not one."""
    if node in atoms:
        return 1
    if not node.has(*atoms):
        return 0
    degrees = [_degree(argument, atoms) for argument in node.args]
    if node.is_Add:
        return max(degrees)
    return sum(degrees) if node.is_Mul else math.inf
