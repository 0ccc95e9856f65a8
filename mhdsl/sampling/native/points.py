"""Evaluating a point, and accepting or rejecting it: what every move shares."""

from __future__ import annotations

import math

from mhdsl.machine.inlining import compiled
from mhdsl.sampling.native.layout import Doubles
from mhdsl.sampling.native.lowering import call_model, shifted
from mhdsl.sampling.native.random import uniform
from mhdsl.sampling.native.state import Chain, Point
from mhdsl.sampling.native.vectors import add_scaled, combine, copy, dot
from mhdsl.sampling.target import GRADIENT


@compiled
def vector(chain: Chain, index: int) -> Doubles:
    """One of the chain's work vectors."""
    return shifted(chain.work, index * chain.model.size)


@compiled
def swept_coordinate(chain: Chain, k: int) -> int:
    """Its place in a position."""
    return chain.order[chain.model.size - chain.swept + k]


@compiled
def copy_point(chain: Chain, out: Point, source: Point) -> None:
    copy(out.whitened, source.whitened, 2 * (chain.free + chain.model.size))
    out.density, out.known = source.density, source.known


@compiled
def _stretch(chain: Chain, values: Doubles) -> None:
    """Multiply by I + basisᵀ diag(stretch) basis. The basis is orthonormal, so this works in place."""
    frame, free = chain.frame, chain.free
    for k in range(frame.rank):
        direction = shifted(frame.basis, k * free)
        add_scaled(values, frame.stretch[k] * dot(direction, values, free), direction, free)


@compiled
def place(chain: Chain, point: Point) -> None:
    """Set the free coordinates of the position from the whitened ones."""
    frame, free = chain.frame, chain.free
    center, scale, source = frame.center, frame.scale, point.whitened
    out = chain.mapping if chain.permuted else point.position
    if frame.dense:
        combine(out, frame.columns, source, free)
        add_scaled(out, 1.0, center, free)
    else:
        if frame.rank:
            source = shifted(chain.mapping, free)
            copy(source, point.whitened, free)
            _stretch(chain, source)
        for i in range(free):
            out[i] = center[i] + scale[i] * source[i]
    if chain.permuted:
        for i in range(free):
            point.position[chain.order[i]] = out[i]


@compiled
def pull_back(chain: Chain, point: Point) -> None:
    """force = Aᵀ gradient."""
    frame, free = chain.frame, chain.free
    scale, force, gradient = frame.scale, point.force, point.gradient
    if chain.permuted:
        gradient = chain.mapping
        for i in range(free):
            gradient[i] = point.gradient[chain.order[i]]
    if frame.dense:
        combine(force, frame.rows, gradient, free)
    else:
        for i in range(free):
            force[i] = scale[i] * gradient[i]
        _stretch(chain, force)


@compiled
def evaluate(chain: Chain, point: Point, mode: int) -> None:
    """Evaluate the position. NaN and +inf are counted and become -inf, which every move rejects."""
    model = chain.model
    density = -math.inf
    if not chain.stop[0]:
        density = call_model(
            model.density, point.position, point.gradient, model.data, model.settings, model.scratch, mode
        )
    chain.evaluations += 1
    if not density < math.inf:
        chain.invalid += 1
        density = -math.inf
    point.density, point.known = density, mode
    if mode == GRADIENT:
        pull_back(chain, point)


@compiled
def require(chain: Chain, mode: int) -> None:
    """Evaluate the current point, unless that much is known of it."""
    if chain.current.known < mode:
        evaluate(chain, chain.current, mode)


@compiled
def probability(log_ratio: float) -> float:
    """min(1, ratio), and 0 for NaN."""
    if log_ratio < 0.0:
        return math.exp(log_ratio)
    return 1.0 if log_ratio >= 0.0 else 0.0


@compiled
def accepts(chain: Chain, log_ratio: float) -> bool:
    """The Metropolis-Hastings decision."""
    return log_ratio >= 0.0 or math.log(uniform(chain.random)) < log_ratio


@compiled
def metropolis(chain: Chain, log_hastings: float) -> float:
    """Move to the evaluated candidate or stay; return the probability of moving."""
    log_ratio = chain.candidate.density - chain.current.density + log_hastings
    if accepts(chain, log_ratio):
        copy_point(chain, chain.current, chain.candidate)
    return probability(log_ratio)


@compiled
def try_whitened(chain: Chain, log_hastings: float, mode: int) -> float:
    """`metropolis`, for a candidate of which only the whitened coordinates are set."""
    if chain.free < chain.model.size:
        copy(chain.candidate.position, chain.current.position, chain.model.size)
    place(chain, chain.candidate)
    evaluate(chain, chain.candidate, mode)
    return metropolis(chain, log_hastings)


@compiled
def tune(dial: Doubles, error: float) -> None:
    """Robbins-Monro with Kesten's rule: the gain falls only when the error changes sign."""
    if error * dial[2] < 0.0:
        dial[1] += 1.0
    dial[2] = error
    dial[0] *= math.exp(6.0 * error / (4.0 + dial[1]))
