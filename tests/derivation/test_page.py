"""What the page says, in each of its formats."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import sympy

import mhdsl
from mhdsl.derivation.document import WIDTH
from mhdsl.derivation.page import Derivation
from mhdsl.passes.recentre import with_settings
from mhdsl.results.mathml import typeset


def page(text, data=None, morph=None):
    """With runs of white space as one space, so that line breaks do not matter."""
    return " ".join(str(mhdsl.parse(text, data=data).derive(morph)).split())


@pytest.mark.parametrize("with_data", [False, True])
def test_every_format(case, with_data):
    derivation = Derivation(mhdsl.parse(case["model"], data=case.get("data") if with_data else None).pipeline)
    text, latex = str(derivation), derivation.latex()
    assert max(map(len, text.splitlines())) <= WIDTH
    assert not re.search(
        r"Dummy|Element|Where|Weighted|Total|Log[A-Z1]\w*\((?!mu=|-)|\bnan\b|undefined", text
    )
    assert latex.isascii() or not case["model"].isascii()
    unescaped = re.sub(r"\\[{}]", "", latex)
    assert unescaped.count("{") == unescaped.count("}")
    assert latex.count(r"\left") == latex.count(r"\right")
    mathml = typeset(derivation)
    assert "<pre>" not in mathml
    assert not re.search(r"<m\w+>[^<]*\\[a-zA-Z]{2}", mathml), "a command was not understood"
    record = json.loads(json.dumps(derivation.json(), allow_nan=False))
    assert record["log_density"][0]["text"].split()[-1] in text


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("data a, b\ntheta ~ Gamma(a, b)", "f(x) = b^a exp(a x - b exp(x)) / Γ(a)"),
        ("x ~ Gamma(3, scale=2)", "x ~ Gamma(shape=3, scale=2)"),
        ("x ~ Normal((1 + 2),  # why\n  1)", "x ~ Normal(mean=(1 + 2), sd=1)"),
        ("x ~ HalfCauchy(5)", "f(x) = 2 / (5π (1 + x²/25))"),
        ("m ~ Normal(0, 1)\nt ~ Normal(m, 1) positive", "normaliser Z = Φ(m)"),
        ("m ~ Normal(0, 1)\nt ~ Normal(m, 1) positive restricted", "normaliser left out"),
        ("a ~ Exponential(1)\ng ~ Gamma(a, 2) in (1, 5)", "Z = P(a, 10) - P(a, 2)"),
        ("x ~ Gamma(1e6, 1) in (999000, 1e6)", "Z = P(1e6, 1e6) - P(1e6, 999000)"),
        ("x ~ Cauchy(0, 1) in (1, 2)", "Z = atan(2)/π - 1/4"),
        ("x[1:2] ~ Normal([0, 1], 1) ordered", "a constant factor has no closed form, and is dropped"),
        ("x ~ Uniform(1, 5)", "u = log((x - 1) / (5 - x))"),
        ("x ~ Gamma(3, 2) via x + log(x)", "x = root(t: t + log t = u)"),
        ("x ~ Gamma(3, 2) via identity", "provided x > 0"),
        ("1 / s^2 ~ Gamma(3, 2) positive", "|∂g/∂s| = 2/s³"),
        ("(a / (a + b), a + b) ~ (Beta(2, 3), Gamma(5, 1)) positive", "|det ∂g/∂(a, b)| = 1 / (a + b)"),
        ("data K\nx[1:K] ~ Normal(0, 1) ordered", "log |det ∂x/∂u_x| = ∑_{k=2:K} u_x[k]"),
        ("data K\nx[1:K] ~ Normal(0, 1) sum_to_zero", "log |det ∂x/∂u_x| = -(1/2) log K"),
        ("data K, S[K, K], m[K]\nx ~ MvNormal(m, S)", "exp(-(x - m)ᵀ S⁻¹ (x - m) / 2)"),
        ("x ~ Gamma(3, 2)\npropose x' ~ LogNormal(log(x), 0.5)", "q(x | x′) / q(x′ | x) = x′/x"),
        ("x ~ Normal(0, 1)\nm = x / 2\npropose x' ~ Normal(m, 1)", "m′"),
        (
            "data t[N], e[N]\nr ~ Exponential(1)\nt ~ Exponential(r) right_censored if e == 0",
            "censored P(t*[i] ≥ t[i]) =",
        ),
        (
            "data y[N], g[N] in J\na[1:J] ~ Normal(0, 1)\ny ~ Normal(a[g], 1)",
            "∂ℓ/∂a[j] = ∑_{i=1:N, g[i] = j} (y[i] - a[j]) - a[j]",
        ),
        ("data y\nz ~ Bernoulli(0.3)\nm ~ Normal(0, 1)\ny ~ Normal(m * z, 1)", "z is summed out"),
    ],
)
def test_says(model, expected):
    assert expected in page(model)


@pytest.mark.parametrize(
    ("model", "data", "expected"),
    [
        ("data k, n\np ~ Beta(2, 2)\nk ~ Binomial(n, p)", {"k": 7, "n": 10}, "Beta(alpha=9, beta=5)"),
        ("data y[N]\nr ~ Gamma(2, 1)\ny ~ Poisson(r)", {"y": [1, 4]}, "Gamma(shape=7, rate=3)"),
        (
            "data y[N], t[N]\nr ~ Gamma(2, 1)\ny ~ Poisson(r * t)",
            {"y": [1, 4], "t": [2, 3]},
            "Gamma(shape=7, rate=6)",
        ),
        ("data y\nm ~ Normal(0, precision=2)\ny ~ Normal(m, 1)", {"y": 3}, "Normal(mean=1, precision=3)"),
        (
            "data y[N]\nv ~ InverseGamma(3, 2)\ny ~ Normal(0, variance=v)",
            {"y": [1, 3]},
            "InverseGamma(shape=4, scale=7)",
        ),
        (
            "data t[N], e[N]\nr ~ Gamma(2, 1)\nt ~ Exponential(r) right_censored if e == 0",
            {"t": [1, 2, 3, 3], "e": [1, 1, 0, 0]},
            "Gamma(shape=4, rate=10)",
        ),
        ("data y\nm ~ Normal(0, 1) positive\ny ~ Normal(m, 1)", None, "precision=2), truncated"),
        ("data n[K]\nw[1:K] ~ Dirichlet(2)\nn ~ Multinomial(9, w)", None, "Dirichlet(α) α[k] = n[k] + 2"),
        ("data y[N], X[N, K]\nb[1:K] ~ Normal(0, 1)\ny ~ Normal(X @ b, 1)", None, "b | rest ~ MvNormal("),
    ],
)
def test_names_a_conjugate_conditional(model, data, expected):
    assert expected in page(model, data)


@pytest.mark.parametrize(
    "model",
    [
        "data y\nm ~ Normal(0, 1)\ny ~ Cauchy(m, 1)",
        "data y\nm ~ Normal(0, 1)\ny ~ Normal(m^2, 1)",
        "data y\nm ~ Normal(0, 1)\ny ~ Normal(abs(m), 1)",
        "data y\nm ~ Normal(0, 1)\ny ~ Normal(where(m > 0, 1, 2), 1)",
        "data y\nm ~ Normal(0, 1)\ny ~ Normal(m, 1) positive",
        "data y\nm ~ Gamma(2, 1)\ny ~ Gamma(m, 1)",
        "data y\nm ~ Gamma(2, 1)\ny ~ Uniform(0, m^2)",
        "m ~ Gamma(2, 1)\nb ~ Uniform(0, m)",
        "data y[T]\nm ~ Normal(0, 1)\nv[1] = m\nv[t] = m * v[t - 1] for t in 2:T\ny ~ Normal(v + m, 1)",
    ],
)
def test_names_no_conditional_that_is_not_one(model):
    assert "m | rest" not in page(model)


def test_names_stay_text_in_latex():
    text = (
        'data my_y[N], g[N] in J = ["50% & $x_{1}", "b"]\nmy_mean ~ Normal(0, 1)\nmy_y ~ Normal(my_mean, 1)'
    )
    latex = Derivation(mhdsl.parse(text, data={"my_y": [1], "g": ["b"]}).pipeline).latex()
    assert r"\mathrm{my\_mean}" in latex
    assert r"50}{\%}" in latex
    assert not re.search(r"(?<!\\)[%$#]|my_", latex)


def test_alike_names_stay_apart():
    assert "f(theta | θ)" in page("θ ~ Normal(0, 1)\ntheta ~ Normal(θ, 1)")


def test_morph_recentring_and_notes():
    pipeline = mhdsl.parse("s ~ HalfNormal(1)\nx[1:3] ~ Normal(2, s)").pipeline
    recentring = with_settings(pipeline.recentred, np.array([0, 0.5, 4]), np.array([1, 2, -3.25]))
    morph = mhdsl.Morph(b=1, scale=np.diag([1, 2, 3, 4.5]))
    derivation = Derivation(pipeline, lambda: ["Nothing to collapse."], recentring, morph, ["100% diagonal."])
    text = " ".join(str(derivation).split())
    assert "exp(s) - e/3" in text
    assert "(0, 0, 0, 4.5))" in text
    assert "|dx[i]/dv_x[i]| = s_0 / √(1 + s_0² w_x[i])" in text
    assert "w_x = (0, 0.5, 4) c_x = (1, 2, -3.25)" in text
    assert "Nothing to collapse." in text
    assert "Sampler 100% diagonal." in text
    assert "<pre>" not in typeset(derivation)
    assert derivation._repr_latex_().startswith("$")


def test_plain_sympy_keeps_free_symbols():
    derivation = mhdsl.parse("data a, b\ntheta ~ Gamma(a, b)").derive()
    (x,), (a, b) = derivation.coordinates, sympy.symbols("a b", real=True)
    assert derivation.log_jacobian == x
    assert sympy.expand(derivation.log_density.diff(x)) == a - b * sympy.exp(x)


def test_long_chains_stay_short():
    def length(count):
        steps = (f"v{k} = sin(v{k - 1}) + v{k - 1} / 2" for k in range(1, count))
        return len(page("\n".join(["v0 ~ Normal(0, 1)", *steps, f"y ~ Normal(v{count - 1}, 1)"])))

    assert length(60) < 2.5 * length(30)


def test_derive_imports_no_heavy_library():
    script = (
        "import sys, mhdsl\n"
        "text = 'data y[N]\\nm ~ Normal(0, 1)\\ns ~ Normal(m, 1) positive\\ny ~ Normal(m, s)'\n"
        "for data in (None, {'y': [1, 2, 4, 8, 9]}):\n"
        "    page = mhdsl.parse(text, data=data).derive()\n"
        "    str(page), page.latex()\n"
        "print(*sorted({'numba', 'scipy', 'pandas'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == []
