"""Coordinates that take the funnel out of a location-scale prior.

Let x have location m and scale s, and let the rest of the model act on it like a Normal likelihood
with some centre and precision. Given m and s, z = (x - m) / s then has standard deviation
r = 1 / sqrt(1 + precision s²) and mean r² s precision (centre - m). The sampler moves v = (z - mean) / r.
Precision 0 is the usual non-centring, and a large one is nearly centred. Any values give the same
posterior, so warm-up is free to fit them.

For a large array, that likelihood may be of slope × x + offset in place of x: see `predictors`.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import sympy
from sympy import Expr, S, Symbol, exp, log, oo, pi

from mhdsl.functions import Log1p
from mhdsl.functions.cancelling import Cancelling
from mhdsl.functions.primitive import Where
from mhdsl.ir.indexed import Element, Total, new_index, symbols_of
from mhdsl.ir.operations import Cholesky
from mhdsl.ir.stable import stabilise
from mhdsl.ir.steps import Step
from mhdsl.model.distributions import REAL_LINE, Changed, Distribution, Mixture, Named, Truncated
from mhdsl.passes.blocks import Block
from mhdsl.passes.joint import Joint, Recentred, Term
from mhdsl.sampling.target import Floats

if TYPE_CHECKING:
    from mhdsl.passes.predictors import Predictor

# A setting: at 0 the coordinates are those that `derive` prints.
ENABLED = sympy.Dummy("recentred", real=True)
WIDEST_CONTAMINATION = 10  # times the narrowest scale of a mixture; beyond it, that one is a spike
FEWEST_MAKING_WAY = 300  # effects; with fewer, a dense metric learns how they move with others


@dataclass(frozen=True)
class _Form:
    location: Expr
    scale: Expr
    log_density: Expr  # of _Z
    replaces: tuple[str, ...] = ("density", "jacobian")
    keeps_z: bool = False  # later elements read z


_Z = sympy.Dummy("z", real=True)
_STANDARD_NORMAL = -(_Z**2) / 2 - log(2 * pi) / 2


class Fitted(NamedTuple):
    """A recentred block, with the settings of each of its coordinates."""

    prior: Recentred
    precisions: Floats
    centres: Floats


Recentring = tuple[Fitted, ...]


def with_settings(joint: Joint, precisions: Floats, centres: Floats) -> Recentring:
    """The arrays have an entry for each recentred coordinate of the joint, in order."""
    ends = np.cumsum([joint.evaluator.grid(prior.block.rows).size for prior in joint.recentred])[:-1]
    return tuple(map(Fitted, joint.recentred, np.split(precisions, ends), np.split(centres, ends)))


def recentre(joint: Joint) -> Joint:
    """`joint` has not been inlined."""
    taken = {*joint.model.variables, *(array.name for array in joint.shapes)}
    arrays: dict[Symbol, list[Symbol]] = {}  # the blocks of one variable share theirs
    blocks, steps, terms, priors = [], list(joint.steps), list(joint.terms), []
    predictors = _predictors(joint)
    for block in joint.blocks:
        site, printed = block.site, block.coordinate
        own = arrays.get(printed) or _new_arrays(site.variable.name, taken)
        moved, precision, centre, z, scales = own
        form = _form(block, z, joint)
        slope, offset = predictors[block][:2] if block in predictors else (S.One, S.Zero)
        slope, offset = site.effect[:2] if site.effect else (slope, offset)
        if form is None or not _has_funnel(form, z, joint, slope):
            blocks.append(block)
            continue
        arrays[printed] = own
        blocks.append(replace(block, coordinate=moved))
        kept = z if form.keeps_z else None
        priors.append(
            Recentred(blocks[-1], printed, form.location, form.scale, precision, centre, kept, slope, offset)
        )
        new_steps, density = _rewritten(
            priors[-1], form, scales if _differs_by_row(form, block, joint) else None
        )
        steps += new_steps
        terms = [term for term in terms if not (term.site is site and term.kind in form.replaces)]
        terms.append(density)
    if not priors:
        return joint
    shapes = {array: joint.shapes[printed] for printed, own in arrays.items() for array in own}
    shapes[ENABLED] = ()
    return replace(
        joint,
        blocks=tuple(blocks),
        steps=tuple(steps),
        terms=tuple(terms),
        shapes=joint.shapes | shapes,
        stored=joint.stored | set(arrays) | set(shapes),
        tables=joint.tables | {a: rows for found in predictors.values() for a, rows in found.tables.items()},
        recentred=tuple(priors),
    )


def _predictors(joint: Joint) -> dict[Block, Predictor]:
    """Of large arrays that have a Normal prior and are in no prior themselves, the largest first."""
    if joint.model.dataset is None:
        return {}
    plain = (b for b in joint.blocks if b.coordinate == b.site.variable.symbol and not b.site.via)
    sizes = {b: joint.evaluator.grid(b.rows).size for b in plain if b.site.distribution.name == "Normal"}
    large = [block for block, size in sizes.items() if size >= FEWEST_MAKING_WAY]
    read = joint.ancestors(site.distribution.dependencies for site in joint.model.priors) if large else set()
    if not (large := [block for block in large if block.coordinate not in read]):
        return {}
    from mhdsl.passes.predictors import predictors

    return predictors(joint, sorted(large, key=lambda block: -sizes[block]))


def _new_arrays(variable: str, taken: Set[str]) -> list[Symbol]:
    """The coordinates v, the precisions w, the centres c, z, and the scales s."""
    while any(f"{letter}_{variable}" in taken for letter in "vwczs"):
        variable += "_"
    v, c, z, s = (sympy.Dummy(f"{letter}_{variable}", real=True) for letter in "vczs")
    return [v, sympy.Dummy(f"w_{variable}", nonnegative=True), c, z, s]


def _differs_by_row(form: _Form, block: Block, joint: Joint) -> bool:
    """Whether each element has a scale of its own to compute."""
    own = (part for part in sympy.Mul.make_args(form.scale) if symbols_of(part) & set(block.rows.indices))
    return not form.keeps_z and not all(map(joint.evaluator.is_fixed, own))


def _has_funnel(form: _Form, z: Symbol, joint: Joint, slope: Expr) -> bool:
    """Whether the location, the scale or the slope varies, and smoothly."""
    inputs = [form.location.xreplace({z: sympy.Dummy()}), form.scale, slope]
    integers = {block.coordinate for block in joint.blocks if block.integer}
    if all(map(joint.evaluator.is_fixed, inputs)):
        return False
    return not (integers and integers & joint.ancestors(inputs))


def _rewritten(prior: Recentred, form: _Form, scales: Symbol | None) -> tuple[list[Step], Term]:
    """The steps that give the printed coordinates, and the density of the recentred ones.

    They read the scale five times, so it is computed once if there is an array of `scales` for it.
    """
    block, location, scale = prior.block, prior.location, prior.scale
    moved, span, steps = block.element, block.site.span, []
    if scales is not None:
        steps.append(Step(scales, block.indices, block.rows, scale, span))
        scale = steps[-1].left
    shift, spread = prior.shift_and_spread(location, scale)
    z = shift + spread * moved
    either_z = Where(ENABLED, z, (moved - location) / prior.scale)
    if prior.standardised is not None:
        steps.append(Step(prior.standardised, block.indices, block.rows, either_z, span))
        z = either_z = steps[-1].left
    value = Where(ENABLED, location + scale * z, moved)
    steps.append(Step(prior.printed, block.indices, block.rows, value, span))
    log_slope = Where(ENABLED, -Log1p(spread**-2 - 1) / 2, -log(prior.scale))
    return steps, Term("density", block.rows, form.log_density.xreplace({_Z: either_z}) + log_slope, span)


def jacobian_term(prior: Recentred) -> Term:
    """From the printed coordinates to the recentred ones. The recentred density includes it."""
    _, spread = prior.shift_and_spread(prior.location, prior.scale)
    return Term("jacobian", prior.block.rows, log(prior.scale) + log(spread), prior.block.site.span)


def _form(block: Block, z: Symbol, joint: Joint) -> _Form | None:
    site, distribution = block.site, block.site.distribution
    proposed = {proposal.variable.symbol for proposal in joint.model.proposals}
    if site.via or site.variable.symbol in proposed:
        return None  # the user chose these coordinates
    if isinstance(distribution, Named) and distribution.name == "MvNormal" and site.structure is None:
        # Element k, given those before it.
        mean, factor = distribution.arguments[0], Cholesky.of(distribution.arguments[1])
        k, m = site.event[0].symbol - site.event[0].low + 1, new_index("m")
        earlier = Total(factor.at(k, m) * site.along_event(Element(z, *site.indices)).at(m), m, 1, k - 1)
        return _Form(mean.at(k) + earlier, factor.at(k, k), _STANDARD_NORMAL, keeps_z=True)
    is_orthonormal = site.structure is not None and site.structure.is_orthonormal
    if isinstance(distribution, Named) and distribution.name == "Normal" and is_orthonormal:
        is_exchangeable = site.event[0].symbol not in symbols_of(distribution.dependencies)
        if site.structure_normaliser != 0 and is_exchangeable:
            replaced = "density", "jacobian", "normaliser"
            return _Form(S.Zero, distribution.arguments[1], _STANDARD_NORMAL, replaced)
    if block.transform is None or distribution.shape:
        return None
    if (found := _location_scale(distribution, site.support)) is None:
        return None
    location, scale = map(S, found)
    x = location + scale * _Z
    own = distribution.log_kernel(block.transform.inverse(x)) + block.transform.log_jacobian(x) + log(scale)
    if any(size.is_number for huge in own.atoms(Cancelling) for size in huge.args[2:]):
        return None  # at a huge shape, only the form that `rearrange` chose is accurate
    own = stabilise(own)
    # On the log scale, an unknown shape would move the location too.
    if site.support != REAL_LINE and scale == 1 and not joint.evaluator.is_fixed(sympy.expand_log(own)):
        return None
    return _Form(location, scale, own)


def _location_scale(distribution: Distribution, support: tuple[Expr, Expr]) -> tuple[Any, Any] | None:
    """Of the default coordinate."""
    if isinstance(distribution, Named):
        declared = distribution.family.location_scale
        return declared(*distribution.arguments) if declared and support == distribution.support else None
    if isinstance(distribution, Mixture):
        return _narrowest([_location_scale(component, support) for component in distribution.components])
    if isinstance(distribution, Truncated) and support == (0, oo) and distribution.inner.support == REAL_LINE:
        found = _location_scale(distribution.inner, REAL_LINE)
        return (log(found[1]), 1) if found and found[0] == 0 else None
    if isinstance(distribution, Changed) and support == (0, oo):
        is_logarithm = stabilise(distribution.mapped(exp(_Z))) == _Z
        return _location_scale(distribution.inner, REAL_LINE) if is_logarithm else None
    return None


def _narrowest(components: list[tuple[Any, Any] | None]) -> tuple[Any, Any] | None:
    """Of components that have one location, if it can be told which that is."""
    found = [(S(location), S(scale)) for location, scale in filter(None, components)]
    if len(found) < len(components) or len({location for location, _ in found}) > 1:
        return None
    location, scales = found[0][0], [scale for _, scale in found]
    ratios = [scale / scales[0] for scale in scales]
    if not all(ratio.is_number for ratio in ratios):
        known = [scale for scale in scales if scale.is_number]
        return (location, min(known)) if known else None
    if location.is_number and max(ratios) > WIDEST_CONTAMINATION * min(ratios):
        return None  # a spike that stays put; the draws in its slab mix better centred
    return location, scales[ratios.index(min(ratios))]
