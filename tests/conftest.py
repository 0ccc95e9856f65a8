import pytest


@pytest.fixture(scope="session", autouse=True)
def private_model_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MHDSL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
