"""What is printed is what is sampled: the page, its plain SymPy and the machine code give the same numbers.

RANDOM_MODELS=100:400 runs those seeds in place of the quick few.
"""

import os
from dataclasses import replace

import numpy as np
import pytest
import sympy
from scipy import stats

import mhdsl
from mhdsl.codegen.morph import morphed
from mhdsl.derivation.nodes import Slope
from mhdsl.derivation.page import Derivation
from mhdsl.functions.root import Root
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import parts_of, size_of
from mhdsl.passes.coordinates import Coordinates
from mhdsl.passes.recentre import with_settings
from mhdsl.sampling import evaluate

from .random_models import random_model

FOUND_FAULTS = {161}
SEEDS = sorted({*range(*map(int, os.environ.get("RANDOM_MODELS", "0:10").split(":"))), *FOUND_FAULTS})
MAPS = [{"b": 0.5}, {"r": 0.5, "p": 3}, {"b": 0.4, "r": 1, "p": 2.5}, {"p": 3}, {}]


def page_values(derivation, position):
    """The log density and gradient, from the formulas on the page as they stand."""
    worked = derivation._worked
    base, coordinates = worked.joint.evaluator, Coordinates(worked.joint)
    evaluator = base.branch(1, coordinates.arrays(position[None]))
    evaluator.steps = {array: steps for array, steps in base.steps.items() if array not in base.varying}
    evaluator.shapes |= worked.shapes | {Slope.along(array): shape for array, shape in worked.shapes.items()}
    evaluator.varying |= worked.varying | {step.array for step in worked.slopes}
    for step in [*worked.steps, *worked.slopes]:
        evaluator.define(step)
    value = sum(np.sum(evaluator.at(total, Grid().for_draws(1))) for total in worked.totals)
    slopes = [
        0.0 * at if block.integer else evaluator.array(Slope.along(block.coordinate)).reshape(-1)[at]
        for block, at in coordinates.places.items()
    ]
    return value, np.concatenate(slopes)


def at(derivation, expression, position, modules=None):
    whole = sympy.Tuple(*sympy.flatten([expression]))
    binds = any(isinstance(part, Root | sympy.Integral) for part in parts_of(whole))  # `cse` breaks these
    cse = size_of(whole) > 20_000 and not binds
    with np.errstate(all="ignore"):  # NumPy evaluates the cases that it does not select
        function = sympy.lambdify(derivation.coordinates, expression, modules, cse=cse, docstring_limit=0)
        return function(*position)


def plain_values(derivation, position):
    both = [derivation.log_density, *derivation.gradient]
    values = np.array(at(derivation, both, position), float)
    if not np.isfinite(values).all():  # the formulas are a textbook's, and their exponentials may underflow
        values = np.array(at(derivation, both, position.tolist(), "mpmath"), float)
    return values[0], values[1:]


def assert_same(found, expected):
    assert np.isfinite(expected[0])
    assert found[0] == pytest.approx(expected[0], rel=1e-9, abs=1e-9)
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-7, atol=1e-9 * (1 + np.abs(expected[1]).max()))


def assert_slope_is_of_density(target, position, generator):
    direction = generator.normal(size=target.size) * (np.arange(target.size) < target.dimension)
    value, gradient = evaluate.density_and_gradient(target, target.settings, position)
    above, below = evaluate.densities(target, target.settings, position + np.outer([1e-6, -1e-6], direction))
    assert (above - below) / 2e-6 == pytest.approx(
        gradient @ direction, rel=1e-5, abs=1e-7 * (1 + abs(value))
    )


def somewhere(target, generator, whole=1):
    return np.r_[generator.uniform(0.1, 0.7, target.dimension), np.full(target.integers, whole)]


def check_as_printed(model, position, generator):
    derivation, compiled = model.derive(), model.log_density_and_gradient(position)
    assert_same(page_values(derivation, position), compiled)
    assert_same(plain_values(derivation, position), compiled)
    assert_slope_is_of_density(replace(model.target, settings=0 * model.target.settings), position, generator)
    assert "log density" in str(derivation)


def test_each_construct(case):
    model, generator = mhdsl.parse(case["model"], data=case.get("data")), np.random.default_rng(1)
    position = somewhere(model.target, generator, whole=7)
    check_as_printed(model, position, generator)
    exact = sympy.lambdify(model.derive().coordinates, model.derive().log_density, "mpmath")
    assert float(exact(*position.tolist())) == pytest.approx(model.log_density(position), rel=1e-10)


def randomly_recentred(model, generator):
    """A target with settings that warm-up might have fitted, and the page's value for them."""
    refit, settings = model.program.module.refit, model.target.settings.copy()
    if refit is None:
        return model.target, None
    precisions, centres = generator.uniform([[0], [-1]], [[3], [1]], (2, len(refit.coordinates)))
    settings[refit.precisions], settings[refit.centres] = precisions, centres
    recentring = with_settings(model.pipeline.recentred, precisions, centres)
    return replace(model.target, settings=settings), recentring


def random_morph(dimension, generator):
    diagonal = generator.uniform(0.3, 0.8, dimension)
    dense = np.diag(diagonal) + np.eye(dimension, k=-1) / 5
    scale = [0.5, diagonal, dense][generator.integers(3)]
    return mhdsl.Morph(**generator.choice(MAPS), center=generator.uniform(-0.3, 0.3, dimension), scale=scale)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model(seed):
    is_morphed = seed % 3 == 0
    text, data = random_model(seed, is_small=is_morphed)  # written out, a morph multiplies the length
    print(text)
    model, generator = mhdsl.parse(text, data), np.random.default_rng(seed)
    check_as_printed(model, somewhere(model.target, generator), generator)

    target, recentring = randomly_recentred(model, generator)
    morph = random_morph(target.dimension, generator) if is_morphed else None
    sampled, position = morphed(target, morph) if morph else target, somewhere(target, generator)
    derivation = Derivation(model.pipeline, None, recentring, morph)
    compiled = evaluate.density_and_gradient(sampled, target.settings, position)
    assert_same(plain_values(derivation, position), compiled)
    assert_slope_is_of_density(sampled, position, generator)
    assert derivation.latex()

    # Without their Jacobians, the two densities are of the same variables.
    unmorphed = sampled.maps.to_original(position[None])[0] if morph else position[None]
    outline = model.pipeline.outline
    parameters = outline.parameters(model.program.shown(target, target.settings, unmorphed), 1)
    (printed,), first = outline.coordinates.positions(parameters, 1), model.derive()
    assert compiled[0] - at(derivation, derivation.log_jacobian, position) == pytest.approx(
        model.log_density(printed) - at(first, first.log_jacobian, printed), rel=1e-7, abs=1e-7
    )


SCHOOLS = "data y[J], e[J]\nm ~ Normal(0, 5)\ntau ~ HalfCauchy(5)\na[1:J] ~ Normal(m, tau)\ny ~ Normal(a, e)"
SCORES = {"y": [28, 8, -3, 7], "e": [15, 10, 16, 11]}


@pytest.mark.parametrize(
    ("text", "data", "options", "is_recentred", "is_morphed"),
    [
        ("x ~ Cauchy(100, 50)", None, {}, False, True),
        ("x[1:2] ~ MvStudentT(2, [5, -5], [[9, 5], [5, 4]])", None, {"kernel": "rwm"}, False, True),
        (SCHOOLS, SCORES, {}, False, False),
        (SCHOOLS.replace("Normal(a, e)", "Logistic(a, e)"), SCORES, {}, True, False),
        (SCHOOLS, SCORES, {"morph": mhdsl.Morph(p=3, scale=2)}, False, True),
    ],
)
def test_a_fit_prints_the_density_that_its_chains_ran_on(text, data, options, is_recentred, is_morphed):
    model = mhdsl.parse(text, data)
    fit = model.sample(seed=1, draws=50, progress=False, **options)
    run, derivation, page = fit.run, fit.derivation, str(fit.derivation)
    assert ("is recentred" in page, "Morph" in page) == (is_recentred, is_morphed)
    target, positions, lp = (
        replace(fit.posterior.target, settings=run.settings),
        run.positions[:, -1, : fit.posterior.target.size],
        run.statistics["lp"],
    )
    log_jacobians = np.zeros(len(positions))
    if is_morphed:
        target = morphed(target, run.morph)
        positions = target.maps.from_original(positions)
        log_jacobians = target.maps.to_original(positions)[1]
    for position, recorded in zip(positions, lp[:, -1] + log_jacobians, strict=True):
        gradient = evaluate.density_and_gradient(target, run.settings, position)[1]
        assert_same(plain_values(derivation, position), (recorded, gradient))


def test_the_printed_centre_and_scale_give_the_sampled_density():
    derivation = mhdsl.parse("x ~ Cauchy(100, 50)").sample(seed=1, draws=50, progress=False).derivation
    (lines,) = (part["lines"] for part in derivation.json()["sections"] if part["heading"] == "Morph: b=1")
    centre, scale = (float(line["text"][4:]) for line in lines if line["label"] in ("centre", "scale"))
    assert scale > 10
    expected = stats.cauchy(100, 50).logpdf(centre + scale * (np.exp(2) - np.e / 3)) + 2 + np.log(scale)
    assert at(derivation, derivation.log_density, [2.0]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("constants", MAPS, ids=str)
@pytest.mark.parametrize("size", [1, 2])
def test_a_morphed_density_is_defined_at_the_origin(constants, size):
    model, morph = mhdsl.parse(f"x[1:{size}] ~ Gumbel(1, 2)"), mhdsl.Morph(**constants, center=0.5, scale=3)
    origin = np.zeros(size)
    assert_same(
        plain_values(model.derive(morph), origin), model.morphed(morph).log_density_and_gradient(origin)
    )


LONG_DECIMALS = np.random.default_rng(0).uniform(1, 2, 300)


@pytest.mark.parametrize(
    ("statement", "y", "oracle"),
    [
        ("y ~ Poisson(exp(m))", [25, 30], stats.poisson(np.exp(0.5)).logpmf),
        ("y ~ Poisson(exp(m))", [199, 10**7, 10**15], stats.poisson(np.exp(0.5)).logpmf),
        ("y ~ Binomial(150, inv_logit(m))", [70, 3], stats.binom(150, 1 / (1 + np.exp(-0.5))).logpmf),
        ("y ~ BetaBinomial(90, exp(m), 40)", [30, 3], stats.betabinom(90, np.exp(0.5), 40).logpmf),
        ("y ~ Gamma(60.5, exp(m))", [30, 1e-30], stats.gamma(60.5, scale=np.exp(-0.5)).logpdf),
        ("y ~ LogNormal(m, 1)", [1e30, 1e-300, 1e300], stats.lognorm(1, scale=np.exp(0.5)).logpdf),
        ("y ~ StudentT(101, m, 1e25)", [1e26, 3], stats.t(101, 0.5, 1e25).logpdf),
        ("y ~ Normal(m, sqrt(v))", LONG_DECIMALS[:9], lambda y: stats.norm(0.5, np.sqrt(y)).logpdf(y)),
        ("factor m * sum(1 / y)", LONG_DECIMALS, lambda y: 0.5 / y),
    ],
)
def test_lambdify_takes_numbers_of_any_length(statement, y, oracle):
    derivation = mhdsl.parse(f"data y[N], v[N]\nm ~ Flat()\n{statement}", {"y": y, "v": y}).derive()
    expected = oracle(np.array(y, float)).sum()
    for modules in (None, "mpmath"):
        density = sympy.lambdify(derivation.coordinates, derivation.log_density, modules)
        assert float(density(0.5)) == pytest.approx(expected, rel=1e-12)
    assert np.isfinite(at(derivation, derivation.gradient[0], [np.array([0.5, 1])])).all()


@pytest.mark.parametrize("name", ["gamma", "sign", "select", "lambda", "erfc", "beta", "arcsinh", "iv"])
def test_lambdify_takes_a_parameter_that_is_named_like_a_function(name):
    text = f"{name} ~ Normal(0, 1)\nb ~ Gamma(1 + abs({name}), 1) via identity\nfactor log(Phi(asinh(b)))"
    text += "\nfactor logcdf(Beta(b, 2), 0.3) + logpdf(VonMises(0, b), 1)"
    model, position = mhdsl.parse(text), np.array([0.3, 0.6])
    assert_same(plain_values(model.derive(), position), model.log_density_and_gradient(position))
