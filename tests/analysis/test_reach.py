"""A proposal is refused exactly when it is shown to trap the chain."""

import pytest

from mhdsl.analysis.reach import require_reach
from mhdsl.errors import ModelError, Source
from mhdsl.model.build import check_model
from mhdsl.syntax.parser import parse


def check(prior, proposal, left="x'"):
    source = Source(f"x ~ {prior}\npropose {left} ~ {proposal}")
    require_reach(check_model(source, parse(source), None))


@pytest.mark.parametrize(
    ("prior", "proposal", "words"),
    [
        ("Normal(0, 1)", "Exponential(1)", "down past 0"),
        ("Normal(0, 1)", "Normal(x, 1) positive", "down past 0"),
        ("Normal(0, 1)", "Uniform(x, x + 1)", "down past"),
        ("Normal(0, 1)", "Normal(x, 1) in (x, inf)", "down past"),
        ("Gamma(3, 2)", "Uniform(0, 5)", "up past 5"),
        ("Gamma(3, 2)", "Uniform(0, x)", "up past"),
        ("Gamma(3, 2)", "Uniform(x - 2, x - 1)", "up past"),
        ("Gamma(3, 2)", "Pareto(x, 2)", "down past"),
        ("Gamma(3, 2)", "Mixture([0.5, 0.5], Uniform(0, 1), Pareto(2, 1))", "between 1 and 2"),
        ("Beta(2, 2)", "Uniform(x / 2, x / 2 + 0.25)", "up past 0.5"),
        ("Poisson(3)", "Binomial(10, 0.5)", "up past 10"),
        ("Poisson(3)", "DiscreteUniform(1, x + 2)", "down past 1"),
    ],
)
def test_refuses(prior, proposal, words):
    with pytest.raises(ModelError, match=f"cannot reach the whole support of `x`.*{words}"):
        check(prior, proposal)


def test_refuses_a_log_scale_walk_on_the_real_line():
    with pytest.raises(ModelError, match="down past 0"):
        check("Normal(0, 1)", "Normal(0, 1)", left="log(x')")


@pytest.mark.parametrize(
    ("prior", "proposal"),
    [
        ("Gamma(3, 2)", "Uniform(x - 1, x + 1.5)"),
        ("Gamma(3, 2)", "Uniform(x / 2, 2 * x)"),
        ("Gamma(3, 2)", "Uniform(0, 2 * x)"),
        ("Gamma(3, 2)", "Exponential(1)"),
        ("Gamma(3, 2)", "Mixture([0.5, 0.5], Uniform(x, x + 1), Uniform(x - 1, x))"),
        ("Beta(2, 2)", "Uniform(0, 1)"),
        ("Poisson(3)", "DiscreteUniform(x - 1, x + 1)"),
        ("Poisson(3)", "Binomial(x + 1, 0.5)"),
        ("Bernoulli(0.5)", "Bernoulli(0.3)"),
        # In these, the part that is out of reach has no density.
        ("Density(where(x > 0, exp(-x), 0))", "Exponential(1)"),
        ("Normal(0, 1)\ny ~ Normal(0, x)", "Exponential(1)"),
        (
            "Mixture([0.5, 0.5], Uniform(0, 1), Uniform(2, 3))",
            "Mixture([0.5, 0.5], Uniform(0, 1), Uniform(2, 3))",
        ),
    ],
)
def test_allows(prior, proposal):
    check(prior, proposal)
