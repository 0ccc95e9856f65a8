"""Variable elimination against brute-force enumeration, on random models of dependent discrete unknowns."""

import itertools
import math
import os
import random

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import mhdsl
from mhdsl.workflow.draws import Draws

SEEDS = range(*map(int, os.environ.get("RANDOM_MODELS", "0:16").split(":")))
SIZES = {"i": 2, "j": 3, "r": 4}
GROUPS = [2, 1, 2, 2]  # the i of each r
PLATES = [(), (), ("i",), ("i",), ("j",), ("i", "j"), ("r",)]
MOST_CONFIGURATIONS, DRAWS, THETA = 40_000, 3000, 0.4


def element(name, own, plate):
    """How a statement over `plate` reads an array over `own`, if it can."""
    indices = ["g[r]" if index == "i" and "r" in plate else index for index in own]
    if all(index in (*plate, "g[r]") for index in indices):
        return f"{name}[{', '.join(indices)}]" if own else name
    return None


def random_statements(seed):
    """Each is (name, plate, first value of the last index, family, argument), in text that is also Python."""
    rng, plates, statements, configurations = random.Random(seed), {}, [], 1

    def probability(plate, *extra):
        reads = [element(name, own, plate) for name, own in plates.items()]
        singly = [f"{name}[{rng.randint(1, 2)}]" for name, own in plates.items() if len(own) == 1]
        reads = [read for read in reads if read and rng.random() < 0.7]
        reads += [read for read in singly if rng.random() < 0.08]
        line = " + ".join(f"{rng.uniform(-2, 2):.2f} * {read}" for read in ["theta", *reads, *extra])
        gate = (
            f"({rng.choice(reads)} > 0) * " if reads and rng.random() < 0.4 else ""
        )  # some states are impossible
        return f"{gate}inv_logit({line})"

    for name in "abcd"[: rng.randint(2, 4)]:
        plate, family = rng.choice(PLATES), rng.choice(["Bernoulli", "Bernoulli", "Binomial"])
        size = (2 if family == "Bernoulli" else 3) ** math.prod(SIZES[index] for index in plate)
        if configurations * size > MOST_CONFIGURATIONS:
            continue
        configurations *= size
        if plate and rng.random() < 0.4:
            before = f"{name}[{', '.join(plate)} - 1]"
            statements.append((name, plate, "first", family, probability(plate)))
            reach = plate if rng.random() < 0.3 else plate[:-1]
            statements.append((name, plate, "later", family, probability(reach, before)))
        else:
            statements.append((name, plate, "all", family, probability(plate)))
        plates[name] = plate
    for name in "yv":
        plate = rng.choice(list(plates.values()))
        statements.append((name, plate, "all", "Binomial", probability(plate)))
    return statements


def ranges(plate, part):
    ends = [(1, SIZES[index]) for index in plate]
    if part != "all":
        ends[-1] = (1, 1) if part == "first" else (2, ends[-1][1])
    return ends


def text_of(statements):
    observed = (element(name, plate, plate) for name, plate, *_ in statements[-2:])
    lines = [f"data g[r] in i, {', '.join(observed)}", "theta ~ Normal(0, 1)"]
    for index, size in SIZES.items():
        lines[0] = lines[0].replace(f"{index}]", f"{size}]").replace(f"[{index},", f"[{size},")
    lines[0] = lines[0].replace("in i", "in 2")
    for name, plate, part, family, p in statements:
        loops = ", ".join(f"{k} in {a}:{b}" for k, (a, b) in zip(plate, ranges(plate, part), strict=True))
        trials = "2, " if family == "Binomial" else ""
        lines.append(f"{element(name, plate, plate)} ~ {family}({trials}{p})" + (loops and f" for {loops}"))
    return "\n".join(lines)


class FromOne:
    def __init__(self, values):
        self.values = np.asarray(values)

    def __getitem__(self, at):
        return self.values[(..., *(np.atleast_1d(at) - 1))]


class Enumeration:
    """Every configuration of the unknowns, along a first axis."""

    def __init__(self, statements):
        self.statements, self.values = statements, {}
        kinds = {name: (plate, family) for name, plate, _, family, _ in statements[:-2]}
        shapes = {name: [SIZES[index] for index in plate] for name, (plate, _) in kinds.items()}
        options = [
            np.reshape(
                list(np.ndindex(*[2 + (kinds[name][1] == "Binomial")] * math.prod(shape))), (-1, *shape)
            )
            for name, shape in shapes.items()
        ]
        chosen = np.indices(list(map(len, options))).reshape(len(options), -1)
        self.values = {name: every[at] for name, every, at in zip(shapes, options, chosen, strict=True)}
        self.count = chosen.shape[1]

    def rows(self, statements, theta):
        """The name, the place, the number of trials and their probability."""
        known = {name: FromOne(v) if v.ndim > 1 else v for name, v in self.values.items()}
        known |= {"g": FromOne(GROUPS), "theta": theta, "inv_logit": special.expit}
        for name, plate, part, family, p in statements:
            for at in itertools.product(*(range(a, b + 1) for a, b in ranges(plate, part))):
                chance = np.broadcast_to(eval(p, known | dict(zip(plate, at, strict=True))), self.count)
                yield name, tuple(k - 1 for k in at), 1 + (family == "Binomial"), chance

    def masses(self, data, theta=THETA):
        values = self.values | data
        rows = self.rows([s for s in self.statements if s[0] in values], theta)
        return {(name, at): stats.binom.pmf(values[name][(..., *at)], n, p) for name, at, n, p in rows}

    def simulate(self, generator):
        truth = generator.choice(self.count, p=math.prod(self.masses({}).values()))
        data = {name: np.zeros([SIZES[k] for k in plate]) for name, plate, *_ in self.statements[-2:]}
        for name, at, trials, chance in self.rows(self.statements[-2:], THETA):
            data[name][at] = generator.binomial(trials, chance[truth])
        return truth, data


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model_against_enumeration(seed):
    statements, generator = random_statements(seed), np.random.default_rng(seed)
    every = Enumeration(statements)
    truth, data = every.simulate(generator)
    model = mhdsl.parse(text_of(statements), data | {"g": GROUPS})
    joint = model.joint
    assert joint.summed

    # Those that are still sampled are held at their true values.
    held = {
        b.site.variable.name: every.values[b.site.variable.name][truth] for b in joint.blocks if b.integer
    }

    def matching(name, value):
        return (every.values[name] == value).reshape(every.count, -1).all(1)

    agrees = math.prod((matching(*item) for item in held.items()), start=np.ones(every.count))

    def log_density(theta):
        return np.log(agrees @ math.prod(every.masses(data, theta).values())) + stats.norm.logpdf(theta)

    density, gradient = model.log_density_and_gradient(model.unconstrain(held | {"theta": THETA}))
    assert density == pytest.approx(log_density(THETA))
    assert gradient[0] == pytest.approx((log_density(THETA + 1e-5) - log_density(THETA - 1e-5)) / 2e-5, 1e-5)

    given = {name: np.repeat([value], DRAWS, 0) for name, value in (held | {"theta": THETA}).items()}
    draws, masses = Draws(model, given, (DRAWS,), seed), every.masses(data)
    weights = agrees * math.prod(masses.values())
    drawn = draws.values(*(summed.variable.name for summed in joint.summed))
    assert_drawn_from(drawn, every.values, weights / weights.sum())

    for name in "yv":
        own = [key for key in masses if key[0] == name]
        others = [agrees @ math.prod(mass for key, mass in masses.items() if key != left) for left in own]
        found = draws.log_likelihood(name)
        assert found[1] == pytest.approx(np.log(weights.sum() / others), abs=1e-9)


def assert_drawn_from(drawn, values, probabilities):
    """No draw is impossible, and each pair of elements is in each pair of states as often as it should be."""
    sample, every = (
        np.hstack([v[name].reshape(len(v[name]), -1) for name in drawn]) for v in (drawn, values)
    )
    assert set(map(tuple, sample)) <= set(map(tuple, every[probabilities > 0]))
    sample, every = (np.hstack([table == k for k in range(3)]).astype(float) for table in (sample, every))
    law = stats.binom(DRAWS, np.clip(every.T @ (every * probabilities[:, None]), 0, 1))
    counts = sample.T @ sample
    assert np.minimum(law.cdf(counts), law.sf(counts - 1)).min() > 1e-8


SUMMED = {
    "nested plates": (
        "w[1:N] ~ Bernoulli(p)\nz[i, j] ~ Bernoulli(w[i] * p) for i in 1:N, j in 1:N\ny ~ Normal(z[:, 1], 1)",
        "wz",
    ),
    "a class above a chain": (
        "c[1:N] ~ Bernoulli(p)\nz[1:N, 1] ~ Bernoulli(p)\n"
        "z[i, t] ~ Bernoulli(p * c[i] * z[i, t - 1]) for i in 1:N, t in 2:N\ny ~ Normal(z[:, N], 1)",
        "cz",
    ),
    "outliers along a chain": (
        "z[1] ~ Bernoulli(p)\nz[t] ~ Bernoulli(p * z[t - 1]) for t in 2:N\no[1:N] ~ Bernoulli(p)\n"
        "y ~ Normal(z, 1 + o)",
        "oz",
    ),
    "a small array in a sum": ("z[1:6] ~ Bernoulli(p)\ny ~ Normal(sum(z), 1)", "z"),
    "a large array in a sum": ("z[1:7] ~ Bernoulli(p)\nw ~ Bernoulli(p)\ny ~ Normal(w * sum(z), 1)", "w"),
    "crossed plates": (
        "a[1:8] ~ Bernoulli(p)\nb[1:N] ~ Bernoulli(p)\nfactor a[i] * b[j] * y[j] for i in 1:8, j in 1:N",
        "b",
    ),
    "a parent for some elements only": (
        "w[1:8] ~ Bernoulli(p)\nz[1:8] ~ Bernoulli(p * w)\nz[9:N] ~ Bernoulli(p)\ny ~ Normal(z, 1)",
        "wz",
    ),
    "a first step within the statement of the chain": (
        "z[t] ~ Bernoulli(where(t == 1, p, p * z[t - 1])) for t in 1:N\ny ~ Normal(z, 1)",
        "",
    ),
}


@pytest.mark.parametrize("name", SUMMED)
def test_what_is_summed_out(name):
    text, expected = SUMMED[name]
    model = mhdsl.parse(f"data y[N]\np ~ Beta(1, 1)\n{text}", {"y": np.arange(10.0)})
    assert sorted(summed.variable.name for summed in model.joint.summed) == list(expected)
    assert all(f"{unknown} is summed out" in str(model.derive()) for unknown in expected)


@pytest.mark.parametrize(("size", "seed"), [(1, 0), (4, 0), (4, 1), (4, 2)])
def test_indicators_of_vague_and_correlated_effects(size, seed):
    generator = np.random.default_rng(seed)
    X = 0.25 * generator.normal(size=(30, size)) + generator.normal(size=(30, 1))
    y = 0.7 * X[:, 0] + generator.normal(size=30)
    text = "data X[N, P], y[N]\nz[1:P] ~ Bernoulli(0.5)\nb[1:P] ~ Normal(0, 100)\ny ~ Normal(X @ (z * b), 1)"
    fit = mhdsl.parse(text, {"X": X, "y": y}).sample(seed=seed)
    models = np.array(list(np.ndindex(*[2] * size)))
    logs = [stats.multivariate_normal.logpdf(y, cov=np.eye(30) + 100**2 * (X * z) @ X.T) for z in models]
    assert fit.ok
    assert fit.parameters == ("z", "b")
    for draws, exact in zip(np.moveaxis(fit["z"], -1, 0), special.softmax(logs) @ models, strict=True):
        error = np.nan_to_num(array_stats.mcse(draws.astype(float), chain_axis=0, draw_axis=1))
        independent = np.sqrt(exact * (1 - exact) / draws.size)  # for a state that is too rare to be seen
        assert draws.mean() == pytest.approx(exact, abs=4.5 * max(error, independent))
