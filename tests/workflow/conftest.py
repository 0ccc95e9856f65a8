from unittest.mock import patch

import pytest

from mhdsl.distributions import REGISTRY
from mhdsl.sampling import registry
from mhdsl.transforms.scalar import NAMED
from mhdsl.workflow import plugins


@pytest.fixture(scope="module", autouse=True)
def private_cache(tmp_path_factory):
    """Some tests plant faults, which must not reach the user's cache of models."""
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("MHDSL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def restored_registries(monkeypatch):
    monkeypatch.setattr(plugins, "_added", set())
    with patch.dict(REGISTRY), patch.dict(NAMED), patch.dict(registry._registered):
        yield
