import pytest


@pytest.fixture(scope="module", autouse=True)
def private_cache(tmp_path_factory):
    """Some tests plant faults, which must not reach the user's cache of models."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MHDSL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
