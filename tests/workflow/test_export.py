"""An exported module gives the compiled density and gradient, with no mhdsl to lean on."""

import ast
import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import mhdsl

DATA = {
    "y": [0.4, 1.3, 2.2, 0.9, 3.1],
    "k": [0, 2, 1, 4, 3],
    "g": ["a", 'b"\n', "a", "c", "c"],
}
DATA["at"] = np.arange(41.0)
MODELS = {
    "groups": """data y[N], g[N] in J  # ends with a backslash \\
        m ~ StudentT(3, 0, 1)
        tau ~ HalfCauchy(1) via softplus
        a[1:J] ~ Normal(m, tau)
        y ~ Gamma(tau, exp(-a[g])) right_censored if y > 2""",
    "matrices": """data y[N]
        R[1:N, 1:N] ~ LKJ(2)
        b ~ MvNormal(0, R @ R)
        y ~ MvNormal(solve(R, b), R)""",
    "chain": """data k[T]
        p ~ Beta(2, 2) via probit
        rate[1:2] ~ Gamma(2, 1) ordered
        z[1] ~ Bernoulli(0.5)
        z[t] ~ Bernoulli(where(z[t-1], p, 1 - p)) for t in 2:T
        k ~ NegativeBinomial(rate[z + 1], 3 * p) in (0, 6)""",
    "large matrices": """data at[M]
        w ~ Gamma(2, 1)
        K[i, j] = exp(-w * abs(at[i] - at[j])) for i in 1:M, j in 1:M
        f ~ MvNormal(solve(K @ K, at), K)""",
    "roots": """x ~ Normal(0, 1) via x + x^3 + exp(x)
        w ~ VonMises(x, exp(x))
        v ~ SkewNormal(x, 1, w) positive""",
}


@pytest.mark.parametrize("name", MODELS)
def test_the_same_density_and_gradient(name):
    model = mhdsl.parse(MODELS[name], DATA)
    source, module = model.export(), {}
    imports = {getattr(node, "module", None) or node.names[0].name for node in _imports(source)}
    assert {name.partition(".")[0] for name in imports} <= {"numpy", "scipy", *sys.stdlib_module_names}
    assert model.program.source[model.program.source.index("def ") :] in source
    exec(source, module)
    for position in np.random.default_rng(0).normal(0, 0.7, (3, module["DIMENSION"])):
        value, gradient = module["log_density_and_gradient"](position)
        expected, slope = model.log_density_and_gradient(position)
        assert value == pytest.approx(expected, 1e-9)
        assert module["log_density"](position) == pytest.approx(expected, 1e-9)
        assert gradient == pytest.approx(slope, 1e-7)
        for parameter, values in model.constrain(position).items():
            assert module["constrain"](position)[parameter] == pytest.approx(values)


def _imports(source):
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]


def test_it_runs_where_mhdsl_cannot_be_imported(tmp_path):
    (tmp_path / "exported.py").write_text(mhdsl.parse("theta ~ Gamma(3, 2)").export(), encoding="utf-8")
    (tmp_path / "mhdsl.py").write_text("raise ImportError")
    script = "import exported, json; print(json.dumps([exported.log_density([u]) for u in (0.5, 800)]))"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    expected = stats.gamma(3, scale=0.5).logpdf(np.exp(0.5)) + 0.5
    assert json.loads(done.stdout) == [pytest.approx(expected), -np.inf]
    assert not done.stderr
