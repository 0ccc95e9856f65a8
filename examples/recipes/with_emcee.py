"""Sample a model's density with emcee's ensemble of walkers."""

import emcee
import numpy as np

import mhdsl

model = mhdsl.parse("data y[N]\nrate ~ Gamma(3, 2)\ny ~ Poisson(rate)", {"y": [2, 4, 3]})

walkers = max(8, 2 * model.dimension + 2)
start = np.random.default_rng(1).normal(size=(walkers, model.dimension))
sampler = emcee.EnsembleSampler(walkers, model.dimension, model.log_density)
sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(1).get_state()), 1200)

positions = sampler.get_chain(discard=200, thin=10).swapaxes(0, 1)
rate = np.array([[model.constrain(position)["rate"] for position in walker] for walker in positions])
print(rate.mean())
