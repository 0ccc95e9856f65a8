"""The largest set of coordinates in which the density is a sum of squares of affine forms, given the rest."""

from __future__ import annotations

from typing import NamedTuple

from sympy import Expr, Symbol

from mhdsl.ir.affine import AffineForms, NotAffine, SquaredForm
from mhdsl.ir.steps import Step
from mhdsl.passes.joint import Joint, Term


class Gaussian(NamedTuple):
    """A density that is Gaussian in some arrays of coordinates, given the others."""

    effects: tuple[Symbol, ...]
    forms: AffineForms  # its arrays are the effects, and those that the `definitions` give
    squares: tuple[tuple[Term, SquaredForm], ...]
    rests: dict[Term, Expr]  # what is left of the terms that read the effects
    definitions: tuple[Step, ...]  # each is affine

    @property
    def is_regression(self) -> bool:
        """Whether only the observations' variance shapes the effects' density. A metric then fits it."""
        evaluator = self.forms.evaluator
        for term, (rows, weight, base) in self.squares:
            slopes = [slope.coefficient for slope in self.forms.affine(base, rows).slopes]
            is_observed = term.site is not None and term.site.observed
            if not is_observed and (len(slopes) > 1 or not evaluator.is_fixed(weight)):
                return False
            if not all(map(evaluator.is_fixed, slopes)):
                return False
        return not self.definitions


def gaussian_part(joint: Joint, effects: list[Symbol]) -> Gaussian | None:
    """In as many of the effects as can be. `joint` has been inlined."""
    while effects:
        try:
            return _gaussian_in(joint, effects)
        except NotAffine as failure:
            spoilt = joint.ancestors(failure.arrays)
            effects = [effect for effect in effects if effect not in spoilt] if spoilt & {*effects} else []
    return None


def _gaussian_in(joint: Joint, effects: list[Symbol]) -> Gaussian:
    others = [block for block in joint.blocks if block.coordinate not in effects]
    sampled, transforms = {block.site for block in others}, {s.array for block in others for s in block.steps}
    needed = joint.ancestors([*transforms, *(term.body for term in joint.terms)])
    defined = (a for a in needed & joint.evaluator.steps.keys() if joint.ancestors([a]) & {*effects})
    forms = AffineForms(joint.evaluator.branch(), {*effects, *defined})
    squares, rests = [], {}
    for term in joint.terms:
        if arrays := forms.read_by(term.body):
            found, rests[term] = forms.squares(term.body, term.rows)
            # What is still sampled keeps its own prior.
            if term.site in sampled or not all(_is_concave(square, term, joint) for square in found):
                raise NotAffine(arrays)
            squares += [(term, square) for square in found]
    definitions = [step for step in joint.steps if step.array in forms.arrays]
    if arrays := transforms & forms.arrays:
        raise NotAffine(arrays)
    for _, square in squares:
        forms.affine(square.base, square.rows)
    for step in definitions:
        forms.affine(step.body, step.rows)
    definitions += forms.running.values()
    return Gaussian(tuple(effects), forms, tuple(squares), rests, tuple(definitions))


def _is_concave(square: SquaredForm, term: Term, joint: Joint) -> bool:
    """A density that grew with a square could not be normalised, so only a `factor` is in doubt."""
    if term.kind != "factor" or square.weight.is_nonnegative:
        return bool(square.weight.as_coeff_Mul()[0] > 0)
    data, rest = square.weight.as_independent(*joint.evaluator.varying, as_Add=False)
    values = joint.evaluator.at(data, joint.evaluator.grid(square.rows))
    return bool(rest.is_nonnegative and (values >= 0).all())
