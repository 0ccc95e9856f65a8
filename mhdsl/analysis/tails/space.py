"""Tails in several dimensions, from the structure of the terms. docs/heavy-tails.md gives the arguments."""

from __future__ import annotations

from dataclasses import replace

from mhdsl.analysis.convexity import is_log_concave
from mhdsl.analysis.structure import Structure
from mhdsl.analysis.summands import summands
from mhdsl.analysis.tails import cones
from mhdsl.analysis.tails.elliptical import all_elliptical
from mhdsl.analysis.tails.forms import Forms
from mhdsl.analysis.tails.ridges import Shape, ShapeReader
from mhdsl.analysis.tails.verdict import (
    FLAWS,
    MORPHS,
    Tails,
    Unsettled,
    by_the_paper,
    improper,
    without_a_morph,
)

ACCEPTANCE = "Jarner and Hansen's acceptance criterion"


def in_space(structure: Structure) -> Tails:
    forms, parts = Forms(structure), summands(structure)
    if verdict := all_elliptical(forms, parts):
        return verdict
    shape = ShapeReader(forms, parts).shape
    if "singularity" in shape.flaws or "jump" in shape.flaws:
        raise Unsettled(FLAWS[max(shape.flaws - {"kink"})])
    is_concave = is_log_concave(structure.joint)
    verdict = _of_shape(shape, is_concave)
    if "kink" not in shape.flaws or not verdict.proved:
        return verdict
    steps = [*verdict.steps[:2], FLAWS["kink"]]
    return without_a_morph(verdict.kind, steps, is_concave)


def _of_shape(shape: Shape, is_concave: bool) -> Tails:
    dimension = len(shape.linear)
    walls = cones.stacked(shape.walls, dimension)
    concave = "log π is concave. " if is_concave else ""
    steps = [
        f"{concave}Each term reads a linear combination of the coordinates, or a simple form in several."
    ]
    if shape.has_saddle and not cones.encloses(cones.stacked(shape.steep_walls, dimension)):
        raise Unsettled("The quadratic terms rise in some direction, and nothing is shown to outweigh them.")
    if cones.encloses(walls):
        steps.append("In every direction some term falls ever faster, and outweighs the rest: n·∇log π → -∞.")
        return _enclosed(shape, steps)
    if shape.has_upward_hinge:
        raise Unsettled("Some terms bend upwards far out, so the directions cannot all be checked at once.")
    reach = cones.reach(shape.linear, shape.pieces, walls)
    if reach < 1 - cones.MARGIN:
        return improper([*steps, "A linear program shows that log π rises without end in some direction."])
    if cones.EDGE < abs(reach - 1) <= cones.MARGIN:
        raise Unsettled("In some direction the slope of log π is too near 0 for its sign to be sure.")
    if reach < 1 + cones.MARGIN or not cones.spans(
        cones.stacked([walls, *cones.edges(shape.pieces)], dimension)
    ):
        return _level(steps, is_concave)
    steps.append(
        "A linear program over all directions shows that log π falls at least linearly in each, "
        "so the posterior is proper. In some it falls no faster."
    )
    if not len(walls):
        bounded = "The gradient of log π is bounded, so the curvature condition holds."
        return by_the_paper("exponential", [*steps, bounded])
    steps.append(
        "Other directions fall ever faster. Where the two kinds meet, the curvature condition fails."
    )
    if not cones.leaves_opening(walls):
        steps.append(
            "The slow directions form a thin slab, which the steps of a morphed walk could overshoot."
        )
        return replace(without_a_morph("exponential", steps, is_concave), curvature=False)
    steps.append(
        "But an open cone of directions leads away from every fast term. So from any distant point a fixed "
        "share of steps climbs, also under the polynomial morph, which makes the tails super-exponential."
    )
    return Tails(
        "exponential",
        tuple(steps),
        MORPHS["exponential"],
        f"Johnson and Geyer's Theorem 2, then {ACCEPTANCE}",
        False,
    )


def _enclosed(shape: Shape, steps: list[str]) -> Tails:
    if shape.is_quadratic:
        steps.append("It does so at a rate c|x|, and |∇log π| ≤ C|x|, so the curvature condition holds.")
        return by_the_paper("super-exponential", steps)
    steps.append(
        "From a distant point, an open cone of steps climbs all the fast terms at once. There are finitely "
        "many such cones, so a fixed share of steps is accepted. That replaces the curvature condition."
    )
    return Tails("super-exponential", tuple(steps), theorem=ACCEPTANCE)


def _level(steps: list[str], is_concave: bool) -> Tails:
    steps.append("In some direction the slope of log π tends to 0.")
    if is_concave:
        cause = (
            "A concave function then never falls that way: the data are separated, or leave an effect open."
        )
        return improper([*steps, cause])
    steps.append(
        "If the posterior is proper, no plain random walk is geometrically ergodic. The theorems on morphs "
        "need the same slow fall in all directions, which terms in separate combinations do not give."
    )
    return Tails("sub-exponential", tuple(steps))
