"""Sample random models whose answers are exact, and count the runs that are `ok` yet wrong.

python benchmarks/exact.py [--seeds 0:100] [--parts curve,hierarchy] [--processes 2] [--all] [--show]

A seed gives one model: up to three independent parts, and often some padding. It is sampled with default
settings. An answer is wrong if it is more than five Monte Carlo errors from the exact one. Calibrated errors
give a root mean square z of 1.
"""

import argparse
import itertools
import multiprocessing
import os
import sys
import time
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import mhdsl
from mhdsl.results.diagnostics import estimate

LARGEST_Z = 5.0
SMALLEST_SHARE = 0.98
SLOW_SECONDS = 10  # a model that takes longer is printed
LARGEST_KURTOSIS = 20  # beyond it, the mean of a few thousand draws is not yet normal


class Part(NamedTuple):
    """Each name ends in `$`, which becomes the part's number."""

    text: str
    data: dict
    exact: dict[str, tuple[float, float]]  # the mean and sd of expressions in NumPy


def pick(rng, *options):
    return options[rng.integers(len(options))]


def chance(p: float) -> tuple[float, float]:
    return p, np.sqrt(max(p * (1 - p), 0))


def moments(weights, means, variances=0.0) -> tuple[float, float]:
    mean = np.sum(weights * means)
    return mean, np.sqrt(np.sum(weights * (variances + (means - mean) ** 2)))


def on_grid(name: str, values, weights) -> dict:
    """The mass in each tail and in one half, and the mean, from the weights of cells around `values`."""
    below, exact = np.cumsum(weights), {}
    for cell in np.minimum(np.searchsorted(below, [0.04, 0.5, 0.96]), len(values) - 2):
        exact[f"{name} < {(values[cell] + values[cell + 1]) / 2}"] = chance(below[cell])
    mean, sd = moments(weights, values)
    if np.sum(weights * (values - mean) ** 4) < LARGEST_KURTOSIS * sd**4:
        exact[name] = mean, sd
    return exact


def midpoints(low: float, high: float, count: int):
    return low + (high - low) * (np.arange(count) + 0.5) / count


def curve(rng) -> Part:
    """One unknown, seen through a function that may fold or repeat, and that an indicator may switch off."""
    s = pick(rng, 1, 3, 10)
    prior, law = pick(
        rng,
        (f"Normal(0, {s})", stats.norm(0, s)),
        (f"Laplace(0, {s})", stats.laplace(0, s)),
        (f"Cauchy(0, {s})", stats.cauchy(0, s)),
        (f"StudentT(3, 0, {s})", stats.t(3, 0, s)),
        (f"Uniform(-{s}, {2 * s})", stats.uniform(-s, 3 * s)),
        (f"Exponential(1 / {s})", stats.expon(0, s)),
        (f"Normal(0, {s}) in (-1, inf)", stats.truncnorm(-1 / s, np.inf, 0, s)),
    )
    link, function = pick(
        rng,
        ("x$ * t$", lambda x, t: x * t),
        ("(x$ - 1)^2 * t$ / 4", lambda x, t: (x - 1) ** 2 * t / 4),
        ("abs(x$ - 0.5) * t$", lambda x, t: abs(x - 0.5) * t),
        ("2 * tanh(x$ - t$)", lambda x, t: 2 * np.tanh(x - t)),
        ("3 * exp(-(x$ - t$)^2)", lambda x, t: 3 * np.exp(-((x - t) ** 2))),
        *([("sin(x$ * t$)", lambda x, t: np.sin(x * t))] if "Uniform" in prior else []),
    )
    e = pick(rng, 0.2, 0.5, 1.5)
    noise, error = pick(
        rng,
        ("Normal(", stats.norm(0, e)),
        ("Laplace(", stats.laplace(0, e)),
        ("Cauchy(", stats.cauchy(0, e)),
        ("StudentT(4, ", stats.t(4, 0, e)),
    )
    switched, rows = rng.random() < 0.35, pick(rng, 1, 3, 8)
    t = rng.uniform(0.5, 3, rows).round(2)
    truth = law.ppf(rng.uniform(0.1, 0.9)) * pick(rng, 1, 1, 3) * (0.1 if switched else 1)
    y = (function(truth, t) + error.rvs(rows, rng)).round(2)
    u = midpoints(*np.arcsinh(np.clip(law.support(), -1e6, 1e6)), 200_000)
    x = np.sinh(u)
    log_prior = special.log_softmax(law.logpdf(x) + np.log(np.cosh(u)))
    on = log_prior + sum(error.logpdf(y[i] - function(x, t[i])) for i in range(rows))
    off = log_prior + (error.logpdf(y).sum() if switched else -np.inf)
    weights = special.softmax([off, on])
    text = f"data t$[N$], y$[N$]\nx$ ~ {prior}\n"
    exact = on_grid("x$", x, weights.sum(0))
    if switched:
        text, link = text + "z$ ~ Bernoulli(0.5)\n", f"z$ * {link}"
        exact["z$"] = chance(weights[1].sum())
    return Part(f"{text}y$ ~ {noise}{link}, {e})", {"t$": t, "y$": y}, exact)


def hierarchy(rng) -> Part:
    """Group effects, whose mean may be far from its prior. Given their sd, all is normal."""
    groups, s, shift = pick(rng, 4, 8, 30, 120), pick(rng, 1, 5), pick(rng, 0, 0, 4, 12, 25)
    se = rng.uniform(0.5, 2, groups).round(2)
    y = rng.normal(shift, np.hypot(pick(rng, 0.1, 1, 4), se)).round(2)
    prior, law, spread, power = pick(
        rng,
        ("HalfCauchy(1)", stats.halfcauchy(), "tau$", 2),
        ("HalfNormal(3)", stats.halfnorm(0, 3), "tau$", 2),
        ("LogNormal(0, 1.5)", stats.lognorm(1.5), "tau$", 2),
        ("Gamma(0.1, 0.1)", stats.gamma(0.1, 0, 10), "variance=tau$", 1),
        ("Gamma(0.01, 0.01)", stats.gamma(0.01, 0, 100), "precision=tau$", -1),
    )
    u = 0.5 * np.sinh(midpoints(-6.7, 4, 8000))
    tau = np.exp(u)
    between = tau**power
    total = between[:, None] + se**2
    precision = 1 / s**2 + (1 / total).sum(1)
    mu = (y / total).sum(1) / precision
    log_likelihood = (precision * mu**2 - np.log(precision) - (np.log(total) + y**2 / total).sum(1)) / 2
    weights = special.softmax(law.logpdf(tau) + u + np.log(np.gradient(u)) + log_likelihood)
    pooled = se[0] ** 2 / total[:, 0]
    exact = on_grid("log(tau$)", u, weights) | {
        "mu$": moments(weights, mu, 1 / precision),
        "a$[..., 0]": moments(weights, y[0] + pooled * (mu - y[0]), between * pooled + pooled**2 / precision),
    }
    effects = pick(
        rng,
        f"a$[1:J$] ~ Normal(mu$, {spread})",
        f"raw$[1:J$] ~ Normal(0, 1)\na$ = mu$ + tau$^({power / 2}) * raw$",
    )
    text = f"data y$[J$], se$[J$]\nmu$ ~ Normal(0, {s})\ntau$ ~ {prior}\n{effects}\ny$ ~ Normal(a$, se$)"
    return Part(text, {"y$": y, "se$": se}, exact)


def selection(rng) -> Part:
    """A regression on correlated columns, each with a spike and a slab. Every subset is enumerated."""
    count, rows, slab, e = pick(rng, 2, 3, 5, 8, 10), 20, pick(rng, 1, 10, 100), pick(rng, 0.1, 1)
    intercept, spike = pick(rng, 0, 0, 30), pick(rng, 0, 0, 0.01)
    design = rng.normal(size=(rows, count)) + pick(rng, 0, 1, 5) * rng.normal(size=(rows, 1))
    design = (design + intercept / 3).round(2)
    y = rng.normal(design @ rng.choice([0, 0, 0.5 * e, e], count), e).round(2)
    states = np.array(list(itertools.product([0, 1], repeat=count)))
    sizes, variances = states.sum(1), np.where(states, slab, spike) ** 2
    weight, log_prior = pick(
        rng, ("= 0.5", 0), ("~ Beta(1, 2)", special.betaln(1 + sizes, 2 + count - sizes))
    )
    covariance = design * variances[:, None] @ design.T + intercept**2 + e**2 * np.eye(rows)
    solved = np.linalg.solve(covariance, np.column_stack((y, design[:, 0])))
    weights = special.softmax(log_prior - (solved[..., 0] @ y + np.linalg.slogdet(covariance)[1]) / 2)
    prior, (pull, overlap) = variances[:, 0], (design[:, 0] @ solved).T
    exact = {"b$[..., 0]": moments(weights, prior * pull, prior - prior**2 * overlap)}
    indicators, mixture = "z$[1:K$] ~ Bernoulli(w$)\n", "b$[1:K$] ~ Mixture([1 - w$, w$], {}, Normal(0, {}))"
    if spike:
        slopes, is_on = pick(
            rng,
            (f"{indicators}b$[1:K$] ~ Normal(0, where(z$ == 1, {slab}, {spike}))", "z$[..., {}]"),
            (mixture.format(f"Normal(0, {spike})", slab), ""),
        )
    else:
        slopes, is_on = pick(
            rng,
            (f"{indicators}raw$[1:K$] ~ Normal(0, {slab})\nb$ = z$ * raw$", "z$[..., {}]"),
            (mixture.format("PointMass(0)", slab), "b$[..., {}] != 0"),
        )
    exact |= {is_on.format(k): chance(weights @ states[:, k]) for k in range(min(count, 4)) if is_on}
    level = f"a$ ~ Normal(0, {intercept})" if intercept else "a$ = 0"
    text = f"data X$[N$, K$], y$[N$]\nw$ {weight}\n{level}\n{slopes}\ny$ ~ Normal(a$ + X$ @ b$, {e})"
    return Part(text, {"X$": design, "y$": y}, exact)


def boundary(rng) -> Part:
    """An sd of group effects, or some extra rates, that may be exactly 0."""
    size, s = pick(rng, 3, 8, 25), pick(rng, 0.5, 3, 30)
    u = midpoints(-12, np.log(30 * s), 4000)
    x = np.exp(u)
    slab, law = pick(
        rng, (f"HalfNormal({s})", stats.halfnorm(0, s)), (f"Gamma(2, 1 / {s})", stats.gamma(2, 0, s))
    )
    prior, cells = f"Mixture([1 - w$, w$], PointMass(0), {slab})", special.softmax(law.logpdf(x) + u)
    if rng.random() < 0.5:
        y = rng.normal(0, pick(rng, 1, 1.3, 2), size).round(2)
        tau = np.append(0, x)
        log_likelihood = stats.norm.logpdf(y[:, None], 0, np.hypot(1, tau)).sum(0)
        weights = special.softmax(np.log(np.append(1, cells)) + log_likelihood)
        kept = tau**2 / (1 + tau**2)
        exact = {"tau$ == 0": chance(weights[0]), "a$[..., 0]": moments(weights, kept * y[0], kept)}
        text = f"w$ = 0.5\ntau$ ~ {prior}\na$[1:J$] ~ Normal(0, tau$)\ny$ ~ Normal(a$, 1)"
    else:
        base, w = pick(rng, 0.5, 4), midpoints(0, 1, 1000)
        y = rng.poisson(base + rng.choice([0, 0, 5], size))
        on = w * (stats.poisson.pmf(y[:, None], base + x) @ cells)[:, None]
        either = on + (1 - w) * stats.poisson.pmf(y[:, None], base)
        weights = special.softmax(np.log(either).sum(0))
        exact = on_grid("w$", w, weights) | {"r$[..., 0] > 0": chance(weights @ (on / either)[0])}
        text = f"w$ ~ Beta(1, 1)\nr$[1:J$] ~ {prior}\ny$ ~ Poisson({base} + r$)"
    return Part(f"data y$[J$]\n{text}", {"y$": y}, exact)


def markov(rng) -> Part:
    """Two hidden states, with the second's level and the chance of changing unknown."""
    length, gap, s = pick(rng, 15, 80), pick(rng, 0.5, 2, 6), pick(rng, 3, 20)
    states = np.cumsum(rng.random(length) < pick(rng, 0.05, 0.3)) % 2
    y = rng.normal(gap * states, 1).round(2)
    u, v = midpoints(-1, 1, 600) * np.arcsinh(6 * s), midpoints(-12, 9, 150)
    m, p = np.sinh(u)[:, None], special.expit(v)
    log_weights, second = stats.norm.logpdf(m, 0, s) + np.log(np.hypot(1, m) * p * (1 - p)), 0.5
    for value in y:
        joint = second * np.exp(-((value - m) ** 2) / 2)
        total = joint + (1 - second) * np.exp(-(value**2) / 2)
        log_weights, last = log_weights + np.log(total), joint / total
        second = last * (1 - p) + (1 - last) * p
    weights = special.softmax(log_weights)
    text = (
        f"data y$[T$]\nm$ ~ Normal(0, {s})\np$ ~ Beta(1, 1)\nz$[1] ~ Bernoulli(0.5)\n"
        "z$[t] ~ Bernoulli(where(z$[t - 1] == 1, 1 - p$, p$)) for t in 2:T$\ny$ ~ Normal(m$ * z$, 1)"
    )
    exact = on_grid("m$", m[:, 0], weights.sum(1)) | on_grid("log(p$)", np.log(p), weights.sum(0))
    return Part(text, {"y$": y}, exact | {"z$[..., -1]": chance(np.sum(weights * last))})


def occupancy(rng) -> Part:
    """Two layers of indicators: a species is present, and then occupies a site."""
    species, sites, visits = pick(rng, 4, 20), pick(rng, 3, 10), 3
    is_there = (rng.random((species, 1)) < 0.7) & (rng.random((species, sites)) < 0.5)
    seen = rng.binomial(visits, 0.4 * is_there)
    omega = midpoints(0, 1, 400)
    psi, log_weights = omega[:, None], 0.0
    for counts in seen:
        if_present = (psi * stats.binom.pmf(counts, visits, 0.4) + (1 - psi) * (counts == 0)).prod(1)
        log_weights += np.log(np.outer(omega, if_present) + (1 - psi) * (not counts.any()))
    weights = special.softmax(log_weights)
    text = (
        "data y$[S$, J$]\nomega$ ~ Beta(1, 1)\npsi$ ~ Beta(1, 1)\nw$[1:S$] ~ Bernoulli(omega$)\n"
        f"z$[i, j] ~ Bernoulli(w$[i] * psi$) for i in 1:S$, j in 1:J$\ny$ ~ Binomial({visits}, 0.4 * z$)"
    )
    exact = on_grid("omega$", omega, weights.sum(1)) | on_grid("psi$", omega, weights.sum(0))
    return Part(text, {"y$": seen}, exact)


def conflict(rng) -> Part:
    """Effects with heavy-tailed priors and errors, whose data may be far out: each can have two modes."""
    size, df, e = pick(rng, 1, 4, 20), pick(rng, 1, 4), pick(rng, 0.3, 1)
    y = (rng.choice([0, 0, 4, 15], size) + rng.normal(size=size)).round(2)
    x, s, log_weights, spread = np.sinh(midpoints(-8, 8, 6000)), np.ones(1), 0.0, "= 1"
    if rng.random() < 0.5:
        u = midpoints(-4, 4, 120)
        s, log_weights, spread = np.exp(u), -2 * u**2, "~ LogNormal(0, 0.5)"
    priors, errors = stats.t.pdf(x, df, 0, s[:, None]) * np.hypot(1, x), stats.t.pdf(y[:, None], df, x, e)
    marginals = priors @ errors.T
    weights = special.softmax(log_weights + np.log(marginals).sum(1))
    exact = on_grid("x$[..., 0]", x, (weights / marginals[:, 0]) @ priors * errors[0])
    text = f"data y$[J$]\ns$ {spread}\nx$[1:J$] ~ StudentT({df}, 0, s$)\ny$ ~ StudentT({df}, x$, {e})"
    return Part(text, {"y$": y}, exact)


def batch(rng) -> Part:
    """One indicator sets the sd of a whole vector's prior, or of its noise."""
    size, narrow, wide, other = pick(rng, 2, 5, 12), pick(rng, 0.01, 0.1), pick(rng, 1, 5), pick(rng, 2, 10)
    y = rng.normal(0, other, size).round(2)
    weights = special.softmax([stats.norm.logpdf(y, 0, np.hypot(s, other)).sum() for s in (narrow, wide)])
    prior, noise = rng.permutation([f"where(z$ == 1, {wide}, {narrow})", str(other)])
    text = f"data y$[K$]\nz$ ~ Bernoulli(0.5)\nm$[1:K$] ~ Normal(0, {prior})\ny$ ~ Normal(m$, {noise})"
    return Part(text, {"y$": y}, {"z$": chance(weights[1])})


def mixture(rng) -> Part:
    """Two ordered locations, or one beside a broad background, which gives a mode at each cluster."""
    rows, w, gap = pick(rng, 6, 20), pick(rng, 0.3, 0.45), pick(rng, 1, 3, 6)
    y = rng.normal(gap * ((rng.random(rows) < w) - 0.5), 1).round(2)
    m = midpoints(-20, 20, 800)
    near = stats.norm.logpdf(y[:, None], m)
    if rng.random() < 0.5:
        prior, means, sds = "m$[1:2] ~ Normal(0, 4) ordered", "m$", "[1, 1]"
        log_weights = np.add.outer(-(m**2) / 32, -(m**2) / 32) + np.log(np.sign(m - m[:, None]) + 1)
        others = near
    else:
        prior, means, sds = "m$[1:1] ~ Normal(0, 4)", "[m$[1], 0]", "[1, 5]"
        log_weights, others = -(m[:, None] ** 2) / 32, stats.norm.logpdf(y[:, None], 0, 5)
    for first, second in zip(near, others, strict=True):
        log_weights += np.logaddexp.outer(np.log(w) + first, np.log(1 - w) + second)
    likelihood = pick(
        rng,
        f"y$ ~ Mixture([{w}, 1 - {w}], Normal(c$[1], s$[1]), Normal(c$[2], s$[2]))",
        f"z$[1:N$] ~ Categorical([{w}, 1 - {w}])\ny$ ~ Normal(c$[z$], s$[z$])",
    )
    exact = on_grid("m$[..., 0]", m, special.softmax(log_weights).sum(1))
    return Part(f"data y$[N$]\n{prior}\nc$ = {means}\ns$ = {sds}\n{likelihood}", {"y$": y}, exact)


def constrained(rng) -> Part:
    size, s, edge = pick(rng, 3, 6, 20), pick(rng, 0.1, 0.5, 2), pick(rng, 0.5, 1.5, 2.5)
    counts = rng.poisson(pick(rng, 0.5, 30), size) + np.eye(size, dtype=int)[-1]
    share = stats.beta(s + counts[0], s * (size - 1) + counts[1:].sum())
    above, below = stats.norm.sf(edge - 0.3), stats.norm.cdf(-edge - 0.3)
    return pick(
        rng,
        Part(
            f"data n$[K$]\np$[1:K$] ~ Dirichlet({s})\nn$ ~ Multinomial({counts.sum()}, p$)",
            {"n$": counts},
            {f"p$[..., 0] < {share.ppf(level)}": chance(level) for level in (0.04, 0.5, 0.96)},
        ),
        Part(
            f"x$[1:{size}] ~ Cauchy(0, {s}) ordered",
            {},
            {
                f"x$[..., -1] < {stats.cauchy.ppf(p ** (1 / size), 0, s)}": chance(p)
                for p in (0.04, 0.5, 0.96)
            },
        ),
        Part(
            f"x$[1:{size}] ~ Normal(0.3, 1)\nfactor where(abs(x$[1]) > {edge}, 0, -inf)",
            {},
            {"x$[..., 0] > 0": chance(above / (above + below)), "x$[..., 1]": (0.3, 1)},
        ),
    )


def abundance(rng) -> Part:
    """An N-mixture: the counts fix the product of abundance and detection, and hardly either one."""
    sites, visits, most = pick(rng, 5, 20), pick(rng, 2, 3), 400
    y = rng.binomial(rng.poisson(pick(rng, 4, 15), (sites, 1)), pick(rng, 0.2, 0.5), (sites, visits))
    log_rate, p, n = midpoints(-2, np.log(250), 500), midpoints(0, 1, 500), np.arange(most)[:, None]
    rate = np.exp(log_rate)
    log_weights = (stats.gamma.logpdf(rate, 2, 0, 10) + log_rate)[:, None] + stats.beta.logpdf(p, 2, 2)
    present = stats.poisson.pmf(n, rate).T
    for counts in y:
        ways = np.log(special.comb(n, counts).prod(1, keepdims=True))
        seen = ways + counts.sum() * special.logit(p) + visits * n * np.log1p(-p)
        log_weights += np.log(present @ np.exp(seen))
    weights = special.softmax(log_weights)
    text = (
        "data y$[S$, V$]\nrate$ ~ Gamma(2, 0.1)\np$ ~ Beta(2, 2)\nn$[1:S$] ~ Poisson(rate$)\n"
        "y$[i, j] ~ Binomial(n$[i], p$) for i in 1:S$, j in 1:V$"
    )
    exact = on_grid("log(rate$)", log_rate, weights.sum(1)) | on_grid("p$", p, weights.sum(0))
    return Part(text, {"y$": y}, exact)


def product(rng) -> Part:
    """Two factors of which only the product is seen: a curved ridge, with a mirror image."""
    centre, e, y = pick(rng, 0, 0.3, 1), pick(rng, 0.1, 0.5), round(rng.uniform(0, 4), 2)
    a = midpoints(-10, 10, 20_000)
    weights = special.softmax(stats.norm.logpdf(a, centre) + stats.norm.logpdf(y, a * centre, np.hypot(a, e)))
    text = f"data y$\na$ ~ Normal({centre}, 1)\nb$ ~ Normal({centre}, 1)\ny$ ~ Normal(a$ * b$, {e})"
    return Part(text, {"y$": y}, on_grid("a$", a, weights))


def change_point(rng) -> Part:
    """Counts whose rate changes once. The rates are conjugate, and the time is enumerated."""
    rows = pick(rng, 12, 60)
    y = rng.poisson(np.repeat(rng.gamma(4, 1, 3), rows // 3))
    k, before = np.arange(1, rows), np.cumsum(y)[:-1]
    shapes, rates = 1 + np.array([before, y.sum() - before]), 0.2 + np.array([k, rows - k])
    weights = special.softmax((special.gammaln(shapes) - shapes * np.log(rates)).sum(0))
    text = (
        "data y$[N$]\nk$ ~ DiscreteUniform(1, N$ - 1)\nr$[1:2] ~ Gamma(1, 0.2)\n"
        "y$[i] ~ Poisson(where(i <= k$, r$[1], r$[2])) for i in 1:N$"
    )
    early = moments(weights, shapes[0] / rates[0], shapes[0] / rates[0] ** 2)
    return Part(text, {"y$": y}, on_grid("k$", k, weights) | {"r$[..., 0]": early})


def padding(rng) -> Part:
    prior, law = pick(
        rng,
        ("Normal(0, 1)", stats.norm()),
        ("Laplace(0, 0.3)", stats.laplace(0, 0.3)),
        ("StudentT(3, 0, 1)", stats.t(3)),
        ("Gamma(2, 1)", stats.gamma(2)),
        ("Poisson(3)", stats.poisson(3)),
    )
    edge = law.ppf(0.7)
    text = f"pad$[1:{pick(rng, 2, 20, 110)}] ~ {prior}"
    return Part(text, {}, {f"pad$[..., 0] <= {edge}": chance(law.cdf(edge))})


KINDS = (
    *(curve, hierarchy, selection, boundary, batch, mixture, markov, occupancy),
    *(conflict, constrained, abundance, product, change_point),
)
PARTS = {kind.__name__: kind for kind in (*KINDS, padding)}


def compose(seed: int, kinds=(*KINDS, curve, curve, hierarchy, selection)) -> tuple[str, dict, dict]:
    """A model, its data, and for each expression the kind of its part, its mean and its sd."""
    rng = np.random.default_rng(seed)
    chosen = [pick(rng, *kinds) for _ in range(pick(rng, 1, 1, 2, 3))] + pick(rng, [], [padding])
    texts, data, exact = [], {}, {}
    for number, kind in enumerate(chosen, 1):
        with np.errstate(divide="ignore", over="ignore"):
            part = kind(rng)
        texts.append(part.text.replace("$", str(number)))
        data |= {name.replace("$", str(number)): value for name, value in part.data.items()}
        exact |= {text.replace("$", str(number)): (kind.__name__, *part.exact[text]) for text in part.exact}
    return "\n\n".join(texts), data, exact


def z_scores(fit, exact: dict) -> dict[str, float]:
    """Errors over Monte Carlo errors. An event that no draw shows is judged as for independent draws."""
    scores = {}
    for text, (_, mean, sd) in exact.items():
        code = compile(text, "<exact>", "eval")
        draws = eval(code, {name: np.log if name == "log" else fit[name] for name in code.co_names})
        found = estimate(np.asarray(draws, float))
        error = np.fmax(found.mcse[0], max(sd, 1e-6) / np.sqrt(np.fmin(found.ess_bulk[0], draws.size)))
        scores[text] = float((found.mean[0] - mean) / error)
    return scores


class Outcome(NamedTuple):
    seed: int
    kinds: dict[str, str]  # of the part of each expression
    scores: dict[str, float]
    problems: list[str]
    seconds: float  # of CPU, without the exact answers

    @property
    def off(self) -> dict[str, float]:
        return {expression: round(z, 1) for expression, z in self.scores.items() if not abs(z) <= LARGEST_Z}

    def __str__(self) -> str:
        verdict = f"OK AND WRONG: {self.off}" if self.off else "ok"
        verdict = f"not ok: {self.problems[0]}" if self.problems else verdict
        return (
            f"{self.seed} ({', '.join(dict.fromkeys(self.kinds.values()))}; {self.seconds:.1f} s) {verdict}"
        )


def run(seed: int, parts: str | None = None, show: bool = False) -> Outcome:
    text, data, exact = compose(seed, [PARTS[name] for name in parts.split(",")]) if parts else compose(seed)
    if show:
        print(text, {name: np.asarray(value).tolist() for name, value in data.items()}, sep="\n", flush=True)
    began, scores = time.process_time(), {}
    try:
        fit = mhdsl.parse(text, data).sample(seed=seed, threads=1, progress=False)
        problems, scores = fit.problems, z_scores(fit, exact)
    except Exception as error:  # one fault should not end the search for others
        problems = [f"{type(error).__name__}: {error}"]
    if show:
        print(*(f"  {expression}: z = {z:.1f}" for expression, z in scores.items()), sep="\n", flush=True)
    kinds = {expression: kind for expression, (kind, *_) in exact.items()}
    return Outcome(seed, kinds, scores, problems, time.process_time() - began)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", default="0:100", help="FIRST:END, without END")
    parser.add_argument("--parts", help=f"only these, of {', '.join(PARTS)}")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="by default, one for each core")
    parser.add_argument(
        "--all", action="store_true", help="print a line for every model, not only for faults"
    )
    parser.add_argument("--show", action="store_true", help="print each model, its data and every z")
    args = parser.parse_args()
    seeds, outcomes = range(*map(int, args.seeds.split(":"))), []
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ[name] = "1"
    with multiprocessing.get_context("spawn").Pool(1 if args.show else args.processes) as pool:
        for outcome in pool.imap_unordered(partial(run, parts=args.parts, show=args.show), seeds):
            outcomes.append(outcome)
            if args.all or args.show or outcome.problems or outcome.off or outcome.seconds > SLOW_SECONDS:
                print(outcome, flush=True)
    ok = [outcome for outcome in outcomes if not outcome.problems]
    wrong, by_kind = sorted(outcome.seed for outcome in ok if outcome.off), defaultdict(list)
    for outcome in ok:
        for expression, z in outcome.scores.items():
            by_kind[outcome.kinds[expression]].append(z)
            by_kind["all"].append(z)
    share, seconds = len(ok) / len(seeds), np.mean([outcome.seconds for outcome in outcomes])
    print(f"\n`ok`: {len(ok)} of {len(seeds)} ({share:.1%}). `ok` and wrong: {len(wrong)}", *wrong)
    print(f"CPU seconds for a model: {seconds:.2f}")
    for kind, scores in sorted(by_kind.items()):
        print(
            f"Root mean square z of {kind}: {np.sqrt(np.mean(np.square(scores))):.2f} ({len(scores)} answers)"
        )
    return int(bool(wrong) or share < SMALLEST_SHARE)


if __name__ == "__main__":
    sys.exit(main())
