"""The many coefficients of a function, if they are integrated out, are drawn only when a question needs them.

Drawing them costs more than the sampling did, and holding them takes memory for each point at each draw.
"""

from __future__ import annotations

import math
from dataclasses import replace

from sympy import Symbol

from mhdsl.passes.joint import Joint

FEWEST_DEFERRED = 150  # with fewer, drawing them is quicker than compiling a program to do it later


def many_coefficients(joint: Joint) -> list[Symbol]:
    model = joint.model
    arrays = [v.symbol for v in model.variables.values() if v.part_of in model.functions]
    return arrays if sum(math.prod(joint.evaluator.shape(a)) for a in arrays) >= FEWEST_DEFERRED else []


def defer(joint: Joint) -> Joint:
    """They must be drawn last, given all else, and from noise of their own."""
    integrated = [effect for part in joint.integrated for effect in part.effects]
    if any(block.integer for block in joint.blocks) or not (many := many_coefficients(joint)):
        return joint
    parts = (part.effects for part in joint.integrated if set(part.effects) <= set(many))
    deferred = tuple(effect for effects in parts for effect in effects)
    needed = joint.ancestors(effect for effect in integrated if effect not in deferred)
    if not needed.isdisjoint(deferred):
        return joint
    later = tuple(noise for noise in joint.noise if noise not in needed)
    noise = tuple(noise for noise in joint.noise if noise in needed)
    return replace(joint, noise=noise, deferred=deferred, deferred_noise=later) if deferred else joint
