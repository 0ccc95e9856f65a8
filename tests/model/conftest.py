"""Tables of models. A case in a `.txt` table is `## name`, the model's lines, and `=> what is expected`.

Its data comes from the pool, and from an optional line such as `with y=[1, 2]` after the model.
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import mhdsl

nan, inf = np.nan, np.inf
POOL = {
    "y": [0.3, -1.2, 2.5, 0.9, 1.7],
    "x": [1.0, -0.5, 0.25, 2.0, -1.5],
    "w": [0.4, 2.2, 1.1, 3.5, 0.7],
    "u": [0.1, 0.5, 0.35, 0.8, 0.6],
    "c": [0, 3, 1, 0, 5],
    "d": [1, 0, 0, 1, 1],
    "r": [1, 3, 2, 3, 1],
    "gap": [0.3, nan, 2.5, nan, 1.7],
    "g": ["b", "a", "c", "a", "b"],
    "h": ["c", "c", "a", "b", "a"],
    "year": [2003, 2001, 2007, 2001, 2003],
    "X": [[1, 0.5], [0.2, -1], [-0.7, 0.3], [1.5, 2], [0, -0.4]],
    "V": [[2, 0.6], [0.6, 1]],
}


class Case(NamedTuple):
    name: str
    text: str
    data: dict
    expected: str

    def model(self) -> mhdsl.Model:
        return mhdsl.parse(self.text, self.data)


def read_table(path: Path) -> dict[str, Case]:
    cases = {}
    for block in re.split(r"^## ", path.read_text(encoding="utf-8"), flags=re.M)[1:]:
        name, _, rest = block.partition("\n")
        rest, _, expected = rest.partition("\n=> ")
        text, _, given = rest.partition("\nwith ")
        declared = re.findall(r"\w+", " ".join(re.findall(r"^data .*", text, re.M)))
        data = {name: POOL[name] for name in declared if name in POOL} | eval(f"dict({given})")
        cases[f"{path.stem}: {name}"] = Case(name, text, data, expected.strip())
    return cases


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """An argument named after a folder of tables takes each of its cases."""
    for argument, folder in {"density": "densities", "mistake": "mistakes"}.items():
        if argument in metafunc.fixturenames:
            tables = sorted((Path(__file__).parent / folder).glob("*.txt"))
            cases = {name: case for table in tables for name, case in read_table(table).items()}
            metafunc.parametrize(argument, cases.values(), ids=cases.keys())
