"""The exact log ratios that decide one Metropolis-Hastings move."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import sympy
from sympy import Add, Expr, Mul, S, exp, log, oo
from sympy.core.evalf import PrecisionExhausted

from mhdsl.derivation.conjugate import on_original_scale
from mhdsl.derivation.exact import Exact, Place, Row, place_name
from mhdsl.derivation.plain import DIGITS, plain_sympy
from mhdsl.derivation.points import Point, Values, read_point, require_complete
from mhdsl.errors import DataError, ModelError
from mhdsl.functions.logic import between
from mhdsl.functions.primitive import Comparison
from mhdsl.ir.bounded import GaveUp, bounded
from mhdsl.ir.indexed import Element, rewrite, size_of, symbols_of
from mhdsl.ir.stable import log_of
from mhdsl.model.checked import Proposal
from mhdsl.passes.blocks import Block
from mhdsl.passes.joint import Joint
from mhdsl.passes.marginalise import marginalise

LONGEST_POWER = 4000  # bits of a fraction that is written out
LARGEST_FACTORED = 10**12
_FREE = sympy.Dummy(real=True)


def numeric(value: Expr) -> Expr:
    """The value to 30 digits; 0 if a thousand digits cannot tell it from 0, and NaN if it is not real."""
    try:
        number = value.evalf(DIGITS, maxn=1000, strict=True)
    except PrecisionExhausted:
        number = value.evalf(DIGITS, maxn=1000)
        number = S.Zero if number.is_Number and number.is_finite and abs(number) < 1e-100 else number
    return number if number.is_Number else S.NaN


def _in_primes(node: Expr) -> Expr:
    """So that log 4 - 2 log 2 cancels."""
    if isinstance(node, sympy.atanh):
        return rewrite(log((1 + node.args[0]) / (1 - node.args[0])) / 2, _in_primes)
    if isinstance(node, log) and node.args[0].is_number and node.args[0].is_positive:
        x = node.args[0]
        if x.is_Rational and max(x.p, x.q) < LARGEST_FACTORED:
            return Add(*(power * log(prime) for prime, power in sympy.factorrat(x).items()))
        if x.is_Mul and all(factor.is_positive for factor in x.args):
            return Add(*(rewrite(log(factor), _in_primes) for factor in x.args))
        if x.is_Pow and x.base.is_positive:
            return x.exp * rewrite(log(x.base), _in_primes)
    return node


def reduced(total: Expr) -> Expr:
    """A sum of logs and numbers in plain SymPy, with whatever cancels cancelled."""
    terms = [rewrite(plain_sympy(term), _in_primes) for term in Add.make_args(total)]
    total = Add(*terms)
    try:
        spread = bounded(sympy.expand, total, power_base=False, power_exp=False, log=False, calls=100_000)
    except GaveUp:
        return total
    return min(spread, total, key=size_of)


def antilogarithm(total: Expr) -> Expr:
    """exp(total), with its logs multiplied out unless the fraction would be enormous."""
    powers, rest, bits = [], [], 0
    for term in Add.make_args(total):
        exponent, factor = term.as_coeff_Mul()
        x = factor.args[0] if isinstance(factor, log) else None
        cost = (
            0
            if x is None
            else abs(exponent.p) * sum(max(abs(r.p), r.q).bit_length() for r in x.atoms(sympy.Rational))
        )
        if x is not None and bits + cost <= LONGEST_POWER and exponent.q <= 100:
            powers.append(x**exponent)
            bits += cost
        else:
            rest.append(term)
    left = Add(*rest)
    return Mul(*powers, exp(left, evaluate=not left.has(log)))


class State:
    """The model at one point of the user's own variables."""

    def __init__(self, joint: Joint, point: Point) -> None:
        self.exact, self.point = Exact(joint), point
        self.exact.know(point)

    def value(self, expression: Expr, row: Row) -> Expr:
        def decided(node: Expr) -> Expr:
            if isinstance(node, Comparison) and not symbols_of(node):
                gap = numeric(plain_sympy(node.args[1] - node.args[0]))
                return S.Zero if gap is S.NaN else node.func(0, gap)
            return node

        value = rewrite(self.exact.value(expression, row), decided)
        if lacking := sorted(symbol.name for symbol in value.free_symbols):
            raise DataError(f"this needs data: `{lacking[0]}` has no value")
        return value

    def rows(self, blocks: tuple[Block, ...]) -> Iterator[tuple[Block, Row]]:
        return ((block, row) for block in blocks for row in self.exact.rows(block.site.element_rows))

    @cached_property
    def log_density(self) -> Expr:
        """Of the variables themselves, with no Jacobian."""
        terms = self.exact.joint.terms
        values = [self.value(term.body, row) for term in terms for row in self.exact.rows(term.rows)]
        if any(value.has(S.NaN, S.ComplexInfinity, S.ImaginaryUnit) or value == -oo for value in values):
            return -oo
        total = reduced(Add(*values))
        return total if numeric(total).is_finite else -oo


class Move:
    def __init__(self, whole: Joint, current: Values, proposed: Values) -> None:
        """`whole` is in the user's own variables."""
        self.model, self.whole, reader = whole.model, whole, Exact(whole)
        reader.require_affordable(whole.terms)
        start = read_point(reader, current, "current")
        end = start | read_point(reader, proposed, "proposed")
        original = replace(on_original_scale(whole), blocks=whole.blocks)
        joint = marginalise(original, kept={array for array, _ in end})
        self.blocks = joint.blocks
        sites = (block.site for block in self.blocks)
        self.places = [
            reader.place(site.element, row) for site in sites for row in reader.rows(site.element_rows)
        ]
        require_complete(start, self.places)
        self.before, self.after = (
            State(replace(joint, blocks=()), {place: point[place] for place in self.places})
            for point in (start, end)
        )
        if reason := self.outside(self.before):
            raise ModelError(
                f"the current point is outside the support: {reason}",
                hint="supports are open: a transform never reaches an edge",
            )
        if self.before.log_density == -oo:
            raise ModelError("the density is zero at the current point, so no chain is ever there")

    def outside(self, state: State) -> str | None:
        """Why the point is outside the support, if it is."""
        for block, row in state.rows(self.blocks):
            site, value = block.site, state.value(block.site.element, row)
            name = place_name(state.exact.place(site.element, row))
            if block.integer and not value.is_integer:
                return f"{name} = {value} is not a whole number"
            # The variable's own symbol may have a sign, which would settle this in advance.
            if state.value(between(_FREE, *site.support, closed=block.integer), {**row, _FREE: value}) == 0:
                low, high = (
                    str(plain_sympy(state.value(end, row))).replace("oo", "inf") for end in site.support
                )
                return f"{name} = {value} is not in ({low}, {high})"
        for block in self.blocks:
            if block.site.structure and not self._round_trips(state, block):
                return f"`{block.site.variable.name}` is not {block.site.structure.description}"
        return None

    def coordinates(self, state: State, block: Block) -> Point:
        rows = state.exact.rows(block.rows)
        return {
            state.exact.place(block.element, row): reduced(state.value(block.forward, row)) for row in rows
        }

    def _from_coordinates(self, state: State, block: Block) -> State:
        """The block's variable and helper computed from its coordinates, as the sampler computes them."""
        others = {
            place: value for place, value in state.point.items() if place[0] != block.site.variable.symbol
        }
        alike = (other for other in self.blocks if other.coordinate == block.coordinate)
        known = {place: value for other in alike for place, value in self.coordinates(state, other).items()}
        return State(replace(self.whole, blocks=(), terms=()), others | known)

    def _round_trips(self, state: State, block: Block) -> bool:
        if not all(numeric(u).is_finite for u in self.coordinates(state, block).values()):
            return False
        again = self._from_coordinates(state, block)
        gaps = (
            again.value(block.site.element, row) - state.value(block.site.element, row)
            for _, row in state.rows((block,))
        )
        # Decimals that were computed in floating point miss a constraint by a rounding error.
        return all(abs(plain_sympy(gap).evalf(DIGITS, chop=True)) < 1e-12 for gap in gaps)

    def _log_slope(self, state: State, block: Block, row: Row) -> Expr:
        """log |dθ/dx| from the forward map, which is in closed form even where its inverse is not."""
        if block.transform is None or not block.steps:
            return S.Zero
        slope = block.transform.forward(_FREE).diff(_FREE).xreplace({_FREE: block.site.element})
        value = plain_sympy(state.value(slope, row))
        if not numeric(value).is_finite or numeric(value) == 0:
            raise ModelError(
                f"the transform of `{block.site.variable.name}` has no finite Jacobian at this point"
            )
        return -log_of(value if numeric(value) > 0 else -value)

    def log_jacobian(self, state: State) -> Expr:
        terms = [self._log_slope(state, block, row) for block, row in state.rows(self.blocks)]
        for block in self.blocks:
            if block.transform is None and block.steps:
                inner = self._from_coordinates(state, block)
                terms += [
                    inner.value(body, row)
                    for rows, body in block.log_jacobian
                    for row in inner.exact.rows(rows)
                ]
        return reduced(Add(*terms))

    @cached_property
    def proposals(self) -> list[tuple[Proposal, Row, Place]]:
        """The elements that move by the user's own proposal."""
        exact, found = self.before.exact, []
        for proposal in self.model.proposals:
            for row in exact.rows(proposal.rows):
                place = exact.place(Element(proposal.variable.symbol, *proposal.indices), row)
                if self.before.point.get(place) != self.after.point.get(place):
                    found.append((proposal, row, place))
        return found

    def log_proposal(self, start: State, end: State) -> Expr:
        """The log density of proposing `end` from `start`, in the coordinates."""
        terms, own = (
            [],
            {start.exact.place(b.site.element, row): (b, row) for b, row in start.rows(self.blocks)},
        )
        for proposal, row, place in self.proposals:
            distribution = proposal.distribution
            valid = Mul(
                *(r.condition for r in distribution.requirements() if not (r.loops or r.self_enforcing))
            )
            there = {**row, _FREE: end.point[place]}
            if start.value(valid, row) == 0 or start.value(distribution.contains(_FREE), there) == 0:
                return -oo
            terms += [start.value(distribution.log_density(_FREE), there), self._log_slope(end, *own[place])]
        total = reduced(Add(*terms))
        return total if numeric(total).is_finite else -oo
