"""`Spline` beside mgcv's cubic regression splines, on the motorcycle crashes. It needs R, with mgcv and MASS."""

import io
import shutil
import subprocess

import numpy as np
import pytest

import mhdsl

SCRIPT = """
library(mgcv)
rows <- MASS::mcycle
curve <- accel ~ s(times, k = 20, bs = "cr")
one <- predict(gam(curve, data = rows, method = "REML"), se.fit = TRUE, unconditional = TRUE)
both <- gam(list(curve, ~ s(times, k = 10, bs = "cr")), data = rows, family = gaulss(b = 0))
two <- predict(both, se.fit = TRUE, unconditional = TRUE)
write.table(cbind(rows, one$fit, one$se.fit, two$fit, two$se.fit), row.names = FALSE, col.names = FALSE)
"""
MEAN = """data times[N], accel[N]
level ~ Normal(0, 100)
wiggle ~ HalfNormal(1000)
f ~ Spline(wiggle)
mu = level + f(times)
noise ~ Normal(3, 3)
accel ~ Normal(mu, exp(log_sd))
"""


@pytest.fixture(scope="module")
def mgcv():
    done = shutil.which("Rscript") and subprocess.run(
        ["Rscript", "-e", SCRIPT], capture_output=True, check=False
    )
    if not done or b"there is no package" in done.stderr:
        pytest.skip("needs R, with mgcv and MASS")
    return np.loadtxt(io.BytesIO(done.stdout)).T


def assert_agree(draws, estimates, errors):
    """mgcv reports a mode, at the best smoothing, so the two differ by more than Monte Carlo error."""
    gaps = (draws.mean((0, 1)) - estimates) / errors
    print(
        "GAPS",
        np.sqrt(np.mean(gaps**2)),
        np.abs(gaps).max(),
        np.quantile(draws.std((0, 1)) / errors, [0, 0.5, 1]),
    )
    assert np.sqrt(np.mean(gaps**2)) < 0.5
    assert np.abs(gaps).max() < 1
    assert np.median(draws.std((0, 1)) / errors) == pytest.approx(1, abs=0.1)


def test_a_smooth_mean(mgcv):
    times, accel, estimates, errors, *_ = mgcv
    fit = mhdsl.parse(MEAN + "log_sd = noise", {"times": times, "accel": accel}).sample(seed=1)
    assert fit.ok
    assert_agree(fit["mu"], estimates, errors)


def test_a_smooth_mean_and_sd(mgcv):
    times, accel, _, _, mean, log_sd, mean_errors, log_sd_errors = mgcv
    text = MEAN + "spread ~ HalfNormal(10)\ng ~ Spline(spread, knots=10)\nlog_sd = noise + g(times)"
    fit = mhdsl.parse(text, {"times": times, "accel": accel}).sample(seed=1)
    assert fit.ok
    assert_agree(fit["mu"], mean, mean_errors)
    assert_agree(fit["log_sd"], log_sd, log_sd_errors)
