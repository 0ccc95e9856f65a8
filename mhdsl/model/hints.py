"""What to write for a name that the language lacks. A wrong guess would lead to another model.

So a name from elsewhere is translated with its own arguments, and only a slip of the pen is guessed at.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping

from mhdsl.errors import did_you_mean

Translations = Mapping[str, Mapping[str, str]]  # for each language: a call there, and the same here

DISTRIBUTIONS: Translations = {
    "Stan": {
        "std_normal()": "Normal(0, 1)",
        "double_exponential(mu, sigma)": "Laplace(mu, sigma)",
        "chi_square(nu)": "ChiSquared(nu)",
        "inv_chi_square(nu)": "InverseGamma(nu / 2, 1 / 2)",
        "scaled_inv_chi_square(nu, sigma)": "InverseGamma(nu / 2, nu * sigma^2 / 2)",
        "inv_gamma(alpha, beta)": "InverseGamma(alpha, beta)",
        "rayleigh(sigma)": "Weibull(2, sqrt(2) * sigma)",
        "frechet(alpha, sigma)": "1 / y ~ Weibull(alpha, 1 / sigma)",
        "exp_mod_normal(mu, sigma, rate)": "ExGaussian(mu, sigma, rate)",
        "pareto_type_2(mu, lambda, alpha)": "y - mu + lambda ~ Pareto(lambda, alpha)",
        "beta_proportion(mu, kappa)": "Beta(mu * kappa, (1 - mu) * kappa)",
        "bernoulli_logit(eta)": "Bernoulli(inv_logit(eta))",
        "binomial_logit(n, eta)": "Binomial(n, inv_logit(eta))",
        "categorical_logit(scores)": "Categorical(softmax(scores))",
        "poisson_log(eta)": "Poisson(exp(eta))",
        "neg_binomial(alpha, beta)": "NegativeBinomial(alpha / beta, alpha)",
        "neg_binomial_2(mu, phi)": "NegativeBinomial(mu, phi)",
        "neg_binomial_2_log(eta, phi)": "NegativeBinomial(exp(eta), phi)",
        "discrete_range(low, high)": "DiscreteUniform(low, high)",
        "multi_normal(m, S)": "MvNormal(m, S)",
        "multi_normal_cholesky(m, L)": "MvNormal(m, cholesky=L)",
        "multi_normal_prec(m, P)": "MvNormal(m, precision=P)",
        "multi_student_t(nu, m, S)": "MvStudentT(nu, m, S)",
        "inv_wishart(nu, S)": "InverseWishart(nu, S)",
        "lkj_corr(eta)": "LKJ(eta)",
    },
    "BUGS": {
        "dnorm(mu, tau)": "Normal(mu, precision=tau)",
        "dlnorm(mu, tau)": "LogNormal(mu, 1 / sqrt(tau))",
        "dt(mu, tau, nu)": "StudentT(nu, mu, 1 / sqrt(tau))",
        "dlogis(mu, tau)": "Logistic(mu, 1 / tau)",
        "ddexp(mu, tau)": "Laplace(mu, 1 / tau)",
        "dexp(rate)": "Exponential(rate)",
        "dgamma(shape, rate)": "Gamma(shape, rate)",
        "dchisqr(nu)": "ChiSquared(nu)",
        "dweib(shape, lambda)": "Weibull(shape, lambda^(-1 / shape))",
        "dpar(alpha, c)": "Pareto(c, alpha)",
        "dbeta(alpha, beta)": "Beta(alpha, beta)",
        "dunif(low, high)": "Uniform(low, high)",
        "dflat()": "Flat()",
        "dbern(p)": "Bernoulli(p)",
        "dbin(p, n)": "Binomial(n, p)",
        "dpois(rate)": "Poisson(rate)",
        "dnegbin(p, n)": "NegativeBinomial(n * (1 - p) / p, n)",
        "dcat(w)": "Categorical(w / sum(w))",
        "dmulti(w, n)": "Multinomial(n, w / sum(w))",
        "ddirch(w)": "Dirichlet(w)",
        "ddirich(w)": "Dirichlet(w)",
        "dmnorm(m, P)": "MvNormal(m, precision=P)",
        "dmt(m, P, nu)": "MvStudentT(nu, m, precision=P)",
        "dwish(P, nu)": "Wishart(nu, precision=P)",
    },
    "JAGS": {
        "dbetabin(alpha, beta, n)": "BetaBinomial(n, alpha, beta)",
        "dbinom(p, n)": "Binomial(n, p)",
        "dnbinom(p, n)": "NegativeBinomial(n * (1 - p) / p, n)",
        "dweibull(shape, lambda)": "Weibull(shape, lambda^(-1 / shape))",
    },
    "R": {
        "dnorm(mu, sigma)": "Normal(mu, sigma)",
        "dlnorm(mu, sigma)": "LogNormal(mu, sigma)",
        "dt(nu)": "StudentT(nu, 0, 1)",
        "dlogis(mu, scale)": "Logistic(mu, scale)",
        "dcauchy(mu, scale)": "Cauchy(mu, scale)",
        "dchisq(nu)": "ChiSquared(nu)",
        "dweibull(shape, scale)": "Weibull(shape, scale)",
        "dbinom(n, p)": "Binomial(n, p)",
        "dnbinom(n, p)": "NegativeBinomial(n * (1 - p) / p, n)",
        "dgeom(p)": "Geometric(p)",
    },
    "PyMC": {
        "HalfFlat()": "Flat() positive",
        "TruncatedNormal(mu, sigma, lower=low, upper=high)": "Normal(mu, sigma) in (low, high)",
        "LogitNormal(mu, sigma)": "logit(y) ~ Normal(mu, sigma)",
        "ZeroSumNormal(sigma)": "Normal(0, sigma) sum_to_zero",
        "Wald(alpha, beta)": "InverseGaussian(alpha, beta)",
        "DiracDelta(n)": "PointMass(n)",
        "ZeroInflatedPoisson(psi, mu)": "Mixture([1 - psi, psi], PointMass(0), Poisson(mu))",
        "ZeroInflatedBinomial(psi, n, p)": "Mixture([1 - psi, psi], PointMass(0), Binomial(n, p))",
        "ZeroInflatedNegativeBinomial(psi, mu, alpha)": (
            "Mixture([1 - psi, psi], PointMass(0), NegativeBinomial(mu, alpha))"
        ),
        "HurdlePoisson(psi, mu)": "Mixture([1 - psi, psi], PointMass(0), Truncated(Poisson(mu), 1, inf))",
        "HurdleNegativeBinomial(psi, mu, alpha)": (
            "Mixture([1 - psi, psi], PointMass(0), Truncated(NegativeBinomial(mu, alpha), 1, inf))"
        ),
        "HurdleGamma(psi, alpha, beta)": "Mixture([1 - psi, psi], PointMass(0), Gamma(alpha, beta))",
        "HurdleLogNormal(psi, mu, sigma)": "Mixture([1 - psi, psi], PointMass(0), LogNormal(mu, sigma))",
    },
}
FUNCTIONS: Translations = {
    "Stan": {
        "pow(x, y)": "x^y", "square(x)": "x^2", "inv(x)": "1 / x", "inv_sqrt(x)": "1 / sqrt(x)",
        "fabs(x)": "abs(x)", "fmax(x, y)": "max(x, y)", "fmin(x, y)": "min(x, y)", "exp2(x)": "2^x",
        "fmod(x, y)": "sign(x) * mod(abs(x), abs(y))", "erfc(x)": "2 * Phi(-sqrt(2) * x)",
        "log1m(p)": "log1p(-p)", "log1p_exp(x)": "softplus(x)", "log_sum_exp(a)": "logsumexp(a)",
        "log_inv_logit(x)": "-softplus(-x)", "log1m_inv_logit(x)": "-softplus(x)", "inv_Phi(p)": "probit(p)",
        "log_mix(p, x, y)": "logsumexp(log(p) + x, log1p(-p) + y)", "inv_cloglog(x)": "-expm1(-exp(x))",
        "tgamma(y)": "exp(lgamma(y))", "lbeta(y, p)": "lgamma(y) + lgamma(p) - lgamma(y + p)",
        "dot_product(a, b)": "a @ b", "dot_self(a)": "a @ a", "variance(a)": "var(a)",
        "cumulative_sum(a)": "cumsum(a)", "append_row(a, b)": "concat(a, b)", "diag_matrix(a)": "diag(a)",
        "rep_vector(x, n)": "[x for k in 1:n]", "identity_matrix(n)": "diag([1 for k in 1:n])",
        "cholesky_decompose(S)": "cholesky(S)", "quad_form_diag(S, a)": "diag(a) @ S @ diag(a)",
        "diag_pre_multiply(a, L)": "diag(a) @ L", "log_determinant(A)": "logdet(A)",
        "matrix_exp(A)": "expm(A)",
    },
    "BUGS": {
        "ilogit(x)": "inv_logit(x)", "phi(x)": "Phi(x)", "step(x)": "x >= 0", "equals(x, y)": "x == y",
        "inprod(a, b)": "a @ b", "logfact(n)": "lgamma(n + 1)", "loggam(y)": "lgamma(y)",
    },
    "JAGS": {
        "pnorm(x, mu, tau)": "Phi((x - mu) * sqrt(tau))", "qnorm(p, mu, tau)": "mu + probit(p) / sqrt(tau)",
    },
    "R": {
        "pnorm(x, mu, sigma)": "Phi((x - mu) / sigma)", "qnorm(p, mu, sigma)": "mu + sigma * probit(p)",
        "plogis(x)": "inv_logit(x)", "qlogis(p)": "logit(p)", "ifelse(x > 0, y, p)": "where(x > 0, y, p)",
        "pmax(a, b)": "max(a, b)", "pmin(a, b)": "min(a, b)", "gamma(y)": "exp(lgamma(y))",
        "lfactorial(n)": "lgamma(n + 1)", "c(a, x)": "concat(a, x)", "rep(x, n)": "[x for k in 1:n]",
        "t(L)": "transpose(L)", "chol(S)": "transpose(cholesky(S))",
    },
    "PyMC": {
        "invlogit(x)": "inv_logit(x)", "sigmoid(x)": "inv_logit(x)", "invprobit(x)": "Phi(x)",
        "switch(x > 0, y, p)": "where(x > 0, y, p)",
    },
    "NumPy": {
        "maximum(a, b)": "max(a, b)", "minimum(a, b)": "min(a, b)", "dot(a, b)": "a @ b",
        "inv(S)": "inverse(S)", "std(a)": "sqrt(mean((a - mean(a))^2))", "eye(n)": "diag([1 for k in 1:n])",
        "ones(n)": "[1 for k in 1:n]", "zeros(n)": "[0 for k in 1:n]",
    },
    "SciPy": {"expit(x)": "inv_logit(x)", "gammaln(y)": "lgamma(y)"},
}  # fmt: skip

# Names that no single spelling translates.
DISTRIBUTION_ADVICE = {
    **dict.fromkeys(("n", "gaussian"), "write `Normal(mean, sd)`, or `Normal(mean, variance=v)`"),
    **dict.fromkeys(("gp", "hsgp"), "write `f ~ GaussianProcess(amplitude, reach)`, and read it as `f(x)`"),
    **dict.fromkeys(("car", "besag", "bym2"), "write `u[1:N] ~ ICAR(left, right, scale)`"),
    "lkjcorrcholesky": "write `R[1:K, 1:K] ~ LKJ(eta)`, and use `cholesky(R)`",
    "lkjcholeskycov": "write `R[1:K, 1:K] ~ LKJ(eta)`, and use `diag(sds) @ cholesky(R)`",
    "gaussianrandomwalk": "give `x[1]` a prior, and write `x[t] ~ Normal(x[t - 1] + mu, sigma) for t in 2:T`",
    **dict.fromkeys(("gev", "genextreme"), "write `GeneralizedExtremeValue(location, scale, shape)`"),
    **dict.fromkeys(("gpd", "genpareto"), "write `GeneralizedPareto(location, scale, shape)`"),
    "censored": "write `y ~ Normal(m, s) right_censored if CONDITION`, or `left_censored`",
}
FUNCTION_ADVICE = {
    **dict.fromkeys(
        (
            "ode_rk45",
            "ode_bdf",
            "ode_adams",
            "integrate_ode_rk45",
            "integrate_ode_bdf",
            "odeint",
            "solve_ivp",
        ),
        "write the rate `x'(t) = ...` and the start `x(0) = ...`, and read `x(time)`",
    ),
    **dict.fromkeys(("length", "len", "size", "rows", "num_elements"), "write `N`, the size in `data y[N]`"),
    "ln": "write `log(x)`",
    "logistic": "write `inv_logit(x)`",
}
STAN_SUFFIXES = {"lpdf": "logpdf", "lpmf": "logpdf", "lcdf": "logcdf", "lccdf": "logccdf"}
ARGUMENT_ADVICE = {
    "observed": "declare `data y[N]`, and write `y ~ ...`",
    **dict.fromkeys(("shape", "size", "dims"), "the left side gives the size: `a[1:J] ~ ...`"),
    **dict.fromkeys(
        ("logit_p", "logits"), "write `inv_logit(eta)` as the probability, or `softmax(eta)` for categories"
    ),
}


def distribution_hint(name: str, known: Iterable[str]) -> str:
    hint = _translation(name, DISTRIBUTIONS) or DISTRIBUTION_ADVICE.get(_folded(name))
    if hint is None and (meant := _meant(name, known, abbreviated=True)):
        hint = f"did you mean `{meant}`?"
    return hint or "write a density of your own with `Density(...)` or `LogDensity(...)`"


def function_hint(name: str, known: Iterable[str], own: Iterable[str]) -> str:
    """`own` are the functions that the model defines."""
    if ours := STAN_SUFFIXES.get(name.rpartition("_")[2]):
        return f"write `{ours}(Normal(0, 1), x)`, with the distribution first"
    hint = _translation(name, FUNCTIONS) or FUNCTION_ADVICE.get(name)
    if hint is None and (meant := _meant(name, known)):
        hint = f"did you mean `{meant}`?"
    return hint or did_you_mean(name, own) or f"define it: `def {name}(x) = ...`"


def _folded(name: str) -> str:
    return name.replace("_", "").casefold()


def _translation(name: str, translations: Translations) -> str | None:
    found = [
        f"`{ours}` for {language}'s `{theirs}`"
        for language, calls in translations.items()
        for theirs, ours in calls.items()
        if _folded(theirs.partition("(")[0]) == _folded(name)
    ]
    return f"write {', or '.join(found)}" if found else None


def _meant(name: str, known: Iterable[str], abbreviated: bool = False) -> str | None:
    """The known name that is one letter away. Two letters part `std` from `sum`."""
    written = _folded(name)

    def slips(candidate: str) -> int:
        spelt = _folded(candidate)
        blocks = difflib.SequenceMatcher(None, written, spelt).get_matching_blocks()
        count = max(len(written), len(spelt)) - sum(block.size for block in blocks)
        return min(count, 1) if abbreviated and len(written) > 2 and spelt.startswith(written) else count

    nearest = min(sorted(known, key=len), key=slips)
    return nearest if slips(nearest) <= 1 < len(written) else None
