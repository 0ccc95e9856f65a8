"""Changes of one variable: checks that an expression is one-to-one, and finds its inverse and slope."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import sympy
from sympy import Abs, Expr, S, Symbol, exp, log

from mhdsl.errors import ModelError
from mhdsl.functions import Log1pSquare, LogAddExp, Softplus
from mhdsl.functions.primitive import Less, Where
from mhdsl.functions.root import Root
from mhdsl.ir.bounded import GaveUp, bounded
from mhdsl.transforms.branch import (
    POINT,
    REAL_LINE,
    VALUE,
    Branch,
    Interval,
    Undecided,
    UnknownSign,
    at,
    at_most,
    overlap,
    shown_interval,
)
from mhdsl.transforms.collisions import find_collision
from mhdsl.transforms.decompose import branches_of
from mhdsl.transforms.factoring import factored
from mhdsl.transforms.inverses import checked_inverse
from mhdsl.transforms.tidy import magnitude, slope_of

ANALYSIS_CALLS = 1_000_000
MOST_UNKNOWN_SIGNS = 4

Choice = Callable[["Problem", list[Branch]], Branch]


@dataclass(frozen=True)
class Change:
    """An expression that maps the open interval `support` one-to-one onto `image`."""

    support: Interval
    image: Interval
    log_slope: Expr  # log |d expression / d variable|, in the variable
    _inverse: Expr

    def inverse(self, value: Expr) -> Expr:
        """The variable at which the expression has this value."""
        return self._inverse.xreplace({VALUE: S(value)})


def change_of_variable(expression: Expr, variable: Symbol, low: Expr, high: Expr, target: Interval) -> Change:
    """The change on the part of (low, high) where the expression is defined and lands in `target`."""
    problem = Problem.of(expression, variable, (low, high), target)
    branch = problem.solve(Problem.only_branch)
    _, log_slope = magnitude(slope_of(problem.expression), branch.domain)
    return Change(
        problem.restore_ends(branch.domain),
        problem.restore_ends(branch.image),
        problem.restore(at(log_slope, variable)),
        problem.restore(branch.inverse),
    )


def check_one_to_one(expression: Expr, variable: Symbol, low: Expr, high: Expr) -> None:
    """Refuse an expression of data that takes a value twice between the least and greatest observation."""
    if low != high:
        problem = Problem.of(expression, variable, (low, high), REAL_LINE)
        problem.solve(Problem.disjoint_branches)


class _SeveralBranches(Undecided):
    """More than one branch reaches the target."""


@dataclass(frozen=True)
class Problem:
    """An expression in POINT, with plain real symbols standing for everything else in it."""

    name: str
    expression: Expr
    interval: Interval
    target: Interval
    originals: dict[Expr, Expr]

    @staticmethod
    def of(expression: Expr, variable: Symbol, interval: Interval, target: Interval) -> Problem:
        parts = sympy.Tuple(S(expression).xreplace({variable: POINT}), *interval, *target)
        stand_ins = stand_ins_for(parts, [POINT])
        originals = {symbol: node for node, symbol in stand_ins.items()}
        parts = parts.xreplace(stand_ins)
        for position in (1, 3):
            low, high = parts[position : position + 2]
            width = sympy.Dummy("width", positive=True)
            originals[width] = (high - low).xreplace(originals)
            parts = parts.xreplace(_in_width(low, high, width))
        return Problem(
            variable.name, _in_basic_functions(parts[0]), tuple(parts[1:3]), tuple(parts[3:]), originals
        )

    def restore(self, expression: Expr) -> Expr:
        """The expression in the caller's own symbols."""
        return expression.xreplace(self.originals)

    def restore_ends(self, interval: Interval) -> Interval:
        return self.restore(interval[0]), self.restore(interval[1])

    def solve(self, choose: Choice) -> Branch:
        """The branch that `choose` picks among those that reach the target, or a `ModelError`."""
        try:
            branch = self._attempt(choose)
        except Undecided as failure:
            raise self._refusal(failure) from None
        if branch is None:
            low, high = self.restore_ends(self.target)
            wanted = "real value" if self.target == REAL_LINE else f"value in {shown_interval(low, high)}"
            raise ModelError(
                f"the expression has no {wanted} for `{self.name}` in {self._shown_support()}",
                hint=f"check the constraints on `{self.name}`",
            )
        return branch

    def branch_if_any(self) -> Branch | None:
        """The only branch, or None where `solve` would refuse."""
        try:
            return self._attempt(Problem.only_branch)
        except (Undecided, ModelError):
            return None

    def _attempt(self, choose: Choice) -> Branch | None:
        try:
            return bounded(self._for_every_sign, choose, MOST_UNKNOWN_SIGNS, calls=ANALYSIS_CALLS)
        except GaveUp:
            raise Undecided("the analysis took too many steps") from None

    def _for_every_sign(self, choose: Choice, signs_left: int) -> Branch | None:
        if at_most(self.interval[1], self.interval[0]):
            return None
        try:
            reaching = [b.into(self.target) for b in branches_of(self.expression, self.interval)]
            branches = [branch for branch in reaching if branch]
            return choose(self, branches) if branches else None
        except UnknownSign as unknown:
            factor = _unsigned_factor(unknown.coefficient)
            if signs_left == 0 or factor.is_number:
                raise
        cases = []
        for sign in (1, -1):
            size = sympy.Dummy("size", positive=True)
            known = _signed(factor, sign * size)
            case = replace(
                self,
                expression=self.expression.xreplace(known),
                interval=_substituted(self.interval, known),
                target=_substituted(self.target, known),
            )
            if not (sign * factor).is_nonpositive and (
                branch := case._for_every_sign(choose, signs_left - 1)
            ):
                back = {size: sign * factor}
                domain, image = _substituted(branch.domain, back), _substituted(branch.image, back)
                cases.append(
                    replace(branch, domain=domain, image=image, inverse=branch.inverse.xreplace(back))
                )
        return self._by_sign(factor, *cases) if len(cases) == 2 else next(iter(cases), None)

    def _by_sign(self, factor: Expr, positive: Branch, negative: Branch) -> Branch:
        def either(first: Expr, second: Expr) -> Expr:
            return first if factored(first - second) == 0 else Where(Less(0, factor), first, second)

        if [end in REAL_LINE for end in positive.domain] != [end in REAL_LINE for end in negative.domain]:
            raise ModelError(
                f"which values `{self.name}` can take depends on the sign of `{self.restore(factor)}`",
                hint=f"give `{self.name}` a constraint such as `positive`, or fix that sign with `abs`",
            )
        return replace(
            positive,
            domain=tuple(map(either, positive.domain, negative.domain)),
            image=tuple(map(either, positive.image, negative.image)),
            inverse=either(positive.inverse, negative.inverse),
        )

    def only_branch(self, branches: list[Branch]) -> Branch:
        """A parameter needs a single branch, so that its support is an interval."""
        if len(branches) > 1:
            raise _SeveralBranches
        return replace(branches[0], inverse=checked_inverse(self.expression, branches[0]))

    def disjoint_branches(self, branches: list[Branch]) -> Branch:
        """Data may lie on both sides of a pole, as under 1/y, if no value is taken twice."""
        if any(overlap(a.image, b.image) for a, b in itertools.combinations(branches, 2)):
            raise _SeveralBranches
        return replace(branches[0], domain=self.interval)

    def _shown_support(self) -> str:
        return shown_interval(*self.restore_ends(self.interval))

    def _refusal(self, failure: Exception) -> ModelError:
        name, where = self.name, f"in `{self.name}` on {self._shown_support()}"
        hint = f"restrict `{name}` with `positive` or `in (low, high)` to where the map is monotone"
        if collision := find_collision(self.expression, self.interval, self.target):
            first, second = _shown_apart(*sorted(collision.points))
            setting = ", ".join(f"{self.restore(s)} = {value}" for s, value in collision.setting.items())
            return ModelError(
                f"the expression is not one-to-one {where}: {name} = {first} and {name} = {second} "
                f"both give {collision.value:.6g}" + (f" when {setting}" if setting else ""),
                hint=hint,
            )
        if isinstance(failure, _SeveralBranches):
            return ModelError(
                f"the expression is not one-to-one {where}, or has a pole or gap there", hint=hint
            )
        return ModelError(
            f"cannot decide whether the expression is monotone {where}, "
            f"so it counts as not one-to-one: {failure}",
            hint=hint,
        )


def _shown_apart(first: float, second: float) -> tuple[str, str]:
    """Two numbers, with enough digits to tell them well apart."""
    digits = 6 + max(0, int(math.log10(max(abs(first), abs(second)) / abs(first - second))))
    return f"{first:.{digits}g}", f"{second:.{digits}g}"


def stand_ins_for(node: Expr, variables: list[Expr]) -> dict[Expr, Expr]:
    """A real symbol for each symbol not known to be real, and for each call that is free of the variables."""
    is_constant_call = node.is_Function and not node.has(*variables) and not isinstance(node, (exp, log))
    if (node.is_Symbol and not node.is_real) or (is_constant_call and not node.is_comparable):
        return {node: _stand_in(node)}
    return {old: new for argument in node.args for old, new in stand_ins_for(argument, variables).items()}


def _in_width(low: Expr, high: Expr, width: Expr) -> dict[Expr, Expr]:
    """One end in terms of the other, so that SymPy knows low < high, unless that would hide a known sign."""
    if not at_most(low, high):
        for end, other, sign in ((high, low, 1), (low, high, -1)):
            unsigned = not (end.is_nonnegative or end.is_nonpositive)
            if end.is_Symbol and not other.has(end) and (unsigned or (sign * other).is_nonnegative):
                return {end: other + sign * width}
    return {}


def _stand_in(node: Expr) -> Expr:
    signs = ("positive", "negative", "nonnegative", "nonpositive")
    facts = {sign: True for sign in signs if getattr(node, f"is_extended_{sign}")}
    return sympy.Dummy(str(node), real=True, **facts, **({"integer": True} if node.is_integer else {}))


def _in_basic_functions(node: Expr) -> Expr:
    """The expression with POINT only in sums, products, constant powers and functions of one argument."""
    if not node.args or not node.has(POINT) or isinstance(node, Root):
        return node
    first, *others = map(_in_basic_functions, node.args)
    if node.is_Pow and node.exp.has(POINT):
        return exp(others[0] * log(first))
    if isinstance(node, (sympy.Max, sympy.Min)):
        second, side = _in_basic_functions(node.func(*others)), 1 if isinstance(node, sympy.Max) else -1
        return (first + second + side * Abs(first - second)) / 2
    if isinstance(node, LogAddExp):
        return (
            log(exp(first) + exp(others[0]))
            if all(a.has(POINT) for a in node.args)
            else _shifted_softplus(first, *others)
        )
    if isinstance(node, Log1pSquare):
        return log(1 + first**2)
    return node.func(first, *others)


def _shifted_softplus(first: Expr, second: Expr) -> Expr:
    constant, varying = (second, first) if first.has(POINT) else (first, second)
    return constant + Softplus(varying - constant)


def _unsigned_factor(coefficient: Expr) -> Expr:
    """The first factor whose sign is open."""
    factor = next(f for f in sympy.Mul.make_args(coefficient) if not (f.is_positive or f.is_negative))
    return _unsigned_factor(factor.base) if factor.is_Pow else factor


def _signed(factor: Expr, value: Expr) -> dict[Expr, Expr]:
    """A substitution that turns the factor into `value`: through a symbol that it is linear in, if any."""
    for symbol in sorted(factor.free_symbols, key=lambda s: (s.is_nonnegative or False, s.sort_key())):
        if (slope := factor.diff(symbol)).is_Number:
            return {symbol: symbol + (value - factor) / slope}
    return {factor: value}


def _substituted(interval: Interval, values: dict[Expr, Expr]) -> Interval:
    return interval[0].xreplace(values), interval[1].xreplace(values)
