"""Writes distributions.md from the registry. Run it after adding a distribution."""

import re
from pathlib import Path

import sympy

from mhdsl.distributions import REGISTRY
from mhdsl.functions.primitive import Where, plain

STRUCTURES = {
    "simplex": "a simplex",
    "ordered": "an increasing vector",
    "covariance": "a positive definite matrix",
    "correlation": "a correlation matrix",
    "counts": "counts that sum to n",
}
# Their formulas are sums over a size; `mhdsl derive` prints each in full.
IN_WORDS = {
    "Categorical": "P(x) = p[x], for x in 1..K",
    "OrderedLogistic": "P(X ≤ k) = inv_logit(cuts[k] - eta), for x in 1..K with K - 1 cuts",
    "OrderedProbit": "P(X ≤ k) = Phi(cuts[k] - eta)",
    "DirichletMultinomial": "A Multinomial whose p is Dirichlet(alpha). For observations only",
    "Multinomial": "For observations only",
    "MvStudentT": "The covariance is scale × df / (df - 2)",
    "LKJ": "The density is proportional to det(x)^(eta - 1)",
    "Wishart": "The mean is df × scale",
    "InverseWishart": "The mean is scale / (df - K - 1)",
}
PAGE = """\
# Distributions

`python docs/write_distributions.py` writes this page. Positional arguments mean what they mean in Stan. Any
argument may be named, and a name after `|` selects another convention: `Normal(0, precision=4)`.

## Continuous

{continuous}

An observation under `VonMises` may lie in any turn, unless it is truncated or censored.
`ExGaussian` is a normal plus an exponential. `Gompertz` has the hazard `rate * exp(shape * x)`. In the two
generalized families, a positive shape gives a heavy tail, a negative one an upper end, and 0 the Gumbel or
exponential limit; SciPy's `genextreme` has the opposite sign.

## Whole numbers

{discrete}

`Geometric` counts failures. `NegativeBinomial` has variance `mean + mean^2 / dispersion`.
`Hypergeometric` counts the successes among `n` draws without replacement.

## With a vector or a matrix

{arrays}

A scalar stands for a vector of equal elements, as in `p[1:K] ~ Dirichlet(1)`. `cholesky=` takes a
lower-triangular factor of the matrix, and `precision=` its inverse.

## Built from others

| Distribution | Meaning |
|---|---|
| `Mixture(weights, D1, D2, ...)` | The weights sum to 1, and may differ by row, as in `[p, 1 - p]`. |
| `Truncated(D, low, high)` | `D` renormalised on an interval; for whole numbers, with its ends. |
| `PointMass(value)` | There, only discrete parts count. [Also for priors](language.md#mass-at-a-point). |
| `Flat()` | Density 1. |
| `Density(expression)`, `LogDensity(expression)` | Written in the variable itself, and taken as given. |

There are no `_logit` or `_log` variants: `Bernoulli(inv_logit(eta))` and `Poisson(exp(eta))` compile to the
stable forms. To add a family, see [extending](extending.md).
"""


def spelt(expression):
    if isinstance(expression, Where):
        condition, chosen, otherwise = expression.args
        return f"({spelt(chosen)} if {plain(condition).args[0].cond}, else {spelt(otherwise)})"
    text = str(plain(sympy.S(expression))).replace("Max", "max").replace("Min", "min")
    text = text.replace("**", "^").replace("loggamma", "lgamma").replace("Abs", "abs")
    return re.sub(r"\boo\b", "inf", text)


def call(family):
    names = (r" \| ".join([a.name, *(f"{other}=" for other in a.alternatives)]) for a in family.arguments)
    return f"`{family.name}({', '.join(names)})`"


def conditions(family):
    rules = ((a.name, STRUCTURES.get(a.domain.structure, a.domain.description)) for a in family.arguments)
    return "; ".join(f"{name}: {rule}" for name, rule in rules if rule != "a finite number")


def scalar_row(family):
    arguments = [sympy.Symbol(argument.name, real=True) for argument in family.arguments]
    low, high = map(spelt, family.support(*arguments))
    density = spelt(plain(family.log_density(sympy.Symbol("x", real=True), *arguments)))
    return call(family), conditions(family), f"{low} to {high}", f"`{density}`"


def array_row(family):
    value = STRUCTURES.get(family.structure, "a vector" if family.rank else "a category")
    return call(family), conditions(family), value, IN_WORDS.get(family.name, "")


def table(last_heading, rows):
    lines = [("Distribution", "Arguments", "Values", last_heading), ("---",) * 4, *sorted(rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def page():
    arrays = [f for f in REGISTRY.values() if f.rank or any(argument.rank for argument in f.arguments)]
    scalars = [family for family in REGISTRY.values() if family not in arrays]
    return PAGE.format(
        continuous=table("Log density at x", [scalar_row(f) for f in scalars if not f.discrete]),
        discrete=table("Log probability of x", [scalar_row(f) for f in scalars if f.discrete]),
        arrays=table("Note", map(array_row, arrays)),
    )


if __name__ == "__main__":
    Path(__file__).with_name("distributions.md").write_text(page(), encoding="utf-8")
