"""Jumps for coordinates that are switched on and off, as the coefficients are in variable selection.

A coordinate is off if an indicator cuts it off from the data, or if it lies in a narrow spike of its prior.
Its scale is then quite another, so no step size suits both states. A jump draws it afresh for its new
state: when off from a fixed t, and when on from a t around Newton's step from a fixed anchor. The
coordinates most tied to it follow, as they would under a normal target, which preserves volume.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mhdsl.machine.instructions import Doubles
from mhdsl.sampling import tuning
from mhdsl.sampling.kernels.base import Kernel
from mhdsl.sampling.kernels.walks import fill_student
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Integers, Struct, struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.native.points import begin_candidate, evaluate, metropolis
from mhdsl.sampling.native.random import normal, uniform
from mhdsl.sampling.native.state import Chain, Metric
from mhdsl.sampling.target import GRADIENT, Floats, Indices, Target

ROOM = 2 * tuning.MOST_FOLLOWED  # for a switch's own coordinates and their followers
LOG_T_PEAK = (
    math.lgamma((tuning.T_DEGREES + 1) / 2)
    - math.lgamma(tuning.T_DEGREES / 2)
    - math.log(tuning.T_DEGREES * math.pi) / 2
)


class Columns(NamedTuple):
    """An entry for each coordinate that a jump may move. Those of one switch are neighbours."""

    coordinates: Indices
    indicators: Indices  # the integer that switches it, or -1
    ons: Floats  # the values of that integer
    offs: Floats
    centers: Floats  # of the coordinate when it is off
    widths: Floats  # the same; 0 for one that only follows
    neutrals: Floats  # where, if it is on, it acts on the others as it does when its indicator is off
    anchors: Floats  # a typical value when it is on

    @staticmethod
    def plain(coordinates: Indices) -> Columns:
        """With no indicators, and 0 for all else."""
        return Columns(coordinates, np.full(len(coordinates), -1), *np.zeros((6, len(coordinates))))

    def only(self, chosen: Indices | NDArray[np.bool_]) -> Columns:
        return Columns._make(field[chosen] for field in self)

    def joined(self, other: Columns) -> Columns:
        return Columns._make(map(np.concatenate, zip(self, other, strict=True)))

    @property
    def firsts(self) -> Indices:
        """Of each switch, and then the end."""
        is_first = (self.indicators < 0) | (np.diff(self.indicators, prepend=-1) != 0)
        return np.append(np.flatnonzero(is_first), len(is_first))

    @property
    def gaps(self) -> Floats:
        """How far from its centre a spike still shapes the density."""
        return np.where(self.indicators < 0, 2 * tuning.SPIKE_EDGE * self.widths, 0.0)

    def beside(self, points: Floats, gaps: Floats) -> Floats:
        """Points within a gap of the centre go to its end, on the side that its sign gives."""
        return np.where(np.abs(points - self.centers) < np.abs(gaps), self.centers + gaps, points)

    def are_cut_off(self, position: Floats) -> NDArray[np.bool_]:
        return np.asarray((self.indicators >= 0) & (position[self.indicators] != self.ons))


@struct
class SwitchState(Struct):
    coordinates: Integers
    indicators: Integers
    ons: Doubles
    offs: Doubles
    centers: Doubles
    widths: Doubles
    neutrals: Doubles
    anchors: Doubles
    columns: int
    count: int  # of switches
    firsts: Integers
    owners: Integers
    ties: Integers
    tie_counts: Integers
    curvature: Doubles

    # Of the jump in progress, which moves the chosen columns: first the followers, then the switch's own.
    chosen: Integers
    factor: Doubles  # L, where L Lᵀ is the curvature among them
    change: Doubles
    offsets: Doubles  # from the anchors, before the jump
    newton: Doubles
    drawn: Doubles
    followers: int
    total: int


def _is_on(state: SwitchState, column: int, position: Doubles) -> bool:
    if state.indicators[column] >= 0:
        return position[state.indicators[column]] == state.ons[column]
    distance = abs(position[state.coordinates[column]] - state.centers[column])
    return distance >= tuning.SPIKE_EDGE * state.widths[column]


def _choose(state: SwitchState, switch: int, position: Doubles) -> None:
    """The followers depend only on which of the other columns are on, which a jump does not change."""
    total = 0
    for rank in range(state.tie_counts[switch]):
        column = state.ties[switch * state.columns + rank]
        if total < tuning.MOST_FOLLOWED and _is_on(state, column, position):
            state.chosen[total] = column
            total += 1
    state.followers = total
    for column in range(state.firsts[switch], state.firsts[switch + 1]):
        state.chosen[total] = column
        total += 1
    state.total = total


def _factorise(state: SwitchState) -> None:
    """A column that would leave the curvature without a Cholesky factor is taken to have no ties."""
    factor = state.factor
    for i in range(state.total):
        row = state.chosen[i] * state.columns
        diagonal = left = state.curvature[row + state.chosen[i]]
        for j in range(i):
            entry = state.curvature[row + state.chosen[j]]
            for k in range(j):
                entry -= factor[i * ROOM + k] * factor[j * ROOM + k]
            factor[i * ROOM + j] = entry / factor[j * ROOM + j]
            left -= factor[i * ROOM + j] ** 2
        if not left > tuning.TOLERANCE**2 * diagonal:
            left = diagonal
            for j in range(i):
                factor[i * ROOM + j] = 0.0
        factor[i * ROOM + i] = math.sqrt(left)


def _shift(state: SwitchState, position: Doubles, unknown: int) -> None:
    """Solve Lᵀ x = `change` for the first `unknown` entries, with 0 for the followers, and add x."""
    for step in range(unknown):
        i = unknown - 1 - step
        entry = state.change[i] if i >= state.followers else 0.0
        for j in range(i + 1, state.total):
            entry -= state.factor[j * ROOM + i] * state.change[j]
        state.change[i] = entry / state.factor[i * ROOM + i]
    for i in range(state.total):
        position[state.coordinates[state.chosen[i]]] += state.change[i]


def _log_t(whitened: float) -> float:
    return LOG_T_PEAK - (tuning.T_DEGREES + 1) / 2 * math.log1p(whitened * whitened / tuning.T_DEGREES)


def _draw_off(state: SwitchState, chain: Chain, column: int) -> float:
    """Sometimes from a Cauchy distribution, since a prior may have tails as heavy."""
    fill_student(chain, state.newton, 1)
    if uniform(chain.random) < tuning.EVEN_SHARE:
        state.newton[0] = tuning.FAR_OFF * normal(chain.random) / normal(chain.random)
    return state.centers[column] + state.widths[column] * state.newton[0]


def _log_off(state: SwitchState, column: int, value: float) -> float:
    whitened = (value - state.centers[column]) / state.widths[column]
    cauchy = tuning.FAR_OFF / math.pi / (tuning.FAR_OFF**2 + whitened * whitened)
    density = (1 - tuning.EVEN_SHARE) * math.exp(_log_t(whitened)) + tuning.EVEN_SHARE * cauchy
    return math.log(density / state.widths[column])


def _slopes(state: SwitchState, chain: Chain, out: Doubles) -> None:
    """L⁻¹ gradient at the candidate, which is Newton's step in whitened coordinates."""
    evaluate(chain, chain.candidate, GRADIENT)
    for i in range(state.total):
        entry = chain.candidate.gradient[state.coordinates[state.chosen[i]]]
        for j in range(i):
            entry -= state.factor[i * ROOM + j] * out[j]
        is_usable = chain.candidate.log_density > -math.inf and abs(entry) < math.inf
        out[i] = entry / state.factor[i * ROOM + i] if is_usable else 0.0


def _along_newton(state: SwitchState, chain: Chain, share: float) -> None:
    for i in range(state.followers, state.total):
        state.change[i] = share * state.newton[i]
    _shift(state, chain.candidate.position, state.total)


def _correct_curvature(state: SwitchState, chain: Chain, length: float) -> None:
    """By a secant along Newton's step, since the curvature changes with the other parameters."""
    share, ahead = tuning.LONGEST_NEWTON / length, 0.0
    _along_newton(state, chain, share)
    _slopes(state, chain, state.drawn)
    _along_newton(state, chain, -share)
    for i in range(state.followers, state.total):
        ahead += state.drawn[i] * state.newton[i] / length
    if length - ahead > tuning.TOLERANCE:
        root = math.sqrt((length - ahead) / tuning.LONGEST_NEWTON)
        for i in range(state.followers, state.total):
            state.newton[i] /= root
            for j in range(state.followers, i + 1):
                state.factor[i * ROOM + j] *= root


def _to_anchors(state: SwitchState, chain: Chain) -> None:
    """Take the candidate there, and find Newton's step. Both ends of a jump give the same."""
    position, squares = chain.candidate.position, 0.0
    for i in range(state.followers, state.total):
        column = state.chosen[i]
        state.offsets[i] = position[state.coordinates[column]] - state.anchors[column]
        state.change[i] = -state.offsets[i]
        if state.indicators[column] >= 0:
            position[state.indicators[column]] = state.ons[column]
    _shift(state, position, state.followers)
    _slopes(state, chain, state.newton)
    for i in range(state.followers, state.total):
        squares += state.newton[i] ** 2
    if squares > tuning.LONGEST_NEWTON**2:
        _correct_curvature(state, chain, math.sqrt(squares))


def _leave_on(state: SwitchState, chain: Chain) -> float:
    """Each `_leave` and `_enter` returns the log density of proposing the point that it leaves or enters."""
    _to_anchors(state, chain)
    total = 0.0
    for i in range(state.followers, state.total):
        whitened = -state.newton[i]
        for j in range(i, state.total):
            whitened += state.factor[j * ROOM + i] * state.offsets[j]
        total += _log_t(whitened) + math.log(state.factor[i * ROOM + i])
    return total


def _enter_on(state: SwitchState, chain: Chain) -> float:
    total = 0.0
    for i in range(state.followers, state.total):
        fill_student(chain, state.drawn, 1)
        state.change[i] = state.newton[i] + state.drawn[0]
        total += _log_t(state.drawn[0]) + math.log(state.factor[i * ROOM + i])
    _shift(state, chain.candidate.position, state.total)
    return total


def _leave_off(state: SwitchState, position: Doubles) -> float:
    total = 0.0
    for i in range(state.followers, state.total):
        column = state.chosen[i]
        total += _log_off(state, column, position[state.coordinates[column]])
        if state.indicators[column] >= 0:
            position[state.coordinates[column]] = state.neutrals[column]
    return total


def _enter_off(state: SwitchState, chain: Chain) -> float:
    position, total = chain.candidate.position, 0.0
    for i in range(state.followers, state.total):
        column = state.chosen[i]
        state.drawn[i] = _draw_off(state, chain, column)
        total += _log_off(state, column, state.drawn[i])
        felt = state.drawn[i]  # by the followers
        if state.indicators[column] >= 0:
            position[state.indicators[column]], felt = state.offs[column], state.neutrals[column]
        state.change[i] = felt - position[state.coordinates[column]]
    _shift(state, position, state.followers)
    for i in range(state.followers, state.total):
        position[state.coordinates[state.chosen[i]]] = state.drawn[i]
    return total


def _jump(state: SwitchState, chain: Chain, switch: int, turns_on: bool) -> float:
    """Move the candidate. Returns the log Hastings ratio, which is -inf if no jump could lead back."""
    position = chain.candidate.position
    was_on = _is_on(state, state.firsts[switch], position)
    _choose(state, switch, position)
    _factorise(state)
    back = _leave_on(state, chain) if was_on else _leave_off(state, position)
    if turns_on and not was_on:
        _to_anchors(state, chain)
    forth = _enter_on(state, chain) if turns_on else _enter_off(state, chain)
    for i in range(state.total):
        if _is_on(state, state.chosen[i], position) != (turns_on or i < state.followers):
            return -math.inf
    return back - forth


def _swap(state: SwitchState, chain: Chain, switch: int) -> None:
    """With a rival, the most tied the likeliest: the one that is off goes on, and then the other off."""
    if not state.tie_counts[switch]:
        return
    rank = int((state.tie_counts[switch] + 1.0) ** uniform(chain.random)) - 1
    rival = state.owners[state.ties[switch * state.columns + min(rank, state.tie_counts[switch] - 1)]]
    is_on = _is_on(state, state.firsts[switch], chain.current.position)
    if rival >= 0 and is_on != _is_on(state, state.firsts[rival], chain.current.position):
        begin_candidate(chain)
        log_hastings = _jump(state, chain, rival if is_on else switch, True)
        metropolis(chain, log_hastings + _jump(state, chain, switch if is_on else rival, False))


def _walk(state: SwitchState, chain: Chain, switch: int) -> None:
    """A symmetric step, for what the jumps underrate. One in n reaches n times further."""
    first, position = state.firsts[switch], begin_candidate(chain)
    column = first + int((state.firsts[switch + 1] - first) * uniform(chain.random))
    indicator, when_on = state.indicators[column], state.curvature[column * (state.columns + 1)] ** -0.5
    if indicator >= 0 and uniform(chain.random) < tuning.EVEN_SHARE:
        position[indicator] = state.ons[column] + state.offs[column] - position[indicator]
    else:
        scale = when_on if uniform(chain.random) < 0.5 else state.widths[column]
        position[state.coordinates[column]] += scale * normal(chain.random) / uniform(chain.random)
    metropolis(chain, 0.0)


def switch_each(state: SwitchState, metric: Metric, chain: Chain) -> None:
    total = 0.0
    for switch in range(state.count):
        is_on = _is_on(state, state.firsts[switch], begin_candidate(chain))
        total += metropolis(chain, _jump(state, chain, switch, not is_on))
        _swap(state, chain, switch)
        if uniform(chain.random) < tuning.LONG_STEP_RATE:
            _walk(state, chain, switch)
        else:
            is_on = _is_on(state, state.firsts[switch], begin_candidate(chain))
            metropolis(chain, _jump(state, chain, switch, is_on))
    chain.acceptance = total / state.count


_SWITCH_EACH = Entry(switch_each)


@dataclass(frozen=True, kw_only=True)
class Switches(Kernel):
    columns: Columns
    firsts: Indices  # each switch's first column, and then the first that only follows
    curvature: Floats  # minus the Hessian among the columns, when all are on
    name: str = "switching jumps"
    entry: Entry = _SWITCH_EACH
    uses_metric: bool = False

    @property
    def switched(self) -> Columns:
        return self.columns.only(np.arange(self.firsts[-1]))

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        width, switches, roots = len(self.curvature), len(self.firsts) - 1, self.curvature.diagonal() ** 0.5
        owners = np.repeat([*range(switches), -1], np.diff([*self.firsts, width]))
        correlations = np.abs(self.curvature / np.outer(roots, roots)) * (owners[:, None] != owners)
        strengths = np.maximum.reduceat(correlations[: self.firsts[-1]], self.firsts[:-1])
        ties, tie_counts = np.argsort(-strengths, kind="stable"), (strengths > tuning.SMALLEST_TIE).sum(1)
        tables = map(memory.shared, (self.firsts, owners, ties, tie_counts, self.curvature))
        work = map(memory.zeros, (ROOM, ROOM**2, ROOM, ROOM, ROOM, ROOM))
        return SwitchState(*map(memory.shared, self.columns), width, switches, *tables, *work)
