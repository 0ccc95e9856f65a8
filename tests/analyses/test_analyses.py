"""Each page of examples/analyses is run, and its posterior is compared with one computed without mhdsl.

The classical estimates in the pages' tables come from references.R, or from the source that the page names.
"""

import functools
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import integrate, special, stats

import mhdsl
from mhdsl.results.diagnostics import estimate

ANALYSES = Path(__file__).parents[2] / "examples" / "analyses"
NAMES = sorted(page.parent.name for page in ANALYSES.glob("*/README.md"))
Z_LIMIT = 4.5
normal = stats.norm.logpdf


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    run = runpy.run_path(str(ANALYSES / "draw.py"))["run"]
    yield functools.cache(
        lambda name: run(shutil.copytree(ANALYSES / name, tmp_path_factory.mktemp(name) / name))
    )
    pyplot.close("all")


def assert_means(draws, values, log_weights):
    """Draws of (chains, draws, K) against a weighted sample of (size, K), by the error of each."""
    weights = special.softmax(log_weights)
    assert 1 / (weights @ weights) > 400
    mean = weights @ values
    error = np.sqrt(estimate(draws).mcse ** 2 + weights**2 @ (values - mean) ** 2)
    np.testing.assert_array_less(np.abs(draws.mean((0, 1)) - mean), Z_LIMIT * error)


def assert_posterior(fit, coordinates, log_density, size=5000):
    """Means and variances, by importance sampling. The draws only place the proposal, which is wider."""
    draws = np.dstack([fit[name] for name in coordinates])
    centre, flat = draws.mean((0, 1)), draws.reshape(-1, draws.shape[2])
    proposal = stats.multivariate_t(centre, 1.2 * np.cov(flat.T), df=5, seed=1)
    points = proposal.rvs(size)
    points = points[np.all(np.abs(points - centre) < 12 * flat.std(0), axis=1)]  # the rest may overflow
    log_weights = log_density(*points.T[..., None]).ravel() - proposal.logpdf(points)
    assert_means(draws, points, log_weights)
    assert_means((draws - centre) ** 2, (points - centre) ** 2, log_weights)
    return points, log_weights


def total(terms):
    return terms.sum(-1, keepdims=True)


def half_normal(log_value, scale):
    """The density of the log, up to a constant."""
    return normal(np.exp(log_value), 0, scale) + log_value


@pytest.mark.parametrize("name", NAMES)
def test_the_page_runs_and_its_table_is_true(page, name):
    fit, text = page(name)["fit"], (ANALYSES / name / "README.md").read_text("utf-8")
    (model,) = (ANALYSES / name).glob("*.mh")
    assert fit.ok, fit.problems
    assert f"```mh\n{model.read_text('utf-8')}```" in text
    assert f"({name}/README.md)" in (ANALYSES / "README.md").read_text("utf-8")
    assert (ANALYSES / name / "figure.png").stat().st_size < 60_000
    for quantity, mean, sd, classical in re.findall(r"^\| `(.*)` \| (\S+) \| (\S+) \| (\S+) \|$", text, re.M):
        draws = fit[quantity]
        squares = (draws - draws.mean()) ** 2 / draws.std()
        for printed, values in (mean, draws), (sd, squares):
            rounding = 10.0 ** -len(printed.partition(".")[2]) / 2
            assert abs(values.mean() - float(printed)) < rounding + Z_LIMIT * estimate(values).mcse, quantity
        # A mode with no prior is not a posterior mean, so they agree only to the precision of the estimate.
        assert abs(draws.mean() - float(classical)) < draws.std() + Z_LIMIT * estimate(draws).mcse, quantity


def test_random_slopes(page):
    rows = pd.read_csv(ANALYSES / "random_slopes" / "sleepstudy.csv").query("Days >= 2")
    times, design = rows.Reaction.to_numpy().reshape(18, 8), np.vander(np.arange(8), 2, increasing=True)
    lines, residuals = np.linalg.lstsq(design, times.T)[:2]  # sufficient, as every subject has the same days
    errors = np.linalg.inv(design.T @ design)

    def log_density(start, slope, log_first, log_second, z, log_sigma):
        r, noise = np.tanh(z), np.exp(2 * log_sigma)
        first, second = (
            np.exp(2 * log_first) + noise * errors[0, 0],
            np.exp(2 * log_second) + noise * errors[1, 1],
        )
        both = r * np.exp(log_first + log_second) + noise * errors[0, 1]
        given = slope + both / first * (lines[0] - start), np.sqrt(second - both**2 / first)
        between = total(normal(lines[0], start, np.sqrt(first)) + normal(lines[1], *given))
        within = -18 * 6 * log_sigma - residuals.sum() / (2 * noise)
        scales = half_normal(log_first, 100) + half_normal(log_second, 20) + half_normal(log_sigma, 100)
        return (
            between + within + scales + normal(start, 300, 100) + normal(slope, 0, 50) + 2 * np.log1p(-(r**2))
        )

    assert_posterior(
        page("random_slopes")["fit"], ["mu", "log(tau)", "atanh(R[1, 2])", "log(sigma)"], log_density
    )


def test_survival(page):
    rows = pd.read_csv(ANALYSES / "survival" / "gehan.csv")

    def log_density(log_shape, control, drug):
        times = stats.weibull_min(
            np.exp(log_shape), scale=np.exp(np.where(rows.treat == "6-MP", drug, control))
        )
        likelihood = total(np.where(rows.cens, times.logpdf(rows.time), times.logsf(rows.time)))
        return likelihood + normal(log_shape) + normal(control, np.log(15), 2) + normal(drug, np.log(15), 2)

    assert_posterior(page("survival")["fit"], ["log(shape)", "log(scale)"], log_density)


def test_meta_analysis(page):
    trials = pd.read_csv(ANALYSES / "meta_analysis" / "bcg.csv")
    cases = trials[["tpos", "cpos"]].to_numpy()
    risks = cases / (cases + trials[["tneg", "cneg"]].to_numpy())
    log_ratios, variances = np.log(risks) @ [1, -1], ((1 - risks) / cases).sum(1)

    def log_density(a, b, log_tau):
        line, spread = a + b * (trials.ablat.to_numpy() - 30), np.sqrt(variances + np.exp(2 * log_tau))
        priors = normal(a, 0, 2) + normal(b, 0, 0.1) + half_normal(log_tau, 0.5)
        return total(normal(log_ratios, line, spread)) + priors

    assert_posterior(page("meta_analysis")["fit"], ["a", "b", "log(tau)"], log_density)


def test_occupancy(page):
    squares = pd.read_csv(ANALYSES / "occupancy" / "crossbill.csv")
    height, forest = stats.zscore(squares[["ele", "forest"]].to_numpy(), ddof=1).T
    seen, dates = (squares.filter(like=name).to_numpy() for name in ("det", "date"))

    def log_density(b1, b2, b3, b4, a, c):
        psi = special.expit(b1 + b2 * height + b3 * height**2 + b4 * forest)
        history = np.nanprod(special.expit((2 * seen - 1) * (a[..., None] + c[..., None] * dates)), axis=2)
        priors = total(normal(np.hstack([b1, b2, b3, b4, a]), 0, 2)) + normal(c, 0, 0.05)
        return total(np.log(psi * history + (1 - psi) * (np.nansum(seen, 1) == 0))) + priors

    assert_posterior(page("occupancy")["fit"], ["b", "a", "c"], log_density)


def test_occupancy_with_flat_priors_has_the_published_mode():
    text = re.sub(r"Normal\(.*\)", "Flat()", (ANALYSES / "occupancy" / "crossbill.mh").read_text("utf-8"))
    mode = mhdsl.parse(text, ANALYSES / "occupancy" / "crossbill.csv").mode(seed=1)
    np.testing.assert_allclose(mode["b"], [0.464, 1.228, -1.333, 0.654], atol=0.0005)
    assert mode["c"] == pytest.approx(0.0254, abs=0.00005)
    # The vignette has -2.2356. This is from SciPy's `minimize` on the likelihood above.
    assert mode["a"] == pytest.approx(-2.2331, abs=0.00005)


def test_disease_map(page):
    counts = pd.read_csv(ANALYSES / "disease_map" / "sids.csv", index_col="county").sort_index()
    borders = pd.read_csv(ANALYSES / "disease_map" / "borders.csv")
    left, right = (np.eye(100)[counts.index.get_indexer(borders[side])] for side in borders)
    field = np.linalg.pinv((left - right).T @ (left - right), hermitian=True, rtol=1e-10)
    field /= stats.gmean(np.diag(field))
    deaths, births = counts.SID74.to_numpy(), counts.BIR74.to_numpy() / 1000
    generator, values, log_weights, mode = np.random.default_rng(1), [], [], np.full(100, np.log(2))
    for shared in np.arange(0.05, 1, 0.1):
        for own in np.arange(0.04, 0.64, 0.08):
            precision = np.linalg.inv(1 + shared**2 * field + own**2 * np.eye(100))
            for _ in range(5):  # Newton's method, for a normal proposal at the mode
                hessian = precision + np.diag(births * np.exp(mode))
                mode += np.linalg.solve(
                    hessian, deaths - births * np.exp(mode) - precision @ (mode - np.log(2))
                )
            noise, factor = generator.normal(size=(400, 100)), np.linalg.cholesky(hessian)
            log_rates = mode + noise @ np.linalg.inv(factor)
            gaps = log_rates - np.log(2)
            prior = np.linalg.slogdet(precision)[1] - (gaps @ precision * gaps).sum(1) - shared**2 - own**2
            proposal = np.log(np.diag(factor)).sum() - (noise**2).sum(1) / 2
            log_weights.append(log_rates @ deaths - np.exp(log_rates) @ births + prior / 2 - proposal)
            values.append(np.c_[log_rates, np.tile([shared, own], (400, 1))])
    fit = page("disease_map")["fit"]
    draws = np.dstack([fit["log(rate)"], fit["shared"], fit["own"]])
    assert_means(draws, np.vstack(values), np.hstack(log_weights))


def test_poststratification(page):
    found = page("poststratification")
    survey = found["survey"]
    kinds, counties = (pd.get_dummies(survey[name]).to_numpy(float) for name in ("stype", "cname"))
    sizes, axes = np.linalg.eigh(counties @ counties.T)

    def log_density(elementary, high, middle, b, log_tau, log_sigma):
        kind = np.hstack([elementary, high, middle])
        residuals = survey.api00.to_numpy() - kind @ kinds.T - b * (survey.meals.to_numpy() - 50)
        spread = np.sqrt(np.exp(2 * log_sigma) + np.exp(2 * log_tau) * sizes.round())
        priors = total(normal(kind, 650, 200)) + normal(b, 0, 10)
        return (
            total(normal(residuals @ axes, 0, spread))
            + priors
            + half_normal(log_tau, 50)
            + half_normal(log_sigma, 100)
        )

    assert_posterior(found["fit"], ["kind", "b", "log(tau)", "log(sigma)"], log_density)
    state, truth = found["state"], np.average(found["cells"].truth, weights=found["cells"].schools)
    assert abs(state.mean() - truth) < 2 * state.std()
    errors = pd.DataFrame({name: found[name] - found["truth"] for name in ("modelled", "direct")}).dropna()
    assert np.linalg.norm(errors.modelled) < np.linalg.norm(errors.direct) / 2
    weighted = found["weighted_mean"]
    assert abs(weighted.mean() - 662.29) < 0.005 + Z_LIMIT * estimate(weighted).mcse


def test_state_space(page):
    found = page("state_space")

    def kalman(log_drift, log_noise):
        mean, variance, likelihood = 1000, 500**2, 0
        for volume in found["nile"].volume:
            spread = variance + np.exp(2 * log_noise)
            likelihood = likelihood + normal(volume, mean, np.sqrt(spread))
            gain = variance / spread
            mean, variance = mean + gain * (volume - mean), (1 - gain) * variance + np.exp(2 * log_drift)
        return likelihood + half_normal(log_drift, 100) + half_normal(log_noise, 300), mean, variance

    points, log_weights = assert_posterior(
        found["fit"], ["log(drift)", "log(noise)"], lambda *at: kalman(*at)[0]
    )
    _, mean, variance = kalman(*points.T)
    variance = variance + np.exp(2 * points) @ [19, 1]
    last = found["forecast"]["volume"][None, :, -1] - 800
    assert_means(np.dstack([last, last**2]), np.c_[mean - 800, (mean - 800) ** 2 + variance], log_weights)


def test_repeated_doses(page):
    log_rates = np.linspace(
        -7, -3.8, 65
    )  # of clearance over volume; given that, the volume is integrated exactly
    infants = []
    for _, rows in pd.read_csv(ANALYSES / "repeated_doses" / "phenobarb.csv").groupby("Subject"):
        samples, doses = rows.dropna(subset="conc"), rows.dropna(subset="dose")
        waits = np.subtract.outer(samples.time.to_numpy(), doses.time.to_numpy())
        left = np.exp(-np.exp(log_rates)[:, None, None] * waits.clip(0)) * np.greater.outer(
            *(part.index.to_numpy() for part in (samples, doses))
        )
        log_volumes = np.log(left @ doses.dose.to_numpy() / samples.conc.to_numpy())
        infants.append((np.log(rows.Wt.iloc[0] / 1.5), len(samples), log_volumes.mean(1), log_volumes.var(1)))

    def log_density(a1, a2, power1, power2, log_tau1, log_tau2, log_sigma):
        first, second, noise = np.exp(2 * np.array([log_tau1, log_tau2, log_sigma]))
        share = second / (first + second)
        density = normal(a1, -5, 2) + normal(a2, 0, 2) + normal(power1, 1) + normal(power2, 1)
        density += total(half_normal(np.hstack([log_tau1, log_tau2, log_sigma]), 0.5))
        for size, count, mean, variance in infants:
            gaps = log_rates - (a1 - a2 + (power1 - power2) * size)
            spread = first * share + noise / count
            squares = gaps**2 / (first + second) + (mean - a2 - power2 * size + share * gaps) ** 2 / spread
            density += special.logsumexp(-(squares + count * variance / noise) / 2, axis=1, keepdims=True)
            density -= np.log((first + second) * spread) / 2 + (count - 1) * log_sigma
        return density

    assert_posterior(
        page("repeated_doses")["fit"], ["a", "power", "log(tau)", "log(sigma)"], log_density, 3000
    )


def test_epidemic(page):
    found = page("epidemic")

    def log_density(*logs):
        R0, duration, odds, size, background, dispersion = np.exp(logs)
        first = odds / (1 + odds)

        def rates(_, state):
            susceptible, infectious = state.reshape(2, -1, 1)
            infections = R0 / duration * susceptible * infectious
            return np.ravel([-infections, infections - infectious / duration])

        start = np.ravel([1 - first, first])
        path = integrate.solve_ivp(rates, (0, 50), start, t_eval=range(51), rtol=1e-8, atol=1e-12).y
        mean = size * np.abs(np.diff(path[: len(first)])) + background
        likelihood = stats.nbinom.logpmf(
            found["flu"].cases[:50], dispersion, dispersion / (dispersion + mean)
        )
        priors = (
            normal(logs[0], np.log(2), 0.5) + normal(logs[1], np.log(3), 0.2) + normal(logs[3], np.log(1e4))
        )
        priors += (
            np.log(first) + 500 * np.log1p(-first) + half_normal(logs[4], 10) + 2 * logs[5] - dispersion / 10
        )
        return total(likelihood) + priors

    logs = ["log(R0)", "log(duration)", "logit(first)", "log(size)", "log(background)", "log(dispersion)"]
    assert_posterior(found["fit"], logs, log_density, 10_000)
    later = found["later"]
    assert later.observed.between(later.lower, later.upper).mean() > 0.85
