import csv
import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

from mhdsl.questions.files import load_fit


def parsed(text):
    return json.loads(text, parse_constant=pytest.fail)


def csv_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_derive_in_each_format(mhdsl):
    text = mhdsl("derive gamma.mh")
    assert (text.status, text.err) == (0, "")
    assert "Gamma(shape=3, rate=2)" in text.out
    assert r"\theta" in mhdsl("derive gamma.mh --format latex").out
    assert "theta" in json.dumps(parsed(mhdsl("derive gamma.mh --format json").out))
    assert "γ" in mhdsl("derive gamma.mh --morph b=1,center=[0.5]").out


def test_questions_about_a_model(mhdsl):
    assert "8*exp(-4)" in mhdsl("accept gamma.mh --from theta=2 --to theta=8/2").out.replace(" exp", "*exp")
    assert "exponential" in mhdsl("tails gamma.mh").out
    checked = mhdsl("check groups.mh --data d.csv")
    assert checked.status == 0
    assert "sigma" in checked.out


def test_export_writes_what_it_prints(mhdsl, folder):
    assert mhdsl("export gamma.mh --out density.py").status == 0
    assert (folder / "density.py").read_text(encoding="utf-8").strip() == mhdsl("export gamma.mh").out.strip()
    assert runpy.run_path("density.py")["log_density"](np.zeros(1)) == pytest.approx(np.log(4) - 2)


def test_a_generated_seed_is_printed_and_repeats_the_run(mhdsl):
    first = mhdsl("sample gamma.mh --draws 50")
    seed = first.err.split("--seed ")[1].split()[0]
    again = mhdsl(f"sample gamma.mh --draws 50 --seed {seed} --threads 1")
    assert again.out == first.out
    assert "--seed" not in again.err


def test_json(mhdsl):
    outcome = mhdsl("sample gamma.mh --seed 1 --json")
    result = parsed(outcome.out)
    assert (outcome.status, result["ok"], result["seed"], result["chains"]) == (0, True, 1, 4)
    row = result["summary"]["theta"]
    assert abs(row["mean"] - 1.5) < 5 * row["mcse"]


def test_a_failed_run_exits_with_3_and_keeps_its_draws(mhdsl, folder):
    outcome = mhdsl("sample gamma.mh --draws 1 --chains 2 --json --out draws.csv")
    assert outcome.status == 3
    assert parsed(outcome.out)["summary"]["theta"]["r_hat"] is None
    assert "problem: " in outcome.err
    assert len(csv_rows("draws.csv")) == 2
    assert not list(folder.glob("*checkpoint*"))


def test_the_samplers_options_reach_it(mhdsl):
    walk = "sample gamma.mh --kernel rwm --morph none --warmup 0 --chains 1 --seed 1 --init theta=14/2"
    mhdsl(f"{walk} --scale 1e-6 --draws 12 --out all.csv")
    mhdsl(f"{walk} --scale 1e-6 --draws 4 --thin 3 --out thinned.csv")
    every, thinned = ([float(row["theta"]) for row in csv_rows(name)] for name in ("all.csv", "thinned.csv"))
    assert every == pytest.approx([7] * 12, abs=1e-3)
    assert thinned == every[2::3]


def test_from_a_csv_file_to_a_comparison(mhdsl, folder):
    sampled = mhdsl("sample groups.mh --data d.csv --seed 1 --keep spread --out groups.nc")
    assert sampled.status == 0
    assert "a[=west]" in sampled.out
    assert mhdsl("summary groups.nc --var mu,sigma --var a,spread")[:2] == sampled[:2]

    assert mhdsl("summary groups.nc")[:2] == sampled[:2]  # a named scalar is shown unasked

    assert mhdsl("report groups.nc").status == 0
    page = (folder / "groups.html").read_text(encoding="utf-8")
    assert 'id="predictive-checks"' in page
    assert "<math" in page
    assert "<pre>\\" not in page

    (folder / "new.csv").write_text("site\n=west\nnorth\n")
    line = "predict groups.mh --fit groups.nc --new new.csv --seed 1 --var y --draws 400"
    predicted = parsed(mhdsl(f"{line} --json --out y.csv").out)["summary"]
    fit = load_fit("groups.nc").summary()
    for row, site in (("y[1]", "a[=west]"), ("y[2]", "a[north]")):
        assert abs(predicted[row]["mean"] - fit[site]["mean"]) < 5 * predicted[row]["sd"] / 400**0.5
    assert len(csv_rows("y.csv")) == 400
    line = "predict groups.nc --new new.csv --seed 1 --expected --interval 0.5 --table t.csv --plot p.svg"
    rows = parsed(mhdsl(f"{line} --against site --json").out)["table"]
    assert [row["site"] for row in rows] == ["=west", "north"]
    assert rows[1]["sd"] == pytest.approx(fit["a[north]"]["sd"], rel=0.15)
    assert len(csv_rows("t.csv")) == 2
    assert "<svg" in (folder / "p.svg").read_text(encoding="utf-8")

    mhdsl("sample pooled.mh --data d.csv --seed 1 --out pooled.nc")
    assert parsed(mhdsl("compare pooled.nc groups.nc --json").out)["best"] == "groups.nc"
    mhdsl("sample pooled.mh --data y=[1,2,4] --seed 1 --draws 30 --out other.nc")
    assert mhdsl("summary other.nc").status == 3
    refused = mhdsl("compare other.nc groups.nc")
    assert refused.status == 2
    assert "different observations" in refused.err


def test_the_manual_page(mhdsl, folder):
    root = Path(__file__).parents[2]
    shutil.copytree(root / "examples" / "gallery", folder, dirs_exist_ok=True)
    blocks = re.findall(r"```sh\n(.*?)```", (root / "docs" / "command-line.md").read_text("utf-8"), re.S)
    outcomes = [mhdsl(line) for line in re.findall(r"^mhdsl ([^#\n]*)", "".join(blocks), re.M)]
    assert {outcome.status for outcome in outcomes} == {0}
    assert "a[Poplar]" in outcomes[-1].out


def test_the_readme(mhdsl, folder):
    root = Path(__file__).parents[2]
    shutil.copytree(root / "examples" / "gallery", folder, dirs_exist_ok=True)
    readme = (root / "README.md").read_text("utf-8")
    _, tests, session = re.findall(r"```sh\n(.*?)```", readme, re.S)
    (page,), (model,), (code,) = (
        re.findall(rf"```{kind}\n(.*?)```", readme, re.S) for kind in ("text", "mh", "python")
    )
    assert tests in (root / ".ci" / "run").read_text("utf-8")
    assert mhdsl(f"derive {root / 'examples/tutorial/gamma.mh'}").out == page
    assert all(line in (folder / "radon.mh").read_text("utf-8") for line in model.splitlines())
    assert {mhdsl(line).status for line in re.findall(r"^mhdsl ([^#\n]*)", session, re.M)} == {0}
    exec(code, names := {})
    assert names["fit"].ok


def test_a_labelled_response_is_predicted_as_its_labels(mhdsl, folder):
    (folder / "sites.mh").write_text("data site[N] in J\np[1:J] ~ Dirichlet(1)\nsite ~ Categorical(p)\n")
    rows = parsed(mhdsl("predict sites.mh --data d.csv --seed 1 --json --var site --out p.csv").out)[
        "summary"
    ]
    assert rows["site[1,north]"]["mean"] == pytest.approx(1 / 3, abs=5 * (2 / 9 / 1000) ** 0.5)
    cells = {line.split(",")[2] for line in (folder / "p.csv").read_text().splitlines()[1:]}
    assert cells == {'"north"', '"south"', '"\'=west"'}


def test_prior_predictions(mhdsl):
    row = parsed(mhdsl("predict pooled.mh --data d.csv --seed 1 --json").out)["summary"]["y[1]"]
    assert row["sd"] == pytest.approx(29**0.5, abs=5 * (29 / 2000) ** 0.5)


def test_calibrate(mhdsl, folder):
    outcome = mhdsl("calibrate pooled.mh --data y=[1,2,4] --runs 20 --seed 1 --out ranks.png")
    assert outcome.status == 0
    assert "sigma" in outcome.out
    assert (folder / "ranks.png").stat().st_size


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("smaple gamma.mh", "No such command"),
        ("derive", "MODEL"),
        ("derive absent.mh", "absent.mh"),
        ("derive .", "."),
        ("derive d.csv", "d.csv:1:"),
        ("sample groups.mh", "data"),
        ("sample groups.mh --data absent.csv", "absent.csv"),
        ("sample gamma.mh --draws 0", "--draws"),
        ("sample gamma.mh --draws 99999999999999", "memory"),
        ("sample gamma.mh --kernel nutz --out draws.csv", "nuts"),
        ("sample gamma.mh --shape ful", "full"),
        ("sample gamma.mh --morph q=1", "b, r, p, center"),
        ("sample gamma.mh --morph b=one", "not a number"),
        ("sample gamma.mh --morph b=-1", "`b`"),
        ("sample gamma.mh --init theta", "theta=2"),
        ("sample gamma.mh --init theta=1,theta=2", "twice"),
        ("sample gamma.mh --init theta=-1", "theta"),
        ("sample gamma.mh --init thetta=1", "theta"),
        ("sample gamma.mh --init theta=[1,[2]]", "theta"),
        ("sample gamma.mh --keep thetta", "did you mean `theta`"),
        ("sample gamma.mh --resume", "--out"),
        ("sample gamma.mh --resume --out draws.csv", "no checkpoint"),
        ("sample gamma.mh --out absent/draws.csv", "no folder"),
        ("sample gamma.mh --out draws.txt", ".nc or .csv"),
        ("sample gamma.mh --out gamma.mh", "inputs"),
        ("sample groups.mh --data d.csv --out ./d.csv", "inputs"),
        ("predict groups.mh --data d.csv --out d.csv", "inputs"),
        ("calibrate pooled.mh --data d.csv --out ranks.txt", ".png"),
        ("sample groups.mh --data d.csv --keep a[north]", "written in quotes"),
        ("accept gamma.mh --from theta=2", "--to"),
        ("summary d.csv", "not a saved fit"),
        ("report absent.nc", "no such file"),
    ],
)
def test_a_mistake_exits_with_2_and_changes_no_file(mhdsl, folder, line, words):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    outcome = mhdsl(line)
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
