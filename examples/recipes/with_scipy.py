"""Maximise a model's density with scipy.optimize, in the coordinates that `derive` prints."""

import numpy as np
from scipy import optimize

import mhdsl

model = mhdsl.parse("data y[N]\nrate ~ Gamma(3, 2)\ny ~ Poisson(rate)", {"y": [2, 4, 3]})


def objective(position):
    value, gradient = model.log_density_and_gradient(position)
    return -value, -gradient


result = optimize.minimize(objective, np.zeros(model.dimension), jac=True)
estimate = model.constrain(result.x)
print(estimate)
