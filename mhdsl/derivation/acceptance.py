"""The acceptance probability of one move, worked out exactly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
from sympy import Expr, S, Symbol, oo

from mhdsl.derivation.layout import Document, Line, Phrase, Section, listed, say
from mhdsl.derivation.moves import Move, State, antilogarithm, numeric, reduced
from mhdsl.derivation.nodes import Prime
from mhdsl.derivation.phrases import derivative
from mhdsl.derivation.points import Point, Values
from mhdsl.derivation.tidy import tidy
from mhdsl.errors import ModelError
from mhdsl.ir.indexed import Element, size_of
from mhdsl.passes.joint import Joint

LONGEST_SHOWN = 60  # characters of an exact value; a longer one is printed as a decimal
MOST_SHOWN = 12  # elements of a point


def _at_most_one(log_ratio: Expr) -> Expr:
    return S.One if numeric(log_ratio) >= 0 else antilogarithm(log_ratio)


def _is_short(value: Expr) -> bool:
    return size_of(value) < LONGEST_SHOWN and len(str(value)) <= LONGEST_SHOWN


def _shown(value: Expr, sign: str = "") -> Phrase:
    """`= 8 exp(-4) ≈ 0.1465`."""
    decimal = value.evalf(4)
    if not _is_short(value):
        return say("≈ {}", decimal)
    exact = say(f"{sign} {{}}" if sign else "{}", value)
    if value.is_Rational and (value * 10**4).is_Integer:  # the decimal is exact
        return exact if value.q % 5 == 0 or value.q == 1 else say("{} = {}", exact, sympy.Float(value))
    return say("{} ≈ {}", exact, decimal)


def _factor(value: Expr) -> Phrase:
    return say("({})" if value.is_Add else "{}", value if _is_short(value) else value.evalf(4))


def _assignments(point: Point) -> Phrase:
    places = list(point)[:MOST_SHOWN]
    pairs = (say("{} = {}", Element(array, *at), _factor(point[array, at]).items[0]) for array, at in places)
    return listed([*pairs, *[say("…")] * (len(point) > MOST_SHOWN)])


def _reverse_over_forward(x: Symbol) -> Phrase:
    return say("q({} | {}) / q({} | {})", x, Prime(x), Prime(x), x)


class Acceptance(Document):
    """`probability` is min(1, target_ratio × jacobian_ratio × proposal_ratio). All four are exact.

    The target ratio is of the model's own density, and the proposal ratio is in the printed coordinates.
    """

    def __init__(self, joint: Joint, current: Values, proposed: Values) -> None:
        """Parameters that `proposed` leaves out stay where they are."""
        self._move = move = Move(joint, current, proposed)
        before, after = move.before, move.after
        self._outside = move.outside(after)
        if self._outside:  # no coordinates, and nothing to weigh
            self._logs = (-oo, S.Zero, S.Zero)
        else:
            forward = move.log_proposal(before, after)
            if forward == -oo:
                message = "this move has zero density under the model's proposal, so it is never proposed"
                raise ModelError(message, move.proposals[0][0].span)
            self._logs = (
                reduced(after.log_density - before.log_density),
                reduced(move.log_jacobian(after) - move.log_jacobian(before)),
                reduced(move.log_proposal(after, before) - forward),
            )
        self.target_ratio, self.jacobian_ratio, self.proposal_ratio = map(antilogarithm, self._logs)
        self.probability = _at_most_one(self._total(0, 1, 2))
        self.probability_without_jacobian = _at_most_one(self._total(0, 2))

    def _total(self, *which: int) -> Expr:
        logs = [self._logs[k] for k in which]
        return -oo if -oo in logs else reduced(sympy.Add(*logs))

    def _shapes(self) -> Mapping[str, Sequence[Expr]]:
        return {name: variable.shape for name, variable in self._move.model.variables.items()}

    def _sections(self) -> list[Section]:
        result = Section("", title="Result")
        result.add("acceptance", "{}", _shown(self.probability))
        if self._outside:
            result.tell("", f"the proposed point is outside the support: {self._outside}")
            return [self._points(), result]
        if self._logs[0] == -oo:
            result.tell("", "the density is zero at the proposed point")
        elif self._logs[2] == -oo:
            result.tell("", "the reverse move has zero density")
        return [self._points(), self._transformed(), self._original(), self._mistaken(), result]

    def _points(self) -> Section:
        move, section = self._move, Section("The move")

        def point(state: State, located: bool) -> Phrase:
            blocks = [block for block in move.blocks if block.steps and located]
            coordinates = {
                place: tidy(u) for block in blocks for place, u in move.coordinates(state, block).items()
            }
            return listed(map(_assignments, filter(None, (state.point, coordinates))), ",  so ")

        section.lines += [
            Line("from", point(move.before, True)),
            Line("to", point(move.after, not self._outside)),
        ]
        return section

    @property
    def _letters(self) -> tuple[Symbol, Symbol]:
        """For all the parameters, and for all their coordinates."""
        if len(blocks := self._move.blocks) == 1:
            return blocks[0].site.variable.symbol, blocks[0].coordinate
        return Symbol("theta"), Symbol("u")

    def _target(self) -> Phrase:
        return say("f({}) / f({})", Prime(self._letters[0]), self._letters[0])

    def _product(self, section: Section, *ratios: Expr, total: Expr) -> None:
        section.add("accept with", "min(1, {}) {}", listed(map(_factor, ratios), " × "), _shown(total, "="))

    def _transformed(self) -> Section:
        section = Section("On the transformed scale")
        section.add("target", "{} {}", self._target(), _shown(self.target_ratio, "="))
        theta, x = self._letters
        slopes = derivative(Prime(theta), Prime(x)), derivative(theta, x)
        section.add("Jacobian", "{} / {} {}", *slopes, _shown(self.jacobian_ratio, "="))
        symmetric = "" if self._move.proposals else ", since the step is symmetric in the coordinates"
        section.add(
            "proposal", "{} {}{}", _reverse_over_forward(x), _shown(self.proposal_ratio, "="), symmetric
        )
        self._product(
            section, self.target_ratio, self.jacobian_ratio, self.proposal_ratio, total=self.probability
        )
        return section

    def _original(self) -> Section:
        section, induced = Section("On the original scale"), antilogarithm(self._total(1, 2))
        section.add("target", "{} {}", self._target(), _shown(self.target_ratio, "="))
        ratio = _reverse_over_forward(self._letters[0])
        section.add("proposal", "{} {}, induced by the transform", ratio, _shown(induced, "="))
        self._product(section, self.target_ratio, induced, total=self.probability)
        return section

    def _mistaken(self) -> Section:
        section = Section("Leaving out the Jacobian would have given")
        self._product(
            section, self.target_ratio, self.proposal_ratio, total=self.probability_without_jacobian
        )
        if self.jacobian_ratio == 1:
            section.tell("", "the same, since the Jacobian is equal at the two points")
        else:
            section.tell("", "a rule that samples the wrong distribution")
        return section

    def json(self) -> dict[str, Any]:
        names = (
            "probability",
            "target_ratio",
            "jacobian_ratio",
            "proposal_ratio",
            "probability_without_jacobian",
        )
        return super().json() | {name: str(getattr(self, name)) for name in names}
