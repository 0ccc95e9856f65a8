"""Exact draws in, the same distribution out; and not so once a line of the kernel's source is broken."""

import ctypes
import inspect
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from mhdsl.machine.loading import Library
from mhdsl.sampling import chains, evaluate, registry
from mhdsl.sampling.kernels.gibbs import Gibbs
from mhdsl.sampling.kernels.hamiltonian import HMC, MALA
from mhdsl.sampling.kernels.independence import Independence, Skew
from mhdsl.sampling.kernels.jumps import ModeMixture
from mhdsl.sampling.kernels.nuts import NUTS
from mhdsl.sampling.kernels.switches import Columns, Switches
from mhdsl.sampling.kernels.tempering import tempered
from mhdsl.sampling.kernels.walks import RANDOM_WALK, WALK_AND_LEAP, UserProposal
from mhdsl.sampling.metric import DenseMetric, ScaledMetric, unit_metric
from mhdsl.sampling.native.lowering import object_code
from mhdsl.sampling.native.state import FROZEN
from mhdsl.sampling.plan import Block, Context, Plan
from mhdsl.sampling.run import Options
from mhdsl.sampling.workers import Workers

CHAINS, COUNT, TRANSITIONS = 500, 40_000, 4
SIGNIFICANT = 1e-5
BOTH = np.arange(2)
MATRIX = np.array([[0.9, 0.2], [0.6, 0.7]])
DENSE = DenseMetric(np.array([0.3, -0.2]), MATRIX, np.linalg.inv(MATRIX))
LOW_RANK = ScaledMetric(np.zeros(2), np.array([0.5, 0.7]), np.array([[0.6, 0.8]]), np.array([1.0]))
SKEW = Skew(np.array([0.2, -0.3]), np.array([0.7, 1.2]), np.array([0.6, -0.3]))


def plan_of(target, *blocks):
    context = Context(Options(), np.random.default_rng(1), Workers(1))
    return Plan(context, target, blocks, target.starts[:CHAINS])


def draws_of(plan, count, thin=1):
    bound = chains.Chains(plan, FROZEN)
    return bound.fill(bound.room(count, thin), thin)


def break_entry(monkeypatch, entry, right, wrong):
    source = inspect.getsource(inspect.getmodule(entry.source))
    assert source.count(right) == 1
    namespace = {"__name__": __name__}
    exec(source.replace(right, wrong), namespace)
    function = Library(object_code("broken", namespace[entry.name])).function("broken")
    monkeypatch.setitem(vars(entry), "address", function.address)
    monkeypatch.setitem(vars(entry), "function", ctypes.CFUNCTYPE(None, ctypes.c_void_p)(function.address))
    monkeypatch.setitem(vars(entry), "broken", function)  # keeps the code alive


def p_value(plan):
    """Half of the target's exact draws go through the plan, and are compared with the other half."""
    target, bound, ends = plan.target, chains.Chains(plan, FROZEN), []
    for first in range(0, COUNT, CHAINS):
        for each in (bound, *bound.replicas):
            each.move_to(each.plan.target.starts[first : first + CHAINS])
        ends.append(bound.fill(bound.room(1, TRANSITIONS), TRANSITIONS).positions[:, 0])
    starts, others, ends = *np.split(target.starts, 2), np.concatenate(ends)
    assert (np.abs(ends - starts) > 1e-6).any(1).mean() > 0.3, "a move that stays put proves nothing"
    before, after = (
        np.c_[rows, evaluate.densities(target, target.settings, rows)] for rows in (others, ends)
    )
    return stats.ks_2samp(before.round(9), after.round(9), method="asymp").pvalue.min()


def on_skewed(kernel, metric=DENSE, step=0.8, **changes):
    block = Block(BOTH, replace(kernel, step=step), metric)
    return lambda targets: plan_of(replace(targets.skewed(2 * COUNT), **changes), block)


def on_funnel(targets):
    """The step is far too long for the neck, so that trajectories are refined."""
    return plan_of(targets.funnel(3, 2, 2 * COUNT), Block(BOTH, replace(HMC, step=1.5), DENSE))


def singly(target, *coordinates, **changes):
    coordinates = np.array(coordinates)
    kernel = Gibbs.over(target, coordinates, np.ones(len(coordinates)))
    return Block(coordinates, replace(kernel, **changes), unit_metric(len(coordinates)))


def on_counts(targets):
    return plan_of(target := targets.counts(3, 2, 2 * COUNT), singly(target, 0, 1, 2, 3))


def along_a_ridge(targets):
    target = targets.counts(3, 0, 2 * COUNT)
    return plan_of(target, singly(target, 0, 1, ridge=np.array([4.0, -0.9])))


def with_followers(targets):
    target = targets.switch(1.5, 2 * COUNT)
    return plan_of(target, singly(target, 1, followers=np.array([[2.0, 0.0]])))


def on_rough(targets):
    return plan_of(target := targets.skewed(2 * COUNT), singly(target, 0))


def switching(target, firsts, indicators, widths):
    """The jumps must be right whatever they are told, so their tables are made up."""
    count = len(indicators)
    centers, neutrals, anchors = np.array([[0.2, -0.1, 0.0], [0.1, -0.3, 0.0], [0.8, -0.6, 0.0]])[:, :count]
    states = np.ones(count), np.zeros(count)
    columns = Columns(
        np.arange(count), np.array(indicators), *states, centers, np.array(widths), neutrals, anchors
    )
    curvature = np.array([[2.0, 0.9, -0.5], [0.9, 1.5, 0.3], [-0.5, 0.3, 1.0]])[:count, :count]
    kernel = Switches(columns=columns, firsts=np.array(firsts), curvature=curvature)
    return plan_of(target, Block(np.arange(target.size), kernel, unit_metric(target.size)))


def on_spikes(targets):
    target = targets.normal(np.zeros(3), [[1, -0.6, 0.3], [-0.6, 1, 0], [0.3, 0, 1]], 2 * COUNT)
    return switching(target, [0, 1, 2], [-1, -1, -1], [0.15, 0.2, 0.0])


def on_a_group(targets):
    """An indicator that the density ignores is as good as any."""
    target = targets.normal(np.zeros(3), [[1, -0.6, 0.3], [-0.6, 1, 0], [0.3, 0, 1]], 2 * COUNT)
    coins = np.random.default_rng(2).integers(0, 2, (2 * COUNT, 1))
    target = replace(target, integers=1, starts=np.hstack((target.starts, coins)))
    return switching(target, [0, 2], [3, 3, -1], [1.5, 0.7, 0.0])


def with_proposal(targets):
    target = targets.skewed_with_proposal(2 * COUNT)
    kernel = UserProposal(function=target.proposals[0].function, data=target.data)
    return plan_of(target, Block(np.array([0]), kernel, unit_metric(1)))


def in_two_blocks(targets):
    """Each has a kernel and a metric of its own, and neither is a run of coordinates from the first."""
    target = targets.normal(np.zeros(3), [[1, -0.6, 0.3], [-0.6, 1, 0], [0.3, 0, 1]], 2 * COUNT)
    outer = Block(np.array([0, 2]), replace(HMC, step=1.2), DENSE)
    return plan_of(target, outer, Block(np.array([1]), NUTS, ScaledMetric(np.ones(1), np.full(1, 0.6))))


def between_modes(kernel):
    """The metrics and shares are rough and overlap, so that every correction matters."""
    metrics = DENSE, ScaledMetric(np.full(2, 2.0), np.full(2, 0.4))
    mixture = ModeMixture(np.array([metric.center for metric in metrics]), metrics, np.full(2, 0.5))
    block = Block(BOTH, replace(kernel, step=0.8), DENSE, mixture)
    return lambda targets: plan_of(targets.mixture(0.3, 2.0, 0.6, 2, 2 * COUNT), block)


def from_mixture(target, **changes):
    """The mixture is rough, and covers the first and the last coordinate."""
    coordinates = np.array([0, target.size - 1])
    metrics = DENSE, ScaledMetric(np.full(2, 2.0), np.array([0.4, 1.5]))
    mixture = ModeMixture(np.zeros((2, target.size)), metrics, np.array([0.7, 0.3]))
    kernel = Independence(coordinates=coordinates, mixture=mixture, tries=2, **changes)
    return plan_of(target, Block(coordinates, kernel, unit_metric(2)))


def on_ladder(kernel):
    """A normal target makes every replica's normal, so that they can be drawn exactly too."""

    def plan(targets):
        cold = plan_of(targets.normal(np.zeros(2), np.eye(2), 2 * COUNT), Block(BOTH, kernel, DENSE))

        def replica(beta):
            starts = targets.random.normal(size=(COUNT, 2)) / np.sqrt(beta + (1 - beta) / 9)
            target = tempered(cold.target, beta, np.zeros(2), np.full(2, 3.0))
            return replace(cold, target=replace(target, starts=starts))

        return replace(cold, replicas=(replica(0.4), replica(0.1)))

    return plan


ENERGY = "log_ratio = chain.energy - end", "log_ratio = 0.0"
GAINS = "_gain(cold, hot, spread) + _gain(hot, cold, spread)"
SWAP = GAINS, f"0.0 * ({GAINS})"
WITHIN = "accepts(chain, after - before)", "accepts(chain, 0.0)"
CASES = {
    "random walk": (
        RANDOM_WALK.entry,
        on_skewed(RANDOM_WALK, cost=1e3),
        "    displace(chain",
        "    state.whitened[0] += 0.1\n    displace(chain",
    ),
    "walks together": (chains.TOGETHER, on_skewed(RANDOM_WALK), "+ t] < new - old", "+ t] < 2 * (new - old)"),
    "independence": (WALK_AND_LEAP.entry, on_skewed(WALK_AND_LEAP), "math.log(ratio)", "0.0"),
    "integers": (Gibbs.entry, on_counts, "< 0.5 else -jump", "< 0.6 else -jump"),
    "jumps in proportion": (Gibbs.entry, on_counts, "/ _chance_of_jump(old, new - old)", "* 50.0"),
    "ridge": (Gibbs.entry, along_a_ridge, "< 0.5 else -1.0", "< 0.9 else -1.0"),
    "followers": (Gibbs.entry, with_followers, "add_scaled(position, change,", "add_scaled(position, 0.3,"),
    "rough coordinates": (
        Gibbs.entry,
        on_rough,
        "old + step.size * normal",
        "0.3 * old + step.size * normal",
    ),
    "spikes": (Switches.entry, on_spikes, "            return -math.inf\n", "            break\n"),
    "swaps": (Switches.entry, on_spikes, "log_hastings + _jump(", "3.0 + _jump("),
    "indicators": (
        Switches.entry,
        lambda targets: switching(targets.switch(1.5, 2 * COUNT), [0, 1], [1], [1.3]),
        "density / state.widths[column]",
        "3.0 * density",
    ),
    "a group of switched coordinates": (
        Switches.entry,
        on_a_group,
        "for j in range(i, state.total)",
        "for j in range(i, i + 1)",
    ),
    "user's proposal": (UserProposal.entry, with_proposal, "(chain, log_hastings)", "(chain, 0.0)"),
    "mala": (MALA.entry, on_skewed(MALA, LOW_RANK), *ENERGY),
    "hmc": (HMC.entry, on_skewed(HMC, step=1.3), *ENERGY),
    "refined hmc": (HMC.entry, on_funnel, "while steps < used", "while steps < 0"),
    "nuts": (NUTS.entry, on_skewed(NUTS), "log_weight if log_weight < LARGEST_LOG_WEIGHT else", "0.0 *"),
    "two blocks": (HMC.entry, in_two_blocks, "= chain.energy - end", "= end - chain.energy"),
    "mode jumps": (chains.AMONG_MODES, between_modes(RANDOM_WALK), "log_jacobian + log_choice", "log_choice"),
    "a walk within modes": (chains.AMONG_MODES, between_modes(RANDOM_WALK), *WITHIN),
    "nuts within modes": (chains.AMONG_MODES, between_modes(NUTS), *WITHIN),
    "a mixture's proposals": (
        Independence.entry,
        lambda targets: from_mixture(targets.mixture(0.3, 2.0, 0.6, 2, 2 * COUNT)),
        "total += math.exp(claim - highest)",
        "total += 3.0",
    ),
    "its integers": (
        Independence.entry,
        lambda targets: from_mixture(targets.switch(1.5, 2 * COUNT)),
        "+= uniform(chain.random) - 0.5",
        "+= 0.5",
    ),
    "its skew": (
        Independence.entry,
        lambda targets: from_mixture(targets.skewed(2 * COUNT), skew=SKEW),
        "return math.log(jacobian)",
        "return 0.0",
    ),
    "its walks in the tails": (
        Independence.entry,
        lambda targets: from_mixture(targets.skewed(2 * COUNT), skew=SKEW, log_mass=-2.0),
        " + there - here)",
        " + here - there)",
    ),
    "tempered walks": (chains.EXCHANGE, on_ladder(RANDOM_WALK), *SWAP),
    "tempered hmc": (chains.EXCHANGE, on_ladder(HMC), *SWAP),
}


@pytest.mark.parametrize("name", CASES)
def test_the_move_keeps_the_distribution(name, targets):
    assert p_value(CASES[name][1](targets)) > SIGNIFICANT


@pytest.mark.parametrize("name", CASES)
def test_a_fault_is_seen(name, targets, monkeypatch):
    entry, plan, right, wrong = CASES[name]
    break_entry(monkeypatch, entry, right, wrong)
    assert p_value(plan(targets)) < SIGNIFICANT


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
    assert (p_value(on_skewed(registry.kernel_named("pcn"))(targets)) > SIGNIFICANT) == bool(weight)


def test_nuts_sees_a_u_turn_that_lies_across_two_subtrees(targets, monkeypatch):
    """With this step, 8 points span just under half a turn of a normal, and 16 just over a whole one."""
    size = 200
    block = Block(np.arange(size), replace(NUTS, step=0.43), unit_metric(size))
    plan = plan_of(targets.shifted(size), block)
    assert draws_of(plan, 20).statistic("tree_depth").max() == 4
    break_entry(monkeypatch, NUTS.entry, " and is_open_across", "")
    assert draws_of(plan, 20).statistic("tree_depth").max() > 6


@pytest.mark.parametrize("thin", [1, 3, 128])
@pytest.mark.parametrize("size", [1, 2])
def test_walks_that_step_together_make_the_draws_of_the_kernel(size, thin, targets, monkeypatch):
    target = targets.skewed() if size == 2 else targets.exponential(outside=np.nan)
    block = Block(
        np.arange(size), RANDOM_WALK, DENSE if size == 2 else ScaledMetric(np.ones(1), np.full(1, 0.7))
    )
    with monkeypatch.context() as patch:
        patch.setattr(chains, "ADVANCE", None)
        together = draws_of(plan_of(target, block), 300, thin)
    monkeypatch.setattr(chains, "TOGETHER", None)
    alone = draws_of(plan_of(replace(target, cost=1e3), block), 300, thin)
    np.testing.assert_allclose(together.positions, alone.positions, atol=1e-9)
    np.testing.assert_allclose(together.stored, alone.stored, atol=1e-9)
    assert together.stored.shape == (3, 32, 300)
    assert together.statistic("n_invalid").any() == (size == 1)
