"""Runs the code on each page, which redraws its figure: `python draw.py`, or `python draw.py survival`."""

import contextlib
import re
import sys
from pathlib import Path


def run(folder):
    """The names that the page's code defines."""
    names = {}
    with contextlib.chdir(folder):
        for block in re.findall(r"```python\n(.*?)```", Path("README.md").read_text("utf-8"), re.S):
            exec(block, names)
    return names


if __name__ == "__main__":
    here = Path(__file__).parent
    for name in sys.argv[1:] or sorted(page.parent.name for page in here.glob("*/README.md")):
        print(f"\n{name}\n")
        run(here / name)
