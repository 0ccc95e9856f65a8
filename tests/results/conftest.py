"""Fits made from given draws, so that each fault can be planted exactly."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy import stats

from mhdsl.questions.fit import Fit
from mhdsl.results.naming import element_names
from mhdsl.results.posterior import EVERY, Axis, Inputs, Observations, Quantity
from mhdsl.results.stored import StoredPage
from mhdsl.sampling.run import Run


@dataclass
class GivenPosterior:
    """Parameters whose coordinates are their own values, and perhaps data `y ~ Normal(mu, sigma)`."""

    parameters: list[Quantity]
    y: np.ndarray | None = None
    missing: dict[str, int] = field(default_factory=dict)
    mixture: bool = False
    text: str = "y ~ Normal(mu, sigma)  # <given>\n"
    notes: tuple[str, ...] = ("A note on the model.",)
    requests: list[str] = field(default_factory=list)

    @property
    def quantities(self):
        found = {quantity.name: quantity for quantity in self.parameters}
        if self.y is not None:
            rows = (Axis(len(self.y), "N"),)
            found["variance"] = Quantity("variance", "expression")
            found["residual"] = Quantity("residual", "expression", rows)
            found["y"] = Quantity("y", "observed", rows)
        return found

    def draws(self, name, run):
        self.requests.append(name)
        if name == "variance":
            return self.draws("sigma", run) ** 2
        if name == "residual":
            return self.y - self.draws("mu", run)[..., None]
        quantity = self.quantities[name]
        start = sum(other.size for other in self.parameters[: self.parameters.index(quantity)])
        values = run.positions[..., start : start + quantity.size]
        return values.reshape(*values.shape[:2], *quantity.shape).astype(int if quantity.integer else float)

    def observed(self, name):
        return self.y

    def censoring(self, name):
        return None

    def inputs(self):
        return Inputs()

    def _distribution(self, run):
        return stats.norm(self.draws("mu", run)[..., None], self.draws("sigma", run)[..., None])

    def observations(self, name):
        return Observations(np.flatnonzero(~np.isnan(self.y)), False, len(self.y))

    def log_likelihood(self, name, run, chosen=EVERY):
        return self._distribution(run).logpdf(self.y[~np.isnan(self.y)])[:, chosen]

    def bounding(self, name, run):
        return np.empty(0, int)

    def log_priors(self, run):
        return {}

    def predict(self, run, seed, chosen=EVERY):
        shape = (*run.positions.shape[:2], len(self.y))
        return {"y": self._distribution(run).rvs(shape, np.random.default_rng(seed))[:, chosen]}

    def coordinate_names(self):
        return tuple(name for quantity in self.parameters for name in element_names(quantity))

    def unconstrained(self, name, run):
        values = self.draws(name, run)
        return ("log sigma", np.log(values)) if name == "sigma" else (name, values)

    def missing_moments(self):
        return self.missing

    def impropriety(self):
        return None

    def has_mixture(self):
        return self.mixture

    def derivation(self, run):
        formula = r"x = \log \sigma, \quad \frac{1}{2} < \text{<img src=x>} \href{http://example.invalid}{y}"
        return StoredPage("x = log σ", formula, [("sigma <b>", [formula])])


def given_fit(draws, labels=None, run=None, **model):
    """`draws` by name; `labels` of a first axis by name; fields of the `Run`; fields of the posterior."""
    quantities = []
    for name, values in draws.items():
        axes = [Axis(length) for length in values.shape[2:]]
        if name in (labels or {}):
            axes[0] = Axis(len(labels[name]), "J", tuple(labels[name]))
        quantities.append(Quantity(name, "parameter", tuple(axes), values.dtype.kind == "i"))
    shape = next(iter(draws.values())).shape[:2]
    blocks = [draws[quantity.name].reshape(*shape, quantity.size) for quantity in quantities]
    fields = {"kernel": "nuts", "seed": 7, "warmup": 100, "settings": np.zeros(0)} | (run or {})
    statistics = {"acceptance_rate": np.full(shape, 0.75), "diverging": np.zeros(shape, bool)}
    fields["statistics"] = statistics | fields.get("statistics", {})
    return Fit(GivenPosterior(quantities, **model), Run(np.concatenate(blocks, 2, dtype=float), **fields))


@pytest.fixture
def fit_of():
    return given_fit


@pytest.fixture
def noise():
    rng = np.random.default_rng(0)
    return lambda *shape, chains=4, draws=1000: rng.normal(size=(chains, draws, *shape))


@pytest.fixture
def normal_fit(noise):
    """Exact draws for the mean and sd of `y`, beside a labelled array."""

    def build(y=None, labels=("Aitkin", "Hennepin", "Ål"), draws=250, shift=0.0, **others):
        y = np.random.default_rng(1).normal(3, 2, 120) if y is None else y
        count = np.count_nonzero(~np.isnan(y))
        sigma = np.nanstd(y) * np.exp(noise(draws=draws) / np.sqrt(2 * count))
        mu = np.nanmean(y) + shift + sigma * noise(draws=draws) / np.sqrt(count)
        parameters = {"mu": mu, "sigma": sigma, "a": noise(len(labels), draws=draws)}
        return given_fit(parameters, {"a": labels}, y=y, **others)

    return build
