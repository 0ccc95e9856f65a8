"""A model at one exact point of the user's own variables: its density, coordinates and Jacobian there."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import sympy
from sympy import Expr, S, oo

from mhdsl.derivation.exact import Exact, Place, Point, Row, place_name
from mhdsl.derivation.logarithms import numeric, reduced
from mhdsl.derivation.plain import DIGITS, plain_sympy
from mhdsl.errors import DataError, ModelError
from mhdsl.functions.logic import between
from mhdsl.functions.primitive import Comparison
from mhdsl.ir.indexed import rewrite, symbols_of
from mhdsl.ir.stable import log_of
from mhdsl.ir.steps import Rows
from mhdsl.model.checked import Proposal
from mhdsl.passes.blocks import Block
from mhdsl.passes.joint import Joint

ROUNDING = 1e-12  # by which decimals that were computed in floating point may miss a constraint
_FREE = sympy.Dummy(real=True)


def _log_total(terms: list[Expr]) -> Expr:
    """-∞ unless the sum is a real number."""
    if any(term.has(S.NaN, S.ComplexInfinity, S.ImaginaryUnit) for term in terms):
        return -oo
    total = reduced(*terms)
    return total if numeric(total).is_finite else -oo


class State:
    def __init__(self, joint: Joint, point: Point) -> None:
        """The joint's terms read the variables themselves, and its blocks say what their coordinates are."""
        self.joint, self._exact = joint, Exact(replace(joint, blocks=()))
        self._exact.know(point)
        self._elements = {
            self._exact.place(block.site.element, row): (block, row)
            for block in joint.blocks
            for row in self._exact.rows(block.site.element_rows)
        }
        _require_complete(point, self._elements)
        self.point = {place: point[place] for place in self._elements}

    def _value(self, expression: Expr, row: Row, exact: Exact | None = None) -> Expr:
        def decided(node: Expr) -> Expr:
            if isinstance(node, Comparison) and not symbols_of(node):
                gap = numeric(plain_sympy(node.args[1] - node.args[0]))
                return S.Zero if gap is S.NaN else node.func(0, gap)
            return node

        value = rewrite((exact or self._exact).value(expression, row), decided)
        if lacking := sorted(symbol.name for symbol in value.free_symbols):
            raise DataError(f"this needs data: `{lacking[0]}` has no value")
        return value

    def _at_rows(self, sums: Iterable[tuple[Rows, Expr]], exact: Exact) -> list[Expr]:
        return [self._value(body, row, exact) for rows, body in sums for row in exact.rows(rows)]

    @cached_property
    def log_density(self) -> Expr:
        """With no Jacobian."""
        terms = [(term.rows, term.body) for term in self.joint.terms]
        return _log_total(self._at_rows(terms, self._exact))

    @cached_property
    def coordinates(self) -> Point:
        """Those that are not the variables themselves."""
        return {
            self._exact.place(block.element, row): reduced(self._value(block.forward, row))
            for block in self.joint.blocks
            if block.steps
            for row in self._exact.rows(block.rows)
        }

    def _from_coordinates(self, block: Block) -> Exact:
        """The block's variable and helper are computed from its coordinates, as the sampler computes them."""
        exact = Exact(replace(self.joint, blocks=(), steps=(*self.joint.steps, *block.steps)))
        exact.know({at: self.point[at] for at, (owner, _) in self._elements.items() if owner is not block})
        exact.know(self.coordinates)
        return exact

    @cached_property
    def outside(self) -> str | None:
        """Why the point is outside the support, if it is."""
        for place, (block, row) in self._elements.items():
            value, support = self.point[place], block.site.support
            if block.integer and not value.is_integer:
                return f"{place_name(place)} = {value} is not a whole number"
            # The variable's own symbol may have a sign, which would settle this in advance.
            if self._value(between(_FREE, *support, closed=block.integer), {**row, _FREE: value}) == 0:
                low, high = (str(plain_sympy(self._value(end, row))).replace("oo", "inf") for end in support)
                return f"{place_name(place)} = {value} is not in ({low}, {high})"
        for block in self.joint.blocks:
            if block.site.structure and not self._round_trips(block):
                return f"`{block.site.variable.name}` is not {block.site.structure.description}"
        return None

    def _round_trips(self, block: Block) -> bool:
        if not all(numeric(u).is_finite for at, u in self.coordinates.items() if at[0] == block.coordinate):
            return False
        elements = [(block.site.element_rows, block.site.element)]
        again = self._at_rows(elements, self._from_coordinates(block))
        gaps = map(operator.sub, again, self._at_rows(elements, self._exact))
        return all(abs(plain_sympy(gap).evalf(DIGITS, chop=True)) < ROUNDING for gap in gaps)

    def _log_slope(self, place: Place) -> Expr:
        """log |dθ/dx| from the forward map, which is in closed form even where its inverse is not."""
        block, row = self._elements[place]
        if block.transform is None:
            return S.Zero
        slope = block.transform.forward(_FREE).diff(_FREE)
        value = plain_sympy(self._value(slope, {**row, _FREE: self.point[place]}))
        if not numeric(value).is_finite or numeric(value) == 0:
            raise ModelError(f"the transform of `{place[0].name}` has no finite Jacobian at this point")
        return -log_of(value if numeric(value) > 0 else -value)

    @cached_property
    def log_jacobian(self) -> Expr:
        terms = list(map(self._log_slope, self.point))
        for block in self.joint.blocks:
            if block.site.structure:
                terms += self._at_rows(block.log_jacobian, self._from_coordinates(block))
        return reduced(*terms)

    def proposals(self, end: State) -> list[tuple[Proposal, Row, Place]]:
        """The elements that move to `end` by the user's own proposal."""
        found = []
        for proposal in self.joint.model.proposals:
            for row in self._exact.rows(proposal.rows):
                place = self._exact.place(proposal.variable.array().at(*proposal.indices), row)
                if self.point.get(place) != end.point.get(place):
                    found.append((proposal, row, place))
        return found

    def log_proposal(self, end: State) -> Expr:
        """The log density of proposing `end` from here, in the coordinates."""
        terms = []
        for proposal, row, place in self.proposals(end):
            distribution, there = proposal.distribution, {**row, _FREE: end.point[place]}
            needs = (need for need in distribution.requirements() if not (need.loops or need.self_enforcing))
            conditions = [*(need.condition for need in needs), distribution.contains(_FREE)]
            if any(self._value(condition, there) == 0 for condition in conditions):
                return -oo
            terms += [self._value(distribution.log_density(_FREE), there), end._log_slope(place)]
        return _log_total(terms)


def _require_complete(point: Point, places: Iterable[Place]) -> None:
    arrays = {array for array, _ in point}
    lacking = (place_name(at) if at[0] in arrays else at[0].name for at in places if at not in point)
    if names := [f"`{name}`" for name in dict.fromkeys(lacking)]:
        shown = ", ".join([*names[:6], "..."] if names[6:] else names)
        raise ModelError(f"the current point has no value for {shown}", hint="give every parameter a value")
