"""The spelling that a hint suggests means what the call means in its own language, by SciPy."""

import re

import numpy as np
import pytest
from scipy import linalg, special, stats

import mhdsl
from mhdsl.model import hints

NUMBERS = {
    "mu": 0.4, "sigma": 1.3, "tau": 2.2, "nu": 5.5, "alpha": 2.5, "beta": 1.7, "lambda": 0.8, "kappa": 7.0,
    "eta": 1.6, "phi": 3.1, "rate": 1.9, "shape": 2.7, "scale": 0.6, "c": 0.3, "low": -1, "high": 6, "n": 7,
    "p": 0.35, "psi": 0.8, "x": -2.3, "y": 1.4,
    "m": [0.5, -1], "w": [2, 3.5], "scores": [0.3, -0.9], "a": [0.7, -1.5], "b": [2, -4],
    "S": [[2, 0.6], [0.6, 1]], "P": [[1.5, -0.4], [-0.4, 3]], "L": [[1.2, 0], [0.5, 0.7]],
    "A": [[1, 2], [3, 0.5]],
}  # fmt: skip
REAL, UNIT, COUNTS, BITS = [0.7, 2.9], [0.2, 0.7], [0, 3], [0, 1, 1]
VECTOR, MATRIX = [0.3, 0.7], [[1, 0.3], [0.3, 1]]

# For each call as its own language defines it: some values `y`, and their distribution or log density.
DENSITIES = {
    "std_normal()": (REAL, "norm()"),
    "double_exponential(mu, sigma)": (REAL, "laplace(mu, sigma)"),
    **{f"{name}(nu)": (REAL, "chi2(nu)") for name in ("chi_square", "dchisqr", "dchisq")},
    "inv_chi_square(nu)": (REAL, "chi2(nu).logpdf(1 / y) - 2 * log(y)"),
    "scaled_inv_chi_square(nu, sigma)": (
        REAL,
        "chi2(nu, scale=1 / (nu * sigma**2)).logpdf(1 / y) - 2 * log(y)",
    ),
    "inv_gamma(alpha, beta)": (REAL, "invgamma(alpha, scale=beta)"),
    "rayleigh(sigma)": (REAL, "rayleigh(scale=sigma)"),
    "frechet(alpha, sigma)": (REAL, "invweibull(alpha, scale=sigma)"),
    "exp_mod_normal(mu, sigma, rate)": (REAL, "exponnorm(1 / (sigma * rate), mu, sigma)"),
    "Wald(alpha, beta)": (REAL, "invgauss(alpha / beta, scale=beta)"),
    "pareto_type_2(mu, lambda, alpha)": (REAL, "lomax(alpha, mu, lam)"),
    "beta_proportion(mu, kappa)": (UNIT, "stats.beta(mu * kappa, kappa - mu * kappa)"),
    "bernoulli_logit(eta)": (BITS, "bernoulli(expit(eta))"),
    "binomial_logit(n, eta)": (COUNTS, "binom(n, expit(eta))"),
    "categorical_logit(scores)": ([1, 2, 2], "log_softmax(scores)[y - 1]"),
    "poisson_log(eta)": (COUNTS, "poisson(exp(eta))"),
    "neg_binomial(alpha, beta)": (COUNTS, "nbinom(alpha, beta / (beta + 1))"),
    "neg_binomial_2(mu, phi)": (COUNTS, "nbinom(phi, phi / (mu + phi))"),
    "neg_binomial_2_log(eta, phi)": (COUNTS, "nbinom(phi, phi / (exp(eta) + phi))"),
    "discrete_range(low, high)": (COUNTS, "randint(low, high + 1)"),
    "multi_normal(m, S)": (VECTOR, "multivariate_normal(m, S)"),
    "multi_normal_cholesky(m, L)": (VECTOR, "multivariate_normal(m, L @ L.T)"),
    **{
        f"{name}(m, P)": (VECTOR, "multivariate_normal(m, inv(P))")
        for name in ("multi_normal_prec", "dmnorm")
    },
    "multi_student_t(nu, m, S)": (VECTOR, "multivariate_t(m, S, nu)"),
    "inv_wishart(nu, S)": (MATRIX, "invwishart(nu, S)"),
    "lkj_corr(eta)": (MATRIX, "stats.beta(eta, eta, -1, 2).logpdf(y[0, 1])"),
    "dnorm(mu, tau)": (REAL, "norm(mu, tau**-0.5)"),
    "dlnorm(mu, tau)": (REAL, "lognorm(tau**-0.5, scale=exp(mu))"),
    "dt(mu, tau, nu)": (REAL, "t(nu, mu, tau**-0.5)"),
    "dlogis(mu, tau)": (REAL, "log(tau) + tau * (y - mu) - 2 * log1p(exp(tau * (y - mu)))"),
    "ddexp(mu, tau)": (REAL, "log(tau / 2) - tau * abs(y - mu)"),
    "dexp(rate)": (REAL, "expon(scale=1 / rate)"),
    "dgamma(shape, rate)": (REAL, "stats.gamma(shape, scale=1 / rate)"),
    **{
        f"{name}(shape, lambda)": (REAL, "log(shape * lam * y ** (shape - 1)) - lam * y**shape")
        for name in ("dweib", "dweibull")
    },
    "dpar(alpha, c)": (REAL, "pareto(alpha, scale=c)"),
    "dbeta(alpha, beta)": (UNIT, "stats.beta(alpha, beta)"),
    "dunif(low, high)": (REAL, "uniform(low, high - low)"),
    **dict.fromkeys(("dflat()", "HalfFlat()"), (REAL, "0")),
    "dbern(p)": (BITS, "bernoulli(p)"),
    **dict.fromkeys(("dbin(p, n)", "dbinom(p, n)", "dbinom(n, p)"), (COUNTS, "binom(n, p)")),
    "dpois(rate)": (COUNTS, "poisson(rate)"),
    **dict.fromkeys(("dnegbin(p, n)", "dnbinom(p, n)", "dnbinom(n, p)"), (COUNTS, "nbinom(n, p)")),
    "dcat(w)": ([1, 2, 2], "log(w[y - 1] / w.sum())"),
    "dmulti(w, n)": ([2, 5], "multinomial(n, w / w.sum())"),
    **dict.fromkeys(("ddirch(w)", "ddirich(w)"), (VECTOR, "dirichlet(w)")),
    "dmt(m, P, nu)": (VECTOR, "multivariate_t(m, inv(P), nu)"),
    "dwish(P, nu)": (MATRIX, "wishart(nu, inv(P))"),
    "dbetabin(alpha, beta, n)": (COUNTS, "betabinom(n, alpha, beta)"),
    "dnorm(mu, sigma)": (REAL, "norm(mu, sigma)"),
    "dlnorm(mu, sigma)": (REAL, "lognorm(sigma, scale=exp(mu))"),
    "dt(nu)": (REAL, "t(nu)"),
    "dlogis(mu, scale)": (REAL, "logistic(mu, scale)"),
    "dcauchy(mu, scale)": (REAL, "cauchy(mu, scale)"),
    "dweibull(shape, scale)": (REAL, "weibull_min(shape, scale=scale)"),
    "dgeom(p)": (COUNTS, "geom(p, -1)"),
    "TruncatedNormal(mu, sigma, lower=low, upper=high)": (
        REAL,
        "truncnorm((low - mu) / sigma, (high - mu) / sigma, mu, sigma)",
    ),
    "LogitNormal(mu, sigma)": (UNIT, "johnsonsb(-mu / sigma, 1 / sigma)"),
    "ZeroSumNormal(sigma)": ([0.6, -0.6], "norm(0, sigma / 2**0.5).logpdf(y[0])"),
    "DiracDelta(n)": ([7], "0"),
    "ZeroInflatedPoisson(psi, mu)": (COUNTS, "inflated(poisson(mu).pmf(y))"),
    "ZeroInflatedBinomial(psi, n, p)": (COUNTS, "inflated(binom(n, p).pmf(y))"),
    "ZeroInflatedNegativeBinomial(psi, mu, alpha)": (
        COUNTS,
        "inflated(nbinom(alpha, alpha / (alpha + mu)).pmf(y))",
    ),
    "HurdlePoisson(psi, mu)": (COUNTS, "hurdle(poisson(mu))"),
    "HurdleNegativeBinomial(psi, mu, alpha)": (COUNTS, "hurdle(nbinom(alpha, alpha / (alpha + mu)))"),
    "HurdleGamma(psi, alpha, beta)": (COUNTS, "hurdle(stats.gamma(alpha, scale=1 / beta))"),
    "HurdleLogNormal(psi, mu, sigma)": (COUNTS, "hurdle(lognorm(sigma, scale=exp(mu)))"),
}
# The functions that NumPy and SciPy lack, or name otherwise. The rest are called as they are written.
OTHER_FUNCTIONS = {
    **dict.fromkeys(("ilogit", "plogis", "invlogit", "sigmoid"), special.expit),
    **dict.fromkeys(("dot_product", "inprod"), np.dot),
    **dict.fromkeys(("phi", "invprobit"), special.ndtr),
    **dict.fromkeys(("ifelse", "switch"), np.where),
    **dict.fromkeys(("logfact", "lfactorial"), lambda n: np.log(special.factorial(n))),
    **dict.fromkeys(("rep", "rep_vector"), np.repeat),
    **dict.fromkeys(("c", "append_row"), np.append),
    "inv": lambda x: np.linalg.inv(x) if np.ndim(x) else 1 / x, "inv_sqrt": lambda x: x**-0.5,
    "log1m": lambda p: np.log(1 - p), "log1p_exp": lambda x: np.logaddexp(0, x), "loggam": special.gammaln,
    "log_sum_exp": special.logsumexp, "log_inv_logit": special.log_expit, "inv_Phi": special.ndtri,
    "log1m_inv_logit": lambda x: np.log(1 - special.expit(x)), "inv_cloglog": stats.gumbel_l.cdf,
    "log_mix": lambda p, x, y: special.logsumexp([x, y], b=[p, 1 - p]), "tgamma": special.gamma,
    "lbeta": special.betaln, "dot_self": lambda a: a @ a, "variance": lambda a: np.var(a, ddof=1),
    "diag_matrix": np.diag, "identity_matrix": np.eye, "cholesky_decompose": np.linalg.cholesky,
    "quad_form_diag": lambda S, a: S * np.outer(a, a), "diag_pre_multiply": lambda a, L: a[:, None] * L,
    "step": lambda x: np.heaviside(x, 1), "equals": np.equal, "qlogis": special.logit, "pmax": np.maximum,
    "pmin": np.minimum, "t": np.transpose, "chol": lambda S: np.linalg.cholesky(S, upper=True),
    "pnorm": stats.norm.cdf, "qnorm": stats.norm.ppf, "cumulative_sum": np.cumsum,
    "log_determinant": lambda A: np.linalg.slogdet(A)[1], "matrix_exp": linalg.expm,
}  # fmt: skip


def calls(translations):
    return [(language, call) for language, spellings in translations.items() for call in spellings]


def as_arrays(values):
    return {name: np.array(value) if np.ndim(value) else value for name, value in values.items()}


def hint_for(text):
    with pytest.raises(mhdsl.ModelError) as caught:
        mhdsl.parse(text)
    return caught.value.hint


def suggested(language, call, template):
    """What the error for this call says to write."""
    hint = hint_for(template.format(call.partition("(")[0]))
    return re.search(f"`([^`]*)` for {language}'s `{re.escape(call)}`", hint)[1]


def with_data(statement, values):
    used = {name: values[name] for name in re.findall(r"\w+", statement) if name in values}
    shapes = (f"{name}{list(np.shape(value)) or ''}" for name, value in used.items())
    return mhdsl.parse(f"data {', '.join(shapes)}\n{statement}", used)


def log_density(distribution, y):
    return distribution.logpdf(y) if hasattr(distribution, "logpdf") else distribution.logpmf(y)


@pytest.mark.parametrize(("language", "call"), calls(hints.DISTRIBUTIONS))
def test_a_distribution(language, call):
    values, reference = DENSITIES[call]
    y, psi = np.array(values), NUMBERS["psi"]
    names = vars(special) | vars(stats) | vars(np) | as_arrays(NUMBERS)
    names |= {
        "y": y, "lam": NUMBERS["lambda"], "stats": stats, "inv": np.linalg.inv,
        "inflated": lambda mass: np.log(psi * mass + (1 - psi) * (y == 0)),
        "hurdle": lambda d: np.where(y == 0, np.log(1 - psi), np.log(psi) + log_density(d, y) - d.logsf(0)),
    }  # fmt: skip
    expected = eval(reference, names)
    expected = log_density(expected, y) if hasattr(expected, "rvs") else expected

    spelling = suggested(language, call, "y ~ {}(1)")
    joint = with_data(spelling if "~" in spelling else f"y ~ {spelling}", NUMBERS | {"y": y}).joint
    evaluator = joint.evaluator.branch(1, {})
    grids = [evaluator.grid(term.rows).for_draws(1) for term in joint.terms]
    terms = (
        grid.flat(evaluator.at(term.body, grid)).sum() for term, grid in zip(joint.terms, grids, strict=True)
    )
    assert sum(terms) == pytest.approx(np.sum(expected), abs=1e-10)


@pytest.mark.parametrize(("language", "call"), calls(hints.FUNCTIONS))
def test_a_function(language, call):
    values = NUMBERS | ({"x": 2.3} if call in ("inv_sqrt(x)", "pow(x, y)") else {})
    names = vars(np) | vars(special) | as_arrays(values) | OTHER_FUNCTIONS
    expected = eval(call.replace("tau", "tau**-0.5"), names)

    spelling = suggested(language, call, "u ~ Normal({}(1), 1)")
    checked = with_data(f"v = {spelling}\nu ~ Flat()", values).checked
    np.testing.assert_allclose(checked.evaluator.array(checked.variables["v"].symbol), expected, 1e-12)


@pytest.mark.parametrize(
    ("written", "meant"),
    [("Normla", "Normal"), ("Poison", "Poisson"), ("student_t", "StudentT"), ("Exp", "Exponential")],
)
def test_a_slip_is_guessed_at(written, meant):
    assert hint_for(f"y ~ {written}(1)") == f"did you mean `{meant}`?"


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"y ~ {name}(1)"
            for name in ("BetaPrime", "wishart_cholesky", "skew_double_exponential", "dgen_gamma")
        ),
        *(f"u ~ Normal({name}(1), 1)" for name in ("digamma", "nanmean", "cumprod", "log_softmax")),
    ],
)
def test_a_name_that_is_merely_like_ours_is_not(text):
    assert hint_for(text).startswith(("write a density of your own", "define it"))
