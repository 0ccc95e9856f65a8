import datetime
import pickle
import subprocess
import sys
from math import inf, nan
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
import rdata
import scipy.sparse
from numpy.testing import assert_array_equal

from mhdsl.data import files

MODEL = "site[N] in J, y[N], ok[N]"
COLUMNS = {"site": ["b", "a", "b"], "y": [1.5, None, 3.0], "ok": [True, False, True]}
FRAME = pd.DataFrame(COLUMNS)
OBJECTS = {
    "lists": COLUMNS,
    "arrays": {
        "site": np.array(COLUMNS["site"]),
        "y": np.ma.array([1.5, 9, 3], mask=[0, 1, 0]),
        "ok": (1, 0, 1),
    },
    "series": dict(FRAME.items()),
    "pandas": FRAME,
    "nullable": FRAME.convert_dtypes(),
    "objects": FRAME.convert_dtypes().astype(object),
    "arrow-backed": FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "sparse": FRAME.astype({"site": "Sparse[object]", "y": "Sparse[float]", "ok": "Sparse[bool]"}),
    "sparse counts": FRAME.assign(ok=pd.arrays.SparseArray([1, 0, 1])),
    "xarray": FRAME.to_xarray(),
    "index": FRAME.set_index("site"),
    "polars": pl.DataFrame(COLUMNS),
    "lazy": pl.LazyFrame(COLUMNS).with_columns(pl.col("site").cast(pl.Categorical)),
    "arrow": pa.table({name: values[:1] + values for name, values in COLUMNS.items()}).slice(1),
    "several": [FRAME[["site"]], "y=[1.5, NA, 3]", {"ok": [1, 0, 1], "y": COLUMNS["y"]}],
}
WRITERS = {
    "d.xlsx": lambda path: FRAME.to_excel(path, startrow=2, startcol=1),
    "d.parquet": FRAME.to_parquet,
    "polars.parquet": OBJECTS["lazy"].collect().write_parquet,
    "records.json": lambda path: FRAME.to_json(path, orient="records"),
    "d.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "lines.json.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "d.ndjson": OBJECTS["polars"].write_ndjson,
    "d.dta": lambda path: FRAME.to_stata(path, write_index=False),
    "d.sav": lambda path: pyreadstat.write_sav(FRAME, path),
    "d.xpt": lambda path: pyreadstat.write_xport(FRAME, path),
    "d.rds": lambda path: rdata.write_rds(path, FRAME.astype({"site": "category"})),
    "d.npz": lambda path: np.savez(path, site=COLUMNS["site"], y=FRAME.y, ok=FRAME.ok, spare=np.array([{}])),
}


def assert_is_the_table(data):
    assert data.labels == {"J": ("a", "b")} and data.unordered == {"J"}
    assert_array_equal(list(data.values.values()), [[2, 1, 2], [1.5, nan, 3], [1, 0, 1]])
    assert {array.dtype for array in data.values.values()} == {np.dtype(float)}


@pytest.mark.parametrize("kind", OBJECTS)
def test_python_objects(load, kind):
    assert_is_the_table(load(MODEL, OBJECTS[kind]))


@pytest.mark.parametrize("name", WRITERS)
def test_files(load, tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_is_the_table(load(MODEL, tmp_path / name))


def test_json_as_stan_and_r_write_it(load, write):
    path = write('{"K": [2], "s": [3], "y": ["NaN", "-inf", 1], "E": [], "unused": [[1], []]}', "d.json")
    data = load("s, y[N], E[M, K]", path)
    assert (data.values["s"].shape, data.values["E"].shape) == ((), (0, 2))
    assert_array_equal(data.values["y"], [nan, -inf, 1])


@pytest.mark.parametrize(
    ("items", "data", "shape"),
    [
        ("X[N, K], y[N]", {"y": [1, 2], "K": 0}, (2, 0)),
        ("X[N, K], y[N]", {"y": [1, 2]}, (2, 0)),
        ("X[N, K], b[K]", {"b": [1, 2, 3]}, (0, 3)),
        ("X[N, K, 2]", {"N": 4, "K": 0}, (4, 0, 2)),
        ("X[N, K - 1]", {"N": 4, "K": 1}, (4, 0)),
    ],
)
def test_an_empty_list_is_a_matrix_with_either_size_0(load, items, data, shape):
    assert load(items, {"X": [], **data}).values["X"].shape == shape


def test_an_empty_list_is_no_other_matrix(refusal):
    assert "is empty, but is declared as 2 × 3" in refusal("X[N, K]", {"X": [], "N": 2, "K": 3})


def test_one_line_of_json_is_one_row(load, write):
    assert load("y[N]", write('{"y": 2}\n', "d.jsonl")).values["y"].tolist() == [2]


def test_sparse_matrices(load):
    dummies = pd.get_dummies(pd.Series(["a", "b", "a"]), sparse=True)
    data = load("X[N, K], Z[N, 3]", {"X": dummies, "Z": scipy.sparse.eye_array(3)})
    assert (data.values["X"].tolist(), data.values["Z"].tolist()) == (
        [[1, 0], [0, 1], [1, 0]],
        np.eye(3).tolist(),
    )


LEVELS = ["low", "mid", "high"]
RATINGS = pd.DataFrame({"r": pd.Categorical(["high", "low", None, "mid"], LEVELS, ordered=True)})
ENUM = pl.DataFrame({"r": ["high", "low", None, "mid"]}, {"r": pl.Enum(LEVELS)})
ARROW_BACKED = pa.table(RATINGS).to_pandas(types_mapper=pd.ArrowDtype)
CODES = pd.DataFrame({"r": [30, 10, None, 20]})
ORDERED = {
    "pandas.parquet": lambda path: RATINGS.to_parquet(path, row_group_size=1),
    "backed.parquet": ARROW_BACKED.to_parquet,
    "polars.parquet": lambda path: ENUM.write_parquet(path, row_group_size=1),
    "lazy.parquet": lambda path: ENUM.lazy().sink_parquet(path, row_group_size=1),
    "d.dta": lambda path: RATINGS.to_stata(path),
    "d.sav": lambda path: pyreadstat.write_sav(
        CODES, path, variable_value_labels={"r": {30: "high", 10: "low", 20: "mid", 99: "refused"}}
    ),
}


def assert_is_the_ratings(data):
    assert data.labels == {"K": tuple(LEVELS)} and not data.unordered
    assert_array_equal(data.values["r"], [3, 1, nan, 2])


@pytest.mark.parametrize("frame", [ARROW_BACKED, pa.table(RATINGS), ENUM.to_arrow(), ENUM.to_pandas()])
def test_ordered_categories_in_frames(load, frame):
    assert_is_the_ratings(load("r[N] in K", frame))


@pytest.mark.parametrize("name", ORDERED)
def test_ordered_categories_in_files(load, tmp_path, name):
    ORDERED[name](tmp_path / name)
    assert_is_the_ratings(load("r[N] in K", tmp_path / name))
    if name == "d.sav":
        assert_array_equal(load("r[N]", tmp_path / name).values["r"], CODES.r)
    if name.endswith("parquet"):
        assert_is_the_ratings(load("r[N] in K", pd.read_parquet(tmp_path / name, dtype_backend="pyarrow")))


def test_parquet_cannot_record_the_order_of_numeric_categories(load, write):
    rising, falling = (
        pd.DataFrame({"r": pd.Categorical([1, 3, 2], order, ordered=True)}).to_parquet()
        for order in ([1, 2, 3], [3, 2, 1])
    )
    assert rising == falling
    data = load("r[N] in K", write(falling, "d.parquet"))
    assert data.labels == {"K": (1, 2, 3)}
    assert "d.parquet does not record the order of the categories of `r`" in data.notes[0]
    assert not load("r[N]", "d.parquet").notes


def test_a_workspace_that_r_saved(load, refusal):
    """`workspace.R` wrote it."""
    path = Path(__file__).with_name("workspace.RData")
    data = load("r[N] in K, day[N] in T, at[N], n[N], X[N, P], u[K] by r, s", f"{path}")
    assert data.labels == {"K": tuple(LEVELS), "T": ("2026-01-02", "2026-03-04"), "P": ("p", "q")}
    assert not data.unordered
    assert_array_equal(
        [data.values[name] for name in ("r", "day", "at", "n", "u")],
        [[3, 1, 2], [2, nan, 1], [1.5, 1.75, 2], [1, nan, 3], [10, 20, 30]],
    )
    assert (data.values["X"].tolist(), data.values["s"]) == ([[1, 4], [2, 5], [3, 6]], 2.5)
    assert "workspace.RData:first" in refusal("y[N]", path)
    assert load("y[N]", f"{path}:second").values["y"].tolist() == [7, 8]
    assert 'no object "third"' in refusal("y[N]", f"{path}:third")


def test_a_format_whose_library_is_absent_names_the_extra(refusal, write, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    assert "mhdsl[formats]" in refusal("y[N]", write("y", "d.dta"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("d.json", '{"y": [1,]}', "line 1, column"),
        ("d.json", '{"y": [1], "y": [2]}', '2 columns named "y"'),
        ("d.json", "[1, 2]", "does not name"),
        ("d.json", '{"y": {"0": 1}}', "orient="),
        ("d.json", '{"y": [[1, 2], [3]]}', "not a rectangular"),
        ("d.json", '{"y": [1' + "0" * 400 + "]}", "too large"),
        pytest.param("d.json", "[" * 100_000, "nested too deeply", id="deep"),
        ("d.jsonl", '{"y": 1}\n\n{"y": }\n', "line 3, column 7"),
        ("d.jsonl", '{"y": 1}\n\n{"y": "a"}\n', "y[2] (d.jsonl, line 3)"),
        ("d.jsonl", '{"y": 1}\n[2]\n', "does not name"),
        ("d.json", '{"y": "é"}'.encode("cp1252"), "UTF-8"),
        ("d.dta", "y\n1\n", "as a .dta file"),
        ("d.rds", "y\n1\n", "as a file of R"),
        ("d.xlsx", "y\n1\n", "as a workbook"),
        ("d.parquet", "y\n1\n", "as Parquet"),
        ("d.npz", "y\n1\n", "as an npz"),
        ("d.csv.gz", "y\n1\n", "as a gzip"),
    ],
)
def test_bad_files(refusal, write, name, content, cause):
    assert cause in refusal("y[N]", write(content, name))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("absent.csv", "No such file"),
        ("y=1,2", "write y=10, y=[1,2]"),
        ([1, 2], "not int"),
        ({"y": [1, "two"]}, 'y[2] is "two"'),
        ({"y": np.array([1j])}, "complex"),
        ({"y": pd.Series(pd.to_timedelta([1], unit="D"))}, "not a number"),
        ([{"y": [1, 2]}, "y=[1, 3]"], "in the mapping and --data y: y[2] is 2 in one and 3 in the other"),
    ],
)
def test_bad_values(refusal, data, cause):
    assert cause in refusal("y[N]", data)


def test_an_npz_is_never_unpickled(refusal, tmp_path):
    np.savez(tmp_path / "d.npz", y=np.array([1, None]))
    assert "never unpickled" in refusal("y[N]", tmp_path / "d.npz")


def test_size_limits_cover_compressed_files(refusal, write, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 5000)
    assert "limit" in refusal("y[N]", write("y\n" + "1\n" * 5000))
    np.savez_compressed("d.npz", y=np.zeros(5000))
    assert "limit" in refusal("y[N]", "d.npz")


def test_workbook_sheets_errors_and_dates(load, refusal, tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "d.xlsx"
    day = datetime.date(2026, 1, 2)
    for row in [["day", "y"], [day, 1], [day, "#DIV/0!"]]:
        book.active.append(row)
    second = book.create_sheet("days")
    for row in [["day", "rain"], [day, 7]]:
        second.append(row)
    book.save(path)
    data = load("day[N] in J, y[N], rain[J] by day", path)
    assert (data.labels["J"], data.values["rain"]) == (("2026-01-02",), 7)
    assert "1 error such as #DIV/0!" in data.notes[0]
    assert data.locate("rain", (0,)).endswith("sheet days, row 2)")
    second["XFD5000"] = 1
    book.save(path)
    assert "stray cells" in refusal("y[N]", path)


def test_a_cell_merged_down_a_column_counts_in_each_row(load, tmp_path):
    book = openpyxl.Workbook()
    for row in [["Survey"], ["site", "y"], ["b", 1], [None, 2], ["a", 3]]:
        book.active.append(row)
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("A3:A4")
    book.save(tmp_path / "d.xlsx")
    data = load("site[N] in J, y[N]", tmp_path / "d.xlsx")
    assert data.values["site"].tolist() == [2, 2, 1]
    assert data.notes[1] == 'd.xlsx: a merged cell of "site" counts in each of its rows'


@pytest.mark.parametrize(
    ("cell", "words"), [("(2)", "minus sign"), ("2-", "minus sign"), ("#REF!", "formula"), ("cm", "units")]
)
def test_a_cell_that_is_no_number_gets_a_fitting_hint(refusal, write, cell, words):
    assert words in refusal("y[N]", write(f"x,y\n1,{cell}\n2,3\n"))


@pytest.mark.parametrize("label", ["Café", "Ä", "élevé", "£5"])
def test_one_accent_in_a_windows_file(load, write, label):
    assert load("g[N] in J", write(f"g,y\n{label},1\n".encode("cp1252"))).labels["J"] == (label,)


def test_full_width_digits(load, write):
    assert load("y[N]", write("y\n１２．５\n－３\n")).values["y"].tolist() == [12.5, -3]


def test_a_dataset_is_a_copy_and_can_be_pickled(load, write):
    x = np.ones(2)
    data = pickle.loads(pickle.dumps(original := load("x[N], y[N]", [{"x": x}, write("y\n1\n2\n")])))
    x[0] = 5
    assert (original.values["x"][0], data.locate("y", (1,))) == (1, "y[2] (d.csv, line 3)")


def test_only_the_needed_libraries_are_imported(write):
    write('{"g": ["a"], "y": [1]}', "d.json"), write("g,y\na,1\nb,\n\nTotal,\nc,2\n")
    script = """
import sys
from mhdsl.data.bind import bind
from mhdsl.errors import Source
from mhdsl.syntax.parser import parse
for data in ({"g": ["a"], "y": [1]}, "d.json", "d.csv"):
    bind(parse(Source("data g[N] in J, y[N]")), data)
    print(*{"sympy", "pandas", "pyarrow", "pyarrow.compute"} & set(sys.modules), end="|")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "||pyarrow|"
