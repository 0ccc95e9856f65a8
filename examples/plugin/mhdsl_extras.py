"""An example plug-in. After `pip install examples/plugin`, every model and command knows these names."""

import math

from sympy import log

import mhdsl
from mhdsl.sampling.registry import uniform

# p ~ Kumaraswamy(2, 5)
mhdsl.register(
    "Kumaraswamy",
    log_density=lambda x, a, b: log(a * b) + (a - 1) * log(x) + (b - 1) * log(1 - x**a),
    support="unit",
    arguments={"a": "positive", "b": "positive"},
    log_ccdf=lambda x, a, b: b * log(1 - x**a),  # optional: truncation and censoring need it
)

# theta ~ Gamma(3, 2) via squareplus. The inverse and the Jacobian are derived.
mhdsl.register("squareplus", forward=lambda theta: theta - 1 / theta, domain="positive")


def cauchy_walk(current, candidate, step, random):
    for i in range(len(current)):
        candidate[i] = current[i] + step * math.tan(math.pi * (uniform(random) - 0.5))
    return 0.0  # the log Hastings ratio of a symmetric proposal


# mhdsl sample model.mh --kernel cauchy_walk
mhdsl.register("cauchy_walk", propose=cauchy_walk, acceptance=0.3)
