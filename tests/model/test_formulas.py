"""The manual's translations of brms and lme4 formulas mean what the formulas do."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import special, stats

import mhdsl

PAGE = (Path(__file__).parents[2] / "docs" / "coming-from.md").read_text(encoding="utf-8")
MODELS = {formula: text for text, formula in re.findall(r"```mh\n(# (.*?)\n.*?)```", PAGE, re.S)}
FIRST = MODELS["y ~ x + (1 | g)"]


def rows_under(heading):
    """The cells of the table whose first heading is given."""
    lines = PAGE.partition(f"| {heading} |")[2].partition("\n\n")[0].splitlines()[2:]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def simulate(formula):
    generator = np.random.default_rng(1)
    g, h = generator.integers(30, size=900), generator.integers(15, size=900)
    x, arm = generator.normal(1, 1, 900), generator.integers(3, size=900)
    u, v, w = generator.normal(size=(3, 30))
    effects = {
        "y ~ arm * x": arm * (0.5 - 0.3 * x),
        "y ~ x + (1 | g)": u[g],
        "y ~ x + (1 + x | g)": u[g] + (0.3 * u[g] + 0.4 * v[g]) * x,
        "y ~ x + (x || g)": u[g] + 0.5 * v[g] * x,
        "y ~ x + (1 | g) + (1 | h)": u[g] + 0.5 * w[h],
        "y ~ x + (1 | g / h)": u[g] + generator.normal(0, 0.7, (30, 15))[g, h],
    }
    y = generator.normal(1 + 0.5 * x + effects[formula], 0.5)
    return pd.DataFrame({"y": y, "x": x, "g": g, "h": h, "arm": np.array(["placebo", "low", "high"])[arm]})


# Our names for R's fixed effects, and for its sds and correlations, in R's order.
COUNTERPARTS = {
    "y ~ arm * x": (["a", "shift[2]", "shift[3]", "b", "tilt[2]", "tilt[3]"], ["sigma"]),
    "y ~ x + (1 | g)": (["a", "b"], ["tau", "sigma"]),
    "y ~ x + (1 + x | g)": (["a", "b"], ["tau[1]", "tau[2]", "R[1, 2]", "sigma"]),
    "y ~ x + (x || g)": (["a", "b"], ["tau[1]", "tau[2]", "sigma"]),
    "y ~ x + (1 | g) + (1 | h)": (["a", "b"], ["tau[1]", "tau[2]", "sigma"]),
    "y ~ x + (1 | g / h)": (["a", "b"], ["tau[2]", "tau[1]", "sigma"]),
}
SCRIPT = """
library(lme4)
for (formula in readLines("stdin")) {
  rows <- read.csv(paste0(n <- n + 1, ".csv"))
  rows$arm <- factor(rows$arm, c("placebo", "low", "high"))
  mixed <- grepl("|", formula, fixed = TRUE)
  fit <- if (mixed) lmer(formula, rows) else lm(formula, rows)
  cat(coef(summary(fit))[, 1:2], if (mixed) as.data.frame(VarCorr(fit))$sdcor else sigma(fit), "\\n")
}
"""


@pytest.fixture(scope="module")
def lme4(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lme4")
    for number, formula in enumerate(COUNTERPARTS, 1):
        simulate(formula).to_csv(folder / f"{number}.csv")
    command, formulas = ["Rscript", "-e", "n <- 0", "-e", SCRIPT], "\n".join(COUNTERPARTS) + "\n"
    done = shutil.which("Rscript") and subprocess.run(
        command, input=formulas, cwd=folder, capture_output=True, text=True, check=False
    )
    if not done or "there is no package" in done.stderr:
        pytest.skip("needs R, with lme4")
    return dict(zip(COUNTERPARTS, done.stdout.splitlines(), strict=True))


@pytest.mark.parametrize("formula", COUNTERPARTS)
def test_estimates_agree_with_lme4(formula, lme4):
    """Priors, and the doubt about the sds that REML leaves out, are worth a fraction of a posterior sd."""
    fixed, spreads = COUNTERPARTS[formula]
    theirs = np.array(lme4[formula].split(), float)
    estimates, errors, sds = np.split(theirs, [len(fixed), 2 * len(fixed)])
    fit = mhdsl.parse(MODELS[formula], simulate(formula)).sample(seed=1)
    assert fit.ok
    for name, estimate in zip(fixed + spreads, [*estimates, *sds], strict=True):
        assert np.median(fit[name]) == pytest.approx(estimate, abs=fit[name].std() / 2), name
    assert [fit[name].std() for name in fixed] == pytest.approx(errors, rel=0.15)


# Each response and its log likelihood as brms defines it, at these values.
MU = 0.3
KNOWN = """
sigma = 1.5\nnu = 4\nshape = 2.5\nphi = 3\nzi = 0.2\nhu = 0.2\ncuts = [-1, 1]\nc = [0.1, 0.2]
n = 5\nw = 3\ns = 2\nx = 2\ncensored = 1
"""
MEAN, P, NORMAL = np.exp(MU), special.expit(MU), stats.norm(MU, 1.5)
LIKELIHOODS = {
    "student()": (2, stats.t.logpdf(2, 4, MU, 1.5)),
    "lognormal()": (2, stats.lognorm.logpdf(2, 1.5, scale=MEAN)),
    "bernoulli()": (1, np.log(P)),
    'bernoulli("probit")': (1, stats.norm.logcdf(MU)),
    'bernoulli("cloglog")': (1, stats.gumbel_l.logcdf(MU)),
    "poisson()": (2, stats.poisson.logpmf(2, MEAN)),
    "negbinomial()": (2, stats.nbinom.logpmf(2, 2.5, 2.5 / (2.5 + MEAN))),
    'Gamma("log")': (2, stats.gamma.logpdf(2, 2.5, scale=MEAN / 2.5)),
    "exponential()": (2, stats.expon.logpdf(2, scale=MEAN)),
    "weibull()": (2, stats.weibull_min.logpdf(2, 2.5, scale=MEAN / stats.weibull_min.mean(2.5))),
    "Beta()": (0.4, stats.beta.logpdf(0.4, 3 * P, 3 * (1 - P))),
    "cumulative()": (1, stats.logistic.logcdf(-1 - MU)),
    'cumulative("probit")': (1, stats.norm.logcdf(-1 - MU)),
    "zero_inflated_poisson()": (0, np.log(0.2 + 0.8 * np.exp(-MEAN))),
    "hurdle_poisson()": (2, np.log(0.8 * stats.poisson.pmf(2, MEAN) / stats.poisson.sf(0, MEAN))),
    "hurdle_lognormal()": (2, np.log(0.8) + stats.lognorm.logpdf(2, 1.5, scale=MEAN)),
    r"y \| trials(n)": (2, stats.binom.logpmf(2, 5, P)),
    r"y \| weights(w)": (2, 3 * NORMAL.logpdf(2)),
    "weights = w": (2, stats.norm.logpdf(2, MU, 1.5 / 3**0.5)),
    r"y \| se(s)": (2, stats.norm.logpdf(2, MU, 2)),
    r"y \| se(s, sigma = TRUE)": (2, stats.norm.logpdf(2, MU, 2.5)),
    r"y \| cens(censored)": (2, NORMAL.logsf(2)),
    r"y \| trunc(lb = 0, ub = 10)": (2, NORMAL.logpdf(2) - np.log(NORMAL.cdf(10) - NORMAL.cdf(0))),
    "sigma ~ x": (2, stats.norm.logpdf(2, MU, np.exp(0.5))),
}


@pytest.mark.parametrize(("name", "line"), rows_under("Family") + rows_under("Left side, or second formula"))
def test_likelihood(name, line):
    y, expected = LIKELIHOODS[name.split("`")[1]]
    model = mhdsl.parse(f"data y\nmu ~ Flat()\n{KNOWN}\n{line.strip('`')}", {"y": y})
    assert model.log_density(np.array([MU])) == pytest.approx(expected)


@pytest.mark.parametrize(("name", "prior", "term"), rows_under("Term"))
def test_term(name, prior, term):
    text = FIRST.replace("+ u[g]", f"+ u[g] + {term.strip('`')}")
    data = dict.fromkeys("yxzn", (1, 2, 4)) | dict.fromkeys("gh", ("p", "q", "p")) | {"X": np.eye(3)}
    model = mhdsl.parse(f"data z[N], n[N], h[N] in K, X[N, P]\n{prior.strip('`')}\n{text}", data)
    assert "ready to sample" in model.check()


def test_what_follows_a_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = simulate("y ~ x + (1 | g)").query("g < 4")
    fit, other = (mhdsl.parse(text, data).sample(seed=1) for text in (FIRST, MODELS["y ~ arm * x"]))
    names = {"mhdsl": mhdsl, "fit": fit, "other": other, "rows": {"x": [0, 1], "g": [0, 99]}}
    for _, ours in rows_under("In R"):
        calls = re.findall(r"`(.*?)`", ours)
        assert calls
        for call in calls:
            eval(call, names)
    pyplot.close("all")
