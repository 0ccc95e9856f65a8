"""A density of zero is told from arithmetic that failed, and failures near the mass fail the verdict."""

import numpy as np
import pytest

import mhdsl

POINTS = np.array([0, 0.2, 0.5, 0.9, 1.2, 1.4, 1.9, 2.0])
DATA = {"x": POINTS, "y": np.array([0.6, 0.4, 0.7, 0.5, 0.8, 0.6, 0.7, 0.5]), "smooth": 1 + POINTS / 10}
HEADER = "data x[N], y[N], smooth[N]\n"
KERNEL = "K[i, j] = exp(-((x[i] - x[j]) / ell)^2) for i in 1:N, j in 1:N\n"
JITTERED = "(K + diag([1e-6 for i in 1:N]))"
SWITCH = "z[1:N] ~ Bernoulli(0.5)\n"


@pytest.mark.parametrize(
    "text",
    [
        "y ~ Normal(0, u)",
        "y ~ Normal(log(u + x), 1)",
        "y ~ Normal(sqrt(u) + asin(u), 1)",
        "y ~ Normal((u + x)^1.7, 1)",
        "y ~ MvNormal(0, diag(x + u))",
        "y[1:2] ~ MvNormal(0, [[1, u], [u, 1]])",
        "y[1:2] ~ MvNormal(0, [[9, u], [0, 9]])",
        "y[1:2] ~ Normal(cholesky([[1, u], [u, 1]]) @ x[1:2], 1)",
        "y ~ Normal(quantile(x, u), 1)",
        "h[1] = 1\nh[t] = log(h[t - 1] + u) for t in 2:N\ny ~ Normal(h, 1)",
        "factor where(u > 0, 0, -inf)\nfactor exp(-900 * u) - exp(-800 * u)",
        SWITCH + "y ~ Normal(0, u - z)",
    ],
)
def test_outside_a_domain_the_density_is_zero(text):
    assert mhdsl.parse(f"{HEADER}u ~ Normal(0, 1)\n{text}", DATA).log_density([-2.0]) == -np.inf


@pytest.mark.parametrize(
    "text",
    [
        "factor exp(900 * u) - exp(800 * u)",
        "y ~ Normal(0, 1 + cosh(900 * u) / sinh(800 * u))",
        "y ~ Normal(where(x > u, log(x - u), 0) + cosh(900 * u) / sinh(800 * u), 1)",
        "ell = exp(5 * u)\n" + KERNEL + "y ~ MvNormal(0, K)",
        "ell = exp(5 * u)\n" + KERNEL + "factor -y @ solve(K, y)",
        "ell = exp(5 * u)\n" + KERNEL + "factor logdet(K)",
        SWITCH + "y ~ Normal(cosh(900 * u * z) / cosh(800 * u * z), 1)",
        "z ~ Bernoulli(0.5)\nell = exp(5 * u * z) / 9\n" + KERNEL + "y ~ MvNormal(0, K)",
    ],
)
def test_failed_arithmetic_is_not_a_number(text):
    assert np.isnan(mhdsl.parse(f"{HEADER}u ~ Normal(0, 1)\n{text}", DATA).log_density([2.0]))


def test_a_state_outside_its_domain_leaves_the_others():
    model = mhdsl.parse("u ~ Flat()\nz ~ Bernoulli(0.5)\nfactor logpdf(Normal(log(u + z), 1), 0)")
    assert model.log_density([-0.5]) == pytest.approx(np.log(0.5 / np.sqrt(2 * np.pi)) - np.log(0.5) ** 2 / 2)


def test_a_state_with_a_rate_of_exactly_zero_is_impossible():
    model = mhdsl.parse("data k\nu ~ Flat()\nz ~ Bernoulli(0.5)\nk ~ Poisson(z * exp(u)) positive", {"k": 1})
    assert model.log_density([0.0]) == pytest.approx(np.log(0.5 / np.expm1(1)))


# A level and a slope, which start with variances of `vague`.
FILTER = """r ~ LogNormal(-4, 1)
F = [[1, 1], [0, 0.9]]
Q = diag([q, q])
m[1, 1:2] = 0
P[1, 1:2, 1:2] = vague * [[1, 0.3], [0.3, 1]]
S[t] = P[t, 1, 1] + r for t in 1:N
k[t, 1:2] = P[t, :, 1] / S[t] for t in 1:N
m[t + 1, 1:2] = F @ (m[t, :] + k[t, :] * (y[t] - m[t, 1])) for t in 1:N - 1
P[t + 1, 1:2, 1:2] = F @ (P[t,:,:] - S[t] * outer(k[t,:], k[t,:])) @ transpose(F) + Q for t in 1:N - 1
"""
FILTERED = "y ~ Normal(m[:, 1], sqrt(S))"


@pytest.mark.parametrize(
    "likelihood",
    [
        FILTERED,
        "factor logpdf(Normal(m[:, 1], sqrt(S)), y)",
        "factor -log(S) / 2 - (y - m[:, 1])^2 / S / 2",
        "factor logpdf(MvNormal(m[t, :], P[t, :, :] + diag([r, r])), [y[t], x[t]]) for t in 1:N",
    ],
)
def test_a_variance_that_rounding_makes_negative_is_not_a_density_of_zero(likelihood):
    model = mhdsl.parse(f"{HEADER}u ~ Flat()\nvague = exp(u)\nq = 0.01\n{FILTER}{likelihood}", DATA)
    assert np.isfinite(model.log_density([15, -4]))
    values = np.array([model.log_density([u, -4]) for u in np.linspace(35, 50, 200)])
    assert np.isnan(values).any()
    assert not np.isinf(values).any()


@pytest.mark.parametrize(
    "text",
    [
        f"vague = 1\nq = u\n{FILTER}{FILTERED}\nfactor log(u)",
        f"vague = 1\nq = u^2\n{FILTER}{FILTERED}\nfactor log(m[N, 1] + u)",
        "r ~ Flat()\nh[1] = 1\nh[t] = u + y[t - 1]^2 - r * h[t - 1] for t in 2:N\ny ~ Normal(0, sqrt(h))",
    ],
)
def test_other_values_beside_a_recurrence_are_still_outside_their_domains(text):
    assert mhdsl.parse(f"{HEADER}u ~ Flat()\n{text}", DATA).log_density([-2.0, 0.0]) == -np.inf


PROCESS = "ell ~ LogNormal(2, 1)\n" + KERNEL
# Each model, and what its problem must say.
FAILING = {
    "factor": (PROCESS + "z[1:N] ~ Normal(0, 1)\ny ~ Normal(cholesky(K) @ z, 0.3)", "line 5", "jitter"),
    "rational kernel": (
        "ell ~ LogNormal(2, 1)\nK[i, j] = 1 / (1 + ((x[i] - x[j]) / ell)^2) for i in 1:N, j in 1:N\n"
        "z[1:N] ~ Normal(0, 1)\ny ~ Normal(cholesky(K) @ z, 0.3)",
        "line 5",
        "jitter",
    ),
    "normal": (PROCESS + "smooth ~ MvNormal(0, K)", "line 4", "jitter"),
    "solve": (PROCESS + "y ~ Normal(K @ solve(K, smooth) / 2, 1)", "line 4", "jitter"),
    "padded": (
        PROCESS + "a[1:300] ~ Normal(0, 1)\nz[1:N] ~ Normal(0, 1)\ny ~ Normal(cholesky(K) @ z, 0.3)",
        "line 6",
        "jitter",
    ),
    "overflow": ("u ~ Normal(690, 10)\nm = sinh(u) - cosh(u)\ny ~ Normal(m, 1)", "line 3", "overflows"),
    "underflow": (
        "m ~ Normal(-700, 10)\np[1] = exp(m)\np[t] = p[t - 1] * smooth[t] for t in 2:N\nfactor log(p[N]) - m",
        "line 5",
        "underflows",
    ),
    "filter": (
        f"u ~ Uniform(35, 40)\nvague = exp(u)\nq = 0.01\n{FILTER}{FILTERED}",
        "line 14",
        "vague",
    ),
    "integer": ("n ~ Poisson(690)\ny ~ Normal(sinh(n) / cosh(n), 1)", "line 3", "overflows"),
}
HEALTHY = {
    "jitter": PROCESS + f"z[1:N] ~ Normal(0, 1)\ny ~ Normal(cholesky{JITTERED} @ z, 0.3)",
    "rough data": "ell ~ LogNormal(-1, 1)\n" + KERNEL + "y ~ MvNormal(0, K)",
    "far overflow": "u ~ Normal(650, 10)\ny ~ Normal(sinh(u) / cosh(u), 1)",
    "negative sd": "s ~ Normal(0, 1)\ny[1] ~ Normal(0, sqrt(s) + 1)",
    "negative variance": f"vague = 1\nq ~ Normal(0, 0.01)\n{FILTER}{FILTERED}",
    "indefinite": "r ~ Normal(0.5, 1)\ny[1:2] ~ Normal(cholesky([[1, r], [r, 1]]) @ x[1:2], 1)",
}


@pytest.mark.parametrize("name", FAILING)
def test_failures_near_the_mass_fail_the_verdict(name):
    text, *words = FAILING[name]
    model = mhdsl.parse(HEADER + text, DATA)
    for seed in range(3):
        problems = model.sample(seed=seed, draws=500, progress=False).problems
        (problem,) = (problem for problem in problems if "arithmetic" in problem)
        assert all(word in problem for word in words)


@pytest.mark.parametrize("name", HEALTHY)
def test_zeros_and_distant_failures_do_not(name):
    model = mhdsl.parse(HEADER + HEALTHY[name], DATA)
    for seed in range(3):
        assert "arithmetic" not in " ".join(model.sample(seed=seed, draws=500, progress=False).problems)


def test_the_problem_is_saved_with_the_fit(tmp_path):
    fit = mhdsl.parse(HEADER + FAILING["overflow"][0], DATA).sample(seed=1, draws=200, progress=False)
    fit.save(tmp_path / "fit.nc")
    assert "arithmetic" in fit.problems[0]
    assert mhdsl.load_fit(tmp_path / "fit.nc").problems == fit.problems


def test_a_matrix_that_is_slightly_asymmetric_is_named_at_the_start():
    text = "s ~ Exponential(1)\ny[1:2] ~ MvNormal(0, [[s, s / 2], [0.501 * s, s]])"
    with pytest.raises(mhdsl.Error, match=r"(?s)3:1: no start.*transpose"):
        mhdsl.parse(HEADER + text, DATA).sample(seed=1, progress=False)


def test_a_matrix_that_is_always_singular_is_named_at_the_start():
    text = "data y[N]\ns ~ Exponential(1)\nK[i, j] = s for i in 1:N, j in 1:N\ny ~ MvNormal(0, K)"
    with pytest.raises(mhdsl.Error, match=r"(?s)4:1: no start.*jitter"):
        mhdsl.parse(text, {"y": np.linspace(0, 1, 30)}).sample(seed=1, progress=False)
