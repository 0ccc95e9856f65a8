"""`Spline` beside mgcv's splines, on the motorcycle crashes. It needs R, with mgcv and MASS."""

import io
import shutil
import subprocess

import numpy as np
import pytest

import mhdsl
from mhdsl.workflow.draws import Draws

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


def assert_agree(found, estimates, errors):
    """The two treat the amount of smoothing differently, so they differ by more than Monte Carlo error."""
    assert np.all(np.abs(found - estimates) < errors / 2)


def assert_as_wide(draws, errors):
    assert np.median(draws.std((0, 1)) / errors) == pytest.approx(1, abs=0.15)


def test_a_smooth_mean(mgcv):
    times, accel, estimates, errors, *_ = mgcv
    text = MEAN + "wiggle ~ HalfNormal(1000)\nlog_sd = noise"
    fit = mhdsl.parse(text, {"times": times, "accel": accel}).sample(seed=1)
    assert fit.ok
    assert_agree(fit["mu"].mean((0, 1)), estimates, errors)
    assert_as_wide(fit["mu"], errors)


def test_a_smooth_mean_and_sd(mgcv):
    """mgcv gives the mode at its chosen smoothing, which for an sd lies below the posterior mean."""
    times, accel, _, _, mean, log_sd, mean_errors, log_sd_errors = mgcv
    text, data = (
        MEAN + "g ~ Spline(spread, knots=10)\nlog_sd = noise + g(times)\n",
        {"times": times, "accel": accel},
    )
    fit = mhdsl.parse(text + "wiggle ~ HalfNormal(1000)\nspread ~ HalfNormal(10)", data).sample(seed=1)
    assert fit.ok
    assert_agree(fit["mu"].mean((0, 1)), mean, mean_errors)
    assert_as_wide(fit["mu"], mean_errors)
    assert_as_wide(fit["log_sd"], log_sd_errors)
    smoothing = "\n".join(f"{name} = {np.median(fit[name])}" for name in ("wiggle", "spread"))
    fixed = mhdsl.parse(text + smoothing, data)
    mode = {name: np.array([values]) for name, values in fixed.mode(seed=1).items()}
    assert_agree(Draws(fixed, mode, (1,), 0).values("log_sd")["log_sd"][0], log_sd, log_sd_errors)
