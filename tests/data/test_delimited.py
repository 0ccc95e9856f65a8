import csv
import gzip
import io
from math import inf, nan

import numpy as np
import pytest
from numpy.testing import assert_array_equal

MODEL = "site[N] in J, y[N]"
CLEAN = "site,y\nZürich,4.5\nBern,-2\nZürich,1500.25\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "no last line break": CLEAN.strip(),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": 'site,y\nZürich,"4,5"\nBern,-2\nZürich,"1500,25"\n',
    "thousands": CLEAN.replace("1500.25", '"1,500.25"'),
    "european thousands": EUROPEAN.replace("1500", "1.500"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "site     y\nZürich   4.5\n  Bern  -2\nZürich 1500.25 \n",
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": EUROPEAN.encode("cp1252"),
    "decomposed": CLEAN.replace("ü", "u\u0308"),
    "unicode minus": CLEAN.replace("-", "−"),
    "titles": "Survey of y, by site;\nYear;2026\n\n" + EUROPEAN,
    "excel's separator line": "sep=;\n" + EUROPEAN,
    "comments": "# site, y\n" + CLEAN.replace("Bern", "# moved\nBern"),
    "footnote": CLEAN + ",\nSource: the survey,\n",
    "blank rows": CLEAN.replace("Bern", "\n,\nBern") + ",\n\n",
    "spaces": CLEAN.replace(",", " , ").replace("Bern", " Bern"),
    "spaces before quotes": 'y, site\n4.5, "Zürich"\n-2, "Bern"\n1500.25, "Zürich"\n',
    "letter case": CLEAN.replace("site,y", "SITE,Y"),
    "pandas index": ",site,y\n0,Zürich,4.5\n1,Bern,-2\n2,Zürich,1500.25\n",
    "write.table": '"site" "y"\n"1" "Zürich" 4.5\n"2" "Bern" -2\n"3" "Zürich" 1500.25\n',
    "trailing separators": "site,y\nZürich,4.5,\nBern,-2,\nZürich,1500.25,\n",
    "undeclared mess": 'site,y,n,n,N\nZürich,4.5,"1,234",?,"two\nlines"\nBern,-2\nZürich,1500.25,,,3\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_give_the_clean_result(load, write, form):
    data = load(MODEL, write(FORMS[form]))
    assert data.labels == {"J": ("Bern", "Zürich")}
    assert {name: list(array) for name, array in data.values.items()} == {
        "site": [2, 1, 2],
        "y": [4.5, -2, 1500.25],
    }


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("i,y\n1,NA\n2,\n3,#N/A\n4,-Inf\n5,1e3\n", [nan, nan, nan, -inf, 1000]),
        ("y\nTRUE\nfalse\nNA\n", [1, 0, nan]),
        ('y\n1\n""\n3\n', [1, nan, 3]),
        ("y\n1\n\n  \n3\n", [1, 3]),
        ("y\n4,5\n2\n", [4.5, 2]),
        ("y\n1.234\n", [1.234]),
        ("x;y\n0,5;1,234\n", [1.234]),
        ("x;y\n0.5;1.234\n", [1.234]),
        ('y,g\n"12,500",a\n"1,234,567",b\n', [12500, 1234567]),
        ('y,g\n"12,500",a\n"1,234.5",b\n', [12500, 1234.5]),
        ("y;g\n12.500;a\n1.234.567;b\n", [12500, 1234567]),
        ("y,g\n12.500,a\n1.234.567,b\n", [12500, 1234567]),
        ("# x y\n1 2\n3 4\n", [2, 4]),
    ],
)
def test_numbers(load, write, content, expected):
    assert_array_equal(load("y[N]", write(content)).values["y"], expected)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('i,y\n1,7\n2,"1,234"\n', 'y[2] (d.csv, line 3) is "1,234", which is ambiguous'),
        ("i;y\n1;1.234\n", "ambiguous"),
        ("x;y\n0,5;1.234\n", "ambiguous"),
        ("i;y\n1;1,5\n2;2.5\n", "other values have the decimal mark"),
        ("i,y\n" + "1,2\n" * 300 + "\n2,oops\n", 'y[301] (d.csv, line 303) is "oops"'),
        ("i,y\n1,12%\n", "units"),
        ("i,y\n1,2\n2,2026-01-02\n", "dates or numbers"),
        ("i,y\n1,10:30\n", "time of day"),
        ("i,y\n1,1e999\n", "too large"),
        ("i,y\n1,2,5\n2,3,5\n", "line 2, has 3 cells, but the header has 2"),
        ("i,y\n1,2\n3\n4,5\n", "line 3, has 1 cell"),
        ("y i j\n1 2 3\n4  6\n7 8 9\n", "line 3, has 2 cells"),
        ('y,note\n1,"open\n2,b\n', 'line 2, opens a `"`'),
        ('y,note\n1,a\n2,"open\n', 'line 3, opens a `"`'),
        ('y,g\n"1,234,567",a\n"4,5",b\n', "other values have the decimal mark"),
        ("y,y\n1,2\n", '2 columns named "y"'),
        ("1.5,2\n3,4\n", "first row of a table must name"),
        ("y (kg)\n1\n", 'data y[N] from "y (kg)"'),
        ("y\n", "no rows"),
        ("\n\n", "is empty"),
        (b"\x89PNG\0\0\0\1\0\0\xff\xfe\0", "not text"),
    ],
)
def test_refusals_name_the_cause(refusal, write, content, cause):
    assert cause in refusal("y[N]", write(content))


def test_names_match_exactly_first(load, refusal, write):
    path = write("Mass,MASS\n1,2\n")
    assert load("MASS[N]", path).values["MASS"] == 2
    assert "differ only in case" in refusal("mass[N]", path)
    assert "no `mass`" in refusal("mass[N], Mass[N], MASS[N]", path)


def test_what_was_skipped_is_reported_and_lines_stay_true(load, write):
    data = load(MODEL, write("Survey\nsite,y,note\na,1,x\n,,\nb,2,y\n"))
    assert data.notes == (
        "d.csv: skipped 1 title row above the header on line 2",
        "d.csv: skipped 1 blank row (line 4)",
    )
    assert data.locate("y", (1,)) == "y[2] (d.csv, line 5)"
    assert data.supplied == {"site", "y", "note"}


def test_rows_joined_by_stray_quotes_are_reported(load, write):
    data = load("y[N]", write('y,note\n1,"\n2,b\n3,"\n4,d\n'))
    assert data.notes == ("d.csv: quotes join lines 2 to 4 into one row",)
    assert data.locate("y", (1,)) == "y[2] (d.csv, line 5)"


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ("10 9 NA 2.0", (2, 9, 10)),
        ("007 7 10", ("007", "7", "10")),
        ("1.1 1.10", ("1.1", "1.10")),
        ("9007199254740993 9007199254740992", (2**53, 2**53 + 1)),
        ("None drug", ("None", "drug")),
        ("TRUE FALSE", (0, 1)),
    ],
)
def test_labels_are_not_retyped(load, write, cells, labels):
    assert load("g[N] in J", write("g\n" + "\n".join(cells.split()))).labels["J"] == labels


def test_na_among_labels_is_missing_unless_stated(load, write):
    path = write("g\nEU\nNA\n")
    data = load("g[N] in J", path)
    assert np.isnan(data.values["g"][1]) and '"NA" in `g` is read as missing' in data.notes[0]
    assert_array_equal(load('g[N] in J = ["NA", "EU"]', path).values["g"], [2, 1])


def test_headers_matrices_and_constants(load, write):
    path = write(gzip.compress(b"Body mass (g),a,b,s\n10,1,2,5\n20,3,4,5\n"), "d.csv.gz")
    data = load('m[N] from "Body mass (g)", X[N, K] from ["b", "a"], s', path)
    assert [data.values[name].tolist() for name in "mXs"] == [[10, 20], [[2, 1], [4, 3]], 5]
    assert data.labels == {"K": ("b", "a")}


def test_many_doubles_are_read_to_the_last_bit(load, write):
    values = np.random.default_rng(0).normal(size=2000) * np.logspace(-200, 10, 2000)
    path = write("i;y\n" + "".join(f"1;{value!r}\n" for value in values.tolist()).replace(".", ","))
    assert_array_equal(load("y[N]", path).values["y"], values)


@pytest.mark.parametrize("label", ["£5", "°C", "±", "½", "é", "ÅÄÖ", "€"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_a_few_symbols_are_never_misread(load, write, label, encoding):
    for text in (f"g\n{label}\n", f"{label},g\n" + f"1,{label}\n" * 40):
        assert load("g[N] in J", write(text.encode(encoding))).labels["J"] == (label,)


@pytest.mark.parametrize("seed", range(20))
def test_random_tables_read_as_the_csv_module_wrote_them(load, write, seed):
    rng = np.random.default_rng(seed)
    separator, labels = rng.choice(list(",;\t|")), ["a", 'b "c"', "d,e;f", "two\nlines", "é|"]
    text, rows, lines = io.StringIO(), [], []
    writer = csv.writer(text, delimiter=separator, quoting=int(rng.integers(3)), lineterminator="\n")
    writer.writerow(["g", "y", "spare"])
    for _ in range(300):
        text.write(rng.choice(["", "\n", "# a note\n", 2 * separator + "\n"], p=[0.94, 0.02, 0.02, 0.02]))
        rows.append([labels[rng.integers(5)], float(rng.normal())])
        lines.append(text.getvalue().count("\n") + 1)
        writer.writerow(rows[-1] + [[], ["x"], ["x", ""]][rng.choice(3, p=[0.02, 0.96, 0.02])])
    data = load("g[N] in J, y[N]", write(text.getvalue()))
    found = zip(data.values["g"].astype(int), data.values["y"], strict=True)
    assert [[data.labels["J"][g - 1], y] for g, y in found] == rows
    assert [data.locate("y", (i,)) for i in range(300)] == [
        f"y[{i}] (d.csv, line {line})" for i, line in enumerate(lines, 1)
    ]


def test_a_long_cell_and_a_quote_left_open_in_a_long_file(load, refusal, write):
    rows = "y,note\n" + "1,a\n" * 300
    assert load("y[N]", write(rows + '2,"' + "text\n" * 10**6 + '"\n3,b\n')).values["y"].sum() == 305
    assert "line 302, opens" in refusal("y[N]", write(rows + '2,"open\n' + "3,b\n" * 10**6))
