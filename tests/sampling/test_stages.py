"""Warm-up's stages work together, and the probes see what is there."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import mhdsl
from mhdsl.sampling.adapt.warmup import Repeat, Window, run_windows
from mhdsl.sampling.explore.constraints import find_breaks, is_rough
from mhdsl.sampling.explore.initialise import initialise
from mhdsl.sampling.explore.optimise import Optimiser
from mhdsl.sampling.explore.tails import never_falls
from mhdsl.sampling.kernels.jumps import ModeMixture
from mhdsl.sampling.kernels.walks import RANDOM_WALK
from mhdsl.sampling.metric import ScaledMetric, unit_metric
from mhdsl.sampling.plan import Block, Context
from mhdsl.sampling.run import Options
from mhdsl.sampling.workers import Workers

TWO_MODES = "x ~ Mixture([0.2, 0.8], Normal(0, 1), Normal(30, 1))\n"


def has_jumps(fit):
    return any("2 separate modes" in note for note in fit.notes)


@pytest.mark.parametrize("seed", range(3))
def test_jumps_and_recentring(seed, assert_mean):
    text = TWO_MODES + "data y[J]\ntau ~ LogNormal(0, 0.1)\na[1:J] ~ Normal(0, tau)\ny ~ Normal(a, 0.5)"
    model = mhdsl.parse(text, {"y": [0.3, -1.2, 0.8]})
    fit = model.sample(seed=seed, progress=False)
    assert (has_jumps(fit), fit.run.kernel) == (True, "hmc")
    assert not np.array_equal(fit.run.settings, model.target.settings)
    assert_mean(fit["x"] > 15, 0.8)


@pytest.mark.parametrize("seed", range(3))
def test_jumps_and_a_morph(seed, assert_mean):
    fit = mhdsl.parse("x ~ Mixture([0.3, 0.7], Cauchy(0, 1), Cauchy(200, 1))").sample(
        seed=seed, progress=False
    )
    assert has_jumps(fit)
    assert fit.run.morph.is_exponential
    for edge in (100, 210):
        assert_mean(fit["x"] > edge, 0.3 * stats.cauchy.sf(edge) + 0.7 * stats.cauchy.sf(edge - 200))


@pytest.mark.parametrize("kernel", ["auto", "rwm", "nuts"])
def test_jumps_beside_a_gibbs_block_and_a_proposal(kernel, assert_mean):
    text = TWO_MODES + "k ~ Poisson(4)\nw ~ Normal(0, 1)\npropose w' ~ Normal(w, 2)"
    fit = mhdsl.parse(text).sample(kernel, seed=1, progress=False)
    assert has_jumps(fit)
    assert_mean(np.stack([fit["x"] > 15, fit["k"], fit["w"] ** 2], axis=2), [0.8, 4, 1])


def test_a_proposal_for_an_integer_rules_out_the_automatic_morph():
    fit = mhdsl.parse("x ~ Cauchy(0, 1)\nk ~ Poisson(3)\npropose k' ~ Poisson(3)").sample(seed=1, draws=100)
    assert fit.run.morph is None


@np.errstate(all="ignore")
def test_jumps_in_a_roughly_normal_density_are_always_seen():
    target = mhdsl.parse("x ~ Normal(0, 1)\nfactor where(x > 0.3, 0, -1.5)").target
    for seed in range(20):
        plan = initialise(Context(Options(), np.random.default_rng(seed), Workers(1)), target, None)
        assert not plan.blocks[0].is_smooth


def test_a_mixture_follows_a_change_of_coordinates():
    metrics = ScaledMetric(np.zeros(2), np.array([1.0, 2.0])), ScaledMetric(np.ones(2), np.full(2, 0.5))
    mixture = ModeMixture(np.array([[0.0, 7, 0], [1, 7, 1]]), metrics, np.full(2, 0.5))
    matrix = np.array([[2.0, 0, 1], [0, 1, 0], [-1, 0, 3]])
    moved = mixture.moved(np.array([0, 2]), lambda rows: rows @ matrix.T + 5)
    np.testing.assert_allclose(moved.modes, [[5, 12, 5], [8, 12, 7]])
    np.testing.assert_allclose(moved.metrics[1].center, [8, 7])
    np.testing.assert_allclose(moved.metrics[0].matrix, [[2, 2], [-1, 6]])


def test_a_window_is_repeated_while_its_condition_holds(targets):
    def noting(word):
        return lambda plan, draws: plan.noting(f"{word} {draws.done}")

    plan = initialise(
        Context(Options(), np.random.default_rng(1), Workers(1)), targets.skewed(), np.zeros((4, 2))
    )
    longer = Repeat(lambda plan, draws: draws.done < 30, noting("again"), most=5, growth=2)
    plan = run_windows(plan, [Window(10, noting("done"), longer), Window(5)], lambda *_: None)
    assert (plan.notes, plan.warmup) == (("again 10", "again 20", "done 40"), 75)


def test_the_optimiser_moves_only_its_coordinates(targets):
    covariance = np.array([[1e4, 0, 50], [0, 1, 0.5], [50, 0.5, 1]])
    target, free = targets.normal(np.array([1e3, 2, 3]), covariance), np.array([0, 2])
    optimiser = Optimiser(target, free, Workers(2))
    ends, _ = optimiser.optimise(np.array([[0, 4.0, 0], [9, 2, 9]]), unit_metric(2), tolerance=1e-12)
    np.testing.assert_allclose(ends, [[1e3, 4, 4], [1e3, 2, 3]], atol=1e-3)
    laplace = optimiser.curvature(ends[1], unit_metric(2).as_dense()).metric
    np.testing.assert_allclose(laplace.matrix @ laplace.matrix.T, [[1e4, 50], [50, 0.75]], rtol=1e-4)


@np.errstate(all="ignore")
def test_breaks_are_placed_and_steep_slopes_are_not_breaks(targets):
    starts, steps = np.array([[1.0], [1.0]]), np.array([[-4.0], [9.0]])
    for outside in (-math.inf, -3.0):
        np.testing.assert_allclose(
            find_breaks(targets.exponential(outside), starts, steps, 20), [0.25, np.nan]
        )
    steep = mhdsl.parse("x ~ LogDensity(-x^2 - 5 * inv_logit(1000 * x))").target
    assert np.isnan(find_breaks(steep, starts, steps, 20)).all()


@pytest.mark.parametrize(("wall", "expected"), [(1.0, True), (100.0, False)])
def test_a_wall_is_not_near_the_mass_because_a_wild_step_crosses_it(wall, expected):
    target = mhdsl.parse(f"x ~ Normal(0, 1)\nfactor where(x < {wall}, 0, -inf)").target
    block = Block(np.arange(1), RANDOM_WALK, ScaledMetric(np.zeros(1), np.full(1, 2 * wall)))
    target = replace(target, has_hard_constraints=True)
    assert is_rough(target, block, np.zeros((1, 1)), np.random.default_rng(0)) == expected


def test_a_ray_that_never_falls_is_told_from_one_that_falls_late(targets):
    directions = np.array([[1.0], [-1.0]])
    assert never_falls(targets.separable(), np.zeros(1), directions, 1e8, 1.0).tolist() == [True, False]
    wide = targets.normal([0], [[1e12]])
    assert not never_falls(wide, np.zeros(1), directions, 1e8, 1.0).any()
