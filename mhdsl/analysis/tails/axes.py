"""Impropriety that shows along one coordinate.

By Tonelli's theorem, a density has no finite integral if its integral over one coordinate is infinite for an
open set of the others. A random start stands for such a set, since growth rates are continuous there.
"""

from __future__ import annotations

import numpy as np

from mhdsl.analysis.structure import Structure
from mhdsl.analysis.tails.rays import Rays, can_follow, coordinate_names, diverges
from mhdsl.analysis.tails.verdict import Tails, improper
from mhdsl.passes.blocks import Block
from mhdsl.passes.coordinates import Coordinates
from mhdsl.passes.joint import Joint

MOST_ROWS = 50_000  # rays times rows, for one statement
MOST_STATEMENTS = 16


def suspects(joint: Joint) -> list[Block]:
    """The continuous blocks with no proper prior, and those that a density of the user's own reads."""
    own = (t.body for t in joint.terms if t.site is None or not t.site.distribution.normalised)
    is_custom = joint.model.factors or not all(site.distribution.normalised for site in joint.model.sites)
    read = joint.ancestors(own) if is_custom else set()
    continuous = (block for block in joint.blocks if not block.integer)
    return [b for b in continuous if not b.site.distribution.normalised or b.coordinate in read]


def along_an_axis(joint: Joint) -> Tails | None:
    coordinates = Coordinates(joint)
    start = np.random.default_rng(0).uniform(-1, 1, coordinates.size)
    for block in joint.blocks:
        if block.integer:
            start[coordinates.slices[block]] = 1
    for block in (joint.blocks if coordinates.size == 1 else suspects(joint))[:MOST_STATEMENTS]:
        structure = Structure(joint, [block.coordinate])
        rows = sum(joint.evaluator.grid(t.rows).size for t in joint.terms if not structure.is_fixed(t.body))
        places = np.arange(coordinates.size)[coordinates.slices[block]][: MOST_ROWS // (2 * rows + 1)]
        if block.integer or not (len(places) and can_follow(structure)):
            continue
        axes = np.equal.outer(places, np.arange(coordinates.size)).astype(float)
        rays = Rays(structure, np.tile(start, (2 * len(axes), 1)), np.vstack((axes, -axes)))
        endless = np.flatnonzero(diverges(rays.log_density(), 1))
        if len(endless) and rays.starts_inside().all():
            side, axis = divmod(int(endless[0]), len(axes))
            name = coordinate_names(joint)[places[axis]]
            return improper([f"As {name} → {'+-'[side]}∞, π falls too slowly to have a finite integral."])
    return None
