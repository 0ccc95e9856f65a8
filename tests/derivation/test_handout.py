"""The page as something to hand out: a LaTeX document, an overview, a selection and a graph."""

import itertools
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

import mhdsl
from mhdsl.cli.main import main
from mhdsl.results.mathml import typeset

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*/*.mh"))
needs_tex = pytest.mark.skipif(shutil.which("pdflatex") is None, reason="needs pdflatex")
LONG = """
data y[N], t[N], event[N], add[N], u[N], g[N] in J
tau ~ HalfStudentT(3, 59.3)
psi ~ Beta(2, 2)
k ~ Gamma(2, 1)
R[1:2, 1:2] ~ LKJ(2)
b[j, 1:2] ~ MvNormal(0, R) for j in 1:J
w[1:3] ~ Dirichlet(2)
z[1:N] ~ Categorical(w)
y ~ Normal(z * add^2 + b[g, 1] + u, tau)
t ~ Gamma(k, psi) right_censored if event == 0
"""


def complaints(folder, document):
    (folder / "page.tex").write_text(document, encoding="utf-8")
    run = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "page.tex"]
    log = subprocess.run(run, cwd=folder, capture_output=True, check=False).stdout.decode("latin-1")
    assert "Output written" in log
    return re.findall(r"^(?:!|Overfull|Missing character|SHRUNK).*", log, re.M)


@needs_tex
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_every_example_fits_the_paper(path, tmp_path):
    assert main(["derive", str(path), "--out", str(tmp_path / "saved.tex")]) == 0
    document = (tmp_path / "saved.tex").read_text(encoding="utf-8")
    # A row that had to be shrunk by more than a twentieth was broken badly.
    report = r"\\ifdim\\wd\\formula>1.05\\dimexpr\\linewidth-#1\\relax\\typeout{SHRUNK}\\fi"
    document, count = re.subn(r"(?=\\resizebox)", report, document)
    assert count == 1
    assert complaints(tmp_path, document) == []


@needs_tex
def test_the_alignments_fit_an_article(tmp_path):
    body = mhdsl.parse(LONG).derive(mhdsl.Morph(b=1, r=1)).latex()
    document = rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}\end{{document}}"
    assert complaints(tmp_path, document) == []


@needs_tex
def test_any_names_and_labels_can_be_set(tmp_path):
    labels = [r"\input{absent} 50% $x_1 #{}", "Łódź ğ þ", "東京 ≥ 🙂", "a`b^c~"]
    literal = ", ".join(str(1000.5 + k) for k in range(60))
    text = f"data größe[N], g[N] in J\nσ_é ~ HalfNormal(1)\nm[1:60] ~ Normal([{literal}], 1)\n"
    model = mhdsl.parse(
        text + "a[1:J] ~ Normal(0, 1)\ngröße ~ Normal(a[g], σ_é)", {"größe": [1, 2, 3, 4], "g": labels}
    )
    assert complaints(tmp_path, model.derive().latex_document()) == []
    move = mhdsl.parse("x ~ Gamma(3, 2)").acceptance({"x": 2}, {"x": 4})
    assert complaints(tmp_path, move.latex_document()) == []


def test_nothing_reads_two_ways():
    page = mhdsl.parse(LONG).derive()
    text = str(page)
    for wanted in (
        "τ² / (3 · 59.3²)",
        "f(z[i] | w) =",
        "P(t*[i] ≥ t[i])",
        "Digamma(exp(v_k))",
        "#{j in 1:N, z[j] = i} + 2",
    ):
        assert wanted in text
    assert "u_" not in text
    assert [
        symbol.name for symbol in mhdsl.parse("s ~ HalfNormal(1)\nu ~ Normal(0, s)").derive().coordinates
    ] == ["v_s", "u"]
    assert len(re.search(r"∂ℓ/∂v_R\[2, 1\] =.*\n( {20}.*\n)*", text)[0].splitlines()) <= 2
    assert "wedge" not in page.latex()


def test_a_normaliser_cancels_in_the_gradient():
    text = str(mhdsl.parse("m ~ Normal(0, 1)\nx ~ Normal(m, 2) in (0, 3)").derive())
    assert not re.search(r"(Φ\([^()]*\)) exp\([^()]*\) / \1", text)


def test_names_in_backticks_are_set_as_code():
    page = mhdsl.parse("data y[N]\nm ~ Normal(0, 1)\ny ~ Normal(m, 1)", {"y": [1, None]}).derive()
    assert "`y`" in str(page)
    assert r"\texttt{y}" in page.latex()
    assert "`" not in typeset(page)


def test_only_a_long_model_has_an_overview():
    assert "Transforms" not in str(mhdsl.parse("x ~ Gamma(3, 2)").derive())
    page = mhdsl.parse(LONG).derive()
    brief = str(page.brief()).partition("\nNotation")[0]
    assert str(page).startswith(brief)
    assert "y ~ Normal(z add² + b[g, 1] + u, sd=τ)" in brief
    assert re.search(r"\n  τ +\(0, ∞\) +v_τ = log τ +v_τ\n", brief)
    assert "density" not in brief


def test_only_some_variables(tmp_path, capsys):
    (path := tmp_path / "long.mh").write_text(LONG, encoding="utf-8")
    assert main(["derive", str(path), "--only", "tau"]) == 0
    text = capsys.readouterr().out
    assert re.findall(r"^(\S+) ~", text, re.M) == ["tau"]
    defined = re.findall(r"∂ℓ/∂(\w+)(?:\[[^]]*\])?\s+= ", text)
    assert defined[-1] == "v_τ"
    assert set(defined) == set(re.findall(r"∂ℓ/∂(\w+)", text))
    assert main(["derive", str(path), "--only", "tua"]) == 2
    assert "did you mean `tau`" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("a - (b - c)", "a - (b - c)"),
        ("a / (b * c)", "a / (b c)"),
        ("a / b * c", "(a / b) c"),
        ("(-a)^2 - a^(b + 1)", "(-a)² - a^(b + 1)"),
        ("a * -b * 2", "a (-b) · 2"),
        ("-(a + b) * c", "-(a + b) c"),
        ("sum(k * a for k in 1:3 if k != 2) * b", "(∑_{k=1:3, k ≠ 2} k a) b"),
        ("where(not (a > 0 and b < 1), 1e-3, sqrt(c^2))", "where(not (a > 0 and b < 1), 1e-3, √(c²))"),
    ],
)
def test_a_statement_keeps_its_meaning(written, shown):
    priors = "".join(f"{name} ~ Normal(0, 1)\n" for name in "abc")
    assert f"  d = {shown}\n" in str(mhdsl.parse(f"{priors}d = {written}").derive().brief()) + "\n"


def test_the_graph_follows_functions_and_left_sides():
    model = mhdsl.parse(
        "data y[N], g[N] in J, unused[N]\ns ~ HalfNormal(1)\nlog(r) ~ Normal(0, 1)\ndef shrunk(x) = x / r\n"
        "a[1] ~ Normal(0, s)\na[j] ~ Normal(a[j - 1], s) for j in 2:J\n"
        "mu = shrunk(a[g])\nlog(y) ~ Normal(mu, s)"
    )
    assert {vertex.name: vertex[1:] for vertex in model.graph().vertices} == {
        "g": ("input", "N", ()),
        "s": ("parameter", "", ()),
        "r": ("parameter", "", ()),
        "a": ("parameter", "J", ("a", "s")),
        "mu": ("expression", "N", ("a", "g", "r")),
        "y": ("observed", "N", ("mu", "s")),
    }


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_no_two_names_of_a_graph_overlap(path):
    graph = mhdsl.load(path).graph()
    boxes = [box for box in ElementTree.fromstring(graph.svg()) if box.get("height") == "34"]
    assert len(boxes) == len(graph.vertices)
    spans = sorted((int(box.get("y")), int(box.get("x")), int(box.get("width"))) for box in boxes)
    assert all(a[0] < b[0] or a[1] + a[2] < b[1] for a, b in itertools.pairwise(spans))


def test_a_report_draws_the_graph(tmp_path):
    model = mhdsl.parse("data y[N]\nm ~ Normal(0, 1)\ny ~ Normal(m, 1)", {"y": [1, 2]})
    model.sample(seed=1, draws=50, progress=False).report(tmp_path / "report.html")
    assert model.graph().svg() in (tmp_path / "report.html").read_text(encoding="utf-8")
