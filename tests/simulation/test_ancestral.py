"""Simulated values against SciPy's distributions, and against plain rejection in NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from mhdsl.codegen.simulator import Simulator
from mhdsl.data.bind import bind
from mhdsl.distributions import REGISTRY
from mhdsl.errors import ModelError, Source
from mhdsl.model.build import check_model
from mhdsl.simulation.ancestral import can_simulate, simulate, uncovered_data
from mhdsl.simulation.forwards import Forwards
from mhdsl.syntax import tree
from mhdsl.syntax.parser import parse

COUNT = 4000
RARE = 1e-4  # the chance that one comparison fails although the simulator is right


def checked(text, data=None):
    source = Source(text)
    statements = parse(source)
    return check_model(
        source, statements, bind([s for s in statements if isinstance(s, tree.Data)], data or {})
    )


def interpreted(text, data=None, given=None, count=COUNT):
    model = checked(text, data)
    known = {model.variables[name].symbol: values for name, values in (given or {}).items()}
    evaluator = simulate(model, model.sites, count, np.random.default_rng(1), known)
    return lambda name: evaluator.array(model.variables[name].symbol)


def compiled(text, data=None, given=None, count=COUNT):
    model = checked(text, data)
    known = {model.variables[name].symbol: values for name, values in (given or {}).items()}
    responses = {site.variable.symbol for site in model.likelihoods}
    known |= {s: np.array([uncovered_data(model.evaluator, s, model.sites)] * count) for s in responses}
    forwards = Forwards(model.evaluator, known, responses)
    for site in model.sites:
        forwards.draw(site)
    simulator = Simulator(forwards, (site.variable.symbol for site in model.sites))
    evaluator = simulator(known, count, np.random.default_rng(1))
    return lambda name: evaluator.values[model.variables[name].symbol]


@pytest.fixture(params=[interpreted, compiled])
def simulated(request):
    return request.param


def assert_follows(values, reference):
    assert stats.kstest(values, reference).pvalue > RARE


def assert_counts(values, support, weights):
    expected = len(values) * np.asarray(weights) / np.sum(weights)
    counts = (values[:, None] == support).sum(0)
    assert counts.sum() == len(values)
    assert np.all(np.abs(counts - expected) <= 4.5 * np.sqrt(expected) + 2)


def between(distribution, low, high):
    return lambda x: (
        (distribution.sf(low) - distribution.sf(x)) / (distribution.sf(low) - distribution.sf(high))
    )


@pytest.mark.parametrize(
    ("statement", "cdf"),
    [
        ("x ~ Gamma(3, scale=2)", stats.gamma(3, scale=2).cdf),
        ("x ~ Normal(-1, 1) positive", stats.truncnorm(1, np.inf, -1).cdf),
        ("x ~ Normal(0, 1) in (40, inf)", stats.truncnorm(40, np.inf).cdf),
        ("x ~ Truncated(Normal(0, 1), -31, -30)", stats.truncnorm(-31, -30).cdf),
        ("x ~ Gamma(2, 1) in (60, 61)", between(stats.gamma(2), 60, 61)),
        ("x ~ Flat() in (2, 5)", stats.uniform(2, 3).cdf),
        ("log(x) ~ Normal(1, 2)", stats.lognorm(2, scale=np.e).cdf),
        ("1 / x^2 ~ Gamma(2, 3) positive", lambda x: stats.gamma(2, scale=1 / 3).sf(x**-2)),
        ("x + exp(x) ~ Normal(0, 1)", lambda x: stats.norm.cdf(x + np.exp(x))),
        ("sqrt(x) ~ Normal(0, 1)", stats.chi2(1).cdf),
        (
            "x ~ Mixture([0.3, 0.7], Normal(-2, 1), Exponential(1))",
            lambda x: 0.3 * stats.norm.cdf(x + 2) + 0.7 * stats.expon.cdf(x),
        ),
        (
            "x ~ Mixture([0.5, 0.5], Normal(-9, 1), Normal(-9, 1)) positive",
            stats.truncnorm(9, np.inf, -9).cdf,
        ),
        ("(x / (x + b), x + b) ~ (Beta(2, 3), Gamma(5, 1)) positive", stats.gamma(2).cdf),
        ("x ~ Normal(m, 4)\nm = 2 * a\na ~ Normal(1, 1.5)", stats.norm(2, 5).cdf),
    ],
)
def test_continuous_laws(simulated, statement, cdf):
    assert_follows(simulated(statement)("x"), cdf)


def test_discrete_laws(simulated):
    values = np.arange(40, 60)
    assert_counts(simulated("k ~ Poisson(3) in (40, inf)")("k"), values, stats.poisson(3).pmf(values))
    values = np.arange(30)
    inflated = simulated("data y\ny ~ Mixture([0.4, 0.6], PointMass(0), Poisson(5))", {"y": 1})("y")
    assert_counts(inflated, values, 0.4 * (values == 0) + 0.6 * stats.poisson(5).pmf(values))


@pytest.mark.parametrize(
    ("name", "arguments", "reference"),
    [
        ("Cauchy", "1000, 0.01", stats.cauchy(1000, 0.01)),
        ("Gamma", "0.5, 300", stats.gamma(0.5, scale=1 / 300)),
        ("Beta", "200, 0.7", stats.beta(200, 0.7)),
        ("Poisson", "2", stats.poisson(2)),
    ],
)
def test_a_log_density_is_enough(simulated, monkeypatch, name, arguments, reference):
    monkeypatch.setitem(REGISTRY, name, replace(REGISTRY[name], simulate=None, log_cdf=None, log_ccdf=None))
    values = simulated(f"x ~ {name}({arguments})")("x")
    if REGISTRY[name].discrete:
        assert_counts(values, np.arange(20), reference.pmf(np.arange(20)))
    else:
        assert_follows(values, reference.cdf)


def test_ordered_vectors(simulated):
    assert_follows(simulated("x[1:3] ~ Uniform(0, 1) ordered")("x")[:, 1], stats.beta(2, 2).cdf)
    free = np.random.default_rng(2).normal([2, 0, -1.5], 1, (3_000_000, 3))
    reference = free[(np.diff(free) > 0).all(1)]  # one in 500 is in order
    for distribution in "Normal([2, 0, -1.5], 1)", "MvNormal([2, 0, -1.5], diag([1, 1, 1]))":
        values = simulated(f"x ~ {distribution} ordered", count=1000)("x")
        assert_follows(values[:, 0], reference[:, 0])
        assert_follows(values[:, 2] - values[:, 1], reference[:, 2] - reference[:, 1])


def test_vectors_with_a_fixed_sum(simulated):
    values = simulated("x ~ Normal(0, [1, 2, 2]) sum_to_zero")("x")
    assert np.allclose(values.sum(1), 0)
    assert_follows(values[:, 1], stats.norm(0, np.sqrt(4 - 16 / 9)).cdf)
    assert_follows(simulated("x[1:2] ~ Laplace(0, 1) sum_to_zero")("x")[:, 0], stats.laplace(0, 0.5).cdf)
    assert_follows(simulated("x ~ Gamma([2, 3, 4], 1) simplex", count=1000)("x")[:, 0], stats.beta(2, 7).cdf)
    assert_follows(simulated("x ~ Dirichlet([1, 1]) ordered")("x")[:, 0], stats.uniform(0, 0.5).cdf)


def test_correlated_effects(simulated):
    values = simulated("R[1:3, 1:3] ~ LKJ(2)\nb[j, 1:3] ~ MvNormal(j, R) for j in 1:2")
    assert_follows(values("R")[:, 0, 2], stats.beta(2.5, 2.5, -1, 2).cdf)
    gap = values("b")[:, 1, 0] - values("b")[:, 1, 2]
    assert_follows(gap / np.sqrt(2 - 2 * values("R")[:, 0, 2]), stats.norm.cdf)


def test_series(simulated):
    walk = simulated("x[1] ~ Normal(0, 1)\nx[t] ~ Normal(x[t-1], 1) for t in 2:9")("x")
    assert_follows(walk[:, 8], stats.norm(0, 3).cdf)
    text = "x[1, 1:2] = [0, 0]\nx[t, 1:2] ~ MvNormal(x[t-1, :], [[1, 0.5], [0.5, 1]]) for t in 2:5"
    assert_follows(np.diff(simulated(text)("x")[:, 4]).ravel(), stats.norm(0, 2).cdf)


def test_observations_feed_later_ones(simulated):
    text = "data y[T]\ne = 2 * y\ny[t] ~ Normal(e[t-1] / 2, 1) for t in 2:T"
    values = simulated(text, {"y": [7, 0, 0, 0, 0]})("y")
    assert np.all(values[:, 0] == 7)
    assert_follows(values[:, 4], stats.norm(7, 2).cdf)


def test_given_elements_are_kept_and_conditioned_on():
    given = {"x": np.tile([2.0, np.nan], (COUNT, 1))}
    values = compiled("x ~ MvNormal([0, 1], [[1, 0.6], [0.6, 1]])", given=given)("x")
    assert np.all(values[:, 0] == 2)
    assert_follows(values[:, 1], stats.norm(2.2, 0.8).cdf)
    with pytest.raises(ModelError, match="only part of `x`"):
        compiled("x ~ Dirichlet([1, 1])", given=given)


def test_a_t_is_conditioned_on_a_later_element():
    given = {"x": np.tile([np.nan, np.exp(3.0)], (COUNT, 1))}
    values = compiled("log(x) ~ MvStudentT(3, [0, 1], [[1, 0.6], [0.6, 1]])", given=given)("x")
    assert_follows(np.log(values[:, 0]), stats.t(4, 1.2, 0.8 * np.sqrt((3 + 4) / 4)).cdf)


def test_observations_narrow_a_prior():
    model = checked("data y[N]\ntop ~ Exponential(1)\ny ~ Uniform(0, top)", {"y": [3, 50]})
    evaluator = simulate(model, model.priors, COUNT, np.random.default_rng(1), {})
    assert_follows(evaluator.array(model.variables["top"].symbol), stats.expon(50).cdf)


def test_what_depends_on_an_unknown_is_unknown():
    model = checked("m ~ Flat()\nk ~ Poisson(exp(m))\ns ~ Normal(m, 1) positive\nd ~ Density(exp(-d^2))")
    assert [can_simulate(draw) for draw in model.sites] == [False, True, True, False]
    given = {model.variables["m"].symbol: np.array([np.nan, 0.0, 60.0])}
    evaluator = simulate(model, model.sites[1:3], 3, np.random.default_rng(1), given)
    for name in "ks":
        assert np.isnan(evaluator.array(model.variables[name].symbol)).tolist() == [True, False, False]
