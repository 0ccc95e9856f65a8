"""Sample a model's density with nutpie's NUTS."""

import numpy as np
import nutpie
from nutpie.compiled_pyfunc import from_pyfunc

import mhdsl

model = mhdsl.parse("data y[N]\nrate ~ Gamma(3, 2)\ny ~ Poisson(rate)", {"y": [2, 4, 3]})

example = model.constrain(np.zeros(model.dimension))
compiled = from_pyfunc(
    ndim=model.dimension,
    make_logp_fn=lambda: model.log_density_and_gradient,
    make_expand_fn=lambda *seeds: lambda u: {name: np.asarray(v) for name, v in model.constrain(u).items()},
    expanded_dtypes=[np.dtype(float)] * len(example),
    expanded_shapes=[np.shape(values) for values in example.values()],
    expanded_names=list(example),
)
trace = nutpie.sample(compiled, chains=2, draws=500, tune=200, seed=1, cores=1, progress_bar=False)
rate = trace.posterior["rate"].values
print(rate.mean())
