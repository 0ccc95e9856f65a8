"""Exact draws in, the same distribution out; and not so once a line of the kernel's source is broken."""

import importlib
import inspect

import numpy as np
import pytest
from scipy import stats

from mhdsl.machine.loading import Library
from mhdsl.sampling import evaluate, registry
from mhdsl.sampling.crossing import Atlas, install_ladder
from mhdsl.sampling.ensemble import Draws, Ensemble
from mhdsl.sampling.frames import DenseFrame, ScaledFrame
from mhdsl.sampling.modes import Mode
from mhdsl.sampling.native import entries
from mhdsl.sampling.native.lowering import object_code
from mhdsl.sampling.native.state import FROZEN
from mhdsl.sampling.spikes import Couplings
from mhdsl.sampling.target import Spikes
from mhdsl.sampling.workers import Workers

CHAINS, COUNT, TRANSITIONS = 500, 40_000, 4
SIGNIFICANT = 1e-5
MATRIX = np.array([[0.9, 0.2], [0.6, 0.7]])
DENSE = DenseFrame(np.array([0.3, -0.2]), MATRIX, np.linalg.inv(MATRIX))
LOW_RANK = ScaledFrame(np.zeros(2), np.array([0.5, 0.7]), np.array([[0.6, 0.8]]), np.array([1.0]))


def broken(move, right, wrong):
    source = inspect.getsource(importlib.import_module(move.module))
    assert source.count(right) == 1
    namespace = {"__name__": __name__}
    exec(source.replace(right, wrong), namespace)
    return Library(object_code("broken", namespace[move.name])).function("broken")


def p_value(target, move, frame=DENSE, step=0.8, prepare=lambda ensemble: None, rough=(), **fields):
    """Half of the target's exact draws go through the move, and are compared with the other half."""
    ensemble = Ensemble(target, CHAINS, np.random.default_rng(1), Workers(1), rough)
    ensemble.use_frame(frame)
    ensemble.held_moves = []
    ensemble.use_moves([move])
    ensemble.set(**{"jitter": 0.3, "max_depth": 6} | fields)
    ensemble.dials[:, 0] = step
    starts, others = np.split(target.starts, 2)
    ends = []
    for block in np.split(starts, len(starts) // CHAINS):
        ensemble.move_to(block)
        prepare(ensemble)
        draws = Draws.empty(CHAINS, 1, target.size)
        ensemble.fill(draws, TRANSITIONS, FROZEN, lambda _: None)
        ends.append(draws.positions[:, 0])
    ends = np.concatenate(ends)
    assert (np.abs(ends - starts) > 1e-6).any(1).mean() > 0.3, "a move that stays put proves nothing"
    before, after = (
        np.c_[rows, evaluate.densities(target, target.settings, rows)] for rows in (others, ends)
    )
    return stats.ks_2samp(before.round(9), after.round(9), method="asymp").pvalue.min()


def on_skewed(**settings):
    return lambda targets, move: p_value(targets.skewed(2 * COUNT), move, **settings)


def on_funnel(targets, move):
    """The step is far too long for the neck, so that trajectories are refined."""
    return p_value(targets.funnel(3, 2, 2 * COUNT), move, step=1.5, length=2.0)


def on_counts(targets, move):
    return p_value(targets.counts(3, 2, 2 * COUNT), move, ScaledFrame(np.empty(0), np.empty(0)))


def with_followers(targets, move):
    def follow(ensemble):
        ensemble.follow(np.array([[2.0]]))

    return p_value(targets.switch(1.5, 2 * COUNT), move, ScaledFrame(np.zeros(1), np.ones(1)), prepare=follow)


def on_rough(targets, move):
    return p_value(targets.skewed(2 * COUNT), move, ScaledFrame(np.zeros(1), np.ones(1)), rough=[0])


def on_spikes(targets, move):
    """The move must be right whatever it is told, so the spikes and slopes are made up."""
    spikes = Spikes(np.arange(2), np.array([0.2, -0.1]), np.full(2, 0.25), np.full(2, 3.0))
    couplings = Couplings(spikes, np.array([[0, 0, 0.5], [0, 0, -0.3]]), np.full((2, 2), -0.8))
    target = targets.normal(np.zeros(3), [[1, -0.6, 0.3], [-0.6, 1, 0], [0.3, 0, 1]], 2 * COUNT)
    frame = ScaledFrame(np.zeros(1), np.ones(1))
    return p_value(target, move, frame, prepare=lambda ensemble: ensemble.use_spikes(couplings), rough=[0, 1])


def with_proposal(targets, move):
    return p_value(targets.skewed_with_proposal(2 * COUNT), move, ScaledFrame(np.zeros(1), np.ones(1)))


def between_modes(targets, move):
    """The frames and shares are rough and overlap, so that every correction matters."""
    frames = DENSE, DenseFrame(np.full(2, 2.0), 0.4 * np.eye(2), 2.5 * np.eye(2))
    atlas = Atlas([Mode(frame, 0.0, 0.0, np.empty(0), 0.0) for frame in frames])
    target = targets.mixture(0.3, 2.0, 0.6, 2, 2 * COUNT)
    return p_value(target, move, prepare=lambda ensemble: atlas.install(ensemble, entries.random_walk))


def on_ladder(targets, move):
    """A normal target makes every rung normal, so that the replicas can be drawn exactly too."""
    target = targets.normal(np.zeros(2), np.eye(2), 2 * COUNT)

    def draw_replicas(ensemble):
        if not ensemble.replicas.size:
            install_ladder(ensemble, np.array([[-1.0, -1.0], [1.0, 1.0]]), None)
        ladder = ensemble.chains[0].ladder
        coldness, spread = ensemble._alive["coldness"][:, None], ensemble._alive["reference spread"]
        rows = targets.random.normal(size=(CHAINS, ladder.rungs, 2)) / np.sqrt(
            coldness + (1 - coldness) / spread**2
        )
        states = np.concatenate((rows, -0.5 * (rows**2).sum(2, keepdims=True)), axis=2)
        ensemble.replicas[:, : 3 * ladder.rungs] = states.reshape(CHAINS, -1)

    return p_value(target, move, ScaledFrame(np.zeros(2), np.ones(2)), prepare=draw_replicas)


MOMENTA = "(start + chain.current.density) - (end + chain.candidate.density)"
CASES = {
    "random walk": (
        entries.random_walk,
        on_skewed(),
        "[0] * normal(chain.random)\n",
        "[0] * normal(chain.random) + 0.1\n",
    ),
    "independence": (entries.independence, on_skewed(), "math.log(ratio)", "0.0"),
    "integers": (entries.held_sweep, on_counts, "< 0.5 else -jump", "< 0.6 else -jump"),
    "jumps in proportion": (entries.held_sweep, on_counts, "/ _chance_of_jump(old, new - old)", "* 50.0"),
    "followers": (
        entries.held_sweep,
        with_followers,
        "_lead(chain, coordinate, new) - _lead(chain, coordinate, candidate.position[coordinate])",
        "0.3",
    ),
    "rough coordinates": (
        entries.held_sweep,
        on_rough,
        "old + dial[0] * normal",
        "0.3 * old + dial[0] * normal",
    ),
    "spike jumps": (entries.held_sweep, on_spikes, " - log_chance_around(spike, new)", " * 0.0"),
    "partners": (entries.held_sweep, on_spikes, "else -math.inf", "else 0.0"),
    "user's proposal": (
        entries.user_proposals,
        with_proposal,
        "+= metropolis(chain, log_hastings)",
        "+= metropolis(chain, 0.0)",
    ),
    "mala": (entries.hamiltonian, on_skewed(frame=LOW_RANK), MOMENTA, "0.0"),
    "hmc": (entries.hamiltonian, on_skewed(length=2.0), MOMENTA, "0.0"),
    "refined hmc": (entries.hamiltonian, on_funnel, "while steps < used", "while steps < 0"),
    "nuts": (
        entries.no_u_turn,
        on_skewed(step=0.7),
        "log_weight if log_weight < LARGEST_LOG_WEIGHT else",
        "0.0 *",
    ),
    "mode jumps": (entries.among_modes, between_modes, "log_jacobian + log_choice", "log_choice"),
    "moves within modes": (
        entries.among_modes,
        between_modes,
        "accepts(chain, log_ratio)",
        "accepts(chain, 0.0)",
    ),
    "tempering": (entries.temper, on_ladder, "* gain", "* 0.0"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_move_keeps_the_distribution(name, targets):
    move, experiment, _, _ = CASES[name]
    assert experiment(targets, move) > SIGNIFICANT


@pytest.mark.parametrize("name", CASES)
def test_a_fault_is_seen(name, targets):
    move, experiment, right, wrong = CASES[name]
    assert experiment(targets, broken(move, right, wrong)) < SIGNIFICANT


@pytest.mark.parametrize("weight", [1.0, 0.0], ids=["right", "dropped Hastings term"])
def test_a_plugin_kernel(weight, targets, monkeypatch):
    def autoregress(current, candidate, step, random):
        log_ratio = 0.0
        for i in range(len(current)):
            candidate[i] = 0.6 * current[i] + 0.8 * registry.normal(random)
            log_ratio += 0.5 * (candidate[i] ** 2 - current[i] ** 2)
        return weight * log_ratio

    monkeypatch.setattr(registry, "_registered", {})
    registry.register("pcn", autoregress)
    assert (on_skewed()(targets, registry.kernel_named("pcn").move) > SIGNIFICANT) == bool(weight)
