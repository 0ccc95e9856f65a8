"""Build a design matrix from a formula. Its columns' names become the labels of the coefficients."""

import formulaic
import pandas as pd

import mhdsl

table = pd.DataFrame(
    {
        "growth": [4.1, 5.2, 6.8, 6.0, 7.7, 9.1],
        "dose": [1, 2, 3, 1, 2, 3],
        "soil": ["clay", "clay", "clay", "sand", "sand", "sand"],
    }
)
design = formulaic.model_matrix("center(dose) + soil", table)

text = """
data growth[N], X[N, K]
b[1:K] ~ Flat()
growth ~ Normal(X @ b, 0.5)
"""
model = mhdsl.parse(text, {"growth": table["growth"], "X": pd.DataFrame(design)})
fit = model.sample(seed=1)
print(fit.summary())  # b[Intercept], b[center(dose)], b[soil[T.sand]]

# The fitted specification gives new rows the same columns, and the same centre.
new = design.model_spec.get_model_matrix(pd.DataFrame({"dose": [5], "soil": ["sand"]}))
predictions = model.predict(fit, {"X": pd.DataFrame(new)}, seed=1)
print(predictions)
