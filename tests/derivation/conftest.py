"""The small models that cover the language, for any test that takes `case`."""

import tomllib
from pathlib import Path

CASES = tomllib.loads(Path(__file__).with_name("models.toml").read_text(encoding="utf-8"))


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        metafunc.parametrize("case", CASES.values(), ids=CASES)
