"""The acceptance probability of one move, worked out exactly."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import sympy
from sympy import Expr, S, Symbol, oo

from mhdsl.derivation.conjugate import on_original_scale
from mhdsl.derivation.document import Document, Json
from mhdsl.derivation.exact import Exact, Point
from mhdsl.derivation.layout import Phrase, Section, listed, say
from mhdsl.derivation.logarithms import antilogarithm, numeric, reduced
from mhdsl.derivation.nodes import Prime
from mhdsl.derivation.phrases import derivative
from mhdsl.derivation.points import Values, read_point
from mhdsl.derivation.printer import Vocabulary
from mhdsl.derivation.states import State
from mhdsl.derivation.tidy import tidy
from mhdsl.errors import ModelError
from mhdsl.ir.indexed import Element, size_of
from mhdsl.passes.joint import Joint
from mhdsl.passes.marginalise import marginalise

LONGEST_SHOWN = 60  # characters of an exact value; a longer one is printed as a decimal
MOST_SHOWN = 12  # elements of a point
RESULTS = ("probability", "target_ratio", "jacobian_ratio", "proposal_ratio", "probability_without_jacobian")


class Acceptance(Document):
    """`probability` is min(1, target_ratio × jacobian_ratio × proposal_ratio). All four are exact.

    The target ratio is of the model's own density, and the proposal ratio is in the printed coordinates.
    """

    title = "The acceptance probability of one move"

    def __init__(self, joint: Joint, current: Values, proposed: Values) -> None:
        """Parameters that `proposed` leaves out stay where they are."""
        self._before, self._after = before, after = _states(joint, current, proposed)
        target, jacobian, proposal = -oo, S.Zero, S.Zero  # outside the support there is nothing to weigh
        if not after.outside:
            if (forward := before.log_proposal(after)) == -oo:
                message = "this move has zero density under the model's proposal, so it is never proposed"
                raise ModelError(message, before.proposals(after)[0][0].span)
            target = reduced(after.log_density, -before.log_density)
            jacobian = reduced(after.log_jacobian, -before.log_jacobian)
            proposal = reduced(after.log_proposal(before), -forward)
        self.target_ratio: Expr = antilogarithm(target)
        self.jacobian_ratio: Expr = antilogarithm(jacobian)
        self.proposal_ratio: Expr = antilogarithm(proposal)
        self.probability = _at_most_one(reduced(target, jacobian, proposal))
        self.probability_without_jacobian = _at_most_one(reduced(target, proposal))
        self._induced_ratio = antilogarithm(reduced(jacobian, proposal))

    def json(self) -> dict[str, Json]:
        return super().json() | {name: str(getattr(self, name)) for name in RESULTS}

    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(
            {name: variable.shape for name, variable in self._before.joint.model.variables.items()}
        )

    def _sections(self) -> Iterator[Section]:
        move, result = Section("The move"), Section("", title="Result")
        move.add("from", "{}", _located(self._before))
        move.add("to", "{}", _located(self._after))
        yield move
        result.add("acceptance", "{}", _shown(self.probability))
        if self._after.outside:
            result.tell("", f"the proposed point is outside the support: {self._after.outside}")
        else:
            yield from self._workings()
            if self.target_ratio == 0:
                result.tell("", "the density is zero at the proposed point")
            elif self.proposal_ratio == 0:
                result.tell("", "the reverse move has zero density")
        yield result

    def _workings(self) -> Iterator[Section]:
        theta, x, blocks = Symbol("theta"), Symbol("u"), self._before.joint.blocks
        if len(blocks) == 1:
            theta, x = blocks[0].site.variable.symbol, blocks[0].coordinate
        target, jacobian, proposal = self.target_ratio, self.jacobian_ratio, self.proposal_ratio
        of_target = say("f({}) / f({}) {}", Prime(theta), theta, _shown(target, "= "))
        slopes = derivative(Prime(theta), Prime(x)), derivative(theta, x)
        is_proposed = self._before.proposals(self._after)
        reason = "" if is_proposed else ", since the step is symmetric in the coordinates"

        section = Section("On the transformed scale")
        section.add("target", "{}", of_target)
        section.add("Jacobian", "{} / {} {}", *slopes, _shown(jacobian, "= "))
        section.add("proposal", "{}{}", _hastings(x, proposal), reason)
        section.add("accept with", "{}", _rule([target, jacobian, proposal], self.probability))
        yield section

        section = Section("On the original scale")
        section.add("target", "{}", of_target)
        section.add("proposal", "{}, induced by the transform", _hastings(theta, self._induced_ratio))
        section.add("accept with", "{}", _rule([target, self._induced_ratio], self.probability))
        yield section

        if target != 0 and proposal != 0:
            yield self._balance(x, bool(is_proposed))

        section = Section("Leaving out the Jacobian would have given")
        section.add("accept with", "{}", _rule([target, proposal], self.probability_without_jacobian))
        if jacobian == 1:
            section.tell("", "the same, since the Jacobian is equal at the two points")
        else:
            section.tell("", "a rule that samples the wrong distribution")
        yield section

    def _balance(self, x: Symbol, is_proposed: bool) -> Section:
        """Each side is worked out from its own end of the move."""
        section, flows = Section("Detailed balance"), []
        before, after = (self._before, x), (self._after, Prime(x))
        for label, (start, here), (end, there) in (("forwards", before, after), ("backwards", after, before)):
            density, proposal = reduced(start.log_density, start.log_jacobian), start.log_proposal(end)
            log_ratio = reduced(
                end.log_density, end.log_jacobian, end.log_proposal(start), -density, -proposal
            )
            accepted = S.Zero if numeric(log_ratio) >= 0 else log_ratio
            flows.append(reduced(density, proposal, accepted))
            factors = [_factor(antilogarithm(logs)) for logs in (density, proposal, accepted)]
            flow = _shown(antilogarithm(flows[-1]), "= ")
            if not is_proposed:
                factors[1], flow = say("q"), say("= q × {}", _factor(antilogarithm(flows[-1])))
            left = say("f({}) q({} | {}) α({}, {})", here, there, here, here, there)
            section.add(label, "{} = {} {}", left, listed(factors, " × "), flow)
        if numeric(reduced(flows[0], -flows[1])) != 0:
            raise AssertionError("the two sides of detailed balance differ")
        section.tell("", "the two are equal, so such moves leave the target as it is")
        section.add("where", "f is the density of the coordinates, and α the probability of accepting")
        if not is_proposed:
            section.add("", "q is the density of the step, which is the same both ways")
        return section


def _states(joint: Joint, current: Values, proposed: Values) -> tuple[State, State]:
    reader = Exact(joint)
    reader.require_affordable(joint.terms)
    start = read_point(reader, current, "current")
    end = start | read_point(reader, proposed, "proposed")
    original = replace(on_original_scale(joint), blocks=joint.blocks)
    summed = marginalise(original, kept={array for array, _ in end})
    before = State(summed, start)
    if before.outside:
        hint = "supports are open: a transform never reaches an edge"
        raise ModelError(f"the current point is outside the support: {before.outside}", hint=hint)
    if before.log_density == -oo:
        raise ModelError("the density is zero at the current point, so no chain is ever there")
    return before, State(summed, end)


def _at_most_one(log_ratio: Expr) -> Expr:
    return S.One if numeric(log_ratio) >= 0 else antilogarithm(log_ratio)


def _short(value: Expr) -> Expr:
    """A decimal, if the exact value is long."""
    return value if size_of(value) < LONGEST_SHOWN and len(str(value)) <= LONGEST_SHOWN else value.evalf(4)


def _shown(value: Expr, sign: str = "") -> Phrase:
    """`= 8 exp(-4) ≈ 0.1465`."""
    if _short(value) is not value:
        return say("≈ {}", value.evalf(4))
    if not (value.is_Rational and (value * 10**4).is_Integer):
        return say(sign + "{} ≈ {}", value, value.evalf(4))
    is_decimal = value.q % 5 == 0 or value.q == 1  # so it is printed as one already
    return say(sign + "{}", value) if is_decimal else say(sign + "{} = {}", value, sympy.Float(value))


def _hastings(x: Symbol, ratio: Expr) -> Phrase:
    return say("q({} | {}) / q({} | {}) {}", x, Prime(x), Prime(x), x, _shown(ratio, "= "))


def _rule(ratios: list[Expr], probability: Expr) -> Phrase:
    return say("min(1, {}) {}", listed(map(_factor, ratios), " × "), _shown(probability, "= "))


def _factor(value: Expr) -> Phrase:
    value = _short(value)
    return say("({})" if value.is_Add else "{}", value)


def _located(state: State) -> Phrase:
    def assignments(point: Point) -> Phrase:
        pairs = (say("{} = {}", Element(array, *at), _short(value)) for (array, at), value in point.items())
        return listed(pairs, most=MOST_SHOWN)

    coordinates = {} if state.outside else {place: tidy(u) for place, u in state.coordinates.items()}
    return listed(map(assignments, filter(None, (state.point, coordinates))), ",  so ")
