"""Seeded models of several statements, in which each statement may read any that came before it."""

import random

import numpy as np

ROWS, GROUPS = 4, 3
DECLARATIONS = "data x[N], dose[N], y[N], wait[N], count[N], hit[N], grade[N], g[N] in J, site[J]"
# `{real}`, `{positive}` and `{unit}` become expressions with such values, and `{name}` the new name.
PRIORS = {
    "real": [
        "{name} ~ Normal({real}, {positive})",
        "{name} ~ StudentT(2 + {positive}, {real}, {positive})",
        "{name} ~ Laplace({real}, {positive})",
        "{name} ~ Logistic({real}, {positive})",
        "{name} ~ Gumbel({real}, {positive})",
        "{name} ~ Cauchy({real}, {positive}) via asinh({name})",
        "{name} ~ SkewNormal({real}, {positive}, {real})",
        "{name} ~ Normal({real}, {positive}) in (-2, {positive})",
        "{name} ~ Logistic({real}, {positive}) negative restricted",
        "{name} ~ Mixture([0.9, 0.1], Normal(0, {positive}), Normal(0, 4))",
        "{name} ~ Uniform(-{positive}, 3) via probit",
    ],
    "positive": [
        "{name} ~ HalfNormal({positive})",
        "{name} ~ HalfCauchy({positive})",
        "{name} ~ Exponential({positive})",
        "{name} ~ Gamma({positive}, {positive})",
        "{name} ~ InverseGamma(3, {positive})",
        "{name} ~ LogNormal({real}, {positive})",
        "{name} ~ Weibull({positive}, {positive})",
        "{name} ~ Normal({real}, {positive}) positive",
        "{name} ~ StudentT(4, 0, {positive}) positive",
        "{name} ~ Gamma(2, {positive}) via softplus",
        "{name} ~ Exponential({positive}) via {name} - 1 / {name}",
        "{name} ~ Gamma(3, {positive}) via {name} + log({name})",
        "log({name}) ~ Normal({real}, {positive})",
    ],
    "unit": [
        "{name} ~ Beta({positive}, {positive})",
        "{name} ~ Beta(2, {positive}) via cloglog",
        "{name} ~ Normal({real}, {positive}) unit",
        "logit({name}) ~ Normal({real}, {positive})",
    ],
}
FORMULAS = {
    "real": [
        "{real} + {real}", "{real} * {positive}", "{real} / {positive}", "log({positive})", "tanh({real})",
        "sin({real})", "max({real}, {real})", "where({real} > 0.123, {real}, {real})", "{unit} - {positive}",
    ],
    "positive": [
        "exp({real} / 3)", "sqrt({positive})", "{positive} + {unit}", "{positive} * {unit}",
        "0.5 + abs({real})", "{positive}^{unit}", "1 + {real}^2", "softplus({real})",
    ],
    "unit": ["inv_logit({real})", "Phi({real} / 3)", "{unit} * {unit}", "1 - {unit}"],
}  # fmt: skip
NUMBERS = {"real": ["0", "1", "(-0.5)"], "positive": ["1", "2", "0.75"], "unit": ["0.3", "0.5"]}
# Statements that give a vector over the groups, after the kind of its elements.
VECTORS = [
    ("real", "{name}[1:J] ~ Normal({real} + {real} * site, {positive})"),
    ("real", "{name}[1:J] ~ Normal({real}, {positive}) ordered"),
    ("real", "{name}[1:J] ~ Normal(0, {positive}) sum_to_zero"),
    ("real", "{name}[1:J] ~ StudentT(4, 0, {positive}) sum_to_zero"),
    ("positive", "{name}[1:J] ~ Exponential({positive}) ordered"),
    ("unit", "{name}[1:J] ~ Dirichlet({positive})"),
    ("unit", "{name}[1:J] ~ Dirichlet(2) ordered"),
    (
        "real",
        "{name}[1] ~ Normal(0, {positive})\n"
        "{name}[j] ~ Normal({unit} * {name}[j - 1], {positive}) for j in 2:J",
    ),
    ("real", "{name}[1] ~ Normal(0, 1)\n{name}[j] ~ Laplace({name}[1], {positive}) for j in 2:J"),
    ("real", "{name}[1] = 0\n{name}[j] ~ Normal({real}, {positive}) for j in 2:J"),
    ("real", "{name}[1] = {real}\n{name}[j] = {unit} * {name}[j - 1] + site[j] for j in 2:J"),
    ("real", "{name}_step[1:J] ~ Normal(0, {positive})\n{name} = cumsum({name}_step)"),
    ("unit", "{name}_score[1:J] ~ Normal(0, {positive})\n{name} = softmax({name}_score)"),
    (
        "real",
        "{name}_R[1:2, 1:2] ~ LKJ(1 + {positive})\n"
        "{name}_b[j, 1:2] ~ MvNormal(0, {positive} * {name}_R) for j in 1:J\n"
        "{name}[j] = {name}_b[j, 1] + site[j] * {name}_b[j, 2] for j in 1:J",
    ),
    (
        "real",
        "{name}_C[i, j] = {unit}^abs(i - j) for i in 1:J, j in 1:J\n{name}[1:J] ~ MvNormal({real}, {name}_C)",
    ),
    (
        "positive",
        "{name}_S[1:J, 1:J] ~ Wishart(5, diag([1 for j in 1:J]))\n{name}[j] = {name}_S[j, j] for j in 1:J",
    ),
]  # fmt: skip
# Whole numbers, each with how a row reads it.
UNKNOWNS = [
    ("{name} ~ Bernoulli({unit})", "{name}"),
    ("{name} ~ DiscreteUniform(1, 3)", "where({name} > 1, x, 0)"),
    ("{name} ~ Poisson(3 + {positive})", "({name} / 9)"),
    ("{name}[1:N] ~ Bernoulli({unit})", "{name}"),
    ("{name}[1:J] ~ Binomial(2, {unit})", "{name}[g]"),
    (
        "{name}[1] ~ Bernoulli(0.4)\n"
        "{name}[t] ~ Bernoulli(where({name}[t - 1] == 1, {unit}, 0.2)) for t in 2:N",
        "{name}",
    ),
]  # fmt: skip
# For each column, statements whose `{mean}` is a vector over the rows.
LIKELIHOODS = [
    [
        "y ~ Normal({mean}, {positive})",
        "y ~ StudentT(1 + {positive}, {mean}, {positive} * dose)",
        "y ~ Mixture([0.3, 0.7], Normal({mean}, {positive}), Laplace({real}, {positive}))",
        "y ~ Normal({mean}, {positive}) in (-5, inf)",
        "level = {mean}\ny[t] ~ Normal(level[t] + {unit} * y[t - 1], {positive}) for t in 2:N",
    ],
    [
        "wait ~ Weibull({positive}, exp({mean})) right_censored if hit == 0",
        "wait ~ LogNormal({mean}, {positive}) left_censored if hit == 1",
        "wait ~ Gamma({positive}, exp({mean}))",
        "log(wait) ~ Logistic({mean}, {positive})",
    ],
    [
        "count ~ Poisson(dose * exp({mean}))",
        "count ~ NegativeBinomial(exp({mean}), {positive})",
        "count ~ Binomial(40, inv_logit({mean}))",
        "extra = {unit}\ncount ~ Mixture([extra, 1 - extra], PointMass(0), Poisson(exp({mean})))",
    ],
    ["hit ~ Bernoulli(inv_logit({mean}))", "hit ~ Bernoulli(Phi({mean} / 3))", "factor -sum(({mean})^2) / 9"],
    ["cuts[1:2] ~ Normal(0, {positive}) ordered\ngrade ~ OrderedLogistic({mean}, cuts)"],
]


class Writer:
    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), [DECLARATIONS]
        self.scalars = {kind: [] for kind in PRIORS}
        self.effects = []  # expressions over the rows

    def value(self, kind, depth):
        known, chance = self.scalars[kind], self.random.random()
        if depth and chance < 0.25:
            return f"({self.filled(self.random.choice(FORMULAS[kind]), depth - 1)})"
        return self.random.choice(known if known and chance < 0.85 else NUMBERS[kind])

    def filled(self, template, depth=1, **given):
        text = template
        for kind in PRIORS:
            while f"{{{kind}}}" in text:
                text = text.replace(f"{{{kind}}}", self.value(kind, depth), 1)
        return text.format(**given)

    def add_scalar(self, name):
        kind = self.random.choice(["real", "positive", "positive", "unit"])
        self.lines.append(self.filled(self.random.choice(PRIORS[kind]), name=name))
        self.scalars[kind].append(name)

    def add_named(self, name):
        kind = self.random.choice(list(FORMULAS))
        self.lines.append(f"{name} = {self.filled(self.random.choice(FORMULAS[kind]))}")
        self.scalars[kind].append(name)

    def add_vector(self, name):
        if self.random.random() < 0.3:
            kind = self.random.choice(list(PRIORS))
            plain = [prior for prior in PRIORS[kind] if prior.count("{name}") == 1]
            self.lines.append(self.filled(self.random.choice(plain), name=f"{name}[1:J]"))
        else:
            kind, statements = self.random.choice(VECTORS)
            self.lines.append(self.filled(statements, name=name))
        self.scalars[kind].append(f"{name}[2]")
        self.scalars["real"].append(self.random.choice([f"sum({name} * site)", f"mean(sin({name}))"]))
        self.effects.append(f"{name}[g]")

    def add_unknown(self, name):
        statements, read = self.random.choice(UNKNOWNS)
        self.lines.append(self.filled(statements, name=name))
        self.effects.append(self.filled(f"{{positive}} * {read}", name=name))

    def add_likelihoods(self, most):
        for choices in self.random.sample(LIKELIHOODS, self.random.randint(1, most)):
            effects = self.random.sample(self.effects, min(len(self.effects), 2))
            mean = " + ".join([self.filled("{positive} * x"), *effects])
            if self.random.random() < 0.3:
                name = f"eta{len(self.lines)}"
                self.lines.append(f"{name} = {mean}")
                mean = name
            self.lines.append(self.filled(self.random.choice(choices), mean=f"({mean})"))


def random_model(seed, is_small=False):
    """Its text and its data."""
    writer, generator = Writer(seed), np.random.default_rng(seed)
    steps = [writer.add_scalar, writer.add_named, writer.add_vector, writer.add_unknown]
    count = 1 if is_small else writer.random.randint(2, 4)
    chosen = [writer.add_scalar, *writer.random.choices(steps, [3, 1, 4, 1], k=count)]
    for step, name in zip(chosen, "abcde", strict=False):
        step(name)
    writer.add_likelihoods(1 if is_small else 2)
    data = {
        "J": GROUPS,
        "x": generator.uniform(-1, 1, ROWS).round(2),
        "dose": generator.uniform(0.5, 2, ROWS).round(1),
        "y": generator.normal(size=ROWS),
        "wait": generator.uniform(0.2, 3, ROWS).round(3),
        "count": generator.choice([0, 1, 4, 25, 30], ROWS),
        "hit": generator.permutation([0, 1] * (ROWS // 2)),
        "grade": generator.integers(1, 4, ROWS),
        "g": generator.permutation(np.arange(ROWS) % GROUPS + 1),
        "site": generator.uniform(-1, 1, GROUPS).round(2),
    }
    return "\n".join(writer.lines), data
