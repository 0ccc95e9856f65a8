"""The manual's models are valid, and its lists are current."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import mhdsl
from mhdsl.ir import grid
from mhdsl.model import coverage, expressions, functions
from mhdsl.passes import buckets
from mhdsl.syntax import parser

DOCS = Path(__file__).parents[2] / "docs"
PAGES = {name: (DOCS / f"{name}.md").read_text(encoding="utf-8") for name in ("language", "coming-from")}
MODELS = [text for page in PAGES.values() for text in re.findall(r"```mh\n(.*?)```", page, re.S)]
DATA = dict.fromkeys(("y", "x", "w", "sigma", "time", "age", "r", "n", "z"), (1, 2, 3)) | {
    "K": 2,
    "X": [[1, 2], [0, 1], [3, 1]],
    "event": [1, 0, 1],
    "seen": [[0, 2], [0, 0], [1, 0]],
}
DATA |= dict.fromkeys(("county", "group", "arm", "g", "h"), ("low", "high", "placebo"))
DATA |= {"left": ("low", "low"), "right": ("high", "placebo")}


@pytest.mark.parametrize("text", MODELS, ids=range(len(MODELS)))
def test_model_is_valid_with_and_without_data(text):
    # A size that the data gives would turn labels into positions.
    declared = re.findall(r"(?<!in )\b\w+", " ".join(re.findall(r"^data [^#\n]*", text, re.M)))
    assert "ready to sample" in mhdsl.parse(text, {n: DATA[n] for n in declared if n in DATA}).check()
    assert "log density" in str(mhdsl.parse(text).derive())


def test_every_function_is_listed():
    assert set(re.findall(r"\w+", PAGES["language"].partition("| Functions")[2])) >= functions.NAMES


def test_the_limits_are_those_of_the_code():
    limits = (
        parser.MAX_CHARACTERS, parser.MAX_NESTING, expressions.DEEPEST, expressions.LARGEST_EXPRESSION,
        expressions.MOST_NODES, expressions.MOST_BITS, grid.MOST_ROWS, grid.MOST_TERMS,
        coverage.MOST_PARAMETERS, buckets.MOST_ENTRIES, buckets.MOST_COMBINATIONS,
    )  # fmt: skip
    stated = re.findall(r"\d+(?:,\d+)*", PAGES["language"].partition("## Limits")[2])
    assert {f"{limit:,}" for limit in limits} <= set(stated)


def test_the_table_of_distributions_is_current(tmp_path):
    # In a process of its own, since other tests register distributions.
    script = tmp_path / "write_distributions.py"
    script.write_bytes((DOCS / script.name).read_bytes())
    subprocess.run([sys.executable, script], check=True)
    assert (tmp_path / "distributions.md").read_bytes() == (DOCS / "distributions.md").read_bytes()
