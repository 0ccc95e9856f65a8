"""The categorical and multivariate families against SciPy, and their simulators against their moments."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import mhdsl
from mhdsl.distributions import REGISTRY

S = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 1.5]])
W = np.array([[1.0, 0.3, 0.1], [0.3, 2.0, -0.4], [0.1, -0.4, 0.8]])
M, P, X, CUTS = np.array([[0.5, -1, 2], [0.2, 0.3, 0.5], [1, 0.2, -0.7], [-1, 0.5, 2]])
INPUTS = {"S": S, "L": np.linalg.cholesky(S), "Q": np.linalg.inv(S), "m": M, "p": P, "cuts": CUTS}
PROBIT = stats.rv_discrete(values=([1, 2, 3, 4], np.diff(special.ndtr([-np.inf, *(CUTS - 0.3), np.inf]))))
ORDINAL = stats.rv_discrete(values=([1, 2, 3, 4], np.diff(special.expit([-np.inf, *(CUTS - 0.3), np.inf]))))
# As written, SciPy's equivalent, a value, and the simulator's arguments.
FAMILIES = [
    ("Categorical(p)", stats.rv_discrete(values=([1, 2, 3], P)), 2, [P]),
    ("OrderedLogistic(0.3, cuts)", ORDINAL, 3, [0.3, CUTS]),
    ("OrderedProbit(0.3, cuts)", PROBIT, 3, [0.3, CUTS]),
    ("Multinomial(6, p)", stats.multinomial(6, P), [1, 0, 5], [6, P]),
    ("MvNormal(m, S)", stats.multivariate_normal(M, S), X, [M, S]),
    ("MvNormal(m, cholesky=L)", stats.multivariate_normal(M, S), X, None),
    ("MvNormal(1, precision=Q)", stats.multivariate_normal(np.ones(3), S), X, None),
    ("MvStudentT(9, m, S)", stats.multivariate_t(M, S, 9), X, [9, M, S]),
    ("Dirichlet(4 * p)", stats.dirichlet(4 * P), [0.1, 0.6, 0.3], [4 * P]),
    ("Wishart(4.5, S)", stats.wishart(4.5, S), W, [4.5, S]),
    ("Wishart(4.5, precision=Q)", stats.wishart(4.5, S), W, None),
    ("InverseWishart(12, S)", stats.invwishart(12, S), W, [12, S]),
    ("InverseWishart(12, cholesky=L)", stats.invwishart(12, S), W, None),
]
SIMULATED = [family for family in FAMILIES if family[3]]


def computed(expression, value):
    """An expression in the inputs, and in a value `x`."""
    shape = ("", "[3]", "[3, 3]")[np.ndim(value)]
    inputs = f"data S[3, 3], L[3, 3], Q[3, 3], m[3], p[3], cuts[3], x{shape}"
    checked = mhdsl.parse(f"{inputs}\nanswer = {expression}\na ~ Normal(0, 1)", INPUTS | {"x": value}).checked
    return checked.evaluator.array(checked.variables["answer"].symbol)


@pytest.mark.parametrize(("written", "frozen", "value", "_"), FAMILIES, ids=[f[0] for f in FAMILIES])
def test_density(written, frozen, value, _):
    reference = frozen.logpmf(value) if hasattr(frozen, "logpmf") else frozen.logpdf(value)
    assert computed(f"logpdf({written}, x)", value) == pytest.approx(reference, rel=1e-12)


@pytest.mark.parametrize(("written", "frozen"), [family[:2] for family in FAMILIES[:3]])
def test_every_category_and_tail(written, frozen):
    values = np.arange(6)
    for function, reference in {"logpdf": frozen.pmf, "logcdf": frozen.cdf, "logccdf": frozen.sf}.items():
        logs = computed(f"{function}({written}, [0, 1, 2, 3, 4, 5])", 0)
        assert np.exp(logs) == pytest.approx(reference(values), abs=1e-12)


@pytest.mark.parametrize("eta", [1, 2.5])
def test_lkj_is_a_power_of_the_determinant_that_integrates_to_one(eta):
    # det R = (1 - a²)(1 - b²)(1 - c²) in partial correlations, and dR = sqrt((1 - a²)(1 - b²)) da db dc.
    outer, inner = (integrate.quad(lambda r, k=k: (1 - r * r) ** (eta - k), -1, 1)[0] for k in (0.5, 1))
    correlation = W / np.sqrt(np.outer(np.diag(W), np.diag(W)))
    reference = (eta - 1) * np.log(np.linalg.det(correlation)) - np.log(outer**2 * inner)
    assert computed(f"logpdf(LKJ({eta}), x)", correlation) == pytest.approx(reference, abs=1e-7)


@pytest.mark.parametrize(
    ("written", "frozen", "value", "arguments"), SIMULATED, ids=[f[0] for f in SIMULATED]
)
def test_simulator(written, frozen, value, arguments):
    count, generator = 4000, np.random.default_rng(1)
    ours = REGISTRY[written.partition("(")[0]].simulate(generator, (count, *np.shape(value)), *arguments)
    theirs = frozen.rvs(size=count, random_state=generator)
    for weights in generator.normal(size=(3, np.size(value))):
        projections = (np.round(draws.reshape(count, -1) @ weights, 9) for draws in (ours, theirs))
        assert stats.ks_2samp(*projections).pvalue > 1e-4


def test_simulated_correlations_have_beta_margins():
    draws = REGISTRY["LKJ"].simulate(np.random.default_rng(1), (4000, 4, 4), 1.5)
    for i, j in ((1, 0), (3, 2)):
        assert stats.kstest(draws[:, i, j], stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > 1e-4


def test_a_categorical_proposal_leaves_its_target_alone():
    model = mhdsl.parse("z ~ Categorical([0.2, 0.5, 0.3])\npropose z' ~ Categorical([0.5, 0.25, 0.25])")
    draws = model.sample(draws=5000, seed=1, progress=False)["z"]
    assert [np.mean(draws == k) for k in (1, 2, 3)] == pytest.approx([0.2, 0.5, 0.3], abs=0.025)


@pytest.mark.parametrize("eta", [-60, 60])
def test_ordered_probit_far_from_its_cuts(eta):
    model = mhdsl.parse("data y\neta ~ Flat()\ny ~ OrderedProbit(eta, [-1, 0.5, 2])", {"y": 2})
    low, high = sorted(-np.abs(CUTS[:2] - eta))
    assert model.log_density([eta]) == pytest.approx(
        special.logsumexp(special.log_ndtr([high, low]), b=[1, -1])
    )


def test_dirichlet_multinomial():
    reference, count = stats.dirichlet_multinomial(4 * P, 6), 4000
    assert computed("logpdf(DirichletMultinomial(6, 4 * p), x)", [1, 0, 5]) == pytest.approx(
        reference.logpmf([1, 0, 5])
    )
    draws = REGISTRY["DirichletMultinomial"].simulate(np.random.default_rng(1), (count, 3), 6, 4 * P)
    values, counts = np.unique(draws.astype(int), axis=0, return_counts=True)
    assert stats.chisquare(counts, count * reference.pmf(values)).pvalue > 1e-4
