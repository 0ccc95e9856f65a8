"""The density that is sampled, written out with its data as SymPy that anyone's code understands."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property

import sympy
from sympy import Add, Expr, Mul, S, Symbol, oo

from mhdsl.derivation.exact import Exact, Place, checked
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
        exact = Exact(joint)
        known = exact.coordinates | _settings(exact, recentring)
        symbols, self._morph_jacobian = dict(exact.coordinates), S.Zero
        if morph is not None:
            places = [place for place, symbol in symbols.items() if not symbol.is_integer]
            gammas = [Symbol(f"γ[{k}]", real=True) for k in range(1, len(places) + 1)]
            betas, self._morph_jacobian = morphed_position(morph, gammas)
            known.update(zip(places, betas, strict=True))
            symbols.update(zip(places, gammas, strict=True))
        self.coordinates = tuple(symbols.values())
        self._exact, self._jacobians = Exact(joint, known), jacobians

    @cached_property
    def _terms(self) -> list[Expr]:
        return [*self._exact.each_row(self._exact.joint.terms), self._morph_jacobian]

    @cached_property
    def _smooth(self) -> Expr:
        return Add(*(term for term in self._terms if wall_condition(term) is None))

    @cached_property
    def log_density(self) -> Expr:
        # Outside a wall the other terms, which may not be real there, are not evaluated.
        walls = (wall for wall in map(wall_condition, self._terms) if wall is not None)
        return for_lambdify(Where(Mul(*dict.fromkeys(walls)), self._smooth, -oo))

    @cached_property
    def log_jacobian(self) -> Expr:
        return for_lambdify(Add(*self._exact.each_row(self._jacobians), self._morph_jacobian))

    @cached_property
    def gradient(self) -> tuple[Expr, ...]:
        slopes = _slopes(self._smooth, (symbol for symbol in self.coordinates if not symbol.is_integer))
        return tuple(for_lambdify(checked(slopes.get(x, S.Zero))) for x in self.coordinates)


def _settings(exact: Exact, recentring: Recentring) -> dict[Place, Expr]:
    known: dict[Place, Expr] = {(ENABLED, ()): S.One}
    for prior, precisions, centres in recentring:
        for row, precision, centre in zip(exact.rows(prior.block.rows), precisions, centres, strict=True):
            _, at = exact.place(prior.block.element, row)
            known[prior.precision, at] = sympy.Float(precision, DIGITS)
            known[prior.centre, at] = sympy.Float(centre, DIGITS)
    return known


def _slopes(expression: Expr, symbols: Iterable[Symbol]) -> dict[Symbol, Expr]:
    """The derivative in each of the symbols that the expression depends on."""
    wanted = set(symbols)

    @cache
    def slopes(node: Expr) -> dict[Symbol, Expr]:
        if not node.args:
            return {node: S.One} if node in wanted else {}
        if isinstance(node, Where):
            chosen, otherwise = map(slopes, node.args[1:])
            return {x: Where(node.args[0], chosen.get(x, 0), otherwise.get(x, 0)) for x in chosen | otherwise}
        shares = defaultdict(list)
        for operand, factors in partials(node, varies=slopes):
            for x, slope in slopes(operand).items():
                shares[x].append(Mul(*factors, slope))
        return {x: Add(*found) for x, found in shares.items()}

    return slopes(expression)
