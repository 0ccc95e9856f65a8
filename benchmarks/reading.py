"""The CPU time and memory of `bind`, against the bare reading library: python benchmarks/reading.py"""

from __future__ import annotations

import json
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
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
        start = time.process_time()
        action()
        times.append(time.process_time() - start)
    return min(times)


def added_megabytes(path: Path) -> float:
    """How far binding a file raises the peak resident memory of this process, on Linux."""

    def peak() -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000

    before = peak()
    bind(DECLARATIONS, path)
    return peak() - before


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
    print(f"{'file':<15}{'rows':>10}{'size':>10}{'library':>11}{'bind':>11}{'memory':>10}")
    with tempfile.TemporaryDirectory() as folder:
        for rows in (100_000, 1_000_000):
            for path, read in write_files(Path(folder), survey(rows)):
                times = (best_seconds(partial(f, path)) for f in (read, partial(bind, DECLARATIONS)))
                with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                    memory = fresh.submit(added_megabytes, path).result()
                cells = "".join(f"{seconds * 1e3:>8.0f} ms" for seconds in times)
                print(
                    f"{path.name:<15}{rows:>10,}{path.stat().st_size / 1e6:>7.0f} MB{cells}{memory:>7.0f} MB"
                )
    small = survey(20).to_pydict()
    print(f"a mapping of 20 rows: {best_seconds(partial(bind, DECLARATIONS, small), 200) * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
