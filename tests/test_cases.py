"""Small models with exact answers, from `cases/`. Each has a `model`, maybe its data, and checks."""

import tomllib
from dataclasses import replace
from pathlib import Path

import mpmath
import numpy as np
import pytest
import sympy
from arviz_stats.base import array_stats

import mhdsl
from mhdsl.passes import blocks

Z_LIMIT, SMALLEST_ESS = 5.0, 200
FUNCTIONS = {"log": np.log, "exp": np.exp, "abs": np.abs, "sqrt": np.sqrt}
CASES = {
    name: case
    for path in sorted((Path(__file__).parent / "cases").glob("*.toml"))
    for name, case in tomllib.loads(path.read_text(encoding="utf-8")).items()
}


def having(check):
    return pytest.mark.parametrize(
        "case", [pytest.param(c, id=name) for name, c in CASES.items() if check in c]
    )


@pytest.fixture
def build(tmp_path):
    def build(case):
        if "csv" not in case:
            return mhdsl.parse(case["model"], data=case.get("data"))
        (tmp_path / "data.csv").write_bytes(case["csv"].encode(case.get("encoding", "utf-8")))
        return mhdsl.parse(case["model"], data=tmp_path / "data.csv")

    return build


def evaluate(expression, draws):
    code = compile(expression, "<case>", "eval")
    return np.asarray(eval(code, {n: FUNCTIONS.get(n) or draws[n] for n in code.co_names}), float)


def errors_off(fit, expression, expected):
    return errors_in(evaluate(expression, fit), expected)


def errors_in(values, expected):
    """How many Monte Carlo errors an expectation is from its exact value."""
    if expected in (0, 1) and np.isin(values, (0, 1)).all():  # a stray stretch would inflate its own error
        return 0 if (values == expected).all() else np.inf
    ess = float(array_stats.ess(values, method="mean"))
    assert ess >= SMALLEST_ESS
    return abs(values.mean() - expected) / (values.std() / np.sqrt(ess))


@having("mean")
def test_expectations(case, build):
    for kernel in case.get("kernels", ["auto"]):
        fit = build(case).sample(
            kernel=kernel, seed=1, progress=False, **case.get("sample", {"draws": 10_000})
        )
        assert fit.ok, (kernel, fit.problems)
        for expression, expected in case["mean"].items():
            assert errors_off(fit, expression, expected) <= Z_LIMIT, (kernel, expression)


def test_a_dropped_jacobian_fails_that_check(monkeypatch, tmp_path):
    right = blocks._elementwise
    monkeypatch.setenv("MHDSL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(blocks, "_elementwise", lambda *given: replace(right(*given), log_jacobian=()))
    fit = mhdsl.parse("theta ~ Gamma(3, 2)").sample(seed=1, draws=10_000, progress=False)
    assert errors_off(fit, "theta", 1.5) > 10 * Z_LIMIT
    assert errors_off(fit, "theta", 1.0) <= Z_LIMIT  # it is then Gamma(2, 2)


@having("density")
def test_densities(case, build):
    model = build(case)
    for point in case["density"]:
        value, gradient = model.log_density_and_gradient(point["at"])
        np.testing.assert_allclose([value, model.log_density(point["at"])], point["value"], 1e-8, 1e-8)
        if "gradient" in point:
            np.testing.assert_allclose(gradient, point["gradient"], 1e-8, 1e-8)


@having("printed")
def test_printed_densities(case, build):
    derivation = build(case).derive()
    printed = sympy.lambdify(derivation.coordinates, derivation.log_density, "mpmath")
    with mpmath.workdps(500):
        values = [float(printed(*map(mpmath.mpf, point["at"]))) for point in case["density"]]
    np.testing.assert_allclose(values, [point["value"] for point in case["density"]], 1e-8, 1e-8)


@having("accept")
def test_acceptance(case, build):
    for move in case["accept"]:
        probability = build(case).acceptance(move["current"], move["proposed"]).probability
        assert not probability.has(sympy.Float)
        assert abs((probability - sympy.S(move["probability"])).evalf(50)) < 1e-40


@having("predict")
def test_predictions(case, build):
    fit, count = build(case).sample(seed=1, draws=10_000, progress=False), 4000
    for request in case["predict"]:
        new = build(case).predict(fit, request["data"], count, seed=1)
        for moment, estimate in ("mean", np.mean), ("sd", np.std):
            for expression, expected in request.get(moment, {}).items():
                values = evaluate(expression, new)
                error = values.std() / np.sqrt(array_stats.ess(values[None], method=moment))
                assert abs(estimate(values) - expected) <= Z_LIMIT * error, expression


@having("ask")
def test_expressions(case, build):
    fit = build(case).sample(seed=1, draws=2500, progress=False)
    for expression, expected in case["ask"].items():
        assert errors_in(fit[expression], expected) <= Z_LIMIT, expression


@having("evidence")
def test_evidence(case, build):
    fit = build(case).sample(seed=1, draws=2500, progress=False)
    if "or_refused" in case:
        with pytest.raises(mhdsl.Error, match="|".join(case["or_refused"])):
            fit.evidence()
        return
    found = fit.evidence()
    assert abs(found.log - case["evidence"]) <= Z_LIMIT * found.mcse < 0.5


@having("loo")
def test_leaving_one_out(case, build):
    assert build(case).sample(seed=1, draws=2500, progress=False).loo().elpd == pytest.approx(
        case["loo"], abs=0.1
    )


@having("error")
def test_errors(case, build):
    with pytest.raises(mhdsl.Error) as raised:
        build(case).sample(seed=1, progress=False)
    for word in case["error"]:
        assert word.lower() in str(raised.value).lower()


@having("unreliable")
def test_unreliable_fits(case, build):
    assert not build(case).sample(seed=1, progress=False).ok
