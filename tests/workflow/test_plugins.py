"""Registered mathematics against SciPy, and the example package, built and installed."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import sympy
from scipy import special, stats
from sympy import log

import mhdsl
from mhdsl.workflow import plugins

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
pytestmark = pytest.mark.usefixtures("restored_registries")


def test_a_family_from_its_density_alone():
    assert not plugins.in_use()
    mhdsl.register(
        "Yule", log_density=lambda k, a: log(a * sympy.beta(k, a + 1)), support=(1, sympy.oo), discrete=True,
        arguments={"a": "positive"},
    )  # fmt: skip
    assert plugins.in_use()
    model = mhdsl.parse("data y[N]\na ~ Flat() in (2, 3)\ny ~ Yule(a)", {"y": [1, 7]})
    value, gradient = model.log_density_and_gradient([0])
    assert value == pytest.approx(stats.yulesimon(2.5).logpmf([1, 7]).sum() + np.log(0.25))
    assert gradient == pytest.approx((model.log_density([1e-6]) - model.log_density([-1e-6])) / 2e-6)
    assert "Yule" in str(model.derive())
    ones = int((mhdsl.parse("k ~ Yule(2)").predict(seed=1)["k"] == 1).sum())
    assert stats.binomtest(ones, 1000, 2 / 3).pvalue > 1e-4
    with pytest.raises(mhdsl.ModelError, match="no distribution function"):
        mhdsl.parse("k ~ Yule(2) in (3, 9)")


def test_pieces_a_moving_support_and_truncation():
    mhdsl.register(
        "Tent",
        log_density=lambda x, w: log(sympy.Piecewise((w + x, x < 0), (w - x, True)) / w**2),
        log_cdf=lambda x, w: log(0.5 + x / w - x * abs(x) / (2 * w**2)),
        support=lambda w: (-w, w),
        arguments={"w": "positive"},
    )
    distribution, model = stats.triang(0.5, -2, 4), mhdsl.parse("x ~ Tent(2) in (-1, inf) via identity")
    assert [model.log_density([x]) for x in (-0.5, 1)] == pytest.approx(
        distribution.logpdf([-0.5, 1]) - distribution.logsf(-1)
    )


def test_a_transform_needs_only_its_forward_map():
    mhdsl.register("stretch", forward=lambda t: t - 1 / t, domain="positive")
    model = mhdsl.parse("theta ~ Gamma(3, 2) via stretch")
    assert model.log_density([1.5]) == pytest.approx(stats.gamma(3, scale=0.5).logpdf(2) - np.log(1.25))


@pytest.mark.parametrize(
    ("name", "mathematics", "complaint"),
    [
        ("Normal", {"log_density": lambda x: -x}, "built-in distribution"),
        ("log", {"forward": log}, "built-in transform"),
        ("D", {}, "needs `log_density`"),
        ("D", {"log_density": lambda x: -x, "suport": "unit"}, "did you mean `support`"),
        ("D", {"log_density": lambda x: np.log(x)}, "cannot be evaluated on symbols"),
        ("D", {"log_density": sympy.zeta}, "`zeta`, which cannot be compiled"),
        ("D", {"log_density": lambda x, a: -a * x, "arguments": {"b": "positive"}}, "`b` is not an argument"),
        ("t", {"forward": sympy.exp}, "whole real line"),
        ("t", {"forward": lambda t: -t}, "must increase"),
        ("t", {"forward": log, "inverse": lambda x: sympy.exp(2 * x), "domain": "positive"}, "does not undo"),
    ],
)
def test_mistakes(name, mathematics, complaint):
    with pytest.raises(mhdsl.Error, match=complaint):
        mhdsl.register(name, **mathematics)
    assert not plugins.in_use()


USER = """
import json, sys, mhdsl
mhdsl.parse("x ~ Normal(0, 1)")
assert "mhdsl_extras" not in sys.modules
model = mhdsl.parse("p ~ Kumaraswamy(2, 5)\\ntheta ~ Gamma(3, 2) via squareplus")
fit = model.sample(kernel="cauchy_walk", seed=1, threads=1, progress=False)
print(json.dumps([fit.run.kernel, fit.summary().to_dict()]))
"""


def test_the_example_package(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=EXAMPLE, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    paths = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-c", USER], env=os.environ | {"PYTHONPATH": paths}, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    kernel, rows = json.loads(done.stdout)
    assert kernel == "cauchy_walk"
    for name, mean in {"p": 5 * special.beta(1.5, 5), "theta": 1.5}.items():
        assert abs(rows[name]["mean"] - mean) < 4.5 * rows[name]["mcse"]


def test_an_installed_family_keeps_its_name_when_a_built_in_one_takes_it(monkeypatch):
    def install():
        mhdsl.register("Gompertz", log_density=lambda x, a, b: log(a * b) - a * b * x, support="positive")

    monkeypatch.setattr(plugins, "discover", install)
    assert mhdsl.parse("x ~ Gompertz(2, 3)").log_density([0]) == pytest.approx(
        stats.expon(0, 1 / 6).logpdf(1)
    )
