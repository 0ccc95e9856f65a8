from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from mhdsl.questions.fit import Fit
from mhdsl.results.verdict import shortfall


def correlated(white, correlation):
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], white, axis=1)


def only_problem(fit):
    assert not fit.ok
    (problem,) = fit.problems
    return problem


def test_a_healthy_thousand_parameters_pass_despite_chance(fit_of, noise):
    fit = fit_of({"x": correlated(noise(1000), 0.55)})
    assert fit.estimates("x").r_hat.max() > 1.01
    assert fit.ok
    assert "as chance gives" in fit.notes[-1]


def test_one_bad_element_in_a_thousand_fails(fit_of, noise):
    x = noise(1000)
    x[0, :, 416] += 1
    assert "disagree about `x`" in (problem := fit_of({"x": x}).problems[0])
    assert "`x[417]`" in problem


def test_a_scalar_is_held_to_the_strict_limit(fit_of, noise):
    x = noise()
    x[0] *= 1.45
    fit = fit_of({"x": x})
    assert 1.01 < fit.summary()["x"]["r_hat"] < 1.03
    assert "disagree about `x`" in fit.problems[0]


@pytest.mark.parametrize(("missing", "is_ok"), [({}, False), ({"x": 4}, True)])
def test_a_diluted_excursion_fails_unless_the_tails_are_heavy(fit_of, noise, missing, is_ok):
    x = noise(draws=32_000)
    x[0, :400] += 100
    fit = fit_of({"x": x}, missing=missing)
    row = fit.summary()["x"]
    assert row["r_hat"] < 1.01 and min(row["ess_bulk"], row["ess_tail"]) > 400 and row["sd"] > 5
    assert fit.ok == is_ok
    assert (shortfall(fit.posterior, fit.run) < 1) == is_ok


def test_too_few_effective_draws(fit_of, noise):
    fit = fit_of({"good": noise(), "slow": correlated(noise(), 0.9)})
    assert "Too few effective draws of `slow`" in fit.problems[-1]
    assert "times as many draws" in fit.problems[-1]


def test_shortfall_estimates_the_length_needed(fit_of, noise):
    slow = correlated(noise(draws=20_000), 0.9)  # 19 draws make an effective one
    short, long = fit_of({"x": slow[:, :500]}), fit_of({"x": slow})
    assert 2 < shortfall(short.posterior, short.run) < 10
    assert shortfall(long.posterior, long.run) < 1


def test_the_fit_reuses_the_last_length_check_and_no_other(fit_of, noise):
    fit = fit_of({"x": noise()})
    posterior = fit.posterior
    shortfall(posterior, fit.run)
    final = Fit(posterior, replace(fit.run, positions=fit.run.positions.copy(), notes=("Done.",)))
    assert final.ok
    assert posterior.requests == ["x"]
    other = Fit(posterior, replace(fit.run, positions=fit.run.positions + 5))
    assert other.summary()["x"]["mean"] == pytest.approx(final.summary()["x"]["mean"] + 5)


def test_constants_and_settled_integers_are_no_alarm(fit_of, noise):
    matrix = noise(2, 2)
    matrix[..., 0, 0] = 1
    rare = np.zeros((4, 1000), int)
    rare[2, 100:140] = 1
    fit = fit_of({"R": matrix, "rare": rare, "fixed": np.full((4, 1000), 3)})
    # The diagonal has no coordinate of its own.
    draws = {name: fit[name] for name in fit}
    fit.posterior.draws = lambda name, run: draws[name]
    fit.posterior.coordinate_names = lambda: ("R[1,2]", "R[2,1]", "R[2,2]", "rare", "fixed")
    fit = Fit(fit.posterior, replace(fit.run, positions=fit.run.positions[..., 1:]))
    assert fit.summary()["rare"]["ess_bulk"] < 400
    assert fit.problems == []
    assert shortfall(fit.posterior, fit.run) < 1


def test_chains_stuck_at_different_integers_fail(fit_of):
    fit = fit_of({"k": np.repeat([[1], [1], [1], [2]], 1000, axis=1)})
    assert "disagree about `k`" in only_problem(fit)
    assert 1 < shortfall(fit.posterior, fit.run) < np.inf


@pytest.mark.parametrize(
    ("chains", "words"), [(slice(1), "in 1 of 4 chains"), (slice(4), "in 4 of 4 chains")]
)
def test_a_frozen_coordinate_fails(fit_of, noise, chains, words):
    x = noise(3)
    x[chains, :, 1] = 0.25
    assert f"`x[2]` never moved {words}" in only_problem(fit_of({"x": x}))


@pytest.mark.parametrize(("sign", "side"), [(1, "low"), (-1, "high")])
def test_divergences_are_located(fit_of, noise, sign, side):
    tau = noise()
    fit = fit_of({"theta": noise(50), "tau": tau}, run={"statistics": {"diverging": sign * tau < -2.5}})
    assert f"cluster where `tau` is {side}" in only_problem(fit)


def test_scattered_divergences_blame_nothing(fit_of, noise):
    fit = fit_of({"theta": noise(500)}, run={"statistics": {"diverging": noise() > 2.7}})
    assert "do not cluster" in only_problem(fit)


def test_a_drifting_parameter_is_called_improper(fit_of, noise):
    problem = only_problem(fit_of({"b": 1e9 * np.abs(noise().cumsum(1))}))
    assert "`b`" in problem
    assert "probably improper" in problem


def test_a_drift_hidden_at_a_bound_is_called_improper(fit_of, noise):
    fit = fit_of({"p": 100 + np.abs(noise().cumsum(1))})
    fit.posterior.draws = lambda name, run: 1 / (1 + np.exp(-run.positions[..., 0]))
    assert "`p` ran into a bound" in only_problem(fit)


def test_overflow_fails(fit_of, noise):
    x = noise()
    x[1, 5] = np.inf
    assert "`x` are not finite" in only_problem(fit_of({"x": x}))


def test_a_ridge_is_called_unidentified(fit_of, noise):
    walk = noise().cumsum(1)
    problem = only_problem(fit_of({"a": walk, "c": noise(), "b": 0.1 * noise() - walk}))
    assert "`a`" in problem
    assert "`b`" in problem
    assert "not identified" in problem


@pytest.mark.parametrize("mixture", [True, False])
@pytest.mark.parametrize("centres", [[[-3, 3], [3, -3]], [[-3, 0, 4], [4, -3, 0]]])
def test_label_switching_between_chains(fit_of, noise, mixture, centres):
    mu = 0.1 * noise(len(centres[0])) + np.repeat(centres, 2, axis=0)[:, None]
    problem = only_problem(fit_of({"w": noise(), "mu": mu}, mixture=mixture))
    assert ("Label switching: `mu[1]`" in problem and "`ordered`" in problem) == mixture


def test_unrelated_parameters_do_not_seem_to_switch(fit_of, noise):
    stuck = 1e-3 * (noise() + np.array([[0], [0], [9], [9]]))
    assert "disagree about `stuck`" in only_problem(fit_of({"stuck": stuck, "x": noise(100)}, mixture=True))
    assert fit_of({"x": noise(2)}, run={"modes": np.array([[-1.0, 1], [1, -1]])}, mixture=True).ok


@pytest.mark.parametrize(("modes", "switching"), [([[-3, 3], [3, -3]], True), ([[-3, 3], [9, 20]], False)])
def test_label_switching_among_modes_that_the_chains_visit(fit_of, noise, modes, switching):
    modes = np.array(modes, float)
    mu = 0.1 * noise(2) + modes[(noise() > 0).astype(int)]
    fit = fit_of({"mu": mu}, run={"modes": modes}, mixture=True)
    assert [problem[:15] for problem in fit.problems] == ["Label switching"] * switching


def test_what_the_sampler_reports_is_passed_on(fit_of, noise):
    run = {"interrupted": True, "problems": ((1, "It hit a wall."), (None, "The budget ran out."))}
    partial, *reported = fit_of({"x": noise(2)}, run=run).problems
    assert "partial" in partial
    assert reported == ["`x[2]`: It hit a wall.", "The budget ran out."]


@pytest.mark.parametrize("chains", [1, 4])
@pytest.mark.parametrize("draws", [0, 1, 3, 4, 5, 20])
@pytest.mark.filterwarnings("error")
def test_short_runs_print_and_are_not_ok(fit_of, noise, chains, draws):
    fit = fit_of({"x": noise(2, chains=chains, draws=draws), "k": np.ones((chains, draws), int)})
    assert not fit.ok
    assert "x[2]" in str(fit)
    assert 1 < shortfall(fit.posterior, fit.run) < np.inf


def test_one_long_chain_passes_with_a_note(fit_of, noise):
    fit = fit_of({"x": noise(chains=1, draws=5000)})
    assert fit.ok
    assert "one chain" in fit.notes[-1]


def test_only_a_mixtures_own_coordinates_can_switch_labels(fit_of, noise):
    modes = np.array([[-3.0, 3], [3, -3]])
    x = 0.1 * noise(2) + modes[(noise() > 0).astype(int)]
    assert fit_of(
        {"x": x, "w": noise()}, run={"modes": np.c_[modes, [0, 0]], "mixed": np.array([2])}, mixture=True
    ).ok
