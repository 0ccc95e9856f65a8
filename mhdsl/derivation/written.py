"""The density that is sampled, written out with its data as SymPy that anyone's code understands."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from functools import cache, cached_property

import sympy
from sympy import Add, Expr, Mul, S, Symbol, oo

from mhdsl.derivation.exact import Exact, Point, checked
from mhdsl.derivation.plain import DIGITS, for_lambdify
from mhdsl.functions.logic import wall_condition
from mhdsl.functions.primitive import Where
from mhdsl.passes.derivatives import partials
from mhdsl.passes.joint import Joint, Term
from mhdsl.passes.recentre import ENABLED, Recentring
from mhdsl.sampling.morph import Morph
from mhdsl.transforms.radial import morphed_position


class WrittenOut:
    def __init__(
        self, joint: Joint, jacobians: list[Term], recentring: Recentring, morph: Morph | None
    ) -> None:
        """`joint` has the settings of `recentring` among its arrays, and the morph comes after that."""
        self._exact, self._jacobians = Exact(joint), jacobians
        self._exact.know(_settings(self._exact, recentring))
        unmorphed: list[Symbol] = list(self._exact.coordinates.values())
        continuous = [x for x in unmorphed if not x.is_integer]  # they come first
        self._gammas, betas, self._morph_jacobian = continuous, continuous, S.Zero
        if morph is not None:
            self._gammas = [Symbol(f"γ[{k}]", real=True) for k in range(1, len(continuous) + 1)]
            betas, self._morph_jacobian = morphed_position(morph, self._gammas)
        self._betas = dict(zip(continuous, betas, strict=True))
        self.coordinates = (*self._gammas, *unmorphed[len(continuous) :])

    @cached_property
    def _terms(self) -> list[Expr]:
        return self._exact.each_row(self._exact.joint.terms)

    @cached_property
    def _smooth(self) -> Expr:
        return Add(*(term for term in self._terms if wall_condition(term) is None))

    @cached_property
    def log_density(self) -> Expr:
        # Outside a wall the other terms, which may not be real there, are not evaluated.
        walls = (wall for wall in map(wall_condition, self._terms) if wall is not None)
        walled = Where(Mul(*dict.fromkeys(walls)), self._smooth, -oo)
        return for_lambdify(walled.xreplace(self._betas) + self._morph_jacobian)

    @cached_property
    def log_jacobian(self) -> Expr:
        total = Add(*self._exact.each_row(self._jacobians))
        return for_lambdify(total.xreplace(self._betas) + self._morph_jacobian)

    @cached_property
    def gradient(self) -> tuple[Expr, ...]:
        gammas = set(self._gammas)
        totals = defaultdict(lambda: S.Zero, _slopes(self._morph_jacobian, gammas))
        for beta, slope in _slopes(self._smooth, self._betas).items():
            morphed = checked(slope).xreplace(self._betas)
            for gamma, stretch in _slopes(self._betas[beta], gammas).items():
                totals[gamma] += morphed * stretch
        return tuple(for_lambdify(totals[x]) for x in self.coordinates)


def _settings(exact: Exact, recentring: Recentring) -> Point:
    known: Point = {(ENABLED, ()): S.One}
    for prior, precisions, centres in recentring:
        for row, precision, centre in zip(exact.rows(prior.block.rows), precisions, centres, strict=True):
            _, at = exact.place(prior.block.element, row)
            known[prior.precision, at] = sympy.Float(precision, DIGITS)
            known[prior.centre, at] = sympy.Float(centre, DIGITS)
    return known


def _slopes(expression: Expr, symbols: Collection[Symbol]) -> dict[Symbol, Expr]:
    """The derivative in each of the symbols that the expression depends on."""

    @cache
    def slopes(node: Expr) -> dict[Symbol, Expr]:
        if not node.args:
            return {node: S.One} if node in symbols else {}
        if isinstance(node, Where):
            chosen, otherwise = map(slopes, node.args[1:])
            return {x: Where(node.args[0], chosen.get(x, 0), otherwise.get(x, 0)) for x in chosen | otherwise}
        shares = defaultdict(list)
        for operand, factors in partials(node, varies=slopes):
            for x, slope in slopes(operand).items():
                shares[x].append(Mul(*factors, slope))
        return {x: Add(*found) for x, found in shares.items()}

    return slopes(expression)
