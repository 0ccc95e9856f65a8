import numpy as np
import pytest

from mhdsl.sampling.evaluate import density, density_and_gradient


@pytest.fixture
def assert_exact():
    """That these effects are integrated out, with the right marginal, gradient and draws."""
    return _assert_exact


def _assert_exact(model, effects):
    """The printed density is quadratic in the effects, so its gradients give their precision exactly."""
    parts = model.pipeline.sampled.integrated.integrated
    assert sorted(effect.name for part in parts for effect in part.effects) == list(effects)
    names = np.array(model.pipeline.outline.coordinate_names())
    hidden = np.array([name.partition("[")[0] in list(effects) for name in names])
    target, settings = model.sampled_target, np.zeros_like(model.sampled_target.settings)
    position, unit = np.where(hidden, 0, np.random.default_rng(1).normal(size=len(names))), np.eye(len(names))

    pull = model.log_density_and_gradient(position)[1]
    precision = np.array([pull - model.log_density_and_gradient(position + e)[1] for e in unit[hidden]])
    covariance = np.linalg.inv(precision[:, hidden])
    position[hidden] = covariance @ pull[hidden]
    expected = model.log_density(position) + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    value, gradient = density_and_gradient(target, settings, position[~hidden])
    assert value == pytest.approx(expected, rel=1e-9)
    steps = 1e-6 * np.eye(target.size)
    ahead, behind = ([density(target, settings, position[~hidden] + e) for e in s] for s in (steps, -steps))
    assert gradient == pytest.approx(np.subtract(ahead, behind) / 2e-6, rel=1e-5, abs=1e-5)

    noise = np.eye(model.sampled.noise + 1, model.sampled.noise, -1)
    shown = model.sampled.shown(target, settings, np.c_[[position[~hidden]] * len(noise), noise])
    arrays = dict.fromkeys(name.partition("[")[0] for name in names[hidden])
    mean, *moved = np.hstack([shown[array] for array in arrays])[:, -hidden.sum() :]
    assert mean == pytest.approx(position[hidden], abs=1e-9)
    assert (moved - mean).T @ (moved - mean) == pytest.approx(covariance, abs=1e-9)
