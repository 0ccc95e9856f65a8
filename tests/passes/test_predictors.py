"""Effects that make way for the rest of their linear predictor."""

import numpy as np
import pytest
import sympy

import mhdsl
from mhdsl.passes import recentre
from mhdsl.sampling.evaluate import density, density_and_gradient

N, J = 24, 8
_random = np.random.default_rng(0)
GROUPS = _random.integers(2, J + 1, N)  # the first has no rows
DATA = {
    "J": J,
    "g": GROUPS,
    "d": GROUPS % 2 + 1,
    "x": _random.normal(size=N),
    "y": _random.poisson(5, N),
    "k": np.r_[np.nan, _random.poisson(5, J - 1)],
}
HEAD = "data y[N], x[N], g[N] in J, d[N] in D, k[J]\nm ~ Normal(0, 2)\ns ~ HalfNormal(1)\n"
MODELS = {
    "nested": (
        "a[1:J] ~ Normal(0, s)\nb[1:D] ~ Normal(0, 1)\ny ~ Poisson(exp(a[g] + b[d] + m + s * x))",
        "bm",
    ),
    "a field": (
        "a[1:J] ~ Normal(0, 1)\nb[1:J] ~ Normal(0, 1)\nrate = exp(m + s * (2 * a + b))\nk ~ Poisson(rate)",
        "bm",
    ),
    "a negative slope": ("a[1:J] ~ Normal(1, s)\ny ~ Logistic(m - s * a[g], 1)", "m"),
    "slopes": ("a[1:J] ~ Normal(0, s)\ny ~ Poisson(exp(m + a[g] * x))", ""),
    "a mean of others": ("a[1:J] ~ Normal(0, s)\nb ~ Normal(a[1], 1)\ny ~ Poisson(exp(a[g] + b))", ""),
}


@pytest.fixture(autouse=True)
def small_arrays_too(monkeypatch):
    monkeypatch.setattr(recentre, "FEWEST_MAKING_WAY", J)


@pytest.mark.parametrize("name", MODELS)
def test_any_settings_give_the_printed_density_in_other_coordinates(name):
    text, shared = MODELS[name]
    model, random = mhdsl.parse(HEAD + text, DATA), np.random.default_rng(1)
    prior = model.pipeline.recentred.recentred[0]
    assert {s.name for s in prior.offset.free_symbols} & {"b", "m"} == set(shared)
    target, refit, outline = model.target, model.target.recentring, model.pipeline.outline
    settings = np.r_[1, random.uniform(0.5, 3, len(target.settings) - 1)]
    position, steps = random.normal(0, 0.5, target.size), 1e-6 * np.eye(target.size)

    def printed(rows, settings=settings):
        shown = model.program.shown(target, settings, rows)
        return outline.coordinates.positions(outline.parameters(shown, len(rows)), len(rows))

    jacobian = (printed(position + steps) - printed(position - steps)) / 2e-6
    (original,), (value, gradient) = printed(position[None]), density_and_gradient(target, settings, position)
    assert value == pytest.approx(model.log_density(original) + np.linalg.slogdet(jacobian)[1], abs=1e-6)
    changes = [
        density(target, settings, position + e) - density(target, settings, position - e) for e in steps
    ]
    assert gradient == pytest.approx(np.divide(changes, 2e-6), rel=1e-5, abs=1e-5)
    moved = refit.moved(settings, target.settings, position[None])
    assert printed(moved, target.settings)[0] == pytest.approx(original)
    assert moved == pytest.approx(refit.from_printed(original[None]))


def test_an_intercept_is_freed_from_its_effects_and_the_page_says_how():
    counts = {"y": np.random.default_rng(2).poisson(1000 * np.exp(_random.normal(size=J)))}
    text = (
        "data y[J]\nm ~ Normal(5, 3)\ns ~ HalfNormal(1)\na[1:J] ~ Normal(0, 1)\ny ~ Poisson(exp(m + s * a))"
    )
    fit = mhdsl.parse(text, counts).sample(seed=1, progress=False)
    assert fit.ok
    assert abs(np.corrcoef(fit["m"].ravel(), fit["a"][..., 0].ravel())[0, 1]) > 0.5
    assert np.abs(np.corrcoef(fit.run.positions.reshape(-1, J + 2).T)[0, 2:]).max() < 0.2
    page = fit.derivation
    assert "the likelihood reads" in str(page)
    value = sympy.lambdify(page.coordinates, page.log_density)(*fit.run.positions[0, 0])
    assert value == pytest.approx(fit.run.statistics["lp"][0, 0])
