import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from mhdsl.results import diagnostics
from mhdsl.results.diagnostics import autocorrelation, estimate


def varied_series(chains, draws):
    """(chains, draws, scalars), with every kind of scalar that takes a different path."""
    rng = np.random.default_rng([chains, draws])

    def autoregressive(correlation):
        return lfilter([1], [1, -correlation], rng.normal(size=(chains, draws)))

    return np.stack(
        [
            *(autoregressive(correlation) for correlation in (-0.9, -0.3, 0, 0.5, 0.8, 0.95, 0.999)),
            autoregressive(0.3) + np.arange(chains)[:, None],
            autoregressive(0.3) * np.arange(1, chains + 1)[:, None],
            1e6 + 1e-3 * autoregressive(0.5),
            rng.standard_cauchy((chains, draws)),
            np.round(2 * autoregressive(0.7)),
            np.repeat(autoregressive(0), 3, axis=1)[:, :draws],
            rng.permutation(np.arange(chains * draws) % 3 == 0).reshape(chains, draws),
        ],
        axis=-1,
    )


@pytest.mark.parametrize("shape", [(4, 1000), (4, 1001), (2, 5), (3, 4), (2, 13), (3, 29), (8, 81), (1, 500)])
def test_agrees_with_arviz(shape):
    draws = varied_series(*shape)
    found, scalars = estimate(draws), draws.transpose(2, 0, 1)
    expected = {
        "mean": scalars.mean((1, 2)),
        "sd": scalars.std((1, 2), ddof=1),
        "q5": np.quantile(scalars, 0.05, (1, 2)),
        "q50": np.median(scalars, (1, 2)),
        "q95": np.quantile(scalars, 0.95, (1, 2)),
        "mcse": array_stats.mcse(scalars, method="mean"),
        "ess_bulk": array_stats.ess(scalars, method="bulk"),
        "ess_sd": array_stats.ess(scalars, method="sd"),
        "ess_tail": array_stats.ess(scalars, method="tail", prob=(0.05, 0.95)),
    }
    if shape[0] > 1:
        expected["r_hat"] = array_stats.rhat(scalars, method="rank")
        squares = (scalars - scalars.mean((1, 2), keepdims=True)) ** 2
        expected["r_hat_sd"] = array_stats.rhat(squares, method="split")
    for column, values in expected.items():
        np.testing.assert_allclose(getattr(found, column), values, rtol=1e-6, err_msg=column)


def test_blocks_do_not_change_the_answer(monkeypatch):
    draws = varied_series(4, 200)
    whole = estimate(draws)
    monkeypatch.setattr(diagnostics, "BLOCK_VALUES", 3 * 800)
    np.testing.assert_allclose(estimate(draws), whole, rtol=1e-12)


def test_one_chain_is_compared_with_itself():
    drifting = np.linspace(0, 3, 1000) + np.random.default_rng(1).normal(size=(1, 1000))
    assert estimate(drifting).r_hat[0] > 1.2


def test_rounding_noise_is_a_constant():
    noise = np.random.default_rng(1).integers(-1, 2, (4, 100)) * np.finfo(float).eps
    found = estimate(1 + noise)
    assert found.sd[0] == 0
    assert np.isnan([found.r_hat, found.ess_bulk, found.ess_tail]).all()


@pytest.mark.parametrize("draws", [0, 1, 3])
def test_too_few_draws_have_no_diagnostics(draws):
    found = estimate(np.arange(2.0 * draws).reshape(2, draws))
    assert np.isnan([found.r_hat, found.ess_bulk, found.mcse]).all()
    assert np.isfinite(found.mean[0]) == (draws > 0)


def test_autocorrelation_agrees_with_arviz():
    draws = varied_series(3, 101)
    expected = array_stats.autocorr(draws, axis=1)[:, :21]
    np.testing.assert_allclose(autocorrelation(draws, 20), expected, atol=1e-9)


@pytest.mark.parametrize("length", [200, 201])
def test_ranks_are_exact_where_draws_differ_only_in_their_last_bits(length):
    steps = np.random.default_rng(0).integers(-300, 300, (4, length, 3)).astype(float)
    plain, cramped = estimate(steps), estimate(1.5 + steps * np.finfo(float).eps)
    np.testing.assert_allclose(cramped.ess_bulk, plain.ess_bulk)


def test_the_error_covers_a_small_slow_part_beneath_quick_noise():
    generator, length, memory, size = np.random.default_rng(1), 60_000, 0.999, 0.05
    shocks = generator.normal(size=(4, length + 5000, 9))
    slow = lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks, 1)[:, -length:]
    draws = size * slow + generator.normal(size=slow.shape)
    exact = np.sqrt((1 + size**2 * (1 + memory) / (1 - memory)) / (4 * length))
    assert np.median(estimate(draws).mcse) == pytest.approx(exact, rel=0.2)
    assert np.median(array_stats.mcse(draws.transpose(2, 0, 1))) < 0.7 * exact
