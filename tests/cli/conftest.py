import shlex
from typing import NamedTuple

import numpy as np
import pytest

from mhdsl.cli.main import main

GROUPS = """\
data y[N], site[N] in J
mu ~ Normal(0, 5)
sigma ~ HalfNormal(2)
a[1:J] ~ Normal(mu, 3)
spread = max(a) - min(a)
y ~ Normal(a[site], sigma)
"""
POOLED = """\
data y[N]
mu ~ Normal(0, 5)
sigma ~ HalfNormal(2)
y ~ Normal(mu, sigma)
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with three models and their data."""
    monkeypatch.chdir(tmp_path)
    models = {"gamma": "theta ~ Gamma(3, 2) positive\n", "groups": GROUPS, "pooled": POOLED}
    for name, text in models.items():
        (tmp_path / f"{name}.mh").write_text(text)
    rng = np.random.default_rng(0)
    centres = {"north": -2, "south": 1, "=west": 4}
    rows = [f"{site},{rng.normal(centre):.3f}\n" for site, centre in centres.items() for _ in range(20)]
    (tmp_path / "d.csv").write_text("site,y\n" + "".join(rows))
    return tmp_path


@pytest.fixture
def mhdsl(folder, capsys):
    """Run a command line in this process."""
    return lambda line: Outcome(main(shlex.split(line)), *capsys.readouterr())
