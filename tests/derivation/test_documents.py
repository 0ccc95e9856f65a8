"""The output in the tutorial and the reference is what the commands print."""

import re
import shlex
from pathlib import Path

import pytest

from mhdsl.cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [(ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("tutorial.md", "transforms.md")]
SESSIONS = [
    found for page in PAGES for found in re.findall(r"```console\n\$ mhdsl (.*?)\n(.*?)```", page, re.S)
]


@pytest.mark.parametrize(("command", "output"), SESSIONS, ids=[command for command, _ in SESSIONS])
def test_output(command, output, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert main(shlex.split(command)) == 0
    assert capsys.readouterr().out == output


@pytest.mark.parametrize("path", sorted((ROOT / "examples" / "tutorial").glob("*.mh")), ids=lambda p: p.name)
def test_each_example_is_shown(path):
    statements = (line for line in path.read_text(encoding="utf-8").splitlines() if not line.startswith("#"))
    assert "\n".join(statements) in PAGES[0]
    assert any(path.name in command for command, _ in SESSIONS)


def test_python_in_the_tutorial(monkeypatch):
    monkeypatch.chdir(ROOT)
    (code,) = re.findall(r"```python\n(.*?)```", PAGES[0], re.S)
    exec(code, {})
