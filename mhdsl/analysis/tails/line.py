"""Tails in one dimension, from the limits of the log density's slope.

A function built from exp, log and the like is monotone far out, and so are its derivatives. L'Hôpital's
rule then works in both directions, and the growth of log π gives the limit of its slope.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy
from sympy import Expr, oo

from mhdsl.analysis.convexity import is_log_concave
from mhdsl.analysis.structure import Structure
from mhdsl.analysis.summands import is_wall, summands
from mhdsl.analysis.tails.rays import Rays, coordinate_names, diverges
from mhdsl.analysis.tails.verdict import (
    FLAWS,
    HEAVIEST_FIRST,
    MORPHS,
    Kind,
    Tails,
    Unsettled,
    by_the_paper,
    improper,
    without_a_morph,
)
from mhdsl.derivation.exact import Exact, NotExact
from mhdsl.derivation.plain import plain_sympy
from mhdsl.ir.bounded import GaveUp, bounded
from mhdsl.sampling.target import Floats

MOST_CALLS = 1_500_000  # for the limits at one end


class End(NamedTuple):
    """The upper limits of s and, if that is 0, of |x| s, where s is the outward slope of log π."""

    slope: float
    power: float

    @classmethod
    def of_series(cls, series: Floats) -> End:
        square, slope, power, _ = map(float, series)
        return cls(slope if square == 0 else square * math.inf, round(power, 9))

    @property
    def is_settled(self) -> bool:
        return not math.isnan(self.power if self.slope == 0 else self.slope)

    @property
    def kind(self) -> Kind:
        if self.slope < 0:
            return "super-exponential" if self.slope == -math.inf else "exponential"
        return "sub-exponential" if self.slope == 0 else "unknown"

    def describe(self, x: str) -> str:
        slope = f"the outward slope of log π tends to {self.slope + 0:.6g}".replace("inf", "∞")
        if self.slope != 0 or math.isnan(self.power):
            return slope
        if math.isinf(self.power):
            return f"{slope}, and π {'falls' if self.power < 0 else 'rises'} faster than any power of |{x}|"
        return f"{slope}, and π goes as |{x}|^{self.power + 0:.6g}"


def on_a_line(structure: Structure) -> Tails:
    (x,), parts = coordinate_names(structure.joint), summands(structure)
    rays = Rays(structure, np.zeros((2, 1)), np.array([[-1.0], [1.0]]))
    flaws = {flaw for rows, _, atom in parts for flaw in structure.flaws(atom, rows)}
    is_regular = "singularity" not in flaws
    walls = [rays.at_rows(atom, rows)[..., 0] for rows, _, atom in parts if is_wall(atom)]
    ends, steps, is_improper = [], [], False
    for side, series in enumerate(rays.log_density()):
        end = End.of_series(series)
        if any((wall[side] == -math.inf).any() for wall in walls):
            end, behaviour = End(-math.inf, math.nan), "π is 0"
        else:
            is_improper |= bool(diverges(series, 1))
            if not end.is_settled and not is_improper:
                end = _by_sympy(structure, 2 * side - 1)
                is_improper |= is_regular and (end.slope > 0 or (end.slope == 0 and end.power > -1))
            behaviour = end.describe(x) if end.is_settled else "the slope of log π has no known limit"
        ends.append(end)
        steps.append(f"As {x} → {'-+'[side]}∞, {behaviour}.")
    if steps[0].replace("→ -", "→ +") == steps[1]:
        steps = [steps[1].replace("→ +", "→ ±")]
    if is_improper:
        return improper(steps)
    kind = min((end.kind for end in ends), key=HEAVIEST_FIRST.index)
    if not is_regular:
        gap = "The theorems need π to be positive and finite on the whole line, and that is not shown."
        return Tails(kind, (*steps, gap))
    steps.append("In one dimension, a density that keeps falling meets the curvature condition.")
    if any(end.slope == 0 and not end.power < -1 for end in ends):
        return Tails(kind, (*steps, "The morphs need a fall like |x|^-α with α > 1."), curvature=True)
    if flaws:
        steps.append(FLAWS[min(flaws)])
        if is_log_concave(structure.joint):
            return replace(without_a_morph(kind, steps, is_concave=True), curvature=True)
        return Tails(kind, tuple(steps), MORPHS.get(kind), curvature=True)
    return by_the_paper(kind, steps, all(end.slope == 0 and end.power > -math.inf for end in ends))


def _by_sympy(structure: Structure, sign: int) -> End:
    try:
        end = bounded(_limits, structure, sign, calls=MOST_CALLS)
    except (GaveUp, NotExact, ArithmeticError, NotImplementedError, RecursionError, TypeError, ValueError):
        end = End(math.nan, math.nan)
    if not end.is_settled:
        raise Unsettled(
            f"The slope of log π has no limit that could be found at {'+' if sign > 0 else '-'}∞."
        )
    return end


def _limits(structure: Structure, sign: int) -> End:
    exact, t = Exact(structure.joint), sympy.Dummy("t", positive=True)
    (x,), log_density = exact.coordinates.values(), sympy.Add(*exact.each_row(structure.joint.terms))
    slope = plain_sympy(log_density.xreplace({x: sign * t})).diff(t)

    def upper_limit(value: Expr) -> float:
        found = sympy.limit(value, t, oo)
        if isinstance(found, sympy.AccumBounds):  # it encloses the values, so only a negative bound tells
            return float(found.max) if found.max < 0 else math.nan
        return float(found) if found.is_Number or found.is_comparable else math.nan

    first = upper_limit(slope)
    return End(first, upper_limit(t * slope) if first == 0 else math.nan)
