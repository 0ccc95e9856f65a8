"""Densities at huge shapes and counts, whose textbook terms cancel.

Each is a product of Poisson masses at counts that need not be whole (Loader, 2000), and a Poisson mass is
Stirling's formula times a deviance, neither of which cancels.
"""

from __future__ import annotations

from sympy import Expr, S, expand_mul, log, pi

from mhdsl.distributions.formulas import exact_log
from mhdsl.functions import ExpRemainder, Softplus, StirlingError


def log_poisson(count: Expr, log_ratio: Expr) -> Expr:
    """The log mass at a positive count, where the mean is count · exp(log_ratio)."""
    # By way of the mass at count + 1, so that nothing overflows at a tiny count.
    step = Softplus(-exact_log(count))
    stirling = (step - exact_log(count) - log(2 * pi)) / 2 - StirlingError(count + 1)
    return stirling - log_ratio - (count + 1) * ExpRemainder(log_ratio - step)


def log_gamma_kernel(shape: Expr, log_z: Expr) -> Expr:
    """log(z^shape exp(-z) / Γ(shape))."""
    return log_poisson(shape, log_z - exact_log(shape)) + exact_log(shape)


def log_binomial(successes: Expr, failures: Expr, log_p: Expr, log_q: Expr) -> Expr:
    """The log mass at positive counts, where a trial succeeds with probability p and fails with q."""
    odds = exact_log(successes) - exact_log(failures)
    return (
        log_poisson(successes, log_p + Softplus(-odds))
        + log_poisson(failures, log_q + Softplus(odds))
        - log_poisson(total(successes, failures), S.Zero)
    )


def log_beta_kernel(a: Expr, b: Expr, log_x: Expr, log_rest: Expr) -> Expr:
    """log(x^a (1 - x)^b / B(a, b))."""
    return log_binomial(a, b, log_x, log_rest) + exact_log(a) + exact_log(b) - exact_log(total(a, b))


def total(a: Expr, b: Expr) -> Expr:
    """a + b, in which m φ + (1 - m) φ is φ."""
    expanded = expand_mul(a, deep=False) + expand_mul(b, deep=False)
    return a + b if expanded.is_Add else expanded
