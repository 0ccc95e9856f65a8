import sys
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell
from pygments.lexers import get_lexer_for_filename
from pygments.token import Token

from mhdsl.cli.notebook import CellError

EXAMPLES = Path(__file__).parents[1] / "examples"
MODEL = "data y[N]\nmu ~ Normal(0, 1)\ny ~ Normal(mu, 1)\n"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    # IPython puts a module of its own there, with which no later test could spawn a process.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "mhdsl")
    yield shell
    shell.reset()
    InteractiveShell.clear_instance()


def test_a_cell_reads_only_the_declared_variables(shell):
    shell.user_ns.update(y=[1.0, 3.0], mu=5, N=99)
    derivation = shell.run_cell_magic("mhdsl", "", MODEL)
    assert "Normal" in str(derivation)
    assert shell.user_ns["model"].log_density_and_gradient([0.0])[1] == pytest.approx([4])


def test_a_cell_reads_a_named_frame(shell):
    shell.user_ns.update(y=[100.0], table=pd.DataFrame({"y": [2.0, 5.0]}))
    assert shell.run_cell_magic("mhdsl", "simple --data table --quiet", MODEL) is None
    assert shell.user_ns["simple"].log_density_and_gradient([0.0])[1] == pytest.approx([7])


@pytest.mark.parametrize(
    ("line", "cell", "words"),
    [
        ("", "x ~ normal(0, 1)", "Normal"),
        ("--data tabel", MODEL, "did you mean `table`"),
        ("--dta table", MODEL, "%%mhdsl"),
        ("2fast", MODEL, "name of a variable"),
        ("--data 'open", MODEL, "quotation"),
    ],
)
def test_a_mistake_is_shown_without_a_traceback(shell, line, cell, words):
    shell.user_ns["table"] = {"y": [1.0]}
    with pytest.raises(CellError) as caught:
        shell.run_cell_magic("mhdsl", line, cell)
    assert words in "\n".join(caught.value._render_traceback_())


def test_the_example_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path)
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    tables = "".join(data.get("text/html", "") for data in shown)
    assert any(r"\log" in data.get("text/latex", "") + data.get("text/markdown", "") for data in shown)
    assert sum("image/png" in data for data in shown) == 1
    assert all(words in tables for words in ("effect[A]", "checks passed", "elpd"))
    assert (tmp_path / "schools.html").exists()


def test_the_lexer_tells_keywords_from_variables_of_the_same_name():
    tokens = list(get_lexer_for_filename("m.mh").get_tokens("unit ~ Beta(2, exp(θ)) unit  # in\n"))
    assert [(kind, text) for kind, text in tokens if text.strip("(), \n")] == [
        (Token.Name, "unit"),
        (Token.Operator, "~"),
        (Token.Name.Class, "Beta"),
        (Token.Number, "2"),
        (Token.Name.Function, "exp"),
        (Token.Name, "θ"),
        (Token.Keyword.Type, "unit"),
        (Token.Comment.Single, "# in"),
    ]


def test_the_lexer_knows_every_character_of_the_examples():
    text = "".join(path.read_text(encoding="utf-8") for path in EXAMPLES.rglob("*.mh"))
    text += "propose log(t') ~ Normal(t', 1.5e-3)\ndata r[N] in K = ['low', \"high\"]\n"
    assert not [part for kind, part in get_lexer_for_filename("m.mh").get_tokens(text) if kind is Token.Error]
