"""Questions to a saved fit, with no model file at hand."""

import json

import pytest

from mhdsl import load_fit


@pytest.fixture
def fit(mhdsl, folder):
    sampled = mhdsl(
        """sample groups.mh --data d.csv --seed 1 --keep 'a["north"] < 0' --interval 0.5 --out fit.nc"""
    )
    assert {"25%", "75%", 'a["north"]', "spread"} <= set(sampled.out.split())
    assert mhdsl("summary fit.nc --interval 0.5").out == sampled.out
    (folder / "groups.mh").rename(folder / "elsewhere.mh")
    (folder / "d.csv").rename(folder / "elsewhere.csv")
    return load_fit("fit.nc")


def test_expressions(mhdsl, folder, fit):
    asked = mhdsl(
        """summary fit.nc --var 'max(mu, 0), site[1] == "=west"' --interval 0.95 --json --out d.csv"""
    )
    assert (
        json.loads(asked.out)["summary"]
        == fit.summary("max(mu, 0)", 'site[1] == "=west"', interval=0.95).to_dict()
    )
    assert '"max(mu, 0)"' in (folder / "d.csv").read_text()
    with (folder / "elsewhere.mh").open("a") as file:
        file.write("variance = sigma^2\n")
    assert "variance" in mhdsl("summary fit.nc --model elsewhere.mh").out
    assert mhdsl("report fit.nc --model elsewhere.mh --var '2 * variance' --interval 0.8").status == 0
    assert "<th>10%</th>" in (folder / "fit.html").read_text(encoding="utf-8")
    mistake = mhdsl("summary fit.nc --var 'mu + sgma'")
    assert (mistake.status, mistake.out) == (2, "")
    assert "<expression>:1:6" in mistake.err


def test_loo_evidence_and_sensitivity(mhdsl, fit):
    assert json.loads(mhdsl("loo fit.nc --json").out)["elpd"] == fit.loo().elpd
    assert "Each of 3 groups" in mhdsl("loo fit.nc --by site --no-refit").out
    assert json.loads(mhdsl("evidence fit.nc --json").out)["log"] == fit.evidence().log
    scaled = json.loads(mhdsl("sensitivity fit.nc --prior mu --var a --json").out)
    assert scaled["sensitivity"] == fit.sensitivity("a", priors="mu").to_dict()
    assert mhdsl("sample pooled.mh --data elsewhere.csv --seed 1 --out pooled.nc").status == 0
    assert "Bayes factor for `fit.nc` against `pooled.nc`" in mhdsl("compare pooled.nc fit.nc --evidence").out
    assert mhdsl("sample gamma.mh --seed 1 --draws 60 --out short.nc").status == 3
    assert [mhdsl(f"{command} short.nc").status for command in ("loo", "evidence", "sensitivity")] == [
        2,
        3,
        3,
    ]
