"""Proposals into and out of a prior's narrow spike, for the sweep over held coordinates."""

from __future__ import annotations

import math

from mhdsl.machine.inlining import compiled
from mhdsl.sampling.native.layout import Doubles
from mhdsl.sampling.native.lowering import shifted
from mhdsl.sampling.native.points import swept_coordinate
from mhdsl.sampling.native.random import normal, uniform
from mhdsl.sampling.native.state import SPIKE, Chain

EDGE = 3.0  # of a spike, in widths


@compiled
def around_spike(chain: Chain, spike: Doubles) -> float:
    """A point whose signed log distance from the spike is normal, so that every scale is tried."""
    log_distance = spike[2] * normal(chain.random)
    return spike[0] + math.copysign(spike[1] * (math.exp(abs(log_distance)) - 1.0), log_distance)


@compiled
def log_chance_around(spike: Doubles, value: float) -> float:
    log_distance = math.log1p(abs(value - spike[0]) / spike[1])
    return -0.5 * (log_distance / spike[2]) ** 2 - log_distance


@compiled
def is_in_slab(chain: Chain, k: int, position: Doubles) -> bool:
    """Whether swept coordinate k has a spike, and is outside it."""
    spike = shifted(chain.spikes, SPIKE * k)
    value = position[swept_coordinate(chain, k)]
    return spike[1] > 0.0 and abs(value - spike[0]) > EDGE * spike[1]


@compiled
def draw_partner(chain: Chain, k: int) -> int:
    """Another swept coordinate that is in its slab, each as likely; -1 if there is none."""
    partner, seen = -1, 0
    for other in range(chain.swept):
        if other != k and is_in_slab(chain, other, chain.current.position):
            seen += 1
            if seen * uniform(chain.random) < 1.0:
                partner = other
    return partner
