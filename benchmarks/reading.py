"""Time `bind` against the bare reading library: python benchmarks/reading.py"""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from mhdsl.data.bind import bind
from mhdsl.errors import Source
from mhdsl.syntax import tree
from mhdsl.syntax.parser import parse

MODEL = "data y[N], x[N], count[N], site[N] in J"
DECLARATIONS = [line for line in parse(Source(MODEL)) if isinstance(line, tree.Data)]


def best_seconds(action: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def survey(rows: int) -> Any:
    rng = np.random.default_rng(1)
    return pa.table(
        {
            "y": pa.array(rng.normal(size=rows), mask=rng.random(rows) < 0.01),
            "x": rng.normal(size=rows).round(4),
            "count": rng.poisson(20, rows),
            "site": np.char.add("site ", rng.integers(0, 300, rows).astype(str)),
        }
    )


def write_files(folder: Path, table: Any) -> Iterator[tuple[Path, Callable[[Path], object]]]:
    """Each file, and the library call that reads it."""
    csv.write_csv(table, plain := folder / "plain.csv")
    yield plain, csv.read_csv
    (european := folder / "european.csv").write_text(plain.read_text().replace(",", ";").replace(".", ","))
    yield (
        european,
        partial(
            csv.read_csv,
            parse_options=csv.ParseOptions(delimiter=";"),
            convert_options=csv.ConvertOptions(decimal_point=","),
        ),
    )
    parquet.write_table(table, columnar := folder / "table.parquet")
    yield columnar, parquet.read_table
    (stan := folder / "stan.json").write_text(json.dumps(table.to_pydict()))
    yield stan, lambda path: json.loads(path.read_text())


def main() -> None:
    print(f"{'file':<15}{'rows':>10}{'library':>11}{'bind':>11}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as folder:
        for rows in (100_000, 1_000_000):
            for path, read in write_files(Path(folder), survey(rows)):
                bare, ours = (
                    best_seconds(partial(read, path)),
                    best_seconds(partial(bind, DECLARATIONS, path)),
                )
                print(
                    f"{path.name:<15}{rows:>10,}{bare * 1e3:>8.0f} ms{ours * 1e3:>8.0f} ms{ours / bare:>7.1f}"
                )
    small = survey(20).to_pydict()
    print(f"a mapping of 20 rows: {best_seconds(partial(bind, DECLARATIONS, small), 200) * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
