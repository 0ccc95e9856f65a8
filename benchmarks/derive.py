"""Time `mhdsl derive` as a whole process against `python -c "import sympy"`, and against the model's length.

    python benchmarks/derive.py [--repeats N]

Exits with 1 if a tutorial example takes twice as long as importing SymPy. Minima are compared, since other
work on the machine only ever adds time.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

EXAMPLES = sorted((Path(__file__).parents[1] / "examples" / "tutorial").glob("*.mh"))
LIMIT = 2.0


def seconds(*arguments: object, **variables: str) -> float:
    """Of a whole Python process, with these environment variables."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, env=environment)
    return time.perf_counter() - start


def hierarchy(statements: int) -> str:
    """A chain of locations with their own scales. Names differ between sizes, so nothing is remembered."""
    a, s = f"a{statements}_", f"s{statements}_"
    levels = (
        f"{s}{k} ~ Gamma(2, {k})\n{a}{k} ~ Normal({a}{k - 1}, {s}{k})" for k in range(1, statements // 2)
    )
    return "\n".join([f"{a}0 ~ Normal(0, 1)", *levels])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=10)
    commands: dict[str, tuple[str, ...]] = {"import sympy": ("-c", "import sympy")}
    commands |= {f"derive {path.name}": ("-m", "mhdsl", "derive", str(path)) for path in EXAMPLES}
    rounds = [
        {name: seconds(*call) for name, call in commands.items()} for _ in range(parser.parse_args().repeats)
    ]
    best = {name: min(times[name] for times in rounds) for name in commands}
    for name, least in best.items():
        print(f"{name:<24}{least:6.3f} s{least / best['import sympy']:7.2f} ×")

    import mhdsl

    str(mhdsl.parse(hierarchy(10)).derive())
    for statements in (50, 125, 250, 500):
        start = time.process_time()
        str(mhdsl.parse(hierarchy(statements)).derive())
        spent = time.process_time() - start
        print(f"{statements:>3} statements{spent:16.3f} s{1000 * spent / statements:7.2f} ms each")
    return int(max(best.values()) >= LIMIT * best["import sympy"])


if __name__ == "__main__":
    sys.exit(main())
