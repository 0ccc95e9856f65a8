"""Terms that depend on the coordinates through one quadratic form Q, as a multivariate t's does."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from sympy import Expr

from mhdsl.analysis.summands import Summand
from mhdsl.analysis.tails import growth
from mhdsl.analysis.tails.asymptotes import of_formula
from mhdsl.analysis.tails.forms import NEGLIGIBLE, Forms, spectrum
from mhdsl.analysis.tails.growth import SERIES, Growth
from mhdsl.analysis.tails.line import End
from mhdsl.analysis.tails.verdict import FLAWS, MORPHS, Tails, by_the_paper, improper
from mhdsl.ir.intervals import Range
from mhdsl.ir.steps import Rows
from mhdsl.sampling.target import Floats


class Elliptical(NamedTuple):
    series: Floats  # of the weighted term at each row, in t = √Q
    is_definite: bool  # Q grows in every direction; otherwise it is only bounded below
    flaws: frozenset[str]


def weighted_growth(forms: Forms, summand: Summand, leaves: dict[Expr, Growth]) -> Growth:
    """At each row, given the growth of the atom's moving parts."""
    structure, (rows, weight, atom) = forms.structure, summand

    def known(part: Expr) -> Growth | None:
        return growth.constant(structure.values(part, rows)) if structure.is_fixed(part) else leaves.get(part)

    return growth.multiply(growth.constant(structure.values(weight, rows)), of_formula(atom, known))


def as_elliptical(forms: Forms, summand: Summand) -> Elliptical | None:
    rows, _, atom = summand
    leaves = forms.leaves(atom, 2)
    if leaves is None or len(leaves) != 1:
        return None
    (leaf,) = leaves
    constant, linear, matrix = forms.quadratic(leaf, rows)
    signs, axes = spectrum(matrix)
    sign = -1 if (signs < 0).any() else 1
    if (signs == -sign).any() or forms.structure.degree(leaf) < 2:
        return None
    is_definite = bool(signs.all())
    if is_definite:
        drop = np.square(np.linalg.solve(axes.swapaxes(1, 2), linear[..., None])).sum(axis=(1, 2)) / 4
        least = float((sign * constant - drop * (1 + NEGLIGIBLE)).min())
        _narrow(forms, leaf, rows, Range(least, np.inf) if sign > 0 else Range(-np.inf, -least))
    elif np.isinf(forms.structure.range(leaf, rows)).all():
        return None
    t = growth.line(0.0, 1.0)
    form = growth.multiply(growth.constant(sign), growth.multiply(t, t))
    series = weighted_growth(forms, summand, {leaf: form})[..., SERIES]
    return Elliptical(series, is_definite, forms.structure.flaws(atom, rows))


def _narrow(forms: Forms, leaf: Expr, rows: Rows, found: Range) -> None:
    known = forms.structure.range(leaf, rows)
    forms.structure.assume(leaf, rows, Range(max(known.low, found.low), min(known.high, found.high)))


def all_elliptical(forms: Forms, summands: list[Summand]) -> Tails | None:
    """The verdict if every term has a definite Q. Each Q is then within constant factors of |x|²."""
    dimension, atoms = forms.dimension, [summand.atom for summand in summands]
    if any(forms.structure.degree(atom) <= 2 or len(forms.leaves(atom, 1) or ()) == 1 for atom in atoms):
        return None
    terms = [term for summand in summands if (term := as_elliptical(forms, summand))]
    if not terms or len(terms) < len(summands):
        return None
    series = np.concatenate([term.series for term in terms])
    slot, first = growth.leading(series)
    # Different forms have different contours, so only powers of them may offset each other.
    is_comparable = (first < 0) | (slot == 3) | ((slot == 2) & np.isfinite(first))
    if not (
        all(term.is_definite and "singularity" not in term.flaws for term in terms) and is_comparable.all()
    ):
        return None
    end = End.of_series(series.sum(axis=0))
    if not end.is_settled:
        return None
    steps = [
        "Every term is a function of a positive definite quadratic form, so its contours are ellipsoids."
    ]
    if end.slope < 0:
        limit = "-∞" if end.slope == -np.inf else "a negative limit"
        steps.append(f"In every direction, the outward slope of log π tends to {limit}.")
    else:
        steps.append(f"In every direction, {end.describe('x')}.")
        if end.power >= -dimension:
            steps.append(f"In {dimension} dimensions the morphs need a power below -{dimension}.")
            is_divergent = end.power > -dimension or series[:, 3].sum() > -np.inf
            return improper(steps) if is_divergent else Tails(end.kind, tuple(steps))
    steps.append("The gradient is at most a constant times the outward slope: the curvature condition holds.")
    if end.slope == 0 and end.power > -np.inf:
        steps.append(f"So n·∇log π ≤ -α/|x| for an α above the dimension, {dimension}, and |∇log π| ≤ C/|x|.")
    elif end.slope == 0:
        steps.append(
            "The morphs stretch radii more than arcs, so they keep that bound. It replaces Theorem 5."
        )
    if flaws := {flaw for term in terms for flaw in term.flaws}:
        return Tails(end.kind, (*steps, FLAWS[min(flaws)]), MORPHS.get(end.kind), curvature=True)
    return by_the_paper(end.kind, steps, bool(((slot >= 2) & np.isfinite(first)).all()))
