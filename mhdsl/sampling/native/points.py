"""Moving a point, evaluating it, and accepting or rejecting it: what every kernel shares."""

from __future__ import annotations

import math

from mhdsl.machine.instructions import Doubles, shifted
from mhdsl.numerics.vectors import add_scaled, combine, copy, dot
from mhdsl.sampling import tuning
from mhdsl.sampling.native.layout import call_kernel, call_model, struct_at
from mhdsl.sampling.native.random import uniform
from mhdsl.sampling.native.state import DIMINISHING, FROZEN, WARMING, Chain, Metric, Point, StepSize
from mhdsl.sampling.target import DENSITY

chain_at, metric_at, step_at = struct_at(Chain), struct_at(Metric), struct_at(StepSize)


def copy_point(chain: Chain, out: Point, source: Point) -> None:
    copy(out.position, source.position, 2 * chain.model.size)
    out.log_density, out.known = source.log_density, source.known


def multiply(metric: Metric, matrix: Doubles, vector: Doubles, out: Doubles) -> None:
    count = metric.count
    if metric.is_dense:
        combine(out, matrix, vector, count)
        return
    copy(out, vector, count)
    for k in range(metric.rank):
        direction = shifted(metric.basis, k * count)
        add_scaled(out, matrix[k] * dot(direction, vector, count), direction, count)


def displace(chain: Chain, metric: Metric, position: Doubles, length: float, whitened: Doubles) -> None:
    """position += length A whitened."""
    scale, coordinates = metric.scale, metric.coordinates
    if metric.is_dense or metric.rank:
        multiply(metric, metric.forward, whitened, chain.work)
        whitened = chain.work
    if metric.is_leading:  # this loop vectorises
        for i in range(metric.count):
            position[i] += length * scale[i] * whitened[i]
    else:
        for i in range(metric.count):
            position[coordinates[i]] += length * scale[i] * whitened[i]


def whiten_gradient(chain: Chain, metric: Metric, gradient: Doubles, out: Doubles) -> None:
    """out = Aᵀ gradient."""
    scale, coordinates, is_mixed = metric.scale, metric.coordinates, metric.is_dense or metric.rank
    scaled = chain.work if is_mixed else out
    if metric.is_leading:
        for i in range(metric.count):
            scaled[i] = scale[i] * gradient[i]
    else:
        for i in range(metric.count):
            scaled[i] = scale[i] * gradient[coordinates[i]]
    if is_mixed:
        multiply(metric, metric.transposed, scaled, out)


def whiten(chain: Chain, metric: Metric, position: Doubles, out: Doubles) -> None:
    """out = A⁻¹ (position - center)."""
    for i in range(metric.count):
        chain.work[i] = (position[metric.coordinates[i]] - metric.center[i]) / metric.scale[i]
    multiply(metric, metric.inverse, chain.work, out)


def begin_candidate(chain: Chain) -> Doubles:
    """The candidate's position, set to the current one."""
    copy(chain.candidate.position, chain.current.position, chain.model.size)
    return chain.candidate.position


def place_candidate(chain: Chain, metric: Metric, whitened: Doubles) -> None:
    position = begin_candidate(chain)
    for i in range(metric.count):
        position[metric.coordinates[i]] = metric.center[i]
    displace(chain, metric, position, 1.0, whitened)


def evaluate(chain: Chain, point: Point, mode: int) -> None:
    """NaN and +inf are counted and become -inf, which every kernel rejects."""
    model = chain.model
    log_density = -math.inf
    if not chain.stop[0]:
        log_density = call_model(
            model.density, point.position, point.gradient, model.data, model.settings, model.scratch, mode
        )
    chain.evaluations += 1
    if not log_density < math.inf:
        chain.invalid += 1
        log_density = -math.inf
    point.log_density, point.known = log_density, mode


def require(chain: Chain, mode: int) -> None:
    """Evaluate the current point, unless that much is known of it."""
    if chain.current.known < mode:
        evaluate(chain, chain.current, mode)


def probability(log_ratio: float) -> float:
    """min(1, ratio), and 0 for NaN."""
    if log_ratio < 0.0:
        return math.exp(log_ratio)
    return 1.0 if log_ratio >= 0.0 else 0.0


def accepts(chain: Chain, log_ratio: float) -> bool:
    """The Metropolis-Hastings decision."""
    return uniform(chain.random) < probability(log_ratio)


def metropolis(chain: Chain, log_hastings: float) -> float:
    """Evaluate the candidate's position, and move there or stay. Returns the probability of moving."""
    current, candidate = chain.current, chain.candidate
    evaluate(chain, candidate, DENSITY)
    chance = probability(candidate.log_density - current.log_density + log_hastings)
    if uniform(chain.random) < chance:
        copy_point(chain, current, candidate)
    return chance


def adapt(chain: Chain, step: StepSize, acceptance: float) -> None:
    """Record a step's acceptance, and unless the chain is frozen, move its size by Robbins-Monro."""
    chain.acceptance, chain.step_size = acceptance, step.size
    if chain.adaptation == FROZEN:
        return
    error = acceptance - step.target_acceptance
    step.updates += 1.0
    if chain.adaptation == WARMING and error * step.last_error < 0.0:  # Kesten's rule
        step.reversals += 1.0
    gain = tuning.FIRST_GAIN / (1.0 + step.reversals / tuning.REVERSALS_TO_HALVE)
    if chain.adaptation == DIMINISHING:  # with the bounds, Roberts and Rosenthal's two conditions
        gain = (100.0 + step.updates) ** -0.75
    size = step.size * math.exp(gain * error)
    size = step.smallest if size < step.smallest else size
    step.size, step.last_error = step.largest if size > step.largest else size, error
    step.mean_log += (math.log(step.size) - step.mean_log) * 3.0 / (step.updates + 2.0)


def transition(chain: Chain) -> None:
    """Move each block in turn."""
    for k in range(chain.move_count):
        move = shifted(chain.moves, 3 * k)
        call_kernel(move[0], move[1], move[2], chain)
